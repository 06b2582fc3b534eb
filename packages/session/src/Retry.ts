import type { KernelService } from "@evabus/agent-runtime"
import {
  type CarriedTurn,
  type EvaError,
  type FailedTurn,
  failedTurnOf,
  type Message,
  type SessionState,
  type UserMessage,
} from "@evabus/core"
import type { Entry, Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { findSession } from "./Addresses.ts"
import { messageTopic } from "./Records.ts"
import { storedState } from "./Stored.ts"

const NOTE =
  "The next message arrived earlier, and a failure interrupted the work on it. Finish that work now. " +
  "Do not repeat anything that this conversation shows to be done."

/** How the retry of a dead letter goes on with the turn that failed. */
export interface Retry {
  /** The turn's session. Undefined if it has ended, and then the message carries the turn to another. */
  readonly sessionId: string | undefined
  readonly message: Pick<UserMessage, "text" | "retry">
}

/** The first message past `after` that was made from `origin`. */
export const messageFrom = Effect.fnUntraced(function* (
  log: Log,
  agent: string,
  origin: Pick<Entry, "id">,
  after: number,
): Effect.fn.Return<Entry | undefined, EvaError> {
  const filter = { topicPrefix: messageTopic(agent), where: (entry: Entry) => entry.causationId === origin.id }
  for (let position = after; position < log.writer.head;) {
    const { entries, through } = yield* log.reader.page(position, filter)
    if (entries[0]) return entries[0]
    position = through
  }
  return undefined
})

/** A call's ID is unique only within its session. */
const withCallIds = (message: Message, suffix: string): Message => {
  if (message.role === "user") return message
  if (message.role === "tool")
    return { ...message, results: message.results.map((result) => ({ ...result, callId: result.callId + suffix })) }
  const content = message.content.map((part) => (part.type === "tool-call" ? { ...part, id: part.id + suffix } : part))
  return { ...message, content }
}

const carry = (state: SessionState, { events, from, to, answer }: FailedTurn, seq: number): CarriedTurn => ({
  events,
  messages: state.messages.slice(from, to).map((message) => withCallIds(message, `_${seq.toString(36)}`)),
  uncertain: state.uncertain,
  answer,
})

/** Undefined if no turn failed on `origin`, as when its dead letter came from the agent's `message` function. */
export const findRetry = Effect.fnUntraced(function* (
  kernel: KernelService,
  agent: string,
  origin: Entry,
): Effect.fn.Return<Retry | undefined, EvaError> {
  const { log } = kernel.host
  const retryIn = (id: string): Effect.Effect<Retry | undefined, EvaError> =>
    Effect.map(storedState(log, id), ({ state }) => {
      const turn = failedTurnOf(state, origin.seq)
      // The retry of another of the turn's events may be going on with it at this moment.
      if (!turn && !state.turn?.resumed?.events.includes(origin.seq)) return undefined
      return turn && state.status === "completed"
        ? { sessionId: undefined, message: { text: NOTE, retry: { carried: carry(state, turn, origin.seq) } } }
        : { sessionId: id, message: { text: NOTE, retry: {} } }
    })

  const current = origin.key ? yield* findSession(kernel, agent, origin.key) : undefined
  let retry = current === undefined ? undefined : yield* retryIn(current)
  // A session that has ended may have had its turn carried to a later one, so the search goes on past it.
  for (let after = origin.seq; retry?.sessionId === undefined;) {
    const message = yield* messageFrom(log, agent, origin, after)
    if (!message) break
    retry = (yield* retryIn(message.key!)) ?? retry
    after = message.seq
  }
  return retry
})
