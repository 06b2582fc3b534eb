import * as Schema from "effect/Schema"
import { ErrorJson } from "../error/EvaError.ts"
import { Event, Seq } from "../event/Event.ts"
import { AgentId, type IdOf, RunId } from "../identity/Id.ts"
import type { Named } from "../Named.ts"
import type { Abortable, Idempotent } from "../parse/Options.ts"
import type { Paged, PageQuery } from "./Paged.ts"

/** `queued` waits for a place, and `waiting` for an event, a time, an answer, an earlier run or its next attempt. */
export const RunStatus = Schema.Literals([
  "queued",
  "running",
  "waiting",
  "completed",
  "failed",
  "cancelled",
  "skipped",
])
export type RunStatus = typeof RunStatus.Type

const summary = {
  /** `<workflow>:<seq>`, which is also the ID of its dead letter if it fails. */
  id: RunId,
  workflow: AgentId,
  /** That of the event which began it. */
  seq: Seq,
  key: Schema.optionalKey(Schema.String),
  tenant: Schema.optionalKey(Schema.String),
  status: RunStatus,
  /** When its event was stored, in milliseconds since 1970. */
  startedAt: Schema.Natural,
  endedAt: Schema.optionalKey(Schema.Natural),
  /** Why it failed or was cancelled. */
  error: Schema.optionalKey(ErrorJson),
}

/** One run of a workflow. */
export const RunSummary = Schema.Struct(summary).annotate({ identifier: "RunSummary" })
export type RunSummary = Named<typeof RunSummary.Type>

/** One thing that a run has done or waits for. */
export const RunEntry = Schema.Struct({
  name: Schema.String,
  /** A `run` is an earlier run of the same key, and a `retry` is the next attempt. */
  kind: Schema.Literals(["step", "undo", "sleep", "wait", "invocation", "emit", "map", "run", "retry"]),
  /** An `idle` wait or sleep is one that nothing awaits, as after it lost a race. */
  status: Schema.Literals(["running", "waiting", "idle", "done", "timeout", "failed", "undone"]),
  /** The item of a map that it belongs to, such as `labels/3`. */
  item: Schema.optionalKey(Schema.String),
  endedAt: Schema.optionalKey(Schema.Natural),
  /** When a sleep ends or a wait times out. */
  until: Schema.optionalKey(Schema.Natural),
  /** What a wait waits for, or where an emit went. */
  topic: Schema.optionalKey(Schema.String),
  /** Null for a wait that takes any key. */
  key: Schema.optionalKey(Schema.NullOr(Schema.String)),
  where: Schema.optionalKey(Schema.JsonObject),
  /** That of the event which a wait took. */
  seq: Schema.optionalKey(Seq),
  requestId: Schema.optionalKey(Schema.String),
  progress: Schema.optionalKey(Schema.Struct({ total: Schema.Natural, done: Schema.Natural, failed: Schema.Natural })),
  /** A step's result, if that is small and the run's journal is still stored. */
  result: Schema.optionalKey(Schema.Json),
  error: Schema.optionalKey(Schema.String),
}).annotate({ identifier: "RunEntry" })
export type RunEntry = Named<typeof RunEntry.Type>

/** A run with its journal. */
export const RunDetails = Schema.Struct({
  ...summary,
  /** Absent once retention has deleted it. */
  event: Schema.optionalKey(Event),
  output: Schema.optionalKey(Schema.Json),
  /** True from `cancel` until the run has ended. */
  cancelling: Schema.optionalKey(Schema.Boolean),
  /** The newest entries, oldest first: up to 1,000, or 100 once the run has ended. */
  journal: Schema.Array(RunEntry),
  /** How many earlier entries `journal` leaves out. */
  omitted: Schema.optionalKey(Schema.Natural),
  /** Up to 100 of the things that it waits for now. */
  waitingFor: Schema.Array(RunEntry),
}).annotate({ identifier: "RunDetails" })
export type RunDetails = Named<typeof RunDetails.Type>

export interface RunQuery extends PageQuery {
  readonly workflow?: string | undefined
  /** A key of `tenant`, or without that, a key that has no tenant. */
  readonly key?: string | undefined
  /** Only this tenant's. */
  readonly tenant?: string | undefined
  readonly status?: RunStatus | undefined
}

/** The runs of workflows. */
export interface RunCalls {
  /** Unfinished runs and dead letters, newest first, and then the runs that have ended, latest first. */
  list(query?: RunQuery): Promise<Paged<RunSummary>>
  get(id: IdOf<"RunId" | "DeadLetterId">): Promise<RunDetails>
  /** The run now and as it changes, until it has ended. A user gets what the workflow's `view` returns, as `Run`. */
  watch<Run = RunDetails>(id: IdOf<"RunId">, options?: Abortable): AsyncIterable<Run>
  /** Resolves once the cancellation is stored. The run then cleans up, undoes its steps and ends. */
  cancel(id: IdOf<"RunId">, options?: Idempotent): Promise<RunDetails>
}
