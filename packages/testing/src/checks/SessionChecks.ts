import {
  emptySession,
  type Event,
  foldSession,
  instanceKey,
  isSessionTopic,
  openRequests,
  SESSION_TOPICS,
  type SessionEvent,
  type SessionState,
} from "@evabus/core"
import { type HistoryMessage, type ModelMessage, toModelMessages, toSessionFact } from "@evabus/session"
import type { Rule, Violation } from "../world/Evidence.ts"

/** What a strict provider would refuse in a history, if anything. */
export const diagnoseHistory = (messages: ReadonlyArray<ModelMessage | HistoryMessage>): string | undefined => {
  if (messages[0] && messages[0].role !== "user") return "A history does not start with a user's message."
  const seen = new Set<string>()
  let unanswered: Array<string> = []
  for (const [index, message] of messages.entries()) {
    const answered = message.role === "tool" ? message.results.map(({ id }) => id) : []
    if (answered.join() !== unanswered.join())
      return `Message ${index + 1} answers the calls [${answered.join()}], where [${unanswered.join()}] were made.`
    if ((message.role === "tool" ? message.results : message.content).length === 0)
      return `Message ${index + 1} is empty.`
    unanswered =
      message.role === "assistant"
        ? message.content.flatMap((part) => (part.type === "tool-call" ? [part.id] : []))
        : []
    for (const id of unanswered) {
      if (seen.has(id)) return `Two calls have the ID ${id}.`
      seen.add(id)
    }
  }
  return unanswered.length > 0 ? `The calls [${unanswered.join()}] have no results.` : undefined
}

/** The events of each session in a log, by its ID. */
export const sessionsIn = (events: ReadonlyArray<Event>): Map<string, Array<SessionEvent>> => {
  const grouped = Map.groupBy(
    events.filter(({ topic }) => isSessionTopic(topic)),
    ({ key = "" }) => key,
  )
  const convert = (event: Event): SessionEvent => ({ seq: event.seq, time: event.time, ...toSessionFact(event) })
  return new Map(grouped.entries().map(([id, each]) => [id, each.map(convert)]))
}

/** Why `event` cannot come next, if it cannot. */
const diagnoseOrder = (state: SessionState, { type, data }: SessionEvent): string | undefined => {
  const { turn, queue } = state
  if ((state === emptySession) !== (type === "session.created")) return "session.created must come first, and once"
  switch (type) {
    case "turn.started":
    case "turn.steered":
      if (type === "turn.started" ? turn || data.turn !== state.turns + 1 : !turn) return "it is out of turn"
      return data.messages.every((id, index) => queue[index]?.id === id)
        ? undefined
        : "its messages are not next in the queue"
    case "context.built":
      if (turn?.draft) return "the reply before it was neither completed nor retried"
      return turn?.calls.length === 0 ? undefined : "no turn is waiting for the model"
    case "model.waiting":
    case "model.checked":
      if ("callId" in data && turn?.calls.some(({ callId, phase }) => callId === data.callId && phase === "started"))
        return undefined
      return turn?.calls.length === 0 && !turn.draft ? undefined : "no turn is waiting for the model"
    case "model.delta":
    case "reasoning.delta":
    case "message.completed":
      return turn?.draft ? undefined : "no request to the model is under way"
    case "permission.requested":
    case "permission.resolved":
    case "tool.started":
    case "tool.waiting":
    case "tool.woken":
    case "action.result":
      return turn?.calls.some(({ callId, phase }) => callId === data.callId && phase !== "done")
        ? undefined
        : `${data.callId} is not an open call`
    case "input.resolved":
      return openRequests(state).some(({ requestId }) => requestId === data.requestId)
        ? undefined
        : `${data.requestId} is not waiting`
    case "turn.completed":
      return turn?.number !== data.turn
        ? "that turn is not under way"
        : turn.calls.length > 0
          ? "a call has no result"
          : undefined
    case "session.waiting":
      return (data.reason === "idle") === !turn ? undefined : `it cannot be ${data.reason} now`
    default:
      return undefined
  }
}

/** Whether a session waits for a person, a subagent or a workflow, which it may do for ever. */
const isWaiting = ({ status, children, turn }: SessionState): boolean =>
  status === "parked" || children.length > 0 || (turn?.calls.some(({ phase }) => phase === "waiting") ?? false)

/** The `instanceKey`s of those of an agent's sessions that wait for a person or a subagent. */
export const waitingKeys = (events: ReadonlyArray<Event>, agent: string): Set<string | undefined> => {
  const own = events.filter(({ topic }) => topic.startsWith(`${SESSION_TOPICS}${agent}/`))
  const keyIfWaiting = (stream: ReadonlyArray<SessionEvent>): Array<string | undefined> =>
    stream[0]?.type === "session.created" && isWaiting(stream.reduce(foldSession, emptySession))
      ? [stream[0].data.key && instanceKey(stream[0].data.tenant, stream[0].data.key)]
      : []
  return new Set(sessionsIn(own).values().flatMap(keyIfWaiting))
}

/** Judges one session's stream from its start. With `finished`, it must also have no work left. */
export const checkSession = (id: string, events: ReadonlyArray<SessionEvent>, finished = false): Array<Violation> => {
  let state = emptySession
  const allowed = new Set<string>()
  for (const event of events) {
    const broken = (rule: Rule, why: string): Array<Violation> => [
      { rule, message: `In session ${id}, ${event.type} #${event.seq}: ${why}.` },
    ]
    const problem = diagnoseOrder(state, event)
    if (problem) return broken("session streams are well formed", problem)
    const { type, data } = event
    if (type === "permission.requested" || (type === "permission.resolved" && data.decision === "deny"))
      allowed.delete(data.callId)
    else if (type === "permission.resolved") allowed.add(data.callId)
    else if (type === "tool.started" && !allowed.has(data.callId))
      return broken("a tool runs only behind a recorded permission", `${data.tool} was not allowed`)
    state = foldSession(state, event)
  }
  const unpaired = state.turn?.calls.length ? undefined : diagnoseHistory(toModelMessages(state, ""))
  if (unpaired) return [{ rule: "model histories are well paired", message: `In session ${id}: ${unpaired}` }]
  return finished && !isWaiting(state) && (state.turn || state.queue.length > 0)
    ? [{ rule: "nothing disappears", message: `Session ${id} has a turn or a message that it never finished.` }]
    : []
}
