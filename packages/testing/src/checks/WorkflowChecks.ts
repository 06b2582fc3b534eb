import { type Event, type RunDetails, TOPICS } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import { emitId, type Evidence, type Outcome, type Violation } from "../world/Evidence.ts"

const runOf = ({ topic, payload }: Event): unknown =>
  topic.startsWith(TOPICS.run) && Predicate.hasProperty(payload, "run") ? payload.run : undefined

/** A run ends once, and publishes each of its emits once. Only a person can have it run again. */
export function* checkWorkflows(
  { emits }: Evidence,
  outcomes: ReadonlyArray<Outcome>,
  events: ReadonlyArray<Event>,
): Generator<Violation> {
  const rule = "an outcome is recorded once"
  const revivals = Map.groupBy(outcomes, ({ subscription, seq, revived }) => revived && `${subscription}:${seq}`)
  const ends = Map.groupBy(events, runOf)
  ends.delete(undefined)
  // The events whose runs were begun again after they had ended well, and so emitted everything again.
  const replayed = new Set<unknown>()
  for (const [run, own] of ends) {
    if (own.length > 1 + (revivals.get(String(run))?.length ?? 0))
      yield { rule, message: `The run ${String(run)} ended ${own.length} times.` }
    if (own.slice(0, -1).some(({ topic }) => !topic.endsWith("/failed"))) replayed.add(own[0]!.causationId)
  }

  const emitted = events.filter(
    ({ source, requestId, causationId }) => source.startsWith("workflow:") && !requestId && !replayed.has(causationId),
  )
  for (const [id, same] of Map.groupBy(emitted, (each) => emitId(each.source, each.causationId, each.payload))) {
    const calls = emits.get(id)?.values()
    if (calls && same.length > calls.reduce((sum, count) => sum + count))
      yield {
        rule,
        message: `An emit of ${same[0]!.source} is stored as ${same.map(({ seq }) => `#${seq}`).join(" and ")}.`,
      }
  }
}

/** Once all work has finished, a run may still wait, but not for a time that has passed. */
export function* checkWaiting({ id, waitingFor }: RunDetails, now: number): Generator<Violation> {
  for (const { name, kind, until = Infinity } of waitingFor) {
    if (until < now && (kind === "sleep" || kind === "wait"))
      yield { rule: "nothing disappears", message: `The run ${id} was never woken from its ${kind} "${name}".` }
  }
}
