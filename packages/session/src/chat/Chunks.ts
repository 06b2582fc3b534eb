import type { ChatMessage, ChatMetadata, ChatPart, ChatToolPart, ChatWait, Json } from "@evabus/core"

/** The part of the AI SDK's UI message stream that evabus sends. */
export type ChatChunk =
  | { readonly type: "start"; readonly messageId: string }
  | { readonly type: "start-step" | "finish-step" | "reset-step" | "abort" }
  | { readonly type: "text-start" | "text-end" | "reasoning-start" | "reasoning-end"; readonly id: string }
  | { readonly type: "text-delta" | "reasoning-delta"; readonly id: string; readonly delta: string }
  | Extract<ChatPart, { type: "file" }>
  | { readonly type: "data-waiting"; readonly id: string; readonly data: ChatWait }
  | (ForCall<"input-available"> & {
      readonly toolName: string
      readonly input: Json
      readonly providerExecuted: boolean
    })
  | (ForCall<"approval-request"> & { readonly approvalId: string; readonly reason: string })
  | { readonly type: "tool-approval-response"; readonly approvalId: string; readonly approved: boolean }
  | (ForCall<"output-available"> & { readonly output: Json; readonly providerExecuted: true })
  | (ForCall<"output-error"> & { readonly errorText: string; readonly providerExecuted: true })
  | ForCall<"output-denied">
  | { readonly type: "message-metadata"; readonly messageMetadata: ChatMetadata }
  | { readonly type: "error"; readonly errorText: string }
  | { readonly type: "finish"; readonly finishReason: "stop" | "length" | "tool-calls" | "interrupted" | "error" }

interface ForCall<Name extends string> {
  readonly type: `tool-${Name}`
  readonly toolCallId: string
}

const isTool = (part: ChatPart): part is ChatToolPart => "toolCallId" in part

export const findCall = ({ parts }: ChatMessage, toolCallId: string): ChatToolPart | undefined =>
  parts.findLast((part): part is ChatToolPart => isTool(part) && part.toolCallId === toolCallId)

export const isInLastStep = ({ parts }: ChatMessage, toolCallId: string): boolean =>
  parts.findLastIndex((part) => isTool(part) && part.toolCallId === toolCallId) >
  parts.findLastIndex(({ type }) => type === "step-start")

/** Changes `message` as the SDK does when it gets `chunk`, so that a history equals what a browser has put together. */
export const applyChunk = (message: ChatMessage, chunk: ChatChunk): void => {
  const { parts } = message
  const change = (part: ChatPart | undefined, fields: object): void => void Object.assign(part ?? {}, fields)
  // A block of text is closed before any other part is added.
  const last = parts.at(-1)
  switch (chunk.type) {
    case "start-step":
      return void parts.push({ type: "step-start" })
    case "reset-step":
      return void parts.splice(parts.findLastIndex(({ type }) => type === "step-start") + 1)
    case "text-start":
      return void parts.push({ type: "text", text: "", state: "streaming" })
    case "reasoning-start":
      return void parts.push({ type: "reasoning", id: chunk.id, text: "", state: "streaming" })
    case "text-delta":
    case "reasoning-delta":
      return change(last, { text: (last && "text" in last ? last.text : "") + chunk.delta })
    case "text-end":
    case "reasoning-end":
      return change(last, { state: "done" })
    case "file":
      return void parts.push(chunk)
    case "data-waiting": {
      const earlier = parts.findLast((part) => part.type === chunk.type && part.id === chunk.id)
      return earlier ? change(earlier, chunk) : void parts.push({ ...chunk })
    }
    case "tool-input-available": {
      const { toolCallId, toolName, input, providerExecuted } = chunk
      const part = { type: `tool-${toolName}`, toolCallId, state: "input-available", input, providerExecuted } as const
      const earlier = findCall(message, toolCallId)
      return earlier ? change(earlier, part) : void parts.push(part)
    }
    case "tool-approval-request": {
      const approval = { id: chunk.approvalId, requestReason: chunk.reason }
      return change(findCall(message, chunk.toolCallId), { state: "approval-requested", approval })
    }
    case "tool-approval-response":
      for (const part of parts) {
        if ("approval" in part && part.approval?.id === chunk.approvalId)
          change(part, { state: "approval-responded", approval: { ...part.approval, approved: chunk.approved } })
      }
      return
    case "tool-output-available":
    case "tool-output-error":
    case "tool-output-denied": {
      const { type, ...fields } = chunk
      return change(findCall(message, chunk.toolCallId), { ...fields, state: type.slice("tool-".length) })
    }
    case "message-metadata":
      message.metadata = chunk.messageMetadata
      return
    default:
  }
}
