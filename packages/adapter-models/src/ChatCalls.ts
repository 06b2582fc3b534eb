import type { Json, ToolCallPart } from "@evabus/core"
import { isBlank } from "./History.ts"
import { parseObject } from "./Json.ts"

/** A piece of a tool call. OpenAI always gives an index and, first, an ID; other servers may leave out either. */
export interface CallFragment {
  readonly index?: number | null
  readonly id?: string | null
  readonly function?: { readonly name?: string | null; readonly arguments?: Json } | null
  /** Where Gemini puts a thought signature. */
  readonly extra_content?: Json
}

export interface OpenCall {
  readonly index: number | undefined
  id: string
  name: string
  arguments: string
  extra: Json | undefined
  /** Its name came again after its arguments were whole: any more arguments belong to a new call. */
  renamed: boolean
}

const isWhole = (text: string): boolean => text.trimEnd().endsWith("}") && parseObject(text) !== undefined

/** Adds a fragment to the call that it continues, or starts a new one. */
export const addFragment = (calls: Array<OpenCall>, fragment: CallFragment): void => {
  const index = fragment.index ?? undefined
  const id = fragment.id ?? ""
  const name = fragment.function?.name ?? ""
  const given = fragment.function?.arguments ?? ""
  const text = typeof given === "string" ? given : JSON.stringify(given)
  const atIndex = (call: OpenCall): boolean => index === undefined || call.index === index
  const start = (from: Pick<OpenCall, "id" | "name">): OpenCall => {
    const started = { index, id: from.id, name: from.name, arguments: "", extra: undefined, renamed: false }
    calls.push(started)
    return started
  }

  let call = (id !== "" && calls.findLast((open) => open.id === id && atIndex(open))) || calls.findLast(atIndex)
  // A new ID alone starts nothing: some servers make one up for every fragment.
  if (!call || (name && call.name && (name !== call.name || (id && call.id && id !== call.id))))
    call = start({ id, name })
  // Nor does a repeated name, which some servers put on every fragment.
  if (name && isWhole(call.arguments)) call.renamed = true
  if (call.renamed && !isBlank(text)) {
    // The whole call, sent again under its ID, must not run twice.
    if (id && id === call.id && text === call.arguments) return
    call = start({ id: id || call.id, name: call.name })
  }
  call.id ||= id
  call.name ||= name
  call.arguments += text
  call.extra ??= fragment.extra_content
}

export const closeCall = ({ id, name, arguments: text, extra }: OpenCall): ToolCallPart => ({
  type: "tool-call",
  id,
  name,
  arguments: text,
  ...(extra ? { opaque: { extra_content: extra } } : {}),
})
