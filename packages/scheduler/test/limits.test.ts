import type { Delivery, Wait } from "@evabus/scheduler"
import * as Arbitrary from "effect/Arbitrary"
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import { expect } from "vitest"
import { draft, listOf, oneOf, property, upTo } from "../../eventbus/test/Harness.ts"
import { Rates } from "../src/flow/Rates.ts"
import { NAME, release, startNode, subscriber, TICK_MILLIS } from "./Harness.ts"

property(
  "a lent place goes only to a key that a caller awaits, and its lender goes on once a place is free",
  80,
  Arbitrary.all({
    concurrency: oneOf(1, 2, 3),
    steps: listOf(
      Arbitrary.all({
        action: oneOf("publish", "publish", "invoke", "lend", "lend", "answer", "complete", "complete"),
        key: oneOf("a", "b", "c", "d", "e", "f"),
        which: upTo(3),
      }),
      50,
    ),
  }),
  function* ({ concurrency, steps }) {
    /** Deliveries that hold a place, that have lent it, and that wait to have it back. */
    const [active, lenders, returning] = [new Set<Delivery>(), new Map<Delivery, () => void>(), new Set<Delivery>()]
    const all = (): Array<Delivery> => [...active, ...lenders.keys(), ...returning]
    const queued = new Map<number, string>()
    const waits = new Map<number, Wait>()
    const isAwaited = (key: string): boolean => waits.values().some(({ on }) => on[1] === key)
    const faults: Array<string> = []

    const activate = (delivery: Delivery): void => {
      if (active.add(delivery).size > concurrency) faults.push(`Event ${delivery.entry.seq} passes the concurrency.`)
    }
    const run = (delivery: Delivery): void => {
      const { key, entry } = delivery
      if (all().length >= concurrency && !isAwaited(key)) faults.push(`Event ${entry.seq} takes a lent place.`)
      if (returning.size > 0) faults.push(`Event ${entry.seq} goes before a lender that has its answer.`)
      queued.delete(entry.seq)
      activate(delivery)
    }
    const node = yield* startNode(() =>
      Effect.succeed([subscriber({ concurrency: { limit: concurrency }, run, whenStopped: () => release(all()) })]),
    )

    for (const { action, key, which } of steps) {
      const [holder, lender] = [[...active][which % active.size], [...lenders.values()][which % lenders.size]]
      if (action === "publish" || action === "invoke") {
        const seq = node.log.writer.head + 1
        queued.set(seq, key)
        if (action === "invoke") node.subscriptions.waits.begin(waits.set(seq, { on: [NAME, key], seq }).get(seq)!)
        yield* node.log.append([draft("/in", 0, { key })])
      } else if (action === "answer") lender?.()
      else if (holder && action === "lend") {
        active.delete(holder)
        const reclaim = holder.lendPlace()
        lenders.set(holder, () => {
          lenders.delete(holder)
          returning.add(holder)
          reclaim(() => (returning.delete(holder), activate(holder)))
        })
      } else if (holder) {
        const wait = waits.get(holder.entry.seq)
        active.delete(holder)
        waits.delete(holder.entry.seq)
        holder.end({ _tag: "Complete" })
        if (wait) node.subscriptions.waits.end(wait)
      }

      yield* node.settle
      expect(faults).toEqual([])
      const ready = [...queued.values()].filter((each) => all().every((delivery) => delivery.key !== each))
      if (all().length < concurrency) expect(ready).toEqual([])
      if (active.size < concurrency) expect([ready.filter(isAwaited), returning.size]).toEqual([[], 0])
    }
  },
)

property(
  "under a rate, each event starts at the first moment that keeps every window within the limit",
  40,
  Arbitrary.all({
    limit: oneOf(1, 2, 5),
    windowTicks: oneOf(1, 3),
    arrivals: listOf(
      Arbitrary.all({ keys: listOf(oneOf("a", "b", "c"), 4), fault: oneOf(undefined, "lost", "landed") }),
      10,
    ),
  }),
  function* ({ limit, windowTicks, arrivals }) {
    const clock = yield* Clock.Clock
    const rate = { limit, perMillis: windowTicks * TICK_MILLIS }
    const [starts, expected]: [Array<number>, Array<number>] = [[], []]
    const run = (delivery: Delivery): void => {
      starts.push(clock.currentTimeMillisUnsafe())
      delivery.end({ _tag: "Complete" })
    }
    const node = yield* startNode(() => Effect.succeed([subscriber({ rate, run })]))
    for (const { keys, fault } of arrivals) {
      node.fault = fault
      for (const _ of keys)
        expected.push(Math.max(clock.currentTimeMillisUnsafe(), (expected.at(-limit) ?? -Infinity) + rate.perMillis))
      yield* node.log.commit((commit) => commit.publish(keys.map((key) => draft("/in", 0, { key }))))
      expect((yield* node.status).subscriptions).toMatchObject([{ backlog: expected.length - starts.length }])
      yield* node.advance(1)
    }
    while (clock.currentTimeMillisUnsafe() < (expected.at(-1) ?? 0)) yield* node.advance(1)
    expect(starts).toEqual(expected)
  },
)

property("starts that were stored while the clock was ahead count for one window only", 1, upTo(0), function* () {
  const { log } = yield* startNode(() => Effect.succeed([]))
  const [rate, ahead] = [{ limit: 1, perMillis: 1000 }, 3_600_000]
  let serial = 0
  const open = (): Rates => new Rates(log, NAME, { epoch: 1, nextSerial: () => serial++ })

  const shared = open()
  expect(yield* shared.takeShared(rate, "shared", ahead, 1)).toMatchObject({ taken: 1 })
  expect(yield* shared.takeShared(rate, "shared", 5000, 1)).toEqual({ taken: 0, freeAt: 6000 })
  expect(yield* shared.takeShared(rate, "shared", 6000, 1)).toMatchObject({ taken: 1 })
  expect(yield* log.database.rows("SELECT time FROM rate_starts")).toEqual([[6000]])

  const [own, restarted] = [open(), open()]
  expect(own.take(rate, "own", ahead)).toBe(0)
  yield* log.flush
  expect(own.take(rate, "own", 5000)).toBe(1000)
  yield* log.flush
  yield* restarted.recover(rate, 6000)
  expect(restarted.take(rate, "own", 6000)).toBe(0)
})
