import {
  type Correction,
  type Message,
  type Omissions,
  quote,
  resultText,
  type SessionState,
  type StoredFile,
} from "@evabus/core"

const memoized = (change: (message: Message) => Message): ((message: Message) => Message) => {
  const changed = new WeakMap<Message, Message>()
  return (message) => {
    if (!changed.has(message)) changed.set(message, change(message))
    return changed.get(message)!
  }
}

const WHY = "was left out, because your provider refused a request that held it"

// History drops the reasoning and the opaque data of any other model.
const withoutReasoning = memoized((message) => (message.role === "assistant" ? { ...message, model: "none" } : message))

const fileNote = ({ name, mediaType }: StoredFile): string =>
  `[The file ${quote(name ?? mediaType)} ${WHY}. Tell the user.]`

const withoutFiles = memoized((message) => {
  if (message.role === "assistant") return message
  if (message.role === "tool") {
    const results = message.results.map(({ files, ...result }) =>
      files ? { ...result, text: [resultText(result), ...files.map(fileNote)].join("\n") } : result,
    )
    return { role: "tool", results }
  }
  const content = message.content.map((part) =>
    part.type === "text" ? part : ({ type: "text", text: fileNote(part) } as const),
  )
  return { ...message, content }
})

const withoutContent = memoized((message) => {
  if (message.role === "assistant") return message
  if (message.role === "user") return { ...message, content: [{ type: "text", text: `[A message ${WHY}.]` }] }
  const results = message.results.map(({ callId, tool, status }) => ({
    callId,
    tool,
    status,
    text: `[This call ended with the status "${status}". Its result ${WHY}. Do not repeat a call that has had an effect.]`,
  }))
  return { role: "tool", results }
})

const omit = (messages: ReadonlyArray<Message>, from: number, omitted: Omissions): Array<Message> => {
  const { reasoningBefore = 0, files = [], contents = [] } = omitted
  const sent = [...messages]
  for (let index = from; index < Math.min(reasoningBefore, sent.length); index++)
    sent[index] = withoutReasoning(sent[index]!)
  for (const index of files) sent[index] = withoutFiles(sent[index]!)
  for (const index of contents) sent[index] = withoutContent(sent[index]!)
  return sent
}

const toMessages = ({ answer, text }: Correction): Array<Message> => [
  ...(answer === undefined
    ? []
    : [{ role: "assistant", model: "none", content: [{ type: "text", text: answer }] } as const]),
  { role: "user", content: [{ type: "text", text }] },
]

/**
 * The session as its next request shows it: with the summary that is on trial, without what is omitted, and with a
 * correction at the end. For a session that has needed no recovery, this is `state` itself.
 */
export const asSent = (state: SessionState): SessionState => {
  const { recovery, trialCompaction } = state.turn ?? {}
  const omitted = recovery?.omitted ?? state.omitted
  if (!omitted && !recovery) return state
  const compaction = trialCompaction ?? state.compaction
  const messages = omit(state.messages, compaction?.keptFrom ?? 0, omitted ?? {})
  if (recovery?.correction) messages.push(...toMessages(recovery.correction))
  // The provider's count was of a request that held more.
  return { ...state, messages, compaction, measured: recovery?.reductions ? undefined : state.measured }
}
