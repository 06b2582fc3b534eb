import { runInNewContext } from "node:vm"
import { decodeJson, encodeJson, MAX_JSON_DEPTH, parseForeignJson, parseSentJson } from "@evabus/core"
import * as Arbitrary from "effect/Arbitrary"
import * as Schema from "effect/Schema"
import { expect, test } from "vitest"
import { awkwardText, law } from "./Generators.ts"

const encode = (value: unknown, maxBytes = 1_000_000): string => encodeJson("The payload", value, maxBytes)
const nested = (depth: number): unknown => JSON.parse("[".repeat(depth) + "]".repeat(depth))

law(
  "any JSON is encoded as JSON.stringify would, and again the same after decoding",
  Arbitrary.schema(Schema.Json),
  (value) => {
    expect(encode(value)).toBe(JSON.stringify(value))
    expect(encode(decodeJson(encode(value)))).toBe(encode(value))
  },
)

law("any text comes back unchanged through UTF-8, as a value and as a key", awkwardText, (text) => {
  const stored = Buffer.from(encode({ [text]: text })).toString()
  expect(Object.entries(decodeJson<object>(stored))).toEqual([[text, text]])
})

law("the size limit counts bytes exactly", awkwardText, (text) => {
  const bytes = Buffer.byteLength(JSON.stringify(text))
  expect(encode(text, bytes)).toBe(JSON.stringify(text))
  expect(() => encode(text, bytes - 1)).toThrow(expect.objectContaining({ kind: "invalid_argument", status: 413 }))
})

test.each<[string, unknown]>([
  ["NaN", Number.NaN],
  ["Infinity", Infinity],
  ["undefined", undefined],
  ["a bigint", 1n],
  ["a function", () => 1],
  ["a symbol", Symbol("a")],
  ["an instance of Date", new Date(0)],
  ["an instance of Map", new Map()],
  ["an instance of Uint8Array", new Uint8Array(1)],
])("%s would come back changed, so it is refused with its place", (found, value) => {
  expect(() => encode({ items: [0, value] })).toThrow(`The payload must be plain JSON, but has ${found} at items.1.`)
})

test("an undefined property is left out, and undefined itself is null", () => {
  expect([encode({ a: undefined, b: 1 }), encode(undefined)]).toEqual(['{"b":1}', "null"])
})

test("objects with no prototype, or from another realm, are plain", () => {
  expect(encode([Object.create(null), runInNewContext("({ a: [1] })")])).toBe('[{},{"a":[1]}]')
})

test("nesting past the limit and a value that contains itself are refused", () => {
  const loop: Array<unknown> = []
  loop.push(loop, loop)
  expect(encode(nested(MAX_JSON_DEPTH))).toHaveLength(2 * MAX_JSON_DEPTH)
  for (const value of [nested(MAX_JSON_DEPTH + 1), nested(100_000), loop]) {
    expect(() => encode(value)).toThrow("nested deeper than 64 levels")
  }
})

const sent = (text: string): unknown => parseSentJson(text, (reason) => reason)

test.each(["9007199254740993", "-9007199254740993", "1152921504606846976", "999999999999999999", "9".repeat(400)])(
  "the integer %s is refused from a sender, and kept as its digits from a stranger",
  (digits) => {
    expect(() => sent(`{"a":[${digits}]}`)).toThrow(/would be rounded.*Send it as a string/u)
    expect(() => sent(digits)).toThrow("would be rounded")
    expect(parseForeignJson(`{"id": ${digits}, "n": 1e21}`)).toEqual({ id: digits, n: 1e21 })
  },
)

test.each([
  "9007199254740992",
  "1000000000000000000000",
  "1e21",
  "9007199254740993.5",
  "9007199254740993e2",
  "0.12345678901234567891",
  '{"9007199254740993":"order 9007199254740993 \\" 9007199254740993"}',
])("%s is read as JSON.parse reads it", (text) => {
  expect([sent(text), parseForeignJson(text)]).toEqual([JSON.parse(text), JSON.parse(text)])
})

law("no number that JavaScript writes is refused", Arbitrary.schema(Schema.Finite), (number) => {
  for (const text of [number, 2 ** 53 + Math.abs(number % 1e20)].map((each) => JSON.stringify(each)))
    expect(sent(text)).toBe(JSON.parse(text))
})
