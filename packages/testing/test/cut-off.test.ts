import * as Effect from "effect/Effect"
import { defineActor, EvaError } from "evabus"
import { expect, test } from "vitest"
import { createTestRuntime } from "../src/index.ts"
import { setUp } from "./workflows/kit.ts"

const fatal = new EvaError({ kind: "invalid_argument", message: "No" })
const forever = (): Promise<never> => new Promise(() => {})
const onlyOnce = { retry: { attempts: 1 } }

const untilAborted = (signal: AbortSignal): Promise<never> =>
  new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)))

test("a step that a crash cut off marks the letter of an attempt that never reaches it, unless it is idempotent", async () => {
  const [sent, health] = [new Array<unknown>(), { is: "hanging" }]
  const a = defineActor({
    on: "/go",
    handle({ payload }, ctx) {
      if (health.is === "broken") throw fatal
      return ctx.step("send", () => (sent.push(payload), health.is === "hanging" ? forever() : null), {
        idempotent: payload === 1,
      })
    },
  })
  await using eva = await createTestRuntime({ actors: { a }, patience: 1, logLevel: "none" })
  await eva.publish([0, 1].map((payload) => ({ topic: "/go", key: `k${payload}`, payload })))
  await eva.settle()
  await eva.crash()
  health.is = "broken"
  await eva.restart()
  await eva.advance("1 minute")
  expect((await eva.dead()).map(({ outcomeUnknown }) => outcomeUnknown)).toEqual([true, undefined])

  health.is = "well"
  await eva.retryDeadLetter("a:1")
  await eva.advance("1 minute")
  expect([sent, (await eva.dead()).length]).toEqual([[0, 1, 0], 1])
})

test("an invocation whose deadline passes after a crash in its step has an unknown outcome", async () => {
  const a = defineActor({ handle: (_, ctx) => ctx.step("send", forever) })
  await using eva = await createTestRuntime({ actors: { a }, patience: 1, logLevel: "none" })
  await eva.invoke({ target: { agent: "a" }, replyTo: "/answers", timeoutMs: 1000 })
  await eva.settle()
  await eva.crash()
  await eva.advance("1 minute")
  await eva.restart()
  await eva.advance("1 minute")
  expect(await eva.dead()).toMatchObject([{ outcomeUnknown: true, error: { kind: "timeout" } }])
})

test("a step that an Effect interrupts after another has ended has an unknown outcome, and still loses its race on a retry", async () => {
  let runs = 0
  let isMended = false
  const a = defineActor({
    on: "/go",
    ...onlyOnce,
    handle: (_, { effect }) =>
      Effect.race(
        effect.step("slow", () => (runs++, Effect.never)),
        effect.step("quick", Effect.sleep(10)),
      ).pipe(Effect.andThen(() => (isMended ? Effect.void : Effect.fail("No")))),
  })
  await using eva = await createTestRuntime({ actors: { a }, logLevel: "none" })
  await eva.publish({ topic: "/go" })
  await eva.advance("1 minute")
  expect(await eva.dead()).toMatchObject([{ outcomeUnknown: true }])
  isMended = true
  await eva.retryDeadLetter("a:1")
  await eva.advance("1 minute")
  expect([runs, await eva.dead()]).toEqual([1, []])
})

test("a step whose result is refused is not said to be cut off", async () => {
  const a = defineActor({ on: "/go", handle: (_, ctx) => ctx.step("send", () => Number.NaN) })
  await using eva = await createTestRuntime({ actors: { a }, logLevel: "none" })
  await eva.publish({ topic: "/go" })
  await eva.settle()
  expect((await eva.dead()).map(({ outcomeUnknown }) => outcomeUnknown)).toEqual([undefined])
})

test("a workflow's step that an Effect interrupts has an unknown outcome, also in an item of a map", async () => {
  const { eva, go } = await setUp(
    (_, ctx) =>
      ctx.effect.map("all", [0], (_, { effect }) => Effect.timeout(effect.step("send", Effect.never), "1 second")),
    onlyOnce,
  )
  await go()
  await eva.advance("1 minute")
  expect(await eva.dead()).toMatchObject([
    { outcomeUnknown: true, error: { message: expect.stringContaining('"all/0/send" was cut off') } },
  ])
})

test("a step that its run's failure aborts has an unknown outcome, and the other steps are undone", async () => {
  const did: Array<string> = []
  const undo = () => did.push("undo") === 2 && Promise.reject(new Error("down"))
  let isMended = false
  const { eva, go } = await setUp(async (_, ctx) => {
    await ctx.step("book", () => {}, { undo })
    await Promise.all([
      ctx.step("send", ({ signal }) => (did.push("send"), isMended ? null : untilAborted(signal))),
      ctx.step("check", () => (isMended ? null : Promise.reject(fatal))),
    ])
  })
  const id = await go()
  await eva.advance("1 minute")
  expect([did, await eva.dead()]).toMatchObject([["send", "undo", "undo"], [{ outcomeUnknown: true }]])
  isMended = true
  await eva.retryDeadLetter(id)
  await eva.advance("1 minute")
  expect([did.slice(3), await eva.dead()]).toEqual([["send"], []])
})

test("an event that keeps killing the process before it reaches a step that was cut off has an unknown outcome", async () => {
  let runs = 0
  const a = defineActor({
    on: "/go",
    ...onlyOnce,
    handle: (_, ctx) => (runs++ ? forever() : ctx.step("send", forever)),
  })
  await using eva = await createTestRuntime({ actors: { a }, patience: 1, logLevel: "none" })
  await eva.publish({ topic: "/go" })
  for (let crashes = 0; crashes < 3; crashes++) {
    await eva.settle()
    await eva.crash()
    await eva.restart()
  }
  await eva.settle()
  expect(await eva.dead()).toMatchObject([
    { outcomeUnknown: true, error: { message: expect.stringContaining("The process died") } },
  ])
})
