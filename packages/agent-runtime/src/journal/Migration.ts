import type { EvaError } from "@evabus/core"
import { type Database, type Entry, type Migration, scanEvents, seqInId } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { addressOf, fingerprintOf } from "../invoke/Fingerprint.ts"
import { isRequest, type StoredRequest } from "../invoke/Request.ts"
import { type JournalEntry, PLAIN_NAMES } from "./Entry.ts"
import { journalTable, putEntry, type RunId } from "./Journals.ts"

// Format 2 kept steps in a table of their own, and had no record of a run's invocations but their events.

const step = (entry: Omit<Extract<JournalEntry, { _tag: "Step" }>, "_tag">): string =>
  `'${JSON.stringify({ _tag: "Step", origin: { isUntraced: true }, ...entry })}'`
const ended = { order: 0, time: 0 }

/** There, NULL was a start, empty text was no result, and "!" opened an error. */
export const adoptSteps: Migration = `INSERT INTO journal_entries SELECT actor, seq, '', name,
  CASE WHEN result IS NULL THEN ${step({ state: "started" })}
    WHEN substr(result, 1, 1) = '!' THEN ${step({ state: "failed", ended })} ELSE ${step({ state: "done", ended })} END,
  CASE WHEN substr(result, 1, 1) = '!' THEN substr(result, 2) ELSE nullif(result, '') END FROM steps
  UNION ALL SELECT DISTINCT actor, seq, '', '${PLAIN_NAMES}', ${step({ state: "done", ended })}, NULL FROM steps`

export type OldRun = (request: StoredRequest) => Effect.Effect<ReadonlyArray<RunId>, EvaError>

/** Gives a journal entry to each request past `after` that `runsOf` finds an unfinished run for. */
export const adoptRequests = Effect.fnUntraced(function* (
  database: Database["Service"],
  kind: "actor" | "agent",
  after: number,
  runsOf: OldRun,
): Effect.fn.Return<void, EvaError> {
  const counts = new Map<string, number>()
  const adopt = Effect.fnUntraced(function* (request: Entry) {
    if (!isRequest(request)) return
    for (const { actor, seq, scope } of yield* runsOf(request)) {
      const [series, { id, requestId }] = [addressOf(request), request]
      const counter = JSON.stringify([actor, seq, scope, series])
      const count = counts.set(counter, (counts.get(counter) ?? 0) + 1).get(counter)!
      const entry: JournalEntry = { _tag: "Invocation", request: id, requestId, series, input: fingerprintOf(request) }
      const name = count === 1 ? series : `${series}#${count}`
      yield* journalTable.apply(database, [putEntry({ actor, seq, scope }, name, entry)])
    }
  })
  yield* scanEvents(database, after, ["AND source LIKE ? AND extra LIKE ?", `${kind}:%`, '%"responder":%'], adopt)
})

const UNFINISHED = ["pending", "dead_letters", "redeliveries"]
  .map((table) => `SELECT subscription, seq FROM ${table}`)
  .join(" UNION ")

/** An event is unfinished if it has a row, or lies past a stored cursor. */
export const adoptActorsRequests: Migration = Effect.fnUntraced(function* (database) {
  const rows = yield* database.rows<[string, number]>(UNFINISHED)
  const stored = new Set(rows.map((row) => row.join(" ")))
  const cursors = new Map(
    yield* database.rows<[string, number]>("SELECT subscription, min(seq) FROM cursors GROUP BY subscription"),
  )
  const first = [...rows, ...cursors].reduce((least, [, seq]) => Math.min(least, seq), Number.MAX_SAFE_INTEGER)
  const nearest = "SELECT seq FROM events WHERE seq < ? AND seq >= ? AND id = ? ORDER BY seq DESC LIMIT 1"

  const runsOf: OldRun = Effect.fnUntraced(function* ({ source, causationId = "", seq: asked, note }) {
    const actor = source.slice("actor:".length)
    // An awaited request named its caller's event as the last link of a chain.
    const { chain }: { responder: string; chain?: Array<[string, string, number]> } = note
    const seq =
      chain?.at(-1)?.[2] ??
      seqInId(causationId) ??
      (yield* database.rows<[number]>(nearest, [asked, first, causationId]))[0]?.[0] ??
      0
    return stored.has(`${actor} ${seq}`) || seq > (cursors.get(actor) ?? Infinity) ? [{ actor, seq, scope: "" }] : []
  })
  yield* adoptRequests(database, "actor", first, runsOf)
})
