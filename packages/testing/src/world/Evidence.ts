import { type Json, type Receipt } from "@evabus/core"
import { type Table, table } from "@evabus/eventbus"

/** A promise of evabus, or a rule of its streams, that did not hold. */
export interface Violation {
  readonly rule: Rule
  readonly message: string
}

export type Rule =
  | "acknowledged means synced"
  | "an outcome is recorded once"
  | "a step or tool never runs twice by accident"
  | "a retry gets its own answers"
  | "order within a key"
  | "nothing disappears"
  | "a tool runs only behind a recorded permission"
  | "tenants are apart"
  | "the log is well formed"
  | "session streams are well formed"
  | "model histories are well paired"

/** Tells one event that a handler meant to publish from the others. */
export type Mark = readonly [topic: string, causationId: string | null]

/** What a handler's outcome held. It is stored in the outcome's own commit, so it exists only if that does. */
export interface Outcome {
  readonly subscription: string
  readonly seq: number
  /** Absent where the subscription promises no order. */
  readonly key?: string | undefined
  readonly revived: boolean
  readonly events: ReadonlyArray<Mark>
  /** A timer without `due` was cancelled. */
  readonly timers: ReadonlyArray<{ readonly id: string; readonly due?: number; readonly event?: Mark }>
}

export const CREATE_OUTCOMES = "CREATE TABLE test_outcomes (serial INTEGER PRIMARY KEY, outcome TEXT NOT NULL)"
export const SELECT_OUTCOMES = "SELECT outcome FROM test_outcomes ORDER BY serial"
export const outcomes: Table<[serial: number], [outcome: string]> = table("test_outcomes", ["serial"], ["outcome"])

export interface ToolRun {
  readonly sessionId: string
  readonly callId: string
  readonly tool: string
  readonly idempotent: boolean
  /** The newest synced event when its code began. */
  readonly head: number
}

/** What a call of `ctx.invoke` without a name asked, and the output that it was given. */
export interface Answer {
  readonly caller: string
  readonly input: Json
  readonly output: unknown
}

/** The same for the emits of one workflow's run that have one payload. */
export const emitId = (source: string, cause: string | undefined, payload: unknown): string =>
  JSON.stringify([source, cause, payload ?? null])

/** Something that is not in the log, and where it falls among the events. */
export interface Note {
  readonly time: number
  readonly head: number
  readonly text: string
}

/** What was seen from outside the runtime during one run, across its crashes. */
export class Evidence {
  readonly notes: Array<Note> = []
  readonly receipts: Array<Receipt> = []
  /** By subscription, the keys that it has been given. */
  readonly keys = new Map<string, Set<string>>()
  readonly toolRuns: Array<ToolRun> = []
  readonly answers: Array<Answer> = []
  /** By idempotency key. `began` may have had its effect, and `recorded` has given its result to a handler. */
  readonly steps = new Map<string, { readonly actor: string; readonly state: "began" | "recorded" }>()
  /** By `emitId`, and then by the part of the run that made them, the most such emits that one attempt made. */
  readonly emits = new Map<string, Map<unknown, number>>()
  /** By run, how often its code has called `ctx.restart`. */
  readonly restarts = new Map<string, number>()
  /** The violations that are noticed as they happen. The checkers find the others afterwards. */
  readonly violations: Array<Violation> = []
  outcomes = 0
}
