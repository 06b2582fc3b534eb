import { DeadLetterId, RunId, SessionId } from "../identity/Id.ts"
import * as Schema from "effect/Schema"
import { ErrorJson } from "../error/EvaError.ts"
import { causeKey, Event, eventKey, Seq } from "../event/Event.ts"
import type { Named } from "../Named.ts"
import { RunEntry, RunStatus } from "../calls/Runs.ts"

const { optionalKey, Natural } = Schema

/** Each reason for which a delivery waits, in words that follow "waiting". */
const WAITS = {
  key: "behind earlier work on its key",
  concurrency: "for a place",
  backlog: "in the backlog",
  rate: "for the rate limit",
  batch: "for its batch",
  provider: "for the model's provider",
  budget: "for a budget",
  paused: "because the subscriber is paused",
  held: "because the restored store is held",
  removed: "because the subscriber has left the project",
  worker: "for a worker to pull it",
  node: "for a node to take over its key",
  workflow: "in its workflow",
  input: "for a person",
  session: "for a subagent, a workflow or a sign-in",
} as const

/** Where one subscriber is with one event. */
export const DeliveryStatus = Schema.Struct({
  /** An actor, an agent, a workflow, a worker subscription, or one of the runtime's own subscriptions. */
  subscriber: Schema.String,
  /**
   * `failed`: the turn that took a message ended in an error.
   * `ended`: nothing is left to do, but the log does not show that it succeeded, as after a dead letter was dropped or retried.
   * `unsubscribed`: it did not listen yet when the event was stored. `unknown`: the store does not say whether it did.
   */
  state: Schema.Literals([
    "done",
    "waiting",
    "running",
    "retrying",
    "dead",
    "failed",
    "ended",
    "unsubscribed",
    "unknown",
  ]),
  /** Why it is `waiting`. */
  reason: optionalKey(Schema.Literals(Object.keys(WAITS) as Array<keyof typeof WAITS>)), // its own keys
  /** The `seq` of the event that it waits behind. */
  behind: optionalKey(Seq),
  /** How long it has been `running`. */
  millis: optionalKey(Natural),
  /** How many attempts have failed. */
  failures: optionalKey(Natural),
  /** The latest failure. */
  error: optionalKey(ErrorJson),
  /** When the next attempt is due, or a wait ends. */
  until: optionalKey(Natural),
  /** The key that the subscriber gave the event, if that is not the event's own. */
  key: optionalKey(Schema.String),
  /** The `seq` of the first event of its unfinished batch. */
  batch: optionalKey(Seq),
  /** The ID of its dead letter, while it is `dead`. */
  deadLetter: optionalKey(DeadLetterId),
  /** For an agent: the session that took it. */
  sessionId: optionalKey(SessionId),
  /** For an agent that is `done`: why its turn ended without an answer. */
  stopReason: optionalKey(Schema.String),
  /** For a workflow: its run, and what that waits for. */
  run: optionalKey(Schema.Struct({ id: RunId, status: RunStatus, waitingFor: Schema.Array(RunEntry) })),
}).annotate({ identifier: "DeliveryStatus" })
export type DeliveryStatus = Named<typeof DeliveryStatus.Type>

/** An event, with its place in a trace and what became of it. */
export const ExplainedEvent = Schema.Struct({
  ...Event.fields,
  /** The `seq` of its cause. Absent for the root, and for an event with a `causationId` whose cause has been deleted. */
  parent: optionalKey(Seq),
  deliveries: Schema.Array(DeliveryStatus),
}).annotate({ identifier: "ExplainedEvent" })
export type ExplainedEvent = Named<typeof ExplainedEvent.Type>

/** By `seq`, the cause of each event, where that is among `events`. They ascend, and a cause is always earlier. */
export const parentsOf = (
  events: ReadonlyArray<Parameters<typeof causeKey>[0] & Parameters<typeof eventKey>[0] & Pick<Event, "seq">>,
): Map<number, number> => {
  const earlier = new Map<string | undefined, number>()
  const parents = new Map<number, number>()
  for (const event of events) {
    const parent = earlier.get(causeKey(event))
    if (parent !== undefined) parents.set(event.seq, parent)
    // The key tells apart two senders' events that have one ID. An event of store format 2 names its cause by the ID alone.
    if (!earlier.has(event.id)) earlier.set(event.id, event.seq)
    earlier.set(eventKey(event), event.seq)
  }
  return parents
}

/** A trace in reading order: each event, and then all that came of it. After a deletion, several may have `depth` 0. */
export const inTreeOrder = <E extends Pick<ExplainedEvent, "seq" | "parent">>(
  events: ReadonlyArray<E>,
): Array<{ readonly event: E; readonly depth: number; readonly isLast: boolean }> => {
  const effects = Map.groupBy(events, ({ parent }) => parent)
  const below = (parent: number | undefined, depth: number): ReturnType<typeof inTreeOrder<E>> =>
    (effects.get(parent) ?? []).toReversed().map((event, index) => ({ event, depth, isLast: index === 0 }))
  const stack = below(undefined, 0)
  const rows: typeof stack = []
  for (let row = stack.pop(); row; row = stack.pop()) {
    rows.push(row)
    for (const effect of below(row.event.seq, row.depth + 1)) stack.push(effect)
  }
  return rows
}

/** How a caller spells times. */
interface Spelling {
  duration(this: void, millis: number): string
  instant(this: void, time: number): string
}

/** A delivery's state as a phrase, such as "waiting for the rate limit". */
export const describeDelivery = (delivery: DeliveryStatus, { duration, instant }: Spelling): string => {
  const { state, reason, behind, millis = 0, failures, error, until, deadLetter, run, stopReason } = delivery
  const cause = error ? `: ${error.message}` : ""
  const failed = failures ? ` after ${failures} failed attempt${failures === 1 ? "" : "s"}` : ""
  switch (state) {
    case "done":
      if (stopReason) return `done, its turn was stopped (${stopReason})`
      return run && run.status !== "completed" ? `done, its run was ${run.status}` : "done"
    case "waiting": {
      const waits = run?.waitingFor.map(({ name }) => JSON.stringify(name)).join(", ")
      const why = behind === undefined ? (waits ? `for ${waits}` : WAITS[reason ?? "backlog"]) : `behind #${behind}`
      return `waiting ${why}${until === undefined ? "" : `, until ${instant(until)}`}${failed && `,${failed}`}${cause}`
    }
    case "running":
      return `running for ${duration(millis)}${failed}${cause}`
    case "retrying":
      return `retrying${until === undefined ? "" : ` at ${instant(until)}`}${failed}${cause}`
    case "dead":
      return `dead letter ${deadLetter}${failed}${cause}`
    case "failed":
      return `failed${cause}`
    case "ended":
      return error ? `failed, and was then retried or dropped${cause}` : "ended, and the log does not say how"
    case "unsubscribed":
      return "was not subscribed yet"
    case "unknown":
      return "may not have been subscribed yet"
  }
}
