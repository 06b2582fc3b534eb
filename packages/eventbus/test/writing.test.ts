import { EventId, isEvaError } from "@evabus/core"
import {
  type Change,
  createKeyValueTable,
  Database,
  type Draft,
  type Log,
  mergeJournal,
  type Outcome,
  table,
} from "@evabus/eventbus"
import * as Arbitrary from "effect/Arbitrary"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { expect } from "vitest"
import { draft, listOf, nextTurn, oneOf, property, readAll, startProcess, upTo } from "./Harness.ts"

const KEYS = ["a", "b", "c", "__proto__", "nul\0"]
/** Three of these fill the journal. */
const LARGE = "x".repeat(1_400_000)

const notes = table<[id: string], [value: string]>("notes", ["id"], ["value"])

const submission = Arbitrary.all({
  source: oneOf("eva", "eva", "user:ann", "user:bob"),
  events: listOf(Arbitrary.all({ id: oneOf(undefined, undefined, "a", "b", "c", "d", "e"), payload: upTo(1) }), 3),
  // Only the runtime's changes have these.
  writes: listOf(Arbitrary.all({ id: oneOf(...KEYS), value: oneOf(null, null, "", "1", "2", "3") }), 3),
  throws: oneOf(false, false, false, false, true),
})

/** The submissions of one turn of the event loop, what strikes their commit, and what follows it. */
const round = Arbitrary.all({
  submissions: listOf(submission, 5),
  fault: oneOf(undefined, undefined, undefined, "lost", "landed", "lost in a crash", "landed in a crash"),
  next: oneOf("nothing", "nothing", "merge", "restart"),
})

const summary = ({ source, json }: Draft, id: string | undefined): string => `${source} ${id ?? "-"} ${json}`

/** The log as plain lists. The runtime's events and the senders' each keep their order, but may pass each other. */
class Model {
  runtime: Array<string> = []
  senders: Array<string> = []
  chosen = new Map<string, string>()
  values = new Map<string, string | null>()

  /** Says of each event whether it is a duplicate, or that a sender has reused an ID for other content. */
  publish(events: ReadonlyArray<Draft>): Array<boolean> | "conflict" {
    const chosen = new Map(this.chosen)
    const duplicates: Array<boolean> = []
    for (const { source, id, json } of events) {
      const earlier = id && chosen.get(`${source} ${id}`)
      if (earlier && earlier !== json && source !== "eva") return "conflict"
      if (id && !earlier) chosen.set(`${source} ${id}`, json)
      duplicates.push(Boolean(earlier))
    }
    this.chosen = chosen
    for (const event of events.filter((_, index) => !duplicates[index]))
      (event.source === "eva" ? this.runtime : this.senders).push(summary(event, event.id))
    return duplicates
  }

  get stored(): Array<string | null> {
    return KEYS.map((key) => this.values.get(key) ?? null)
  }

  copy(): Model {
    return Object.assign(new Model(), structuredClone(this))
  }
}

const createTables = Database.use((store) =>
  Effect.forEach(["things", "notes"], (name) => store.rows(createKeyValueTable(name))),
)

const expectStored = Effect.fnUntraced(function* (log: Log, model: Model) {
  const entries = yield* readAll(log)
  expect(entries.map(({ seq }) => seq)).toEqual(Array.from({ length: log.writer.head }, (_, index) => index + 1))
  const summaries = entries.map((entry) => summary(entry, entry.id.startsWith("ev_") ? undefined : entry.id))
  expect(summaries.filter((text) => text.startsWith("eva"))).toEqual(model.runtime)
  expect(summaries.filter((text) => !text.startsWith("eva"))).toEqual(model.senders)
  for (const { id, source, seq } of entries) expect((yield* log.reader.find(id, source))?.seq).toBe(seq)

  for (const view of ["latest", "synced"] as const)
    expect(yield* log.keyValue.read("things", KEYS, view)).toEqual(model.stored)
  const rows = new Map(yield* log.database.rows<[string, string]>("SELECT hex(id), value FROM notes"))
  expect(KEYS.map((key) => rows.get(Buffer.from(key).toString("hex").toUpperCase()) ?? null)).toEqual(model.stored)
  return entries
})

property(
  "each submission is stored whole, once and in order, or not at all, through faults and restarts",
  50,
  listOf(round, 12),
  function* (rounds) {
    yield* createTables
    let node = yield* startProcess(Layer.empty)
    let model = new Model()
    for (const { submissions, fault, next } of rounds) {
      // A fiber that has run for long yields by itself, and the commit must not begin before the reads below.
      yield* nextTurn
      const { log } = node
      const before = model.copy()
      const answers: Array<{ events: Array<Draft>; expected: unknown; isSender: boolean; outcome?: Outcome }> = []
      node.fault = fault
      for (const { source, writes, throws, ...given } of submissions) {
        const events = given.events.map(({ id, payload }) =>
          draft("/in", payload, { source, id: id && EventId.parse(id) }),
        )
        const isSender = source !== "eva"
        const change: Change = (commit) => {
          commit.publish(events)
          for (const { id, value } of writes)
            commit.write([
              { namespace: "things", id, value },
              value === null ? notes.remove([id]) : notes.put([id], [value]),
            ])
          if (throws) throw new Error("A faulty change")
        }
        if (throws && !isSender) {
          expect(() => log.writer.record(change)).toThrow("A faulty change")
          continue
        }
        // The runtime's work is tried again after a lost commit, and a sender's is not.
        const expected = isSender && fault === "lost" ? undefined : model.publish(events)
        const answer: (typeof answers)[number] = { events, expected, isSender }
        answers.push(answer)
        const done = (outcome: Outcome): void => void (answer.outcome = answer.outcome ? [] : outcome)
        if (isSender) log.writer.append(events, done)
        else log.writer.record(change, done)
        if (!isSender) for (const { id, value } of writes) model.values.set(id, value)
      }
      expect(yield* log.keyValue.read("things", KEYS, "latest")).toEqual(model.stored)
      expect(yield* log.keyValue.read("things", KEYS, "synced")).toEqual(before.stored)

      yield* Effect.andThen(Effect.ignore(log.flush), nextTurn)
      const { isDead } = node
      if (fault === "lost in a crash") model = before
      if (next === "merge" && !isDead) yield* mergeJournal(log)
      if (next === "restart" || isDead) node = yield* Effect.andThen(node.stop, startProcess(Layer.empty))

      const entries = yield* expectStored(node.log, model)
      for (const { events, expected, isSender, outcome } of answers) {
        if (isDead || (fault && isSender)) expect(outcome).toMatchObject({ kind: isDead ? "internal" : "unavailable" })
        else if (isEvaError(outcome)) expect(outcome.kind).toBe(expected)
        else {
          expect(outcome?.map(({ duplicate }) => duplicate)).toEqual(expected)
          for (const [index, { seq, id }] of outcome!.entries())
            expect(entries[seq - 1]).toMatchObject({ id: events[index]!.id ?? id, source: events[index]!.source })
          const seqs = outcome!.filter(({ duplicate }) => !duplicate).map(({ seq }) => seq)
          expect(seqs).toEqual(seqs.map((_, index) => seqs[0]! + index))
        }
      }
    }
  },
)

const keyValueStep = Arbitrary.all({
  id: oneOf(...KEYS),
  value: oneOf("removed", "removed", "small", "small", "small", "large"),
  fault: oneOf(undefined, undefined, "lost", "landed"),
  next: oneOf("nothing", "flush", "flush", "merge", "restart"),
})

property(
  "a key reads as its last write, whether that is in memory, the journal or the table",
  20,
  listOf(keyValueStep, 24),
  function* (steps) {
    yield* createTables
    let node = yield* startProcess(Layer.empty)
    const model = new Map<string, string | null>()
    const brief = (value: string | null | undefined): unknown => value && value.slice(0, 4) + value.length
    for (const [index, { id, fault, next, ...step }] of steps.entries()) {
      const value = step.value === "removed" ? null : index + (step.value === "large" ? LARGE : "")
      node.log.writer.record((commit) => commit.write({ namespace: "things", id, value }))
      model.set(id, value)
      if (next === "flush" || next === "merge") {
        // With a merge, the fault strikes the commit that merges.
        if (next === "merge") yield* Effect.andThen(node.log.flush, Effect.sync(node.log.keyValue.mergeNext))
        node.fault = fault
        yield* node.log.flush
      }
      if (next === "restart") node = yield* Effect.andThen(node.stop, startProcess(Layer.empty))

      const { keyValue, database } = node.log
      const expected = KEYS.map((key) => brief(model.get(key) ?? null))
      expect((yield* keyValue.read("things", KEYS, "latest")).map(brief)).toEqual(expected)
      KEYS.forEach((key, at) => expect([undefined, expected[at]]).toContain(brief(keyValue.peek("things", key))))
      if (next === "nothing") continue
      expect((yield* keyValue.read("things", KEYS, "synced")).map(brief)).toEqual(expected)
      const unmerged = new Set(keyValue.unmerged("things"))
      for (const [key] of model.entries().filter(([each, latest]) => latest !== null && !unmerged.has(each)))
        expect(yield* database.rows("SELECT 1 FROM things WHERE id = ?", [key])).toHaveLength(1)
    }
  },
)

property(
  "senders are refused once too much waits for a commit, and as much is accepted again when the queue has drained",
  4,
  Arbitrary.all({ characters: oneOf(300_000, 700_000, 1_000_000), fault: oneOf(undefined, "lost", "landed") }),
  function* ({ characters, fault }) {
    const node = yield* startProcess(Layer.empty)
    const { log } = node
    // With one ID, the queue is long and the store stays small.
    const event = draft("/in", "x".repeat(characters), { source: "user:ann", id: EventId.parse("same") })
    const flood = Effect.fnUntraced(function* () {
      const answers: Array<Promise<Outcome>> = []
      let refusal: Outcome | undefined
      while (!refusal && answers.length * characters < 2 ** 30)
        answers.push(new Promise((resolve) => log.writer.append([event], (outcome) => resolve((refusal = outcome)))))
      expect(refusal).toMatchObject({ kind: "resource_exhausted" })
      expect(yield* log.commit((commit) => commit.publish(draft("/own", null)))).toHaveLength(1)
      return yield* Effect.promise(() => Promise.all(answers.slice(0, -1)))
    })
    node.fault = fault
    const first = yield* flood()
    expect(new Set(first.map(isEvaError))).toEqual(new Set([fault !== undefined]))
    expect((yield* flood()).map(isEvaError)).toEqual(first.map(() => false))
    expect((yield* readAll(log)).map(({ topic }) => topic).toSorted()).toEqual(["/in", "/own", "/own"])
  },
)
