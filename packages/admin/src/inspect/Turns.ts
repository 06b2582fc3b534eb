import { type DeliveryStatus, type EvaError, SessionId, SUBSCRIPTIONS } from "@evabus/core"
import { type Entry, EventLog } from "@evabus/eventbus"
import { Subscriptions } from "@evabus/scheduler"
import { progressOf } from "@evabus/session"
import * as Effect from "effect/Effect"

/**
 * Where an agent is with a `user.message`, given `own`, the delivery of that event to the agent's turns. That delivery ends
 * when a turn parks, and a turn may go on under another, so the session's events decide.
 */
export const explainTurn = Effect.fnUntraced(function* (
  message: Entry,
  own: DeliveryStatus,
): Effect.fn.Return<DeliveryStatus, EvaError, EventLog | Subscriptions> {
  const [log, { deliveries }] = [yield* EventLog, yield* Subscriptions]
  const about = {
    subscriber: own.subscriber.slice(SUBSCRIPTIONS.turns.length),
    sessionId: SessionId.parse(message.key!),
  }
  const progress = yield* progressOf(log, message)
  if (progress._tag === "Ended") {
    const { stopReason, error } = progress
    if (error) return { ...about, state: "failed", error }
    return { ...about, state: "done", ...(stopReason !== "final" && { stopReason }) }
  }
  if (progress._tag === "Queued")
    return own.state === "done" ? { ...about, state: "waiting", reason: "key" } : { ...own, ...about }

  let current: DeliveryStatus | undefined = own
  if (own.state === "done" || own.behind !== undefined) {
    const [first] = yield* deliveries.firstAt([[own.subscriber, about.sessionId]])
    const all = first === undefined ? [] : (yield* deliveries.of(yield* log.reader.at([first]))).get(first)
    current = all?.find(({ subscriber, state }) => subscriber === own.subscriber && state !== "done")
  }
  const { asksPerson, failures, error } = progress
  if (!current) return { ...about, state: "waiting", reason: asksPerson ? "input" : "session" }
  const status = { ...(error && { failures, error }), ...current, ...about }
  if (!error || current.until === undefined || (current.reason !== "key" && current.reason !== "provider"))
    return status
  // The turn is suspended until its next model call.
  return { ...about, state: "retrying", failures, error, until: current.until }
})
