import { EvaError, type Recovery, type Reduction } from "@evabus/core"
import { expect, test } from "vitest"
import { type Failure, chooseRecovery, type Purpose } from "../src/model/RecoveryPolicy.ts"

const error = (retryable: boolean, retryAfterMs = 0): EvaError =>
  new EvaError({ kind: "unavailable", message: "No.", retryable, context: { retryAfterMs } })

const FAILURES: ReadonlyArray<Failure> = [
  ...(["Unavailable", "Throttled", "Garbled"] as const).map((_tag) => ({ _tag, error: error(true) })),
  ...(["Overflow", "Rejected", "Declined", "Hopeless"] as const).map((_tag) => ({ _tag, error: error(false) })),
  { _tag: "Throttled", error: error(true, 3_600_000) },
  { _tag: "Misfit", error: error(true), correction: { text: "Again." } },
]
const REDUCTIONS: ReadonlyArray<Reduction> = ["reasoning", "newFiles", "summary", "afresh"]

test("any run of failures comes to an end, a refused request gets every reduction, and an outage alone gets none", () => {
  const reached = new Set<string>()
  for (let seed = 1; seed <= 2000; seed++) {
    let state = seed * 7919
    const pick = <A>(...choices: ReadonlyArray<A>): A =>
      choices[(state = (state * 48_271) % 2_147_483_647) % choices.length]!
    const retry = { attempts: pick(1, 3), delayMillis: 1000, maxDelayMillis: 60_000 }
    const [models, patienceMillis, usual] = [pick(1, 2, 3), pick(0, 600_000), pick(...FAILURES)]
    let [now, calls] = [0, 0]
    let recovery: Recovery | undefined
    for (; calls < 2000; calls++) {
      if (recovery?.check === "due" && pick(true, false)) recovery = { ...recovery, check: "passed" }
      const failure = pick(usual, usual, pick(...FAILURES))
      const purpose: Purpose = recovery?.check === "due" ? "check" : "reply"
      const model = recovery?.model ?? 0
      const reductions = REDUCTIONS.map((name) => [name, {}] as const)
      const situation = { now, chance: 0.5, retry, patienceMillis, model, models, purpose, reductions }
      const decision = chooseRecovery(recovery, failure, {
        ...situation,
        answeredAt: -Infinity,
        endsWithResults: false,
      })
      reached.add(decision._tag)
      const isAboutRequest = failure._tag === "Overflow" || failure._tag === "Rejected"
      if (isAboutRequest && (decision._tag === "GiveUp" || decision._tag === "FallBack"))
        expect(recovery?.reductions, `seed ${seed}`).toEqual(REDUCTIONS)
      if (failure._tag === "Unavailable" && decision._tag === "Reduce")
        expect(recovery?.check, `seed ${seed}`).toBeOneOf(["passed", "confirmed"])
      if (decision._tag === "GiveUp") break
      recovery = JSON.parse(JSON.stringify(decision.recovery))
      now = decision.recovery.until
    }
    expect(calls, `seed ${seed}`).toBeLessThan(2000)
  }
  expect([...reached].toSorted()).toEqual(["Check", "FallBack", "GiveUp", "Reduce", "SampleAgain", "Wait"])
})
