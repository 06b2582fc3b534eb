import { decodeJson, type JsonObject, parsePattern } from "@evabus/core"
import { Cluster, type Draft, type Entry, type Peers } from "@evabus/eventbus"
import { type Condition, type Delivery, meets } from "@evabus/scheduler"
import * as Arbitrary from "effect/Arbitrary"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Scope from "effect/Scope"
import { expect, onTestFinished, vi } from "vitest"
import { draft, listOf, oneOf, property, readAll, upTo } from "../../eventbus/test/Harness.ts"
import { shapeIn, Shapes, tokenOf } from "../src/wake/Conditions.ts"
import { NAME, type Node, startNode, stopNode, subscriber } from "./Harness.ts"

const FIELDS: ReadonlyArray<JsonObject> = [
  {},
  { n: 1 },
  { n: "1" },
  { n: null },
  { n: 1, o: { a: 1, b: [2] } },
  { o: { b: [2], a: 1 } },
]

const condition: Arbitrary.Arbitrary<Condition> = Arbitrary.all({
  pattern: oneOf(
    ...["/a", "/a/b", "/a/b", "/a/c", "/a/*", "/a/**", "/*/b", "/*/*/c", "/a/b/**", "/eva/x/*", "/eva/*/b"].map(
      parsePattern,
    ),
  ),
  key: oneOf(undefined, undefined, "", "k", "l"),
  where: oneOf(undefined, undefined, undefined, ...FIELDS),
})

const event: Arbitrary.Arbitrary<Draft> = Arbitrary.map(
  Arbitrary.all({
    topic: oneOf("/a", "/a/b", "/a/b", "/a/c", "/b/b", "/a/b/c", "/eva/x/b"),
    key: oneOf(undefined, "k", "l"),
    payload: oneOf(null, [1], ...FIELDS),
    target: oneOf(undefined, undefined, undefined, undefined, undefined, { agent: NAME }),
  }),
  ({ topic, key, payload, target }) => draft(topic, payload, { key, target }),
)

property(
  "an event has a condition's token exactly if it meets that condition",
  30,
  Arbitrary.all({ conditions: listOf(condition, 40), events: listOf(event, 40) }),
  function* ({ conditions, events }) {
    const { log } = yield* startNode(() => Effect.succeed([]))
    yield* log.append(events)
    const shapes = new Shapes()
    for (const each of conditions) shapes.add(shapeIn(tokenOf(each)))
    for (const entry of yield* readAll(log)) {
      const tokens = shapes.tokensOf(entry)
      expect(conditions.filter((each) => tokens.includes(tokenOf(each)))).toEqual(
        conditions.filter((each) => meets(entry, each)),
      )
    }
  },
)

property(
  "a search finds exactly the stored events that meet its condition, whatever other searches have read",
  4,
  Arbitrary.all({
    events: Arbitrary.array(event, { minLength: 20, maxLength: 40 }),
    conditions: Arbitrary.array(condition, { minLength: 20, maxLength: 40 }),
    after: oneOf(0, 3, 105),
  }),
  function* ({ events, conditions, after }) {
    const { log, subscriptions } = yield* startNode(() => Effect.succeed([]))
    // The third lot lies across the end of the first block of 4,096, and pushes the others out of the log's memory.
    for (const start of [0, 100, 4086, 4200]) {
      yield* log.append([...Array.from({ length: start - log.writer.head }, () => draft("/other", null)), ...events])
      const all = (yield* readAll(log)).filter(({ seq, topic }) => seq > after && topic !== "/other")
      for (const each of conditions) {
        const found: Array<Entry> = []
        for (let position: number = after; position < log.writer.head;) {
          const { entries, through } = yield* subscriptions.search(each, position)
          found.push(...entries)
          position = through
        }
        expect(found.map(({ seq }) => seq)).toEqual(all.filter((entry) => meets(entry, each)).map(({ seq }) => seq))
      }
    }
  },
)

property("the shapes of waits that have ended are forgotten, and the others still wake", 1, upTo(0), function* () {
  const added = vi.spyOn(Shapes.prototype, "add")
  onTestFinished(() => added.mockRestore())
  // The spy's type does not know its `this`.
  const latest = (): Shapes => added.mock.contexts.at(-1) as Shapes
  const woken: Array<string> = []
  const run = (delivery: Delivery): void => {
    if (delivery.woken) woken.push(delivery.key)
    const wake = [{ pattern: parsePattern(`/${delivery.key}`) }]
    delivery.end(delivery.woken ? { _tag: "Complete" } : { _tag: "Suspend", wake })
  }
  const node = yield* startNode(() => Effect.succeed([subscriber({ run, ordered: false, waitsOnDisk: true })]))
  const publish = (drafts: Array<Draft>) => Effect.andThen(node.log.append(drafts), node.settle)

  yield* publish([draft("/in", 0, { key: "last" })])
  for (let round = 0; round < 10; round++) {
    const keys = Array.from({ length: 40 }, (_, index) => `t${round}-${index}`)
    yield* publish(keys.map((key) => draft("/in", 0, { key })))
    yield* publish(keys.map((key) => draft(`/${key}`, 0)))
  }
  expect(latest().size).toBeLessThan(200)
  yield* publish([draft("/last", 0)])
  expect([woken.length, woken.at(-1)]).toEqual([401, "last"])

  const heard = vi.fn<() => void>()
  const watch = (topic: string) => node.subscriptions.watch({ pattern: parsePattern(topic) }, () => heard())
  watch("/a/b")
  for (const stop of ["/a/b", "/a/c", "/b", "/c"].map(watch)) for (const _ of [1, 2]) stop()
  expect(latest().size).toBe(1)
  yield* publish([draft("/a/b", 0)])
  expect(heard).toHaveBeenCalledOnce()
})

/** What a run publishes as it goes to sleep, so that the log shows which sleeps were stored. */
interface Note {
  readonly seq: number
  readonly since: number
  readonly woken: Delivery["woken"]
}

const step = Arbitrary.all({
  action: oneOf("begin", "begin", "publish", "publish", "publish", "publish", "move", "restart", "crash"),
  key: oneOf("a", "b", "c", "d"),
  conditions: listOf(condition, 3),
  events: listOf(event, 4),
  half: upTo(1),
  fault: oneOf(
    undefined,
    undefined,
    undefined,
    undefined,
    "lost",
    "landed",
    "failed read",
    "lost in a crash",
    "landed in a crash",
  ),
  /** If not, the next step finds this one's commit under way. */
  settles: oneOf(true, false),
})

property(
  "a run on disk is woken by each next event that meets a condition and by no other, through crashes and partition moves",
  80,
  listOf(step, 40),
  function* (steps) {
    let node: Node
    /** Gives up one half of the partitions, or takes it back. */
    let move: (half: number) => Effect.Effect<void, unknown>
    const peers: Peers = {
      ...(yield* Cluster),
      place: Effect.fnUntraced(function* (count, hold) {
        const [scope, held] = [yield* Effect.scope, new Map<number, Scope.Closeable>()]
        const all = Array.from({ length: count }, (_, number) => number)
        const inner = yield* Scope.fork(scope)
        const toggle = Effect.fnUntraced(function* (half: number) {
          const own = held.get(half)
          if (own)
            return yield* Effect.andThen(
              Effect.sync(() => held.delete(half)),
              Scope.close(own, Exit.void),
            )
          held.set(half, yield* Scope.fork(inner))
          yield* Scope.provide(hold(all.filter((number) => number % 2 === half)), held.get(half)!)
        })
        move = toggle
        yield* Effect.forEach([0, 1], toggle)
      }),
    }
    const start = Effect.provideService(
      startNode(({ log }) => {
        const run = (delivery: Delivery): void => {
          const { entry, woken } = delivery
          delivery.end({
            _tag: "Suspend",
            wake: decodeJson<Array<Condition>>(entry.json),
            change: (commit) => commit.publish(draft("/note", { seq: entry.seq, since: log.writer.head, woken })),
          })
        }
        return Effect.succeed([subscriber({ run, ordered: false, waitsOnDisk: true })])
      }),
      Cluster,
      peers,
    )

    node = yield* start
    for (const { action, key, conditions, events, half, fault, settles } of steps) {
      if (action === "begin" || action === "publish") {
        node.fault = fault
        const drafts = action === "begin" ? [draft("/in", conditions, { key })] : events.filter(({ target }) => !target)
        node.log.writer.record((commit) => commit.publish(drafts))
        if (settles || fault) yield* node.settle
        node.fault = undefined
      } else if (action === "move") yield* move!(half)
      if (node.isDead || action === "restart" || action === "crash") {
        yield* stopNode(node, action === "crash" ? "crash" : "restart")
        node = yield* start
      }
    }
    yield* stopNode(node, "restart")
    node = yield* start
    yield* node.settle

    const entries = yield* readAll(node.log)
    const notes = entries.flatMap(({ topic, json }) => (topic === "/note" ? [decodeJson<Note>(json)] : []))
    for (const { seq, json } of entries.filter(({ topic }) => topic === "/in")) {
      const isMet = (entry: Entry): boolean => decodeJson<Array<Condition>>(json).some((each) => meets(entry, each))
      const own = notes.filter((note) => note.seq === seq)
      const due = own.map(({ since }) => {
        const by = entries.find((entry) => entry.seq > since && isMet(entry))?.seq
        return by === undefined ? undefined : { after: since, by }
      })
      expect([...own.map(({ woken }) => woken), undefined]).toEqual([undefined, ...due])
    }
  },
)
