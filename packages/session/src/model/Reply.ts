import {
  decodeJson,
  encodeJson,
  EvaError,
  invalid,
  type Json,
  parseForeignJson,
  ReplyPart,
  replyText,
  type SessionFact,
  type SessionState,
  type ToolCallPart,
  Usage,
} from "@evabus/core"
import * as Predicate from "effect/Predicate"
import * as Record from "effect/Record"
import * as Schema from "effect/Schema"
import { isDeepStrictEqual } from "node:util"
import { MAX_USD } from "../budget/Prices.ts"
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
    !state.rewoundCalls?.includes(id) &&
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
    data: {
      text: replyText(content),
      ...(!isPlain && { content }),
      usage,
      ...(finish === "length" && { cutOff: true }),
    },
  }
  const calls = content.flatMap((part) => {
    if (part.type !== "tool-call") return []
    const input = inputOf(part)
    return [{ callId: part.id, tool: part.name, ...(input !== undefined && { input }) }]
  })
  return calls.length > 0 ? [completed, { type: "actions.requested", data: { calls } }] : [completed]
}

/** Far more than any call has. Larger counts could overflow the store's totals. */
const [MAX_TOKENS, MAX_SEARCHES] = [1_000_000_000, 1000]

const decodeReply = Schema.decodeUnknownSync(
  Schema.Struct({
    content: Schema.Array(ReplyPart),
    finish: Schema.Literals(["stop", "length", "refusal"]),
    usage: Usage,
    searches: Schema.optionalKey(Schema.Natural.check(Schema.isLessThanOrEqualTo(MAX_SEARCHES))),
  }),
)

/** A checked copy of what a model's `generate` gave, which may be a user's own code. */
export const parseReply = (model: string, reply: unknown): ModelReply => {
  try {
    if (!Predicate.isObject(reply)) throw invalid("It must be an object with content, finish and usage.")
    const { content, finish, usage: counts, searches } = reply
    // A model that estimates its tokens may give fractions.
    const usage = Predicate.isObject(counts)
      ? Record.map(counts, (count, name) => (typeof count === "number" && name !== "usd" ? Math.round(count) : count))
      : counts
    const checked = decodeReply(decodeJson(encodeJson("It", { content, finish, usage, searches }, Infinity)))
    for (const [name, amount] of Object.entries(checked.usage)) {
      const most = name === "usd" ? MAX_USD : MAX_TOKENS
      if (amount > most) throw invalid(`usage.${name} is ${amount}, and may be at most ${most}.`)
    }
    return checked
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
