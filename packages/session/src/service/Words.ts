import {
  decodeJson,
  type EvaError,
  expectText,
  foldText,
  invalid,
  parsePattern,
  replyText,
  SESSION_TOPICS,
  type SessionData,
} from "@evabus/core"
import type { Entry, Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { typeOf } from "../Records.ts"

// Words are searched for in the sessions' own events. An index would cost every turn time and disk, and would be a second
// copy of what people said, which each deletion would have to reach.

const MAX_WORDS_CHARACTERS = 256
const EXCERPT_CHARACTERS = { before: 40, after: 100 }

const SPOKEN = ["user.message", "message.completed", "session.created"]
const within = { patterns: SPOKEN.map((type) => parsePattern(`${SESSION_TOPICS}*/${type}`)) }
const where = ({ topic }: Entry): boolean => SPOKEN.includes(typeOf(topic))

/** The words of a query, as they are compared. Text in a script without spaces is one word, found anywhere in a text. */
export const parseWords = (text: string): ReadonlyArray<string> => {
  expectText("words", text)
  const words = text.length > MAX_WORDS_CHARACTERS ? null : foldText(text).match(/\S+/gu)
  if (words) return words
  throw invalid(`words must have at least one word, and at most ${MAX_WORDS_CHARACTERS} characters.`)
}

/** What a person or the model said in an event. A fork's first event holds the conversation before it. */
const textsOf = ({ topic, json }: Entry): ReadonlyArray<string> => {
  if (typeOf(topic) !== "session.created") return [decodeJson<{ readonly text: string }>(json).text]
  return (decodeJson<SessionData["session.created"]>(json).fork?.messages ?? []).map((message) => {
    if (message.role !== "user") return message.role === "assistant" ? replyText(message.content) : ""
    return message.content.map((part) => (part.type === "text" ? part.text : "")).join(" ")
  })
}

/** The part of `text` around `index`, which counts in its folded form. */
const excerptOf = (text: string, index: number): string => {
  let at = 0
  for (let end = text.length; at < end;) {
    const middle = Math.floor((at + end) / 2)
    if (foldText(text.slice(0, middle)).length < index) at = middle + 1
    else end = middle
  }
  const [from, to] = [Math.max(0, at - EXCERPT_CHARACTERS.before), at + EXCERPT_CHARACTERS.after]
  const part = text
    .slice(from, to)
    .replaceAll(/\p{Cs}/gu, "")
    .replaceAll(/\s+/gu, " ")
    .trim()
  return `${from > 0 ? "…" : ""}${part}${to < text.length ? "…" : ""}`
}

/** Reads a session until it has seen each of `words`. There is an `excerpt` only if it has them all. */
export const findWords = Effect.fnUntraced(function* (
  log: Log,
  session: string,
  words: ReadonlyArray<string>,
): Effect.fn.Return<{ readonly excerpt?: string; readonly characters: number }, EvaError> {
  const missing = new Set(words)
  let characters = 0
  for (let after = 0, { head } = log.writer; after < head;) {
    const { entries, through } = yield* log.reader.page(after, { stream: session, where, within })
    for (const entry of entries) {
      characters += entry.json.length
      for (const text of textsOf(entry)) {
        const folded = foldText(text)
        for (const word of missing) {
          const index = folded.indexOf(word)
          if (index !== -1 && missing.delete(word) && missing.size === 0)
            return { excerpt: excerptOf(text, index), characters }
        }
      }
    }
    after = through
    if (after < head) yield* Effect.yieldNow
  }
  return { characters }
})
