import {
  decodeJson,
  encodeJson,
  type Json,
  parseForeignJson,
  type ReplyPart,
  replyText,
  type SessionFact,
  type SessionState,
  type ToolCallPart,
} from "@evabus/core"
import type { ModelReply } from "./Model.ts"

/** Undefined for text that is not JSON, or is nested too deeply to keep. */
export const parseJson = (text: string): Json | undefined => {
  try {
    return decodeJson(encodeJson("JSON", parseForeignJson(text), Infinity))
  } catch {
    return undefined
  }
}

/** Undefined for arguments that are not JSON. */
export const inputOf = (call: ToolCallPart): Json | undefined =>
  call.arguments.trim() === "" ? {} : parseJson(call.arguments)

/** The events for a model's reply. Each call gets an ID that no other in the session has. */
export const replyFacts = (state: SessionState, { content: given, finish, usage }: ModelReply): Array<SessionFact> => {
  const ids = new Set<string>()
  const isFree = (id: string): boolean =>
    id !== "" &&
    !ids.has(id) &&
    !state.messages.some((message) => message.role === "tool" && message.results.some(({ callId }) => callId === id))

  const content = given.flatMap((part, index): Array<ReplyPart> => {
    if (part.type !== "tool-call") return [part]
    // A call that was cut short can look like a whole one with less in it.
    if (finish !== "stop") return []
    let { id } = part
    for (let suffix = index; !isFree(id); suffix++) id = `call_${state.messages.length}_${suffix}`
    ids.add(id)
    return [{ ...part, id }]
  })

  const isPlain = content.every((part) => part.type === "text" && part.opaque === undefined)
  const completed: SessionFact = {
    type: "message.completed",
    data: { text: replyText(content), ...(!isPlain && { content }), usage },
  }
  const calls = content.flatMap((part) => {
    if (part.type !== "tool-call") return []
    const input = inputOf(part)
    return [{ callId: part.id, tool: part.name, ...(input !== undefined && { input }) }]
  })
  return calls.length > 0 ? [completed, { type: "actions.requested", data: { calls } }] : [completed]
}
