import * as Schema from "effect/Schema"
import { type PublishInput, type Receipt, Seq } from "../event/Event.ts"
import type { IdOf } from "../identity/Id.ts"
import type { Named } from "../Named.ts"
import type { DurationInput, Idempotent } from "../parse/Options.ts"

export const BackupReport = Schema.Struct({
  /** The folder, on the machine that holds the store. */
  path: Schema.String,
  /** The `seq` of its newest event. */
  head: Seq,
  files: Schema.Natural,
  bytes: Schema.Natural,
})
export type BackupReport = Named<typeof BackupReport.Type>

/** What comes back when a held store is released. Any of the work may have been done since the backup. */
export const HoldReport = Schema.Struct({
  /** When the hold began, in milliseconds since 1970. */
  since: Schema.Natural,
  /** Those with unfinished events or dead letters. */
  subscriptions: Schema.Array(
    Schema.Struct({
      name: Schema.String,
      backlog: Schema.Natural,
      /** Only for a workflow: its runs that wait, and go on from where the backup has them. */
      waiting: Schema.optionalKey(Schema.Natural),
      deadLetters: Schema.Natural,
      /** The oldest 20 of its backlog and of its waiting runs. */
      events: Schema.Array(
        Schema.Struct({ seq: Seq, id: Schema.String, topic: Schema.String, key: Schema.optionalKey(Schema.String) }),
      ),
    }),
  ),
  timers: Schema.Natural,
  /** Those that will make up for runs that they seem to have missed. */
  schedules: Schema.Array(Schema.String),
  /** Approvals and questions that can be answered again. */
  approvals: Schema.Natural,
  /** Sessions whose continuation tokens will work. */
  sessions: Schema.Natural,
  /** Users' tokens that will work, some of which may have been revoked since. */
  tokens: Schema.Array(Schema.Struct({ id: Schema.String, user: Schema.String, createdAt: Schema.Natural })),
}).annotate({ identifier: "HoldReport" })
export type HoldReport = Named<typeof HoldReport.Type>

/** What an orphan had, and is now dropped or another actor's. */
export const Estate = Schema.Struct({
  events: Schema.Natural,
  deadLetters: Schema.Natural,
  states: Schema.Natural,
  timers: Schema.Natural,
})
export type Estate = Named<typeof Estate.Type>

export const Deleted = Schema.Struct({
  events: Schema.Natural,
  sessions: Schema.Natural,
  /** Events that another subscriber has not handled yet. They are erased once it has. */
  waiting: Schema.Natural,
  /** Whether the SQLite file holds no copy of what was erased. If it is large, that may take some seconds more. */
  compacted: Schema.Boolean,
})
export type Deleted = Named<typeof Deleted.Type>

export const DeletedTenant = Schema.Struct({
  events: Schema.Natural,
  sessions: Schema.Natural,
  states: Schema.Natural,
  timers: Schema.Natural,
  notes: Schema.Natural,
  tokens: Schema.Natural,
  /** Whether the SQLite file holds no copy of what was erased. If it is large, that may take some seconds more. */
  compacted: Schema.Boolean,
})
export type DeletedTenant = Named<typeof DeletedTenant.Type>

/** What only the operator may do to a tenant. */
export interface TenantCalls {
  /** Stops a tenant's work, and erases all that the store has of it. Once begun, it goes on after a restart. */
  delete(tenant: string): Promise<DeletedTenant>
}

export const Pruned = Schema.Struct({
  events: Schema.Natural,
  sessions: Schema.Natural,
  /** Events that a rule would delete, and unfinished work or a live session still needs. */
  spared: Schema.Natural,
})
export type Pruned = Named<typeof Pruned.Type>

export const Checkup = Schema.Struct({
  name: Schema.String,
  status: Schema.Literals(["ok", "warning", "failed"]),
  detail: Schema.String,
})
export type Checkup = Named<typeof Checkup.Type>

/** Lets go of the events that match `pattern` and are past either limit. */
export interface RetentionRule {
  /** Defaults to every event, the runtime's own included. */
  readonly pattern?: string | undefined
  readonly maxAge?: DurationInput | undefined
  /** How many bytes of the newest matching events to keep. */
  readonly maxBytes?: number | undefined
}

export interface ReplayRange {
  /** Only events past this `seq`; 0 is the start. */
  readonly after: number
  /** The last `seq` to take. Defaults to the log's end. */
  readonly through?: number | undefined
  /** Narrows what the actor hears. */
  readonly pattern?: string | undefined
}

export interface RenameRequest {
  readonly to: string
  /** Whose state and timers to keep for a key that both have. Without it, such a key is a `conflict`. */
  readonly prefer?: "old" | "new" | undefined
}

export interface PruneRequest {
  /** Defaults to the project's `retention`. */
  readonly rules?: ReadonlyArray<RetentionRule> | undefined
  /** Counts, and deletes nothing. */
  readonly dryRun?: boolean | undefined
}

/** An event from another store. */
export interface ImportedEvent extends Omit<PublishInput, "traceparent"> {
  readonly id: string
  /** The user or channel that published it, such as `user:ada`. Defaults to the operator. */
  readonly source?: string | undefined
  /** The `source` under which its cause was imported. */
  readonly causationSource?: string | undefined
}

/** What only the operator may do to a store. */
export interface AdminCalls {
  /** Copies the store, its workspaces and its key into a new folder, while work goes on. */
  backup(request: { readonly to: string }): Promise<BackupReport>
  /** What a release would let run and which tokens it would bring back, or null if the store is not held. */
  held(): Promise<HoldReport | null>
  /** Lets a restored store run. It does nothing to one that is not held. */
  release(): Promise<void>
  /** Starts nothing more for an actor, across restarts. `ahead` takes a name that is not deployed yet. */
  pause(actor: string, options?: Idempotent & { readonly ahead?: boolean | undefined }): Promise<void>
  resume(actor: string, options?: Idempotent): Promise<void>
  /** Deletes the backlog, dead letters, state and timers of an actor that has left the project. */
  dropOrphan(actor: string): Promise<Estate>
  /** Hands all of that to an actor that is in the project, and resumes it if it was paused as a possible rename. */
  renameOrphan(actor: string, request: RenameRequest): Promise<Estate>
  /** Delivers stored events again, to one actor alone. */
  replay(actor: string, range: ReplayRange): Promise<{ readonly events: number }>
  /** Publishes events under their senders' names, all or none. Each sender's IDs stay its own. */
  import(events: ReadonlyArray<ImportedEvent>): Promise<ReadonlyArray<Receipt>>
  /** Ends a session and erases it, with its inputs, replies, workspace and subagents' sessions. */
  deleteSession(id: IdOf<"SessionId">): Promise<Deleted>
  /** Writes the file anew without what was deleted, and gives its size. The bus waits meanwhile. */
  compact(): Promise<{ readonly bytes: number }>
  /** Applies retention now. */
  prune(request?: PruneRequest): Promise<Pruned>
  /** Runs one SELECT on the documented views of a SQLite store, while commits go on. */
  sql(request: SqlRequest): Promise<SqlResult>
  /** `deep` also reads every page of a copy of the store. */
  doctor(options?: { readonly deep?: boolean | undefined }): Promise<{ readonly checks: ReadonlyArray<Checkup> }>
}

export interface SqlRequest {
  readonly query: string
  /** In milliseconds: 10,000 unless given, and 60,000 at most. */
  readonly timeout?: number | undefined
}

export const SqlResult = Schema.Struct({
  columns: Schema.Array(Schema.String),
  /** A blob is hex, and an integer that is too large for a number is text. */
  rows: Schema.Array(Schema.Array(Schema.NullOr(Schema.Union([Schema.String, Schema.Finite])))),
})
export type SqlResult = typeof SqlResult.Type
