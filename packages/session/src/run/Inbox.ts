import { Answering, Generation, Invocations, requestFor } from "@evabus/agent-runtime"
import {
  bus,
  type CarriedTurn,
  childOf,
  decodeJson,
  type EvaError,
  expectSync,
  type FailedTurn,
  failedTurnOf,
  filesIn,
  invalid,
  type Message,
  type MessageInput,
  parseTopic,
  type SessionState,
  type Topic,
  TOPICS,
  type UserMessage,
} from "@evabus/core"
import { type Entry, EventLog, type Log, retryStorage } from "@evabus/eventbus"
import { type Delivery, Executor, type Subscriber, Subscriptions } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { keepBlobs } from "../Blobs.ts"
import { untrusted } from "../define/Agent.ts"
import type { AgentSpec } from "../define/Spec.ts"
import { parseMessage } from "../Files.ts"
import { type Load, Queues } from "../Queues.ts"
import { type Creation, creation, factDraft, factTopic } from "../Records.ts"
import { findOrMake, findSession, messageFrom, storedState } from "../Stored.ts"

const NOTE =
  "The next message arrived earlier, and a failure interrupted the work on it. Finish that work now. " +
  "Do not repeat anything that this conversation shows to be done."

/** How the retry of a dead letter goes on with the turn that failed. */
interface Retry {
  /** The turn's session. Undefined if it has ended, and then the message carries the turn to another. */
  readonly sessionId: string | undefined
  readonly message: Pick<UserMessage, "text" | "retry">
}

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
const findRetry = Effect.fnUntraced(function* (
  log: Log,
  agent: string,
  origin: Entry,
): Effect.fn.Return<Retry | undefined, EvaError> {
  const retryIn = (id: string): Effect.Effect<Retry | undefined, EvaError> =>
    Effect.map(storedState(log, id), ({ state }) => {
      const turn = failedTurnOf(state, origin.seq)
      // The retry of another of the turn's events may be going on with it at this moment.
      if (!turn && !state.turn?.resumed?.events.includes(origin.seq)) return undefined
      return turn && state.status === "completed"
        ? { sessionId: undefined, message: { text: NOTE, retry: { carried: carry(state, turn, origin.seq) } } }
        : { sessionId: id, message: { text: NOTE, retry: {} } }
    })

  const current = origin.key ? yield* findSession(log, agent, origin.tenant, origin.key) : undefined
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

/** The topic of an agent's schedules. Only the runtime publishes there, so the text is its author's own. */
export const scheduleTopic = (agent: string): Topic => parseTopic(TOPICS.schedule + agent)

const toMessage = ({ stamp }: Generation["Service"], spec: AgentSpec, entry: Entry): MessageInput => {
  if (entry.topic.startsWith(TOPICS.schedule)) return decodeJson<string>(entry.json)
  const event = stamp(spec.events.present(entry))
  if (spec.message) {
    const what = `The message function of ${spec.name}`
    // `present` has checked the payload against the schema that gave `message` its type.
    const message = expectSync(what, spec.message(event as never))
    if (typeof message === "string" || Array.isArray(message)) return message
    throw invalid(`${what} must return text, or a list of parts.`)
  }
  const { topic, key } = entry
  const payload = decodeJson(entry.json)
  // Invoking an agent with text is talking to it.
  if (topic.startsWith(TOPICS.invoke) && typeof payload === "string") return payload
  return untrusted("An event has arrived.", { topic, key, payload })
}

/** A batch is one message: what each of its events would have said, in order. */
const batchToMessage = (
  generation: Generation["Service"],
  spec: AgentSpec,
  entries: ReadonlyArray<Entry>,
): MessageInput => {
  if (entries.length === 1) return toMessage(generation, spec, entries[0]!)
  if (!spec.message) {
    const events = entries.map((entry) => ({
      topic: spec.events.present(entry).topic,
      key: entry.key,
      payload: decodeJson(entry.json),
    }))
    return untrusted(`A batch of ${events.length} events has arrived.`, events)
  }
  const messages = entries.map((entry) => toMessage(generation, spec, entry))
  if (messages.every((message) => typeof message === "string")) return messages.join("\n\n")
  return messages.flatMap((message) =>
    typeof message === "string" ? [{ type: "text" as const, text: message }] : message,
  )
}

/** About 50,000 tokens, so that a batch fits a model's window with the conversation before it. */
const MAX_BATCH_CHARACTERS = 200_000

/** The flow options that apply to an agent's inbox. An invocation or a schedule's prompt is a message by itself. */
export const inboxFlow = ({
  name,
  batch,
  priority,
  events,
  limits,
}: AgentSpec): Pick<Subscriber, "batch" | "priority"> => {
  const isPrompt = ({ topic }: Entry): boolean => topic.startsWith(TOPICS.schedule)
  return {
    batch: batch && {
      ...batch,
      // A character takes up to 6 bytes as it is quoted, and each event adds its topic and key.
      characters: Math.min(MAX_BATCH_CHARACTERS, limits.messageBytes / 8),
      isAlone: (entry) => isPrompt(entry) || requestFor(name, entry) !== undefined,
    },
    // `present` has checked the payload against the schema that gave `priority` its type.
    priority: priority && ((entry) => (isPrompt(entry) ? 0 : priority(events.present(entry) as never))),
  }
}

/** The priority of a message's turn, which the inbox notes on the message. */
export const turnPriority = ({ note }: Entry): number => (typeof note === "number" ? note : 0)

/** How many messages the inbox lets gather in a session whose turns take several at once. */
const MAX_GATHERED_MESSAGES = 100

const hasRoom = ({ turnPolicy, limits }: AgentSpec, { queued, isInTurn }: Load): boolean =>
  turnPolicy === "queue" ? queued === 0 && !isInTurn : queued < Math.min(MAX_GATHERED_MESSAGES, limits.queuedMessages)

/**
 * The handler that makes an event on the bus into a message to its key's session. While that session has no room, the
 * delivery is suspended, so the key's events stay in the scheduler's backlog. An event without a key gets a new session.
 * A dead letter that is retried goes back to the turn that failed.
 */
export const makeInbox = Effect.fnUntraced(function* (
  spec: AgentSpec,
): Effect.fn.Return<
  (delivery: Delivery) => Promise<void>,
  never,
  EventLog | Executor | Generation | Invocations | Subscriptions | Scope.Scope
> {
  const [log, executor, generation, invocations] = yield* Effect.all([EventLog, Executor, Generation, Invocations])
  const { waits } = yield* Subscriptions
  const queues = yield* Queues.shared
  const { name: agent } = spec

  /** Ends the delivery, unless the session's load must be read first. It then gives the Effect that reads it. */
  const offer = (delivery: Delivery, session: Creation, retry: Retry | undefined): Effect.Effect<void, EvaError> => {
    if (delivery.ended) return Effect.void
    if (session.events.length === 0) {
      const load = queues.peek(session.id)
      if (!load) return queues.read(session.id)
      if (!hasRoom(spec, load)) {
        // Every message is taken by a turn and every turn completes, so this event comes however the session goes on.
        const event = { topic: factTopic(agent, "turn.completed"), key: session.id, after: log.writer.head }
        delivery.end({ _tag: "Suspend", wake: { event } })
        return Effect.void
      }
    }
    const { entry } = delivery
    const { seq, id, topic } = entry
    const { said, blobs } = retry
      ? { said: retry.message, blobs: filesIn(retry.message.retry?.carried?.messages) }
      : parseMessage(batchToMessage(generation, spec, delivery.batch ?? [entry]), spec.limits)
    const data = { id, ...said, event: { seq, id, topic } }
    const message = factDraft(
      { agent, id: session.id, tenant: entry.tenant },
      { type: "user.message", data },
      childOf(entry),
    )
    delivery.end({
      _tag: "Complete",
      change(commit) {
        commit.publish([...session.events, delivery.priority === 0 ? message : { ...message, note: delivery.priority }])
        commit.write([...session.writes, ...keepBlobs(log.database, session.id, blobs)])
      },
      done: queues.submit(session.id),
    })
    return Effect.void
  }

  const deliver = Effect.fnUntraced(function* (delivery: Delivery): Effect.fn.Return<void, EvaError> {
    const { entry } = delivery
    const [{ key, tenant }, lineage] = [entry, childOf(entry)]
    while (!delivery.ended) {
      const retry = delivery.revived ? yield* findRetry(log, agent, entry) : undefined
      const to = (session: Creation): Effect.Effect<void, EvaError> => offer(delivery, session, retry)
      if (retry?.sessionId) yield* to({ id: retry.sessionId, events: [], writes: [] })
      else if (key) yield* Effect.flatten(findOrMake(log, executor, { agent, owner: bus, tenant, key }, lineage, to))
      else yield* to(creation(executor, { agent, owner: bus, tenant, singleUse: true }, lineage))
    }
  }, retryStorage)

  return async (delivery) => {
    const request = requestFor(agent, delivery.entry)
    if (request) {
      const answering = new Answering(executor, invocations, request, delivery)
      const begun = answering.begin((error) => {
        // A caller that still waits after the deadline has been retried by a person, and takes a late answer.
        if (error.kind === "timeout" && waits.isAwaited(delivery.instance, request.seq)) return
        delivery.end(error.kind === "cancelled" ? { _tag: "Complete" } : { _tag: "Fail", error })
      })
      await executor.run(begun ?? Effect.void).finally(() => answering.end())
    }
    await executor.run(deliver(delivery))
  }
})
