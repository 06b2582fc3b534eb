import { type IdOf, NoteId } from "../identity/Id.ts"
import * as Schema from "effect/Schema"
import type { Named } from "../Named.ts"
import type { Paged, PageQuery } from "../calls/Paged.ts"

/** Something that an agent has saved in its memory. */
export const Note = Schema.Struct({
  id: NoteId,
  /** Absent where agents share the slot. */
  agent: Schema.optionalKey(Schema.String),
  slot: Schema.String,
  /** `user:<principal>`, `key:<an event's key>`, `scope:<what a scope function gave>`, `agent` or `shared`. */
  owner: Schema.String,
  tenant: Schema.optionalKey(Schema.String),
  text: Schema.String,
  savedAt: Schema.Int,
  expiresAt: Schema.optionalKey(Schema.Int),
}).annotate({ identifier: "Note" })
export type Note = Named<typeof Note.Type>

export interface NoteQuery extends PageQuery {
  readonly agent?: string | undefined
  readonly slot?: string | undefined
  /** An owner in `tenant`, or without that, one that has no tenant. */
  readonly owner?: string | undefined
  /** Only this tenant's. */
  readonly tenant?: string | undefined
}

/** Agents' memory, for the operator alone. */
export interface MemoryCalls {
  /** Newest first. */
  list(query?: NoteQuery): Promise<Paged<Note>>
  delete(id: IdOf<"NoteId">): Promise<void>
}
