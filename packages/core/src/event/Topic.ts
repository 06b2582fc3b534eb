import { MAX_TOPIC_BYTES, MAX_TOPIC_SEGMENTS } from "../Limits.ts"
import { textParser, textSchema } from "../parse/Parser.ts"
import { exceedsBytes, quote } from "../parse/Text.ts"

/**
 * One literal segment, as the source of a regular expression with the `u` flag. White space, controls and surrogates
 * are spelled as ranges, because neither the arbitraries nor many readers of JSON Schema know `\p{...}`.
 */
export const SEGMENT = String.raw`[^/*\x00-\x20\x7f-\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ud800-\udfff]+`

const segmentShape = new RegExp(`^${SEGMENT}$`, "u")
const topicShape = new RegExp(`^(?:/${SEGMENT}){1,${MAX_TOPIC_SEGMENTS}}$`, "u")

export const segmentsOf = (path: string): Array<string> => path.slice(1).split("/")

/** What is wrong with one literal segment, as the end of a sentence. */
export const diagnoseSegment = (segment: string): string | undefined => {
  if (segmentShape.test(segment)) return undefined
  if (segment === "") return "an empty segment"
  if (segment.includes("/")) return `a "/" inside a segment`
  if (segment.includes("*")) return `a "*" where none may stand`
  if (/\p{White_Space}/u.test(segment)) return "white space"
  return segment.isWellFormed() ? "a control character" : "a lone surrogate"
}

/** What is wrong with a topic or pattern, whose segments `isWildcard` may excuse. */
export const diagnosePath = (
  what: string,
  text: string,
  isWildcard: (segment: string, isLast: boolean) => boolean,
): string | undefined => {
  const subject = `${what} ${quote(text)}`
  if (exceedsBytes(text, MAX_TOPIC_BYTES)) return `${subject} is longer than ${MAX_TOPIC_BYTES} bytes.`
  if (!text.startsWith("/")) return `${subject} must start with "/".`
  const segments = segmentsOf(text)
  if (segments.length > MAX_TOPIC_SEGMENTS) return `${subject} has more than ${MAX_TOPIC_SEGMENTS} segments.`
  for (const [index, segment] of segments.entries()) {
    const problem = isWildcard(segment, index === segments.length - 1) ? undefined : diagnoseSegment(segment)
    if (problem !== undefined) return `${subject} has ${problem} (segment ${index + 1}).`
  }
  return undefined
}

const diagnoseTopic = (text: string): string | undefined =>
  !exceedsBytes(text, MAX_TOPIC_BYTES) && topicShape.test(text) ? undefined : diagnosePath("Topic", text, () => false)

/** Where an event is published: one or more `/segment`, in any script, case-sensitive. */
export const Topic = textSchema("Topic", diagnoseTopic, topicShape)
export type Topic = typeof Topic.Type

/** The topic that `input` spells. Throws `invalid_argument`, naming the segment at fault. */
export const parseTopic: (input: unknown) => Topic = textParser("A topic", diagnoseTopic)

/** Whether a topic or pattern lies under `/eva`, where only the runtime publishes. */
export const isReserved = (path: string): boolean => path.startsWith("/eva/") || path === "/eva"

/** What every session event's topic starts with. Stores depend on it, so it never changes. */
export const SESSION_TOPICS = "/eva/session/"

export const isSessionTopic = (path: string): boolean => path.startsWith(SESSION_TOPICS)

/** Spellings that neither a topic nor a pattern can have. */
export type Malformed = "" | `${string}/` | `${string}//${string}` | `${string}${" " | "\t" | "\n" | "\r"}${string}`

/** `Text` itself, unless it is a literal that cannot be a topic: then a message that no string matches. */
export type TopicLiteral<Text extends string> = string extends Text
  ? Text
  : Text extends Topic
    ? Text
    : Text extends Malformed | `${string}*${string}`
      ? `Not a topic: "${Text}" has an empty segment, white space or a wildcard`
      : Text extends `/${string}`
        ? Text
        : `Not a topic: "${Text}" must start with "/"`

/** A topic written in code. A bad literal does not compile. */
export const topic = <const Text extends string>(text: TopicLiteral<Text>): Topic => parseTopic(text)
