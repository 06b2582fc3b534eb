import { decodeJson, type ErrorJson, type EvaError, type SessionData } from "@evabus/core"
import type { Entry, Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { toSessionEvent, typeOf } from "./Records.ts"

/** A turn is usually over within this many events, so a long session's later events are not read. */
const EVENTS_PER_READ = 128

const TELLING = new Set([
  "turn.started",
  "turn.steered",
  "turn.completed",
  "session.completed",
  "input.requested",
  "input.resolved",
  "model.retried",
  "message.completed",
])

/** How far a message has come in its session. */
export type TurnProgress =
  | { readonly _tag: "Queued" }
  /** `failures` counts the failed model calls since the last reply, and `error` is the latest. */
  | { readonly _tag: "InTurn"; readonly asksPerson: boolean; readonly failures: number; readonly error?: ErrorJson }
  | ({ readonly _tag: "Ended" } & Pick<SessionData["turn.completed"], "stopReason" | "error">)

/** Follows a `user.message` through its session's stored events. */
export const progressOf = Effect.fnUntraced(function* (
  log: Log,
  message: Entry,
): Effect.fn.Return<TurnProgress, EvaError> {
  const { id } = decodeJson<SessionData["user.message"]>(message.json)
  const filter = { stream: message.key, where: ({ topic }: Entry) => TELLING.has(typeOf(topic)) }
  const requests = new Set<string>()
  let [isTaken, isOver] = [false, false]
  let retries: Array<ErrorJson> = []
  for (let after = message.seq, { head } = log.writer; after < head;) {
    const page = yield* log.reader.page(after, filter, EVENTS_PER_READ)
    after = page.through
    for (const { type, data } of page.entries.map(toSessionEvent)) {
      // A session that expired goes on with a message that crossed its ending.
      if (type === "session.completed") isOver = !data.expired
      else if (type === "turn.started" || type === "turn.steered") isTaken ||= data.messages.includes(id)
      else if (!isTaken) continue
      else if (type === "turn.completed") return { _tag: "Ended", stopReason: data.stopReason, error: data.error }
      else if (type === "input.requested") requests.add(data.requestId)
      else if (type === "input.resolved") requests.delete(data.requestId)
      else retries = type === "model.retried" ? [...retries, data.error] : []
    }
  }
  if (isOver) return { _tag: "Ended", stopReason: "cancelled" }
  if (!isTaken) return { _tag: "Queued" }
  return { _tag: "InTurn", asksPerson: requests.size > 0, failures: retries.length, error: retries.at(-1) }
})
