import { decodeJson, type EvaError } from "@evabus/core"
import type { Write } from "@evabus/eventbus"
import type { Delivery } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { JournalRows, type Journals, POSTMORTEM_SCOPE, type Row } from "./Journals.ts"

/** Each dead letter has its own copy, so a large state would fill the disk in an outage. */
const MAX_STATE_CHARACTERS = 64 * 1024

export interface NamedRow extends Row {
  readonly scope: string
  readonly name: string
}

/** What a run knew as it became a dead letter, and the store would otherwise lose. Only a recording reads it. */
export interface Postmortem {
  /** The state that the handler was given, as it was stored. Later events of its key go on changing that. */
  readonly state?: string | null | undefined
  /** The steps that are off the record so that a retry runs them: those that failed, and those that were undone. */
  readonly steps: ReadonlyArray<NamedRow>
}

const rowsOf = (actor: string, seq: number): JournalRows => new JournalRows({ actor, seq, scope: POSTMORTEM_SCOPE })

/** The writes that store it in place of that of an earlier failure. */
export const keepPostmortem = (actor: string, { entry, revived }: Delivery, given: Postmortem): Array<Write> => {
  const rows = rowsOf(actor, entry.seq)
  const state = (given.state?.length ?? 0) > MAX_STATE_CHARACTERS ? undefined : given.state
  if (state === undefined && given.steps.length === 0) return revived ? [rows.remove("")] : []
  return rows.put("", { _tag: "Postmortem" }, JSON.stringify({ state, steps: given.steps }))
}

export const readPostmortem = (
  journals: Journals["Service"],
  actor: string,
  seq: number,
): Effect.Effect<Postmortem, EvaError> => {
  const rows = rowsOf(actor, seq)
  return Effect.map(journals.read(rows), () => decodeJson<Postmortem>(rows.byName.get("")?.result ?? '{"steps":[]}'))
}
