import { decodeJson, encodeJson, EvaError, invalid, ReplyPart, replyText, type SessionState, Usage } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import * as Record from "effect/Record"
import * as Schema from "effect/Schema"
import { isDeepStrictEqual } from "node:util"
import type { ModelReply } from "./Model.ts"
import { inputOf } from "./Reply.ts"

const decodeReply = Schema.decodeUnknownSync(
  Schema.Struct({
    content: Schema.Array(ReplyPart),
    finish: Schema.Literals(["stop", "length", "refusal"]),
    usage: Usage,
  }),
)

/** A checked copy of what a model's `generate` gave, which may be a user's own code. */
export const parseReply = (model: string, reply: unknown): ModelReply => {
  try {
    if (!Predicate.isObject(reply)) throw invalid("It must be an object with content, finish and usage.")
    const { content, finish, usage: counts } = reply
    // A model that estimates its tokens may give fractions.
    const usage = Predicate.isObject(counts)
      ? Record.map(counts, (count) => (typeof count === "number" ? Math.round(count) : count))
      : counts
    return decodeReply(decodeJson(encodeJson("It", { content, finish, usage }, Infinity)))
  } catch (error) {
    const message = `${model} gave a malformed reply. ${EvaError.from(error).message}`
    throw new EvaError({ kind: "internal", providerCode: "malformed_reply", message })
  }
}

/** Whether a reply has text that a person could see. */
export const hasText = ({ content }: ModelReply): boolean => /[^\s\p{Cf}\p{Cc}]/u.test(replyText(content))

export const hasCalls = ({ content }: ModelReply): boolean => content.some(({ type }) => type === "tool-call")

/** Whether a reply makes a call that has been made since the user last spoke. */
export const repeatsCall = ({ messages }: SessionState, { content }: ModelReply): boolean => {
  const made = messages
    .slice(messages.findLastIndex(({ role }) => role === "user"))
    .flatMap((message) => (message.role === "assistant" ? message.content : []))
    .filter((part) => part.type === "tool-call")
  return content.some(
    (part) =>
      part.type === "tool-call" &&
      made.some((call) => call.name === part.name && isDeepStrictEqual(inputOf(call), inputOf(part))),
  )
}
