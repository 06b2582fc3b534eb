import type { ContentBlock, SessionUpdate, ToolCall, ToolCallContent, ToolKind } from "@agentclientprotocol/sdk"
import {
  type ContentPart,
  EvaError,
  inputOf,
  type InputRequest,
  type Json,
  type Message,
  resultText,
  type SessionData,
  type SessionEvent,
  type SessionState,
  type StoredPart,
  visible,
  visibleJson,
} from "@evabus/core"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import { resolve } from "node:path"
import { SANDBOX } from "./Workplace.ts"

const MAX_TITLE_CHARACTERS = 200

/** For each built-in tool, its kind and the field of its input that says what a call is about. */
const BUILT_INS = new Map<string, readonly [ToolKind, string]>([
  ["bash", ["execute", "command"]],
  ["read_file", ["read", "path"]],
  ["write_file", ["edit", "path"]],
  ["edit_file", ["edit", "path"]],
  ["glob", ["search", "pattern"]],
  ["grep", ["search", "pattern"]],
  ["web_fetch", ["fetch", "url"]],
  ["web_search", ["fetch", "query"]],
])

const isPlan = Schema.is(
  Schema.Struct({
    todos: Schema.Array(
      Schema.Struct({ content: Schema.String, status: Schema.Literals(["pending", "in_progress", "completed"]) }),
    ),
  }),
)

const textAt = (input: Json | undefined, name = ""): string | undefined =>
  Predicate.hasProperty(input, name) && typeof input[name] === "string" ? input[name] : undefined

export const titleOf = (text: string): string => {
  const line = text.trim().replaceAll(/\s+/gu, " ")
  return line.length > MAX_TITLE_CHARACTERS ? `${line.slice(0, MAX_TITLE_CHARACTERS).toWellFormed()}…` : line
}

const shown = (text: string): ToolCallContent => ({ type: "content", content: { type: "text", text } })

const chunk = (sessionUpdate: "agent_message_chunk" | "agent_thought_chunk", text: string): Array<SessionUpdate> =>
  text ? [{ sessionUpdate, content: { type: "text", text } }] : []

export const said = (text: string): Array<SessionUpdate> => chunk("agent_message_chunk", text)

/** Something that evabus says, set apart from what the model does. */
export const aside = (text: string): Array<SessionUpdate> => said(`\n\n${text}\n\n`)

const describeCall = (
  { editor }: SessionState,
  { callId, tool, input }: SessionData["actions.requested"]["calls"][number],
): ToolCall & { content: Array<ToolCallContent> } => {
  const [kind = "other", field] = BUILT_INS.get(tool) ?? []
  const subject = field && textAt(input, field)
  const path = field === "path" && subject && resolve(editor?.folder ?? SANDBOX, subject.replace(/^\/workspace\//u, ""))
  const newText = kind === "edit" ? textAt(input, tool === "edit_file" ? "new" : "content") : undefined
  return {
    toolCallId: callId,
    name: tool,
    title: titleOf(visible(`${tool} ${subject ?? ""}`)),
    kind,
    rawInput: input,
    ...(path && { locations: [{ path }] }),
    content: path && newText !== undefined ? [{ type: "diff", path, oldText: textAt(input, "old"), newText }] : [],
  }
}

/**
 * The call that an approval is about. A title is cut short, a diff shows no hidden character, and an editor need not show
 * `rawInput`, so the whole input is in the content too. No line of JSON can close a code block.
 */
export const describeApproval = (state: SessionState, request: InputRequest): ToolCall => {
  const { requestId, via, input, prompt } = request
  // A subagent's call is in another session, of which the editor knows nothing.
  const call = describeCall(state, via ? { ...request, callId: requestId } : request)
  const whole = shown(`\`\`\`json\n${visibleJson(input)}\n\`\`\``)
  return { ...call, content: [...call.content, whole, shown(visible(prompt))] }
}

const finished = (state: SessionState, result: SessionData["action.result"]): Array<SessionUpdate> => {
  const { callId, tool, status, output } = result
  const call = state.turn?.calls.find((each) => each.callId === callId)
  const diff = call && status === "ok" ? describeCall(state, { ...call, input: inputOf(call) }).content : []
  const update: SessionUpdate = {
    sessionUpdate: "tool_call_update",
    toolCallId: callId,
    status: status === "ok" ? "completed" : "failed",
    content: [...diff, shown(resultText(result))],
    rawOutput: output,
  }
  if (tool !== "todo" || !isPlan(output)) return [update]
  return [update, { sessionUpdate: "plan", entries: output.todos.map((item) => ({ ...item, priority: "medium" })) }]
}

/** The bytes of an event's files in base64, by ID. */
type FileData = ReadonlyMap<string, string>

const toBlock = (part: StoredPart, files: FileData): ContentBlock => {
  if (part.type === "text") return part
  const { id, mediaType: mimeType, name = "attachment" } = part
  const data = files.get(id)
  if (data === undefined) return { type: "text", text: `[${name}, ${part.bytes} bytes: not shown]` }
  return part.type === "image"
    ? { type: "image", data, mimeType }
    : { type: "resource", resource: { uri: name, blob: data, mimeType } }
}

const heard = (parts: ReadonlyArray<StoredPart>, files: FileData): Array<SessionUpdate> =>
  parts.map((part) => ({ sessionUpdate: "user_message_chunk", content: toBlock(part, files) }))

const inherited = (message: Message, files: FileData): Array<SessionUpdate> => {
  if (message.role === "tool") return []
  if (message.role === "user") return heard(message.content, files)
  return message.content.flatMap((part) => (part.type === "text" ? said(part.text) : []))
}

/** What an editor is shown of an event, given the session before it. A replay leaves out the deltas. */
export const updatesFor = (
  state: SessionState,
  { type, data }: SessionEvent,
  isLive: boolean,
  files: FileData,
): Array<SessionUpdate> => {
  const streamed = (isLive && state.turn?.draft?.text) || ""
  switch (type) {
    case "session.created":
      return data.fork?.messages.flatMap((message) => inherited(message, files)) ?? []
    case "user.message":
      return data.retry
        ? aside("[A failed turn goes on.]")
        : heard(data.content ?? [{ type: "text", text: data.text }], files)
    case "model.delta":
      return isLive ? said(data.text) : []
    case "reasoning.delta":
      return isLive ? chunk("agent_thought_chunk", data.text) : []
    // The protocol cannot take back what was streamed.
    case "model.retried":
    case "context.built":
      return streamed ? aside("[That reply was cut off, and starts again.]") : []
    case "message.completed":
      return said(data.text.slice(streamed.length))
    case "actions.requested":
      return data.calls.map((call) => ({ sessionUpdate: "tool_call", status: "pending", ...describeCall(state, call) }))
    // Where the tool's schema has changed the model's arguments, the editor is shown what will run.
    case "permission.requested":
      return data.input === undefined ? [] : [{ sessionUpdate: "tool_call_update", ...describeCall(state, data) }]
    case "tool.started":
      return [{ sessionUpdate: "tool_call_update", toolCallId: data.callId, status: "in_progress" }]
    case "action.result":
      return finished(state, data)
    case "authorization.required":
      return aside(`Sign in to ${data.connection} to go on: ${data.url}`)
    case "turn.completed":
      return data.stopReason === "limit" && data.error ? aside(data.error.message) : []
    default:
      return []
  }
}

/** A piece of an editor's prompt, as a piece of a message. */
export const toPart = (block: ContentBlock): ContentPart => {
  switch (block.type) {
    case "text":
      return { type: "text", text: block.text }
    case "image":
      return { type: "image", mediaType: block.mimeType, data: block.data }
    case "resource_link":
      return { type: "text", text: `[${block.name}](${block.uri})` }
    case "resource": {
      const { resource } = block
      return "text" in resource
        ? { type: "text", text: `The contents of ${resource.uri}:\n${resource.text}` }
        : {
            type: "file",
            mediaType: resource.mimeType ?? "application/octet-stream",
            data: resource.blob,
            name: resource.uri,
          }
    }
    case "audio":
      throw new EvaError({ kind: "unsupported", message: "A prompt cannot hold audio." })
  }
}
