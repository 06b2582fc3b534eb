import { instanceKey, unavailable } from "@evabus/core"
import type { Draft, Entry } from "@evabus/eventbus"
import type { Delivery, Subscriber } from "@evabus/scheduler"
import * as Arbitrary from "effect/Arbitrary"
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import { expect } from "vitest"
import { draft, listOf, oneOf, property, upTo } from "../../eventbus/test/Harness.ts"
import { NAME, release, startNode, stopNode, subscriber, TICK_MILLIS } from "./Harness.ts"

const keyOf = ({ tenant, key = "" }: Entry): string => instanceKey(tenant, key)
const priority = ({ json }: Entry): number => Number(json)
const BATCH = { size: 3, waitMillis: 2 * TICK_MILLIS, quietMillis: TICK_MILLIS, characters: 1e6, isAlone: () => false }

/** A window holds 8 million characters, so these few events fill four, and a tenant's next keys go to its overflow. */
const ballast = Array.from({ length: 9 }, (_, n) =>
  draft("/in", 0, { key: `ballast ${n}`, tenant: "a", json: `0${" ".repeat(3_700_000)}` }),
)

property(
  "under any mix of flow options and stops, each event ends once and in its key's order, in the same batch, within the limits",
  30,
  Arbitrary.all({
    limit: oneOf(1, 2, 4),
    perTenant: oneOf(undefined, 1, 2),
    by: oneOf("none", "none", "all", "tenant", "key"),
    hasPriority: oneOf(true, false),
    hasBatch: oneOf(true, false),
    ordered: oneOf(true, true, false),
    isShared: oneOf(false, false, true),
    isFull: oneOf(true, false),
    steps: listOf(
      Arbitrary.all({
        action: oneOf("publish", "publish", "publish", "complete", "complete", "fail", "tick", "restart", "crash"),
        events: listOf(Arbitrary.all({ tenant: oneOf("a", "a", "b", undefined), key: upTo(7), urgency: upTo(2) }), 12),
      }),
      30,
    ),
  }),
  function* ({ limit, perTenant, by, hasPriority, hasBatch, ordered, isShared, isFull, steps }) {
    const clock = yield* Clock.Clock
    const rate: Subscriber["rate"] =
      by === "none" ? undefined : { limit: 4, perMillis: 3 * TICK_MILLIS, by: by === "all" ? undefined : by }
    const running = new Set<Delivery>()
    const [done, faults] = [new Array<{ seq: number; key: string }>(), new Array<string>()]
    const [starts, batches] = [new Map<unknown, Array<number>>(), new Map<number, string>()]
    const run = (delivery: Delivery): void => {
      const { entry, key, batch = [entry] } = delivery
      const members = batch.map(({ seq }) => seq).join()
      if (running.add(delivery).size > limit) faults.push(`${members} passes the limit.`)
      if ([...running].filter((each) => each.entry.tenant === entry.tenant).length > (perTenant ?? limit))
        faults.push(`${members} passes its tenant's limit.`)
      if (batch.length > BATCH.size || batch.some(({ seq }) => (batches.get(seq) ?? members) !== members))
        faults.push(`${members} is not the batch that it was.`)
      for (const { seq } of batch) batches.set(seq, members)
      const bucket = by === "key" ? key : by === "tenant" ? entry.tenant : ""
      const times = [...(starts.get(bucket) ?? []), clock.currentTimeMillisUnsafe()]
      starts.set(bucket, times)
      // After a crash, a start is counted when it asks for its turn in isolation, which is earlier.
      const isExact = rate && steps.every(({ action }) => action !== "crash")
      if (isExact && times.at(-1)! - times.at(-rate.limit - 1)! < rate.perMillis)
        faults.push(`${members} passes the rate.`)
    }
    const options = {
      run,
      rate,
      ordered,
      keyOf: isShared ? ({ key = "" }: Entry) => key : keyOf,
      keysHoldTenants: !isShared,
      concurrency: { limit, perTenant },
      retry: { attempts: 100, delayMillis: TICK_MILLIS, maxDelayMillis: TICK_MILLIS },
      priority: hasPriority ? priority : undefined,
      batch: hasBatch ? BATCH : undefined,
      whenStopped: () => release(running),
    }
    const start = startNode(() => Effect.succeed([subscriber(options)]))
    const complete = (delivery: Delivery): void => {
      running.delete(delivery)
      for (const { seq } of delivery.batch ?? [delivery.entry]) done.push({ seq, key: delivery.key })
      delivery.end({ _tag: "Complete" })
    }

    let node = yield* start
    const publish = (drafts: Array<Draft>): Effect.Effect<unknown, unknown> =>
      node.log.commit((commit) => commit.publish(drafts))
    if (isFull) yield* publish(ballast)
    for (const { action, events } of steps) {
      const [first] = running
      if (action === "publish")
        yield* publish(events.map(({ tenant, key, urgency }) => draft("/in", urgency, { tenant, key: `k${key}` })))
      else if (action === "tick") yield* node.advance(1)
      else if (action === "restart" || action === "crash") {
        yield* stopNode(node, action)
        running.clear()
        node = yield* start
      } else if (first && action === "complete") complete(first)
      else if (first) {
        running.delete(first)
        first.end({ _tag: "Fail", error: unavailable("No.") })
      }
      yield* node.settle
    }

    const total = node.log.writer.head
    for (let ticks = 0; done.length < total && ticks < 400;) {
      if (running.size > 0) Array.from(running).forEach(complete)
      else yield* (ticks++, node.advance(1))
      yield* node.settle
    }
    expect(faults).toEqual([])
    expect(done.map(({ seq }) => seq).sort((a, b) => a - b)).toEqual(Array.from({ length: total }, (_, n) => n + 1))
    if (ordered)
      for (const own of Map.groupBy(done, ({ key }) => key).values())
        expect(own).toEqual(own.toSorted((a, b) => a.seq - b.seq))
    expect((yield* node.status).subscriptions).toMatchObject([{ backlog: 0 }])
    expect(yield* node.log.database.rows("SELECT seq FROM pending UNION ALL SELECT seq FROM batches")).toEqual([])
  },
)

const FLOOD = 6000

property(
  "another tenant's event, an urgent one and an awaited one each pass a backlog that is on disk, also after a stop",
  4,
  Arbitrary.all({ keys: oneOf(40, FLOOD), ordered: oneOf(true, false), stop: oneOf(undefined, "restart") }),
  function* ({ keys, ordered, stop }) {
    const [running, started] = [new Set<Delivery>(), new Array<number>()]
    let isHeld = true
    const run = (delivery: Delivery): void => {
      started.push(delivery.entry.seq)
      if (isHeld) running.add(delivery)
      else delivery.end({ _tag: "Complete" })
    }
    const options = { run, keyOf, ordered, priority, concurrency: { limit: 1 }, whenStopped: () => release(running) }
    const start = startNode(() => Effect.succeed([subscriber(options)]))
    let node = yield* start
    const flood = Array.from({ length: FLOOD }, (_, n) => draft("/in", 0, { tenant: "a", key: `k${n % keys}` }))
    yield* node.log.commit((commit) => commit.publish([...flood, draft("/in", 0, { tenant: "a", key: "awaited" })]))
    yield* node.settle
    if (stop) {
      yield* stopNode(node, stop)
      running.clear()
      node = yield* start
    }
    expect((yield* node.status).subscriptions).toMatchObject([{ backlog: FLOOD + 1, running: 1 }])
    const endRunning = Effect.suspend(() => {
      for (const delivery of Array.from(running)) if (running.delete(delivery)) delivery.end({ _tag: "Complete" })
      return node.settle
    })

    for (const event of [
      draft("/in", 0, { tenant: "b", key: "k0" }),
      draft("/in", 1, { tenant: "a", key: "urgent" }),
    ]) {
      yield* Effect.andThen(node.log.append([event]), node.settle)
      yield* endRunning
      expect(started.at(-1)).toBe(node.log.writer.head)
    }
    const [lender] = running
    lender!.lendPlace()
    node.subscriptions.waits.begin({ on: [NAME, ordered ? instanceKey("a", "awaited") : FLOOD + 1], seq: FLOOD + 1 })
    yield* node.settle
    expect(started.at(-1)).toBe(FLOOD + 1)

    isHeld = false
    yield* endRunning
    expect([new Set(started).size, started.length]).toEqual([FLOOD + 3, FLOOD + (stop ? 4 : 3)])
    expect((yield* node.status).subscriptions).toMatchObject([{ backlog: 0 }])
  },
)

property(
  "the events of an unfinished batch come one by one once the subscriber takes no batches",
  2,
  oneOf(true, false),
  function* (ordered) {
    const seen: Array<number> = []
    const fail = (delivery: Delivery): void => delivery.end({ _tag: "Fail", error: unavailable("No.") })
    const first = yield* startNode(() => Effect.succeed([subscriber({ ordered, batch: BATCH, run: fail })]))
    yield* first.log.append([1, 2, 3].map((n) => draft("/in", n, { key: "k" })))
    yield* first.settle
    yield* stopNode(first, "restart")
    const run = (delivery: Delivery): void => {
      seen.push(delivery.entry.seq)
      delivery.end({ _tag: "Complete" })
    }
    const second = yield* startNode(() => Effect.succeed([subscriber({ ordered, run })]))
    yield* second.settle
    yield* second.advance(20)
    expect(ordered ? seen : seen.toSorted((a, b) => a - b)).toEqual([1, 2, 3])
  },
)

property(
  "retention is told where a tenant's long backlog begins, and is not given a list of it",
  1,
  oneOf(52_000),
  function* (count) {
    const running = new Set<Delivery>()
    const run = (delivery: Delivery): void =>
      delivery.entry.seq <= 3 ? delivery.end({ _tag: "Complete" }) : void running.add(delivery)
    const options = { run, keyOf, concurrency: { limit: 1 }, whenStopped: () => release(running) }
    const node = yield* startNode(() => Effect.succeed([subscriber(options)]))
    yield* node.log.commit((commit) =>
      commit.publish(Array.from({ length: count }, (_, n) => draft("/in", 0, { tenant: "a", key: `k${n}` }))),
    )
    yield* node.settle
    for (const delivery of running) delivery.waiting()
    const { events, positions } = yield* node.subscriptions.backlog()
    expect([events.map(({ seq }) => seq), positions.get(NAME)!.given]).toEqual([[4], 4])
  },
)
