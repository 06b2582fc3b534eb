import { instanceKey, unavailable } from "@evabus/core"
import type { Draft, Entry } from "@evabus/eventbus"
import type { Delivery, Subscriber } from "@evabus/scheduler"
import * as Arbitrary from "effect/Arbitrary"
import * as Effect from "effect/Effect"
import { expect, vi } from "vitest"
import { draft, listOf, oneOf, property, upTo } from "../../eventbus/test/Harness.ts"
import { NAME, type Node, release, startNode, stopNode, subscriber, TICK_MILLIS } from "./Harness.ts"

const keyOf = ({ tenant, key = "" }: Entry): string => instanceKey(tenant, key)

const flood = (length: number, tenant: string | undefined): Array<Draft> =>
  Array.from({ length }, (_, n) => draft("/in", 0, { tenant, key: `k${n}` }))

const publish = (node: Node, drafts: Array<Draft>): Effect.Effect<void, unknown> =>
  Effect.andThen(
    node.log.commit((commit) => commit.publish(drafts)),
    node.settle,
  )

/** A subscriber whose handlers run until the test ends them, or once `isHeld` is off, end at once. */
const holding = (options: Partial<Subscriber>) => {
  const running = new Set<Delivery>()
  const state = { isHeld: true, running, done: new Array<Delivery>() }
  const complete = (delivery: Delivery): void => {
    running.delete(delivery)
    state.done.push(delivery)
    delivery.end({ _tag: "Complete" })
  }
  const own = subscriber({
    run: (delivery) => (state.isHeld ? void running.add(delivery) : complete(delivery)),
    keyOf,
    keysHoldTenants: true,
    retry: { attempts: 100, delayMillis: TICK_MILLIS, maxDelayMillis: TICK_MILLIS },
    whenStopped: () => release(running),
    ...options,
  })
  const start = Effect.suspend(() => (running.clear(), startNode(() => Effect.succeed([own]))))
  return Object.assign(state, { complete, start })
}

const FLOOD = 6000

property(
  "a tenant's event passes another's backlog, which stays in the log, however that backlog came about",
  8,
  Arbitrary.all({
    busy: oneOf("a", "a", undefined),
    quiet: oneOf("b", undefined),
    backlog: oneOf("as it runs", "before a restart", "before it subscribed"),
    isEarly: oneOf(true, false),
  }),
  function* ({ busy, quiet: named, backlog, isEarly }) {
    const quiet = named === busy ? "b" : named
    const handlers = holding({ concurrency: { limit: 1 } })
    let node = yield* backlog === "before it subscribed" ? startNode(() => Effect.succeed([])) : handlers.start
    const three = [1, 2, 3].map((n) => draft("/in", n, { tenant: quiet, key: "k0" }))
    yield* publish(node, [...flood(FLOOD, busy), ...(isEarly ? three : [])])
    if (backlog !== "as it runs") node = yield* Effect.andThen(stopNode(node, "restart"), handlers.start)
    yield* publish(node, isEarly ? [] : three)
    expect((yield* node.status).subscriptions).toMatchObject([{ backlog: FLOOD + 3 }])

    for (let turn = 0; turn < 7; turn++) {
      Array.from(handlers.running).forEach(handlers.complete)
      yield* node.settle
    }
    const own = handlers.done.filter(({ entry }) => entry.tenant === quiet)
    expect(own.map(({ entry }) => entry.json)).toEqual(["1", "2", "3"])
    expect((yield* node.log.database.rows("SELECT seq FROM pending")).length).toBeLessThan(FLOOD / 2)
    const { isUnread } = (yield* node.subscriptions.backlog()).positions.get(NAME)!
    expect(own.filter(({ entry, key }) => isUnread(entry, key))).toEqual([])
    expect((yield* node.status).subscriptions).toMatchObject([{ backlog: FLOOD + 3 - 7 }])
  },
)

/** A window holds 8 million characters, so these fill one, and what follows is left in the log or read ahead. */
const ballast = Array.from({ length: 4 }, (_, n) =>
  draft("/in", 0, { key: `ballast ${n}`, tenant: "full", json: `0${" ".repeat(2_900_000)}` }),
)

property(
  "events that are read ahead end once and in their key's order, through failures, restarts and crashes",
  8,
  Arbitrary.all({
    limit: oneOf(2, 4),
    ordered: oneOf(true, true, false),
    steps: listOf(
      Arbitrary.all({
        action: oneOf("publish", "publish", "flood", "complete", "complete", "fail", "tick", "restart", "crash"),
        events: listOf(Arbitrary.all({ tenant: oneOf("a", "a", "b", "full", undefined), key: upTo(3) }), 8),
      }),
      24,
    ),
  }),
  function* ({ limit, ordered, steps }) {
    const handlers = holding({ ordered, concurrency: { limit, perTenant: 1 } })
    let node = yield* handlers.start
    yield* publish(node, ballast)
    for (const { action, events } of steps) {
      const first = handlers.running.values().find(({ entry }) => entry.tenant !== "full")
      const drafts = events.map(({ tenant, key }) => draft("/in", 0, { tenant, key: `k${key}` }))
      if (action === "publish") yield* publish(node, drafts)
      else if (action === "flood") yield* publish(node, Array.from({ length: 100 }, () => drafts).flat())
      else if (action === "tick") yield* node.advance(1)
      else if (action === "restart" || action === "crash")
        node = yield* Effect.andThen(stopNode(node, action), handlers.start)
      else if (first && action === "complete") handlers.complete(first)
      else if (first && handlers.running.delete(first)) first.end({ _tag: "Fail", error: unavailable("No.") })
      const backlog = node.log.writer.head - handlers.done.length
      expect((yield* node.status).subscriptions).toMatchObject([{ backlog }])
    }

    const total = node.log.writer.head
    handlers.isHeld = false
    Array.from(handlers.running).forEach(handlers.complete)
    for (let ticks = 0; handlers.done.length < total && ticks < 400; ticks++) yield* node.advance(1)
    const seqs = (some: Array<Delivery>): Array<number> => some.map(({ entry }) => entry.seq)
    expect(seqs(handlers.done).sort((a, b) => a - b)).toEqual(Array.from({ length: total }, (_, n) => n + 1))
    for (const own of ordered ? Map.groupBy(handlers.done, ({ key }) => key).values() : [])
      expect(seqs(own)).toEqual(seqs(own).sort((a, b) => a - b))
    expect((yield* node.status).subscriptions).toMatchObject([{ backlog: 0 }])
    expect(yield* node.log.database.rows("SELECT seq FROM pending")).toEqual([])
  },
)

property("the cursor does not read again what was taken ahead of it", 1, upTo(0), function* () {
  const handlers = holding({ concurrency: { limit: 4 } })
  const node = yield* handlers.start
  yield* publish(node, flood(1500, "a"))
  const others = Array.from({ length: 10_000 }, () => draft("/other", 0))
  yield* publish(node, [...others, draft("/in", 0)])
  const page = vi.spyOn(node.log.reader, "page")
  handlers.isHeld = false
  Array.from(handlers.running).forEach(handlers.complete)
  while (handlers.done.length < 1501) yield* node.advance(1)
  expect(page.mock.calls.filter(([after]) => after > 3000 && after < 11_000)).toEqual([])
  expect(yield* node.log.database.rows("SELECT seq FROM cursors UNION SELECT seq FROM tenant_cursors")).toEqual([])
})
