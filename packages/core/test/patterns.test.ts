import {
  covers,
  intersection,
  matches,
  overlaps,
  parsePattern,
  parseTopic,
  PatternIndex,
  segmentsOf,
  MAX_TOPIC_SEGMENTS,
  pattern,
  Topic,
  topic,
  TopicPattern,
} from "@evabus/core"
import * as Arbitrary from "effect/Arbitrary"
import * as Schema from "effect/Schema"
import { expect, test } from "vitest"
import { law, oneOf } from "./Generators.ts"

const print = (segments: ReadonlyArray<string>): string => `/${segments.join("/")}`

/** Every list of up to `length` words, the empty one included. */
const lists = (words: Array<string>, length: number): Array<Array<string>> =>
  length === 0 ? [[]] : [[], ...words.flatMap((word) => lists(words, length - 1).map((rest) => [word, ...rest]))]

const oracle = ([wanted, ...moreWanted]: Array<string>, [given, ...moreGiven]: Array<string>): boolean => {
  if (wanted === "**") return true
  if (wanted === undefined || given === undefined) return wanted === given
  return (wanted === "*" || wanted === given) && oracle(moreWanted, moreGiven)
}

// The topics have a word and a length that no pattern has, so any two patterns that differ do so on one of them.
const topics = lists(["a", "b", "c"], 4).slice(1).map(print).map(parseTopic)
const stems = lists(["a", "b", "*"], 3)
const patterns = [...stems.slice(1), ...stems.map((stem) => [...stem, "**"])].map(print).map(parsePattern)
const pairs = patterns.flatMap((one) => patterns.map((other) => [one, other] as const))
const heard = new Map(patterns.map((each) => [each, new Set(topics.filter((name) => matches(each, name)))]))

test("matches agrees with a naive oracle on every small pattern and topic", () => {
  for (const each of patterns) {
    expect([...heard.get(each)!], each).toEqual(topics.filter((name) => oracle(segmentsOf(each), segmentsOf(name))))
  }
})

test("covers holds exactly when every topic of the inner pattern matches the outer", () => {
  const wrong = pairs.filter(
    ([outer, inner]) => covers(outer, inner) !== heard.get(inner)!.isSubsetOf(heard.get(outer)!),
  )
  expect(wrong).toEqual([])
})

test("overlaps holds exactly when some topic matches both", () => {
  const wrong = pairs.filter(
    ([one, other]) => overlaps(one, other) === heard.get(one)!.isDisjointFrom(heard.get(other)!),
  )
  expect(wrong).toEqual([])
})

test("the intersection of two patterns matches exactly the topics that match both", () => {
  const everyTopic = [...new Set([...heard.values()].flatMap((each) => [...each]))]
  const wrong = pairs.filter(([one, other]) => {
    const both = intersection(one, other)
    return everyTopic.some((each) => (matches(one, each) && matches(other, each)) !== (!!both && matches(both, each)))
  })
  expect(wrong).toEqual([])
})

test("** matches no segment at all, and as many as a topic can have", () => {
  expect(matches(pattern("/a/**"), topic("/a"))).toBe(true)
  expect(matches(pattern("/a/**"), topic("/ab"))).toBe(false)
  expect(matches(pattern("/a/**"), topic("/A"))).toBe(false)
  expect(matches(pattern("/**"), parseTopic("/a".repeat(MAX_TOPIC_SEGMENTS)))).toBe(true)
})

law("a topic survives printing, parsing and JSON", Arbitrary.schema(Topic), (name) => {
  expect(parseTopic(print(segmentsOf(name)))).toBe(name)
  expect(Schema.decodeUnknownSync(Topic)(JSON.parse(JSON.stringify(name)))).toBe(name)
  expect(matches(parsePattern(name), name)).toBe(true)
})

law(
  "a pattern survives printing and parsing, and covers and overlaps itself",
  Arbitrary.schema(TopicPattern),
  (each) => {
    expect(parsePattern(print(segmentsOf(each)))).toBe(each)
    expect([covers(each, each), overlaps(each, each), covers(pattern("/**"), each)]).toEqual([true, true, true])
  },
)

const words = ["a", "eva", "__proto__"]
const anyTopic = Arbitrary.array(oneOf(...words), { minLength: 1, maxLength: 3 }).pipe(
  Arbitrary.map((segments) => parseTopic(print(segments))),
)
const anyPattern = Arbitrary.all([
  Arbitrary.array(oneOf(...words, "*"), { maxLength: 2 }),
  oneOf(...words, "*", "**"),
]).pipe(Arbitrary.map(([stem, last]) => parsePattern(print([...stem, last]))))

law(
  "PatternIndex finds each matching value once, and /eva only through a pattern that names it",
  Arbitrary.all([Arbitrary.array(anyPattern, { minLength: 4, maxLength: 20 }), anyTopic]),
  ([all, name]) => {
    const entries = all.map((each, position) => [each, position % 5] as const)
    const index = new PatternIndex(entries)
    const hears = (each: TopicPattern): boolean =>
      matches(each, name) && (segmentsOf(name)[0] !== "eva" || segmentsOf(each)[0] === "eva")
    const expected = [...new Set(entries.filter(([each]) => hears(each)).map(([, value]) => value))]
    for (const found of [index.find(name), index.find(name)]) {
      expect(found.toSorted((a, b) => a - b)).toEqual(expected.toSorted((a, b) => a - b))
    }
  },
)

test("PatternIndex gives the most specific pattern's value first", () => {
  const order = ["/a/b", "/a/b/**", "/a/*", "/a/**", "/*/b", "/**"]
  const index = new PatternIndex(order.toReversed().map((text) => [parsePattern(text), text]))
  expect(index.find(topic("/a/b"))).toEqual(order)
})
