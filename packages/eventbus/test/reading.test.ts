import { it } from "@effect/vitest"
import { layerSqliteInMemory } from "@evabus/adapter-sqlite"
import { covers, EventId, parsePattern, SESSION_TOPICS } from "@evabus/core"
import { type Draft, type Entry, erase, type Filter, type Log, ofStream } from "@evabus/eventbus"
import * as Arbitrary from "effect/Arbitrary"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Layer from "effect/Layer"
import * as Stream from "effect/Stream"
import { expect } from "vitest"
import { draft, listOf, nextTurn, oneOf, property, startProcess, upTo } from "./Harness.ts"

const TOPICS = [
  "/a",
  "/a/b",
  "/a/b/c",
  "/ab",
  "/A/b",
  "/a_/%",
  "/a/😀",
  `${SESSION_TOPICS}a/b`,
  `${SESSION_TOPICS}0/😀`,
]
/** The first two share the part that the index holds. */
const KEYS = ["s_12345a", "s_12345b", "/a"]
const ROOTS = ["one", "two"].map((id) => EventId.parse(id))

/** Copies of one event. A page ends after 1,024 events or 4 MiB, and loads a payload past 4 KiB by itself. */
const burst = Arbitrary.all({
  topic: oneOf(...TOPICS, ...TOPICS.slice(-2)),
  key: oneOf(undefined, ...KEYS),
  correlationId: oneOf(undefined, ...ROOTS),
  shape: oneOf(
    ...Array.from({ length: 30 }, (_, index) => ({ copies: 1 + (index % 3), characters: index % 5 ? 0 : 5000 })),
    { copies: 1100, characters: 0 },
    { copies: 6, characters: 1_000_000 },
  ),
})

const query = Arbitrary.all({
  after: oneOf<Array<number>>(0, 0, 1, 3, 1030),
  stream: oneOf(undefined, undefined, undefined, ...KEYS),
  topicPrefix: oneOf(undefined, undefined, undefined, undefined, "/a/", "/a/b/", SESSION_TOPICS, `${SESSION_TOPICS}a/`),
  pattern: oneOf(undefined, undefined, undefined, "/**", "/a/*", "/a/**", "/*/b", "/a_/%", `${SESSION_TOPICS}*/b`),
})

type Generated<Of> = Of extends Arbitrary.Arbitrary<infer Value> ? Value : never
type Stored = Draft & { readonly seq: number }

const draftsOf = ({ topic, shape, ...envelope }: Generated<typeof burst>): Array<Draft> =>
  Array.from({ length: shape.copies }, (_, index) => draft(topic, index + "x".repeat(shape.characters), envelope))

const filterOf = ({ stream, topicPrefix, pattern }: Generated<typeof query>): Filter => {
  if (!pattern) return { stream, topicPrefix }
  const parsed = parsePattern(pattern)
  return { stream, topicPrefix, where: ({ topic }) => covers(parsed, topic), within: { patterns: [parsed] } }
}

const matching = (events: ReadonlyArray<Stored>, { after, stream, topicPrefix, pattern }: Generated<typeof query>) =>
  events.filter(
    ({ seq, topic, key }) =>
      seq > after &&
      (!stream || (key === stream && topic.startsWith(SESSION_TOPICS))) &&
      topic.startsWith(topicPrefix ?? "") &&
      covers(parsePattern(pattern ?? "/**"), topic),
  )

const summary = (events: ReadonlyArray<Stored>): string =>
  events.map(({ seq, topic, key, json }) => `${seq} ${topic} ${key} ${json.slice(0, 6)} ${json.length}`).join("\n")

const publish = Effect.fnUntraced(function* (log: Log, model: Array<Stored>, drafts: ReadonlyArray<Draft>) {
  for (const each of drafts) model.push({ ...each, seq: model.length + 1 })
  yield* log.commit((commit) => commit.publish(drafts))
})

property(
  "pages and scans give what a plain filter gives, from memory, from disk and around deleted events",
  40,
  Arbitrary.all({
    older: listOf(burst, 10),
    newer: listOf(burst, 10),
    erased: listOf(upTo(20), 2),
    queries: listOf(query, 8),
    names: listOf(oneOf(...KEYS, ...ROOTS), 3),
    manyNames: oneOf(false, true),
  }),
  function* ({ older, newer, erased, queries, names, manyNames }) {
    const all: Array<Stored> = []
    const first = yield* startProcess(Layer.empty)
    yield* publish(first.log, all, older.flatMap(draftsOf))
    const { log } = yield* Effect.andThen(first.stop, startProcess(Layer.empty))
    yield* publish(log, all, newer.flatMap(draftsOf))
    for (const seq of erased) yield* erase(log, yield* log.reader.at([seq]))
    const kept = all.filter(({ seq }) => !erased.includes(seq))

    for (const each of [...queries, ...queries.map((other) => ({ ...other, after: older.flatMap(draftsOf).length }))]) {
      const found: Array<Entry> = []
      for (let after = each.after; after < all.length;) {
        const { entries, through } = yield* log.reader.page(after, filterOf(each))
        expect(through).toBeGreaterThan(after)
        expect(entries.length).toBeLessThanOrEqual(1024)
        found.push(...entries)
        after = through
      }
      expect(summary(found)).toBe(summary(matching(kept, each)))
      const range = yield* Stream.runCollect(log.followers.range(each.after, Math.min(9, all.length), filterOf(each)))
      expect(summary(range)).toBe(summary(matching(kept, each).filter(({ seq }) => seq <= 9)))
    }

    // One statement takes 1,024 names.
    const wanted = new Set<string | undefined>(names)
    const asked = names.toSpliced(1, 0, ...Array.from({ length: manyNames ? 1024 : 0 }, (_, index) => `other${index}`))
    const related = kept.filter(
      ({ seq, key, correlationId }) => seq > 1 && (wanted.has(key) || wanted.has(correlationId)),
    )
    expect(summary(yield* Stream.runCollect(log.reader.related(1, asked)))).toBe(summary(related))
  },
)

property(
  "a follower gets each event that it wants once and in order, whenever it starts and however commits fail",
  60,
  listOf(
    Arbitrary.all({
      followers: listOf(Arbitrary.all({ query, isSlow: oneOf(false, true) }), 2),
      bursts: listOf(burst, 3),
      fault: oneOf(undefined, undefined, "lost", "landed"),
    }),
    6,
  ),
  function* (rounds) {
    const node = yield* startProcess(Layer.empty)
    const all: Array<Stored> = []
    const started: Array<{ query: Generated<typeof query>; seen: Array<Entry>; fiber: Fiber.Fiber<unknown, unknown> }> =
      []
    for (const { followers, bursts, fault } of rounds) {
      for (const { query, isSlow } of followers) {
        const seen: Array<Entry> = []
        const follow = Stream.runForEachArray(
          node.log.followers.stream(query.after, filterOf(query), true),
          (entries) =>
            Effect.andThen(isSlow ? Effect.repeat(nextTurn, { times: 3 }) : Effect.void, () =>
              Effect.succeed(seen.push(...entries)),
            ),
        )
        started.push({ query, seen, fiber: yield* Effect.forkChild(Effect.flip(follow)) })
      }
      node.fault = fault
      yield* publish(node.log, all, bursts.flatMap(draftsOf))
    }

    for (const { query, seen } of started) {
      const expected = matching(all, query)
      for (let turns = 0; seen.length < expected.length && turns < 1000; turns++) yield* nextTurn
      expect(summary(seen)).toBe(summary(expected))
    }
    yield* node.stop
    for (const { fiber } of started) expect(yield* Fiber.join(fiber)).toMatchObject({ kind: "unavailable" })
  },
)

it.effect("a stream is read through its index", () =>
  Effect.gen(function* () {
    const { log } = yield* startProcess(Layer.empty)
    const [condition, ...parameters] = ofStream("s_12345a")
    const sql = `EXPLAIN QUERY PLAN SELECT payload FROM events WHERE seq > 0 AND seq <= 9 ${condition} ORDER BY seq`
    const plan = yield* log.database.rows<[number, number, number, detail: string]>(sql, parameters)
    expect(plan.map((row) => row[3])).toEqual([expect.stringContaining("USING INDEX events_by_stream")])
  }).pipe(Effect.scoped, Effect.provide(layerSqliteInMemory)),
)
