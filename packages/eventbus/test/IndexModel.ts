import { EventId } from "@evabus/core"
import { Database, type Draft, type Entry, erase, IndexLayout, type Log } from "@evabus/eventbus"
import * as Arbitrary from "effect/Arbitrary"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Stream from "effect/Stream"
import { expect } from "vitest"
import { decodeBlock, hashOf, postingOf } from "../src/keys/Postings.ts"
import { draft, listOf, nextTurn, oneOf, startProcess, upTo } from "./Harness.ts"

export const SMALL = { runEvents: 16, blockPostings: 3 }

/** The first two have one hash, and the third is also a root's ID. */
const KEYS = ["costarring", "liquid", "one", "", "a\0b", "😀"]
const ROOTS = ["one", "two"].map((id) => EventId.parse(id))

const burst = Arbitrary.all({
  topic: oneOf("/a", "/b"),
  key: oneOf(undefined, ...KEYS),
  correlationId: oneOf(undefined, undefined, ...ROOTS),
  copies: oneOf(1, 1, 1, 2, 5, 20),
})

const step = Arbitrary.all({
  bursts: listOf(burst, 8),
  node: upTo(1),
  /** Strikes the commit after the one that publishes, which stores a run if one is due. */
  fault: oneOf(undefined, undefined, "lost", "landed", "lost in a crash", "landed in a crash"),
  /** Every `erased`th event is deleted. */
  erased: oneOf(0, 0, 1, 2, 7),
  start: oneOf(undefined, undefined, "again", "with no index"),
  turns: upTo(3),
  queries: listOf(Arbitrary.all({ key: oneOf(...KEYS), percent: upTo(100), limit: oneOf(1, 2, 5, 1024) }), 4),
  names: listOf(oneOf(...KEYS, ...ROOTS), 3),
})

type Step = typeof step extends Arbitrary.Arbitrary<infer Value> ? Value : never
type Stored = Draft & { readonly seq: number }

export const histories: Arbitrary.Arbitrary<Array<Step>> = listOf(step, 8)

const seqsOf = (events: ReadonlyArray<{ readonly seq: number }>): Array<number> => events.map(({ seq }) => seq)

const expectAnswers = Effect.fnUntraced(function* (log: Log, kept: ReadonlyArray<Stored>, { queries, names }: Step) {
  const head = yield* log.writer.level
  for (const [index, { key, percent, limit }] of queries.entries()) {
    if (index > 0) log.reader.forgetRecent()
    const from = Math.floor((head * percent) / 100)
    const where = ({ topic }: Draft): boolean => index % 2 === 0 || topic === "/a"
    const found: Array<Entry> = []
    for (let after = from; after < head;) {
      const { entries, through } = yield* log.reader.page(after, { key, where }, limit)
      expect([through > after, through <= head, entries.length <= limit]).toEqual([true, true, true])
      found.push(...entries)
      after = through
    }
    expect(seqsOf(found)).toEqual(seqsOf(kept.filter((each) => each.seq > from && each.key === key && where(each))))
  }
  const wanted = new Set<string | undefined>(names)
  expect(seqsOf(yield* Stream.runCollect(log.reader.related(0, names)))).toEqual(
    seqsOf(kept.filter(({ key, correlationId }) => wanted.has(key) || wanted.has(correlationId))),
  )
  for (const member of yield* log.reader.at(seqsOf(kept.slice(-1)))) {
    expect(seqsOf(yield* Stream.runCollect(log.reader.descendants(member, 0)))).toEqual(
      seqsOf(kept.filter(({ correlationId }) => correlationId === (member.correlationId ?? member.id))),
    )
  }
})

/** Waits until the index covers the log up to `seq`. */
export const indexedThrough = Effect.fnUntraced(function* (seq: number) {
  const store = yield* Database
  while ((yield* store.rows("SELECT 1 FROM key_index_head WHERE seq < ?", [seq])).length > 0) yield* nextTurn
})

const expectPostings = Effect.fnUntraced(function* (kept: ReadonlyArray<Stored>, head: number) {
  const end = head - (head % SMALL.runEvents)
  yield* indexedThrough(end)
  const expected = kept.flatMap(({ seq, key, correlationId }) => {
    const offset = (seq - 1) % SMALL.runEvents
    const hashes = [...new Set([key, correlationId].map(hashOf))].filter((hash) => hash !== 0 && seq <= end)
    return hashes.map((hash) => `${seq - 1 - offset} ${postingOf(hash, offset)}`)
  })
  const rows = yield* (yield* Database).rows<[number, number, string]>("SELECT base, highest, postings FROM key_index")
  const stored = rows.flatMap(([base, , text]) => decodeBlock(text).map((posting) => `${base} ${posting}`))
  expect(stored.toSorted()).toEqual(expected.toSorted())
  expect(rows.map(([, highest]) => highest)).toEqual(rows.map(([, , text]) => decodeBlock(text).at(-1)))
})

/** Plays `history` on `count` processes. Answers must be a plain filter's, and the index must end with just the kept events. */
export const checkIndex = Effect.fnUntraced(
  function* (history: ReadonlyArray<Step>, count: number) {
    const store = yield* Database
    const start = startProcess(Layer.empty)
    const startAll = Effect.replicateEffect(start, count)
    let nodes = yield* startAll
    let kept: Array<Stored> = []
    let head = 0
    for (const each of history) {
      const node = nodes[each.node % count]!
      const drafts = each.bursts.flatMap(({ topic, copies, ...envelope }) =>
        Array.from({ length: copies }, () => draft(topic, null, envelope)),
      )
      for (const event of drafts) kept.push({ ...event, seq: ++head })
      yield* node.log.commit((commit) => commit.publish(drafts))
      // A process that has not seen an event cannot go on once that is deleted.
      for (const { log } of nodes) yield* log.writer.level
      if (each.fault) {
        node.fault = each.fault
        yield* Effect.repeat(nextTurn, { times: each.turns })
        yield* Effect.ignore(node.log.flush)
      }
      if (node.isDead || each.start) {
        for (const { stop } of nodes) yield* stop
        if (each.start === "with no index") {
          yield* store.rows("DELETE FROM key_index")
          yield* store.rows("UPDATE key_index_head SET seq = 0, erased = 0")
        }
        nodes = yield* startAll
      }

      const { log } = nodes[each.node % count]!
      const isErased = ({ seq }: Stored): boolean => each.erased > 0 && seq % each.erased === 0
      yield* erase(log, yield* log.reader.at(seqsOf(kept.filter(isErased))))
      kept = kept.filter((event) => !isErased(event))
      for (const other of nodes) if (other.log !== log) other.log.reader.forgetRecent()
      yield* Effect.repeat(nextTurn, { times: each.turns })
      for (const other of nodes) yield* expectAnswers(other.log, kept, each)
    }
    yield* expectPostings(kept, head)
  },
  Effect.provideService(IndexLayout, SMALL),
)
