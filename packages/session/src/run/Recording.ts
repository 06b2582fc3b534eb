import {
  bus,
  type ErrorJson,
  type EvaError,
  type Message,
  type RecordedCall,
  type RecordedReply,
  type RecordedTurn,
  type Recording,
  type ReplyPart,
  type SessionEvent,
  SessionFold,
  type StoredPart,
} from "@evabus/core"
import type { Commit, Entry, Log } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import { creation, factDraft, ROOT } from "../Records.ts"
import { storedEvents } from "../Stored.ts"
import { messagesOf } from "./Origins.ts"

// Turns a failed turn into a recording, and a recording into a session of a test's store.

const asText = (part: StoredPart): StoredPart =>
  part.type === "text" ? part : { type: "text", text: `[${part.mediaType}, ${part.bytes} bytes]` }

/** Only the model that made a reply needs its signatures. */
const plain = (content: ReadonlyArray<ReplyPart>): Array<ReplyPart> => content.map(({ opaque: _, ...part }) => part)

const withoutFiles = (message: Message): Message => {
  if (message.role === "user") return { ...message, content: message.content.map(asText) }
  if (message.role === "assistant") return { ...message, content: plain(message.content) }
  return { ...message, results: message.results.map(({ files: _, ...result }) => result) }
}

/** The model's and the tools' parts in the events of one turn. */
const readTurn = (events: ReadonlyArray<SessionEvent>): Pick<RecordedTurn, "replies" | "failures" | "calls"> => {
  const [replies, calls] = [new Array<RecordedReply>(), new Array<RecordedCall>()]
  const failures = new Map<string, RecordedTurn["failures"][number]>()
  const [started, decisions] = [new Set<string>(), new Map<string, "allow" | "deny">()]
  /** The call that is under way, with what it has streamed. */
  let asked: { readonly model: string; text: string } | undefined
  const fail = (model: string, error: ErrorJson, shown = failures.get(model)?.answer): void => {
    // A refused answer is on record as its deltas, or as the start of it that the model was shown again.
    const answer = error.message.startsWith("The model's answer") ? asked?.text || shown : undefined
    failures.set(model, { model, error, answer })
    asked = undefined
  }

  for (const { type, data } of events) {
    if (type === "context.built") asked = { model: data.model, text: "" }
    else if (type === "model.delta" && asked) asked.text += data.text
    else if (type === "model.retried") fail(data.model, data.error, data.recovery?.correction?.answer)
    else if (type === "turn.completed" && asked && data.error) fail(asked.model, data.error)
    else if (type === "tool.started") started.add(data.callId)
    else if (type === "permission.resolved" && data.by !== "policy") decisions.set(data.callId, data.decision)
    else if (type === "action.result") {
      const { files: _, usage: __, ...result } = data
      calls.push({ ...result, ran: started.has(data.callId), decision: decisions.get(data.callId) })
    } else if (type === "message.completed") {
      const { text, content = [{ type: "text", text }], cutOff, usage } = data
      replies.push({ content: plain(content), finish: cutOff ? "length" : "stop", usage })
      failures.clear()
      asked = undefined
    }
  }
  return { replies, failures: [...failures.values()], calls }
}

/**
 * The latest turn that `origin` was in, and the message that began it. Undefined if the event failed before it became a
 * message.
 */
export const recordTurn = Effect.fnUntraced(function* (
  log: Log,
  agent: string,
  origin: Entry,
): Effect.fn.Return<{ readonly turn: RecordedTurn; readonly message: Entry } | undefined, EvaError> {
  const message = (yield* messagesOf(log, agent, origin)).at(-1)
  if (!message) return undefined
  const sessionId = message.key!
  const fold = new SessionFold()
  const events: Array<SessionEvent> = []
  let [isTaken, hasEnded] = [false, false]
  const add = (event: SessionEvent): void => {
    const { type, data, seq } = event
    if (type === "turn.started") for (const each of events.splice(0)) fold.add(each)
    events.push(event)
    if (type === "turn.started" || type === "turn.steered")
      isTaken ||= seq > message.seq && data.messages.includes(origin.id)
    hasEnded = isTaken && type === "turn.completed"
  }
  yield* Stream.runForEachWhile(storedEvents(log, sessionId, 0, false), (event) =>
    Effect.sync(() => (add(event), !hasEnded)),
  )
  if (!hasEnded) return undefined

  const { messages, compaction, omitted, values, uncertain, turns: turn, usage } = fold.state()
  const before = {
    sessionId,
    turn,
    messages: messages.map(withoutFiles),
    compaction,
    omitted,
    values,
    uncertain,
    usage,
  }
  return { turn: { before, ...readTurn(events) }, message }
})

/** Stores the session as it was before a recorded turn, where its event's key leads to it. */
export const restoreSession = (
  commit: Commit,
  executor: Executor["Service"],
  { actor: agent, events, turn }: Recording,
): void => {
  const { key, tenant } = events[0]!
  if (!turn || key === undefined) return
  const { usage, ...fork } = turn.before
  const { id, events: created, writes } = creation(executor, { agent, owner: bus, tenant, key, fork }, ROOT)
  // A fork begins with nothing spent, and this event only adds to that.
  const spent = factDraft(
    { agent, id, tenant },
    { type: "subagent.completed", data: { sessionId: fork.sessionId, usage } },
    ROOT,
  )
  commit.publish([...created, spent])
  commit.write(writes)
}
