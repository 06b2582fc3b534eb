import { decodeJson, type RunDetails, type RunEntry } from "@evabus/core"
import type { JournalRows, Row } from "../journal/Journals.ts"
import { storedFailure } from "../journal/Failures.ts"
import { mapScope, type RunJournal, UNDO_SCOPE, UNDONE } from "./RunJournal.ts"

const MAX_LIVE_ENTRIES = 1000
const MAX_FINAL_ENTRIES = 100
const MAX_WAITS = 100
const MAX_RESULT_CHARACTERS = 1024

type Details = Omit<RunEntry, "name"> & { readonly name?: string }

const detailsOf = (journal: RunJournal, scope: string, name: string, { entry, result }: Row): Details | undefined => {
  const open = "isIdle" in entry && entry.isIdle ? "idle" : "waiting"
  switch (entry._tag) {
    case "Step": {
      const kind = scope === UNDO_SCOPE ? "undo" : "step"
      const shown = kind === "undo" && { name: name.slice("undo ".length, name.lastIndexOf(" (")) }
      if (entry.state === "failed") return { kind, status: "failed", error: storedFailure(result!).message }
      const isShown = result !== null && result.length <= MAX_RESULT_CHARACTERS
      return {
        ...shown,
        kind,
        status: entry.ended ? "done" : "running",
        ...(isShown && { result: decodeJson(result) }),
      }
    }
    case "Undone": {
      const step = name.slice(UNDONE.length)
      return journal.rowsOf(scope).byName.has(step) ? undefined : { name: step, kind: "step", status: "undone" }
    }
    case "Sleep":
      return { kind: "sleep", status: entry.ended ? "done" : open, until: entry.until }
    case "Wait": {
      const {
        condition: { pattern, key, where },
        until,
        taken,
        ended,
      } = entry
      const status = !ended ? open : taken === undefined ? "timeout" : "done"
      return {
        kind: "wait",
        status,
        topic: pattern,
        ...(key !== "" && { key: key ?? null }),
        ...(where && { where }),
        ...(until !== undefined && { until }),
        ...(taken && { seq: taken }),
      }
    }
    case "Invocation":
      // A call without a name is stored under its address.
      return {
        name: name.replace("\u0002", "").trim(),
        kind: "invocation",
        status: entry.ended ? "done" : "waiting",
        requestId: entry.requestId,
      }
    case "Emit":
      return {
        name: entry.topic,
        kind: "emit",
        status: "done",
        topic: entry.topic,
        ...(entry.key && { key: entry.key }),
      }
    case "Map": {
      const items = [...(journal.scopes.get(mapScope(scope, name))?.byName.values() ?? [])]
      const failed = items.filter(({ entry: item }) => item._tag === "Item" && item.state === "failed").length
      const status = entry.ended ? (failed > 0 ? "failed" : "done") : "running"
      // An item that failed counts as such until its retry has an outcome.
      const toRetry = Math.min(entry.failed ?? 0, entry.total - items.length)
      return {
        kind: "map",
        status,
        progress: { total: entry.total, done: items.length - failed, failed: failed + toRetry },
      }
    }
    case "Item":
    case "Removed":
    case "Postmortem":
    case "Run":
      return undefined
  }
}

const positionOf = ({ entry }: Row): number =>
  entry._tag === "Emit" ? entry.after + 0.5 : (entry.ended?.order ?? Number.MAX_SAFE_INTEGER)

/** The last `limit` entries of a scope, in the order that they ended. */
const entriesOf = (journal: RunJournal, rows: JournalRows | undefined, limit = Infinity): Array<RunEntry> => {
  const scope = rows?.run.scope ?? ""
  const sorted = [...(rows?.byName ?? [])].sort(
    ([a, first], [b, second]) => positionOf(first) - positionOf(second) || a.length - b.length || (a < b ? -1 : 1),
  )
  return sorted.slice(-limit).flatMap(([name, row]) => {
    const details = detailsOf(journal, scope, name, row)
    const { ended } = row.entry
    return details
      ? [
          {
            name,
            ...details,
            ...(scope && scope !== UNDO_SCOPE && { item: scope }),
            ...(ended && { endedAt: ended.time }),
          },
        ]
      : []
  })
}

const newest = (journal: RunJournal, limit: number): Pick<RunDetails, "journal" | "omitted"> => {
  const scopes = ["", UNDO_SCOPE].map((scope) => journal.scopes.get(scope))
  const entries = scopes.flatMap((rows) => entriesOf(journal, rows, limit)).slice(-limit)
  const total = scopes.reduce((sum, rows) => sum + (rows?.byName.size ?? 0), 0)
  return { journal: entries, ...(total > limit && { omitted: total - entries.length }) }
}

/** What the event of a run's end keeps of its journal. That has no results, which may be large or private. */
export const finalJournal = (journal: RunJournal): Pick<RunDetails, "journal" | "omitted"> => {
  const kept = newest(journal, MAX_FINAL_ENTRIES)
  const settle = ({ result: _, ...entry }: RunEntry): RunEntry =>
    entry.status === "waiting" || entry.status === "running" ? { ...entry, status: "idle" } : entry
  return { ...kept, journal: kept.journal.map(settle) }
}

/** The journal of a run that has not ended, and what it waits for in any scope. */
export const liveJournal = (journal: RunJournal): Pick<RunDetails, "journal" | "omitted" | "waitingFor"> => {
  const isFinished = (scope: string): boolean => {
    const cut = scope.lastIndexOf("/")
    return cut !== -1 && journal.scopes.get(scope.slice(0, cut))?.byName.has(scope.slice(cut + 1)) === true
  }
  const waitingFor = journal.scopes
    .values()
    .filter(({ run, byName }) => !isFinished(run.scope) && byName.values().next().value?.entry._tag !== "Item")
    .flatMap((rows) => entriesOf(journal, rows))
    .filter(({ status }) => status === "waiting")
  return { ...newest(journal, MAX_LIVE_ENTRIES), waitingFor: [...waitingFor.take(MAX_WAITS)] }
}
