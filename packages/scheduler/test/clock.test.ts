import { EvaError } from "@evabus/core"
import { type Delivery, Executor, RateLimit, type Subscriber } from "@evabus/scheduler"
import * as Context from "effect/Context"
import { expect, test } from "vitest"
import { draft, property, upTo } from "../../eventbus/test/Harness.ts"
import { subscriber, TICK_MILLIS } from "./Harness.ts"
import { HOUR, startAhead } from "./SkewedClock.ts"

const WAIT_TICKS = 10
const WAIT_MILLIS = WAIT_TICKS * TICK_MILLIS

const rate = { limit: 1, perMillis: WAIT_MILLIS }
const batch = { size: 10, characters: 1000, waitMillis: WAIT_MILLIS, quietMillis: Infinity, isAlone: () => false }

const waits: ReadonlyArray<[what: string, options: Partial<Subscriber>, events: number, failures: number]> = [
  ["a rate", { rate }, 2, 0],
  ["its key's rate", { rate: { ...rate, by: "key" } }, 2, 0],
  ["a retry", {}, 1, 1],
  ["its batch", { batch }, 1, 0],
]

for (const [what, options, events, failures] of waits)
  property(`an event that waits for ${what} still starts soon if the clock is set back`, 1, upTo(0), function* () {
    let completed = 0
    const run = (delivery: Delivery): void => {
      if (delivery.attempt <= failures)
        return delivery.end({ _tag: "Fail", error: new EvaError({ kind: "unavailable", message: "Not yet." }) })
      completed++
      delivery.end({ _tag: "Complete" })
    }
    const { node, setBack } = yield* startAhead([subscriber({ ...options, run })])
    yield* node.log.append(Array.from({ length: events }, () => draft("/in", 0, { key: "a" })))
    yield* node.settle
    setBack()
    expect(completed).toBe(events - 1)
    for (let tick = 0; tick < 3 * WAIT_TICKS; tick++) yield* node.advance(1)
    expect(completed).toBe(events)
  })

property("setting the clock back delays a task for a time, and no task for a duration", 1, upTo(0), function* () {
  const { node, setBack } = yield* startAhead([])
  const { at, after, now } = Context.get(node.services, Executor)
  const called: Array<string> = []
  at(now() + WAIT_MILLIS, () => called.push("time"))
  after(WAIT_MILLIS, () => called.push("short"))
  setBack()
  // By the clock, this is due in the same millisecond as the others.
  after(HOUR + WAIT_MILLIS, () => called.push("long"))
  yield* node.advance(WAIT_TICKS - 1)
  expect(called).toEqual([])
  yield* node.advance(2)
  expect(called).toEqual(["short"])
  yield* node.advance(HOUR / TICK_MILLIS)
  expect(called.toSorted()).toEqual(["long", "short", "time"])
})

test("starts that a rate limit counted while the clock was ahead count for one window only", () => {
  const limit = new RateLimit({ limit: 2, perMillis: 1000 })
  const times = [HOUR, HOUR, 5000, 6000, 6000, 6000]
  expect(times.map((now) => limit.take(now, 1))).toEqual([0, 0, 1000, 0, 0, 1000])
})
