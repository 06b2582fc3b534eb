import {
  childOf,
  type ErrorJson,
  EventId,
  type Json,
  keyOfInstance,
  parsePattern,
  parseTopic,
  type RunEntry,
  TOPICS,
} from "@evabus/core"
import { type Draft, type Entry, RUNTIME } from "@evabus/eventbus"
import { type Condition, deadLetterId, type ExpectedEvent } from "@evabus/scheduler"
import { derivedId } from "../journal/Entry.ts"

// The events about a run. Its end is all that is kept of it, and the others wake it.

/** One run: a workflow's name, and the event that began it. */
export interface RunRef {
  readonly workflow: string
  readonly entry: Entry
  /** An `instanceKey`. */
  readonly key: string
}

export interface Ending {
  readonly status: "completed" | "failed" | "cancelled" | "skipped"
  readonly output?: Json | undefined
  readonly error?: ErrorJson | undefined
  readonly journal?: ReadonlyArray<RunEntry> | undefined
  readonly omitted?: number | undefined
}

/** The payload of `/eva/run/<workflow>/<status>`. */
export interface RunEnded extends Ending {
  readonly run: string
  readonly seq: number
  readonly startedAt: number
}

/** These begin with the `seq`, so that their index is written near its end. */
const eventId = (prefix: string, workflow: string, seq: number): EventId =>
  EventId.parse(prefix + seq.toString(36).padStart(10, "0") + derivedId(workflow).slice(0, 16))

export const endId = (workflow: string, seq: number): EventId => eventId("rn_", workflow, seq)
export const cancelId = (workflow: string, seq: number): EventId => eventId("rc_", workflow, seq)

/** The `seq` of the run whose end or cancellation has this ID. */
export const runSeqIn = (id: EventId): number | undefined => {
  const digits = /^r[nc]_([\da-z]{10})/u.exec(id)?.[1]
  return digits === undefined ? undefined : Number.parseInt(digits, 36)
}

const about = ({ entry, key }: RunRef, topic: string, payload: object): Draft => ({
  ...childOf(entry),
  topic: parseTopic(topic),
  key: keyOfInstance(key) || undefined,
  source: RUNTIME,
  json: JSON.stringify(payload),
})

export const endDraft = (run: RunRef, ending: Ending): Draft => {
  const { workflow, entry } = run
  const ended: RunEnded = { run: deadLetterId(workflow, entry.seq), seq: entry.seq, startedAt: entry.time, ...ending }
  return { ...about(run, `${TOPICS.run}${workflow}/${ending.status}`, ended), id: endId(workflow, entry.seq) }
}

/** `due`: a sleep or a time-out is over. `late`: its code made a call after it had left memory. */
export const wakeDraft = (run: RunRef, reason: "due" | "late"): Draft =>
  about(run, TOPICS.wake + run.workflow, { seq: run.entry.seq, reason })

export const cancelDraft = (run: RunRef, message: string): Draft => ({
  ...about(run, TOPICS.wake + run.workflow, { seq: run.entry.seq, reason: "cancel", message }),
  id: cancelId(run.workflow, run.entry.seq),
})

// The conditions name no workflow, so that they outlast a rename. Waking another workflow's run of the same event is harmless.
const [WAKES, ENDS] = [parsePattern(`${TOPICS.wake}*`), parsePattern(`${TOPICS.run}*/*`)]

export const ANY_CANCEL: Condition = { pattern: WAKES, where: { reason: "cancel" } }
export const cancelOf = ({ workflow, entry: { seq } }: RunRef): ExpectedEvent => ({
  id: cancelId(workflow, seq),
  pattern: WAKES,
  where: { seq },
})
export const wakeOf = (seq: number): Condition => ({ pattern: WAKES, where: { seq } })
export const endOf = (seq: number): Condition => ({ pattern: ENDS, where: { seq } })
export const endsWithKey = (key: string): Condition => ({ pattern: ENDS, key })
