import * as Arbitrary from "effect/Arbitrary"
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as TestClock from "effect/testing/TestClock"
import { expect } from "vitest"
import { draft, listOf, oneOf, property, readAll } from "../../eventbus/test/Harness.ts"
import { startNode, stopNode, TICK_MILLIS } from "./Harness.ts"

/** A timer with no delay is cancelled. */
const changes = listOf(
  Arbitrary.all({ id: oneOf("a", "b", "c", "d"), ticks: oneOf(undefined, -1, 0, 1, 2, 5, 700) }),
  3,
)

const step = Arbitrary.all({
  // The second commit is recorded as the first is synced, just before a timer that is due would be read.
  commits: Arbitrary.all([changes, changes]),
  ticks: oneOf(0, 0, 1, 1, 3, 700),
  fault: oneOf(undefined, undefined, "lost", "landed", "lost in a crash", "landed in a crash"),
  stop: oneOf(undefined, undefined, undefined, "restart", "crash"),
})

property(
  "a timer fires once, at its time and never before, unless it was cancelled or set again, through faults and stops",
  60,
  listOf(step, 15),
  function* (steps) {
    const start = startNode(() => Effect.succeed([]))
    let node = yield* start
    const armed = new Map<string, { readonly due: number; readonly label: string }>()
    const fired: Array<string> = []
    const fireUntil = (time: number): void => {
      for (const [id, { due, label }] of armed) if (due <= time && armed.delete(id)) fired.push(JSON.stringify(label))
    }

    for (const [index, { commits, ticks, fault, stop }] of steps.entries()) {
      const now = yield* Clock.currentTimeMillis
      for (const each of commits)
        yield* node.log.commit((commit) => {
          for (const change of each) {
            const { id } = change
            armed.delete(id)
            if (change.ticks === undefined) node.timers.cancel(commit, id)
            else {
              const timer = { due: now + change.ticks * TICK_MILLIS, label: `${index} ${id} ${change.ticks}` }
              node.timers.set(commit, id, timer.due, draft("/rang", timer.label, { key: id }))
              armed.set(id, timer)
            }
          }
        })
      // It strikes the commit that fires a timer.
      node.fault = fault
      if (stop) {
        yield* Effect.andThen(stopNode(node, stop), TestClock.adjust(ticks * TICK_MILLIS))
        node = yield* start
      } else yield* Effect.andThen(node.settle, node.advance(ticks))
      if (node.isDead) node = yield* Effect.andThen(stopNode(node, "crash"), start)

      fireUntil(now + ticks * TICK_MILLIS)
      expect((yield* node.status).timers).toBe(armed.size)
      expect((yield* readAll(node.log)).map(({ json }) => json).toSorted()).toEqual(fired.toSorted())
    }
  },
)
