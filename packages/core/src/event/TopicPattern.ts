import { MAX_TOPIC_SEGMENTS } from "../Limits.ts"
import { textParser, textSchema } from "../parse/Parser.ts"
import { diagnosePath, type Malformed, SEGMENT, segmentsOf, type Topic } from "./Topic.ts"

const diagnosePattern = (text: string): string | undefined =>
  diagnosePath("Pattern", text, (segment, isLast) => segment === "*" || (segment === "**" && isLast))

const shape = new RegExp(String.raw`^(?:/(?:${SEGMENT}|\*)){0,${MAX_TOPIC_SEGMENTS - 1}}/(?:${SEGMENT}|\*|\*\*)$`, "u")

/** A set of topics: `*` stands for exactly one segment and, last only, `**` for zero or more. */
export const TopicPattern = textSchema("TopicPattern", diagnosePattern, shape)
export type TopicPattern = typeof TopicPattern.Type

/** The pattern that `input` spells. Throws `invalid_argument`, naming the segment at fault. */
export const parsePattern: (input: unknown) => TopicPattern = textParser("A pattern", diagnosePattern)

type HasStrayStar<Text> = Text extends `${infer Before}*${infer After}`
  ? [Before, After] extends [`${string}/`, "" | "*" | `/${string}`]
    ? HasStrayStar<After extends "*" ? "" : After>
    : true
  : false

/** `Text` itself, unless it is a literal that cannot be a pattern: then a message that no string matches. */
export type PatternLiteral<Text extends string> = string extends Text
  ? Text
  : Text extends Topic | TopicPattern
    ? Text
    : Text extends Malformed | `${string}**/${string}`
      ? `Not a pattern: "${Text}" has an empty segment, white space or "**" before its end`
      : Text extends `/${string}`
        ? HasStrayStar<Text> extends true
          ? `Not a pattern: "${Text}" has a "*" that is not a whole segment`
          : Text
        : `Not a pattern: "${Text}" must start with "/"`

/** A pattern written in code. A bad literal does not compile. */
export const pattern = <const Text extends string>(text: PatternLiteral<Text>): TopicPattern => parsePattern(text)

/** A pattern as the segments that it fixes, and the range of topic lengths that it allows. */
const shapeOf = (path: string): { fixed: Array<string>; shortest: number; longest: number } => {
  const fixed = segmentsOf(path)
  if (fixed.at(-1) !== "**") return { fixed, shortest: fixed.length, longest: fixed.length }
  fixed.pop()
  return { fixed, shortest: Math.max(1, fixed.length), longest: MAX_TOPIC_SEGMENTS }
}

/** Whether every topic of `inner` is also one of `outer`. */
export const covers = (outer: TopicPattern, inner: TopicPattern | Topic): boolean => {
  const wide = shapeOf(outer)
  const narrow = shapeOf(inner)
  return (
    wide.shortest <= narrow.shortest &&
    wide.longest >= narrow.longest &&
    wide.fixed.every((segment, index) => segment === "*" || segment === narrow.fixed[index])
  )
}

/**
 * Whether `topic` is one of `pattern`.
 * @alias
 */
export const matches: (pattern: TopicPattern, topic: Topic) => boolean = covers

/** Whether some topic matches both. */
export const overlaps = (one: TopicPattern, other: TopicPattern): boolean => {
  const left = shapeOf(one)
  const right = shapeOf(other)
  return (
    left.shortest <= right.longest &&
    right.shortest <= left.longest &&
    left.fixed.every((segment, index) => {
      const facing = right.fixed[index] ?? "*"
      return segment === "*" || facing === "*" || segment === facing
    })
  )
}

/** The topics that match both, if any do. */
export const intersection = (one: TopicPattern, other: TopicPattern): TopicPattern | undefined => {
  if (!overlaps(one, other)) return undefined
  const [left, right] = [shapeOf(one).fixed, shapeOf(other).fixed]
  const fixed = Array.from({ length: Math.max(left.length, right.length) }, (_, index) =>
    (left[index] ?? "*") === "*" ? (right[index] ?? "*") : left[index],
  )
  const isOpen = one.endsWith("/**") && other.endsWith("/**")
  return parsePattern(`/${(isOpen ? [...fixed, "**"] : fixed).join("/")}`)
}
