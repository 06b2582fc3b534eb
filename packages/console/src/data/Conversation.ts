import {
  type CallResult,
  emptySession,
  type ErrorJson,
  foldSession,
  type InputRequest,
  type InputResolution,
  type Json,
  type Message,
  type ReplyPart,
  type SessionData,
  type SessionEvent,
  type SessionState,
  type StoredPart,
  type ToolCallPart,
} from "@evabus/core"

export interface Said {
  readonly kind: "said"
  readonly content: ReadonlyArray<StoredPart>
  readonly speaker?: string | undefined
  /** The event on the bus that it was made from. */
  readonly event?: SessionData["user.message"]["event"]
}

export interface Called {
  readonly kind: "call"
  readonly part: ToolCallPart
  /** What the tool gets, where that is not the model's arguments as they stand. */
  readonly parsed?: Json | undefined
  readonly result?: CallResult
  readonly endedAt?: number
  readonly subagent?: string
  readonly runs?: ReadonlyArray<string>
}

type Happening =
  | Said
  | Called
  | { readonly kind: "text" | "reasoning"; readonly text: string; readonly isCutOff?: true }
  | { readonly kind: "request"; readonly request: InputRequest; readonly resolution?: InputResolution }
  | { readonly kind: "retry"; readonly model: string; readonly error: ErrorJson; readonly delayMs: number }
  | { readonly kind: "ending"; readonly ending: SessionData["turn.completed"]; readonly millis: number }
  | { readonly kind: "note"; readonly text: string; readonly sessionId?: string }

/** One thing in a transcript. `seq` is that of its event. */
export type Entry = Happening & { readonly seq: number; readonly time: number }

/** All that has happened in a session. Its `state` holds only what the model is shown. */
export interface Conversation {
  readonly state: SessionState
  readonly entries: ReadonlyArray<Entry>
  /** The messages that no turn has taken yet. */
  readonly queue: ReadonlyArray<Entry>
  readonly turnStartedAt: number
  /** The `seq` of its latest event. */
  readonly seq: number
}

export const NO_CONVERSATION: Conversation = { state: emptySession, entries: [], queue: [], turnStartedAt: 0, seq: 0 }

const replied = (parts: ReadonlyArray<ReplyPart>): Array<Happening> =>
  parts.flatMap((part): Happening | [] => {
    if (part.type === "tool-call") return { kind: "call", part }
    return part.text ? { kind: part.type, text: part.text } : []
  })

const inherited = (messages: ReadonlyArray<Message>): Array<Happening> =>
  messages.flatMap((message, index): Array<Happening> => {
    if (message.role === "user") return [{ kind: "said", content: message.content, speaker: message.speaker?.id }]
    if (message.role === "tool") return []
    const next = messages[index + 1]
    return replied(message.content).map((each) => {
      const result =
        each.kind === "call" && next?.role === "tool" && next.results.find(({ callId }) => callId === each.part.id)
      return result ? { ...each, result, parsed: result.parsed } : each
    })
  })

const queued = ({ text, content, principal, event, retry, compact }: SessionData["user.message"]): Happening => {
  if (retry) return { kind: "note", text: "Its dead letter was retried, so the failed turn goes on." }
  if (compact) return { kind: "note", text: "A summary was asked for." }
  return { kind: "said", content: content ?? [{ type: "text", text }], speaker: principal?.id, event }
}

/** The conversation after some more of its events. An entry that has not changed stays the same object. */
export const extend = (before: Conversation, events: ReadonlyArray<SessionEvent>): Conversation => {
  if (events.length === 0) return before
  let { state, turnStartedAt } = before
  const [entries, queue] = [[...before.entries], [...before.queue]]

  const amend = (isIt: (entry: Entry) => boolean, change: Partial<Happening>): void => {
    const index = entries.findLastIndex(isIt)
    // `isIt` has chosen an entry of the kind that `change` is for.
    if (index >= 0) entries[index] = { ...entries[index], ...change } as Entry
  }
  const amendCall = (callId: string, change: Partial<Called>): void =>
    amend((entry) => entry.kind === "call" && entry.part.id === callId, change)

  for (const event of events) {
    const { type, data, seq, time } = event
    const add = (happenings: ReadonlyArray<Happening>): void => {
      for (const each of happenings) entries.push({ ...each, seq, time })
    }
    const draft = state.turn?.draft?.text
    const cutOff: Array<Happening> = draft ? [{ kind: "text", text: draft, isCutOff: true }] : []
    if (type === "session.created" && data.fork) {
      add([...inherited(data.fork.messages), { kind: "note", text: "Forked from", sessionId: data.fork.sessionId }])
    } else if (type === "user.message") queue.push({ ...queued(data), seq, time })
    else if (type === "turn.started" || type === "turn.steered") {
      if (type === "turn.started") turnStartedAt = time
      entries.push(...queue.splice(0, data.messages.length))
    } else if (type === "message.completed") add(replied(data.content ?? [{ type: "text", text: data.text }]))
    else if (type === "model.retried") add([...cutOff, { kind: "retry", ...data }])
    else if (type === "permission.requested") amendCall(data.callId, { parsed: data.input })
    else if (type === "subagent.called") amendCall(data.callId, { subagent: data.sessionId })
    else if (type === "tool.waiting") amendCall(data.callId, { runs: data.runs.map(({ runId }) => runId) })
    else if (type === "action.result") amendCall(data.callId, { result: data, endedAt: time })
    else if (type === "input.requested") add([{ kind: "request", request: data }])
    else if (type === "input.resolved")
      amend((entry) => entry.kind === "request" && entry.request.requestId === data.requestId, { resolution: data })
    else if (type === "context.compacted" && !data.trial)
      add([{ kind: "note", text: "From here on, the model sees only a summary of the earlier messages." }])
    else if (type === "turn.completed") add([...cutOff, { kind: "ending", ending: data, millis: time - turnStartedAt }])
    else if (type === "session.completed")
      add([
        { kind: "note", text: data.expired ? "The session ended for being idle." : `${data.by} ended the session.` },
      ])
    state = foldSession(state, event)
  }
  return { state, entries, queue, turnStartedAt, seq: events.at(-1)!.seq }
}
