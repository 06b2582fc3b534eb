import * as Schema from "effect/Schema"
import { ErrorJson } from "../error/EvaError.ts"
import { AgentId, BulkActionId, DeadLetterId, type IdOf } from "../identity/Id.ts"
import type { Named } from "../Named.ts"
import type { Idempotent } from "../parse/Options.ts"
import type { Recording } from "./Recording.ts"
import { DeadLetter } from "./Reports.ts"

const { Natural, optional, optionalKey } = Schema

const common = {
  /** A key of `tenant`, or without that, a key that has no tenant. */
  key: optional(Schema.String),
  tenant: optional(Schema.String),
  /** In milliseconds since 1970, with both ends included. */
  since: optional(Natural),
  until: optional(Natural),
}

/** Chooses dead letters. Their time is when they were given up. */
export const DeadLetterFilter = Schema.Struct({
  agent: optional(Schema.String),
  /** A dead letter's `group`. */
  group: optional(Schema.String),
  ...common,
  /** True takes only those whose work may have had its effect, and false only the others. A bulk action defaults to false. */
  outcomeUnknown: optional(Schema.Boolean),
})
export type DeadLetterFilter = typeof DeadLetterFilter.Type

/** Chooses among the runs that are queued, running or waiting. Their time is when they started. */
export const RunFilter = Schema.Struct({ workflow: optional(Schema.String), ...common })
export type RunFilter = typeof RunFilter.Type

/** One actor's dead letters whose errors differ only by IDs and numbers. */
export const DeadLetterGroup = Schema.Struct({
  agent: AgentId,
  group: Schema.String,
  count: Natural,
  /** When the first and the last were given up. */
  firstAt: Natural,
  lastAt: Natural,
  outcomeUnknown: optionalKey(Schema.Literal(true)),
  /** Their message, with `*` for what may differ. */
  pattern: Schema.String,
  /** The ID of the one with the oldest event, whose error `error` is. */
  sample: DeadLetterId,
  error: ErrorJson,
}).annotate({ identifier: "DeadLetterGroup" })
export type DeadLetterGroup = Named<typeof DeadLetterGroup.Type>

export const DeadLetterGroups = Schema.Struct({
  /** The 200 largest, largest first. */
  items: Schema.Array(DeadLetterGroup),
  /** How many dead letters match. */
  total: Natural,
  /** How many groups `items` leaves out. */
  omitted: Natural,
})
export type DeadLetterGroups = Named<typeof DeadLetterGroups.Type>

/** After a retry, `dead` means that it failed again. `cleared` is handled or dropped, or never a dead letter. */
export const DeadLetterStatus = Schema.Union([
  Schema.Struct({ id: Schema.String, status: Schema.Literal("dead"), letter: DeadLetter }),
  Schema.Struct({ id: Schema.String, status: Schema.Literals(["retrying", "cleared"]) }),
])
export type DeadLetterStatus = typeof DeadLetterStatus.Type

export type BulkRequest =
  | { readonly action: "retry" | "drop"; readonly filter?: DeadLetterFilter | undefined }
  | { readonly action: "cancel"; readonly filter?: RunFilter | undefined }

export type BulkStart = BulkRequest &
  Idempotent & {
    /** That of a count, so that nothing which came after the count is touched. Defaults to now. */
    readonly asOf?: number | undefined
  }

export const BulkCount = Schema.Struct({
  count: Natural,
  /** The "outcome unknown" letters that match too, and are left out. */
  outcomeUnknown: Natural,
  asOf: Natural,
})
export type BulkCount = Named<typeof BulkCount.Type>

export const BulkAction = Schema.Struct({
  id: BulkActionId,
  action: Schema.Literals(["retry", "drop", "cancel"]),
  filter: Schema.Struct({ ...DeadLetterFilter.fields, ...RunFilter.fields }),
  status: Schema.Literals(["running", "done", "stopped"]),
  /** How many matched when it began. */
  total: Natural,
  /** How many it has acted on. That ends below `total` if some were settled otherwise meanwhile. */
  done: Natural,
  startedAt: Natural,
  endedAt: optionalKey(Natural),
  /** What keeps it from going on. It keeps trying. */
  error: optionalKey(Schema.String),
}).annotate({ identifier: "BulkAction" })
export type BulkAction = Named<typeof BulkAction.Type>

/** Retries or drops many dead letters, or cancels many runs. */
export interface BulkCalls {
  /** How many `start` would act on. */
  count(request: BulkRequest): Promise<BulkCount>
  /** Resolves once the action is stored. It then goes on by itself, after a restart too. */
  start(request: BulkStart): Promise<BulkAction>
  get(id: IdOf<"BulkActionId">): Promise<BulkAction>
  /** Those that run and the latest 100, newest first. */
  list(): Promise<ReadonlyArray<BulkAction>>
  /** What it has done stays done. One that has ended is left as it is. */
  stop(id: IdOf<"BulkActionId">): Promise<BulkAction>
}

/** What only the operator can do about failed work. */
export interface TriageCalls {
  readonly bulk: BulkCalls
  /** Dead letters, counted by actor and error. It gives the 200 largest groups. */
  deadLetterGroups(filter?: DeadLetterFilter): Promise<DeadLetterGroups>
  /** A dead letter, or what has become of it. */
  deadLetter(id: IdOf<"DeadLetterId" | "RunId">): Promise<DeadLetterStatus>
  /** All that `reproduce` from `evabus/testing` needs to make a dead letter fail again, with known secrets redacted. */
  recording(id: IdOf<"DeadLetterId" | "RunId">): Promise<Recording>
}
