import type { EvaError } from "@evabus/core"
import type { Entry, Log } from "@evabus/eventbus"
import { entriesAt } from "@evabus/scheduler"
import type * as Effect from "effect/Effect"

/** The events that started these runs, by `seq`. An erased event is left out. */
export const startEventsOf = (
  log: Log,
  runs: ReadonlyArray<{ readonly seq: number }>,
): Effect.Effect<Map<number, Entry>, EvaError> =>
  entriesAt(
    log,
    runs.map(({ seq }) => seq),
  )
