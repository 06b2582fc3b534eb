import type { EvaError } from "@evabus/core"
import type { Entry, Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import { factTopic } from "../Records.ts"
import { storedState } from "../Stored.ts"

/** The messages that an agent's inbox has made of `origin`, oldest first. Each retry of its dead letter adds one. */
export const messagesOf = (log: Log, agent: string, origin: Entry): Effect.Effect<Array<Entry>, EvaError> =>
  Stream.runCollect(
    Stream.filter(
      log.reader.descendants(origin, origin.seq),
      ({ topic, causationId }) => topic === factTopic(agent, "user.message") && causationId === origin.id,
    ),
  )

/** Whether the message made of `origin` waits in a session, or is in the turn under way there. */
export const isInSession = Effect.fnUntraced(function* (
  log: Log,
  agent: string,
  origin: Entry,
): Effect.fn.Return<boolean, EvaError> {
  const message = (yield* messagesOf(log, agent, origin)).at(-1)
  if (!message) return false
  const { queue, turn } = (yield* storedState(log, message.key!)).state
  return [...queue, ...(turn?.inputs ?? [])].some(({ event }) => event?.seq === origin.seq)
})
