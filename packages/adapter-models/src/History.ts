import { createHash } from "node:crypto"
import type { ReplyPart } from "@evabus/core"
import type { ModelMessage, ModelRequest, ToolResultMessage } from "@evabus/session"
import { type JsonObject, objectOr, parseObject } from "./Json.ts"

/** Broken arguments in history make vendors refuse the request. The call's error result tells the model the rest. */
export const callArguments = (text: string): string => (parseObject(text) ? text : "{}")

/** A model may have called a tool by a name that no vendor accepts. */
export const callName = (name: string): string => name.replaceAll(/[^\w-]/gu, "_").slice(0, 64) || "unnamed"

/** `id`, or else nine letters and digits that stand for it, which every vendor accepts. */
export const callId = (id: string, accepted: RegExp): string =>
  accepted.test(id) ? id : createHash("sha256").update(id).digest("base64").replaceAll(/\W/gu, "").slice(0, 9)

/** OpenAI refuses a key of more than 64 characters. */
export const cacheKeyOf = ({ cacheKey }: ModelRequest): string => callId(cacheKey, /^.{1,64}$/u)

/** Stands in where a vendor refuses blank content. */
export const BLANK = "(empty)"

export const isBlank = (text: string): boolean => text.trim() === ""

/** For APIs that have no flag for a failed call. */
export const resultText = ({ text, isError }: ToolResultMessage): string => (isError ? `Error: ${text}` : text || BLANK)

export const opaqueOf = (part: ReplyPart): JsonObject => objectOr(part.opaque)

export const opaqueText = (part: ReplyPart, name: string): string | undefined => {
  const value = opaqueOf(part)[name]
  return typeof value === "string" ? value : undefined
}

/** With a budget, Claude demands that a turn under way began with thinking. One that another model began has not. */
export const canThink = (messages: ReadonlyArray<ModelMessage>): boolean => {
  const replies = messages.filter((message) => message.role === "assistant")
  const answered = replies.findLastIndex(({ content }) => !content.some((part) => part.type === "tool-call"))
  const opening = replies[answered + 1]?.content[0]
  return opening === undefined || (opening.type === "reasoning" && opening.opaque !== undefined)
}
