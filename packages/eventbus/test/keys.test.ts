import { it } from "@effect/vitest"
import { layerSqlite, layerSqliteInMemory } from "@evabus/adapter-sqlite"
import { EventId, parsePattern } from "@evabus/core"
import { Database, erase, IndexLayout, type Log, mergeJournal } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Stream from "effect/Stream"
import { mkdtempDisposableSync, readdirSync, readFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { expect } from "vitest"
import { encodeBlock, hashOf, postingOf } from "../src/keys/Postings.ts"
import { draft, property, startProcess } from "./Harness.ts"
import { checkIndex, histories, indexedThrough, SMALL } from "./IndexModel.ts"

property(
  "the index answers as a plain filter does and holds only kept events, through deletions, faults and restarts",
  150,
  histories,
  function* (history) {
    yield* checkIndex(history, 1)
  },
)

it("the hash and the form of a posting, which stores depend on, stay as they are", () => {
  expect([hashOf("a"), hashOf("foobar"), hashOf("liquid")]).toEqual([
    0xe4_0c_29_2c,
    0xbf_9c_f9_68,
    hashOf("costarring"),
  ])
  expect(Buffer.from(encodeBlock([postingOf(hashOf("a"), 258)]), "base64").toString("hex")).toBe("e40c292c0102")
})

const publish = (log: Log, count: number, event: (seq: number) => ReturnType<typeof draft>) =>
  log.commit((commit) => commit.publish(Array.from({ length: count }, (_, index) => event(index + 1))))

/** Opens the log, and notes each statement that it runs. */
const startWatched = Effect.fnUntraced(function* () {
  const store = yield* Database
  const statements: Array<string> = []
  const rows: typeof store.rows = (sql, parameters) => (statements.push(sql), store.rows(sql, parameters))
  const { log } = yield* Effect.provideService(startProcess(Layer.empty), Database, { ...store, rows })
  statements.length = 0
  return { log, statements }
})

it.effect("a key's events are found at both ends of a full run, with no scan of the log", () =>
  Effect.gen(function* () {
    const { log, statements } = yield* startWatched()
    const rare = [1, 65_535, 65_536, 65_537, 69_990]
    yield* publish(log, 70_000, (seq) =>
      draft(seq % 9000 === 0 ? "/b" : "/a", 0, { key: rare.includes(seq) ? "rare" : seq % 2 ? `k${seq}` : "busy" }),
    )
    yield* indexedThrough(65_536)
    const find = (after: number, key: string, limit?: number) =>
      Effect.map(log.reader.page(after, { key }, limit), ({ entries, through }) => [
        entries.map(({ seq }) => seq),
        through,
      ])

    statements.length = 0
    expect(yield* find(69_000, "rare")).toEqual([[69_990], 70_000])
    expect(statements).toEqual([])
    expect(yield* find(0, "rare")).toEqual([rare, 70_000])
    expect(yield* find(0, "none")).toEqual([[], 70_000])
    expect(yield* find(30_001, "busy", 2)).toEqual([[30_002, 30_004], 30_004])
    expect(statements.filter((sql) => sql.includes("seq > ?"))).toEqual([])

    const onB = { key: "busy", topicPrefix: "/b", within: { patterns: [parsePattern("/b")] } }
    const found = yield* Stream.runCollect(log.followers.range(0, 70_000, onB))
    expect(found.map(({ seq }) => seq / 9000)).toEqual([1, 2, 3, 4, 5, 6, 7])

    for (const sql of new Set(statements.filter((each) => /key_index\b/u.test(each)))) {
      const plan = yield* log.database.rows<[number, number, number, detail: string]>(`EXPLAIN QUERY PLAN ${sql}`)
      expect(plan.map((row) => row[3]).join("\n")).toMatch(/SEARCH key_index .*\(base=\? AND highest>\?\)/u)
    }
  }).pipe(Effect.scoped, Effect.provide(layerSqliteInMemory)),
)

it.effect("an ID is found whoever chose it, with no scan", () =>
  Effect.gen(function* () {
    const { log, statements } = yield* startWatched()
    const send = (id: string, source: string) => log.append([draft("/a", 0, { id: EventId.parse(id), source })])
    const find = (id: string) => Effect.map(log.reader.findInAnyScope(EventId.parse(id)), (entry) => entry?.seq)
    yield* send("order-1", "user:zoe")
    yield* send("order", "user:zoe")
    yield* send("order", "user:ann")
    expect(yield* find("order")).toBe(2)
    yield* mergeJournal(log)
    expect(yield* find("order")).toBe(2)
    expect([yield* find("other"), yield* find("ev_unknown_99")]).toEqual([undefined, undefined])
    expect(statements.filter((sql) => sql.includes("seq > ?"))).toEqual([])
  }).pipe(Effect.scoped, Effect.provide(layerSqliteInMemory)),
)

it("erasure leaves neither a key nor its postings in the file", async () => {
  using data = mkdtempDisposableSync(join(tmpdir(), "evabus-"))
  const seqs = Array.from({ length: 100 }, (_, index) => 3 * index + 3)
  const traces = [
    "zebra-4711",
    ...seqs.map((seq) => encodeBlock([postingOf(hashOf("zebra-4711"), (seq - 1) % SMALL.runEvents)])),
  ]
  await Effect.gen(function* () {
    const { log } = yield* startProcess(Layer.empty)
    yield* publish(log, 320, (seq) => draft("/a", 0, { key: seqs.includes(seq) ? "zebra-4711" : `k${seq}` }))
    yield* indexedThrough(320)
    const inFiles = (): Array<string> => {
      const files = readdirSync(data.path).map((name) => readFileSync(join(data.path, name)))
      return traces.filter((trace) => files.some((bytes) => bytes.includes(trace)))
    }
    expect(inFiles()).toEqual(traces)
    yield* erase(log, yield* log.reader.at(seqs))
    expect(yield* log.scrubber.flush).toBe(true)
    expect(inFiles()).toEqual([])
  }).pipe(
    Effect.scoped,
    Effect.provide(layerSqlite(data.path)),
    Effect.provideService(IndexLayout, SMALL),
    Effect.runPromise,
  )
})
