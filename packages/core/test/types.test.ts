import * as Core from "@evabus/core"
import { AgentId, EventId, matches, pattern, SessionId, topic } from "@evabus/core"
import { expect, expectTypeOf, test } from "vitest"

// tsc checks this file: a `@ts-expect-error` above a line that compiles is an error.

interface Brands {
  agent: Core.AgentId
  adapter: Core.AdapterId
  request: Core.RequestId
  event: Core.EventId
  session: Core.SessionId
  generation: Core.GenerationId
  capability: Core.CapabilityName
  topic: Core.Topic
  pattern: Core.TopicPattern
  text: string
}

type Fits<Name extends keyof Brands> = {
  [To in keyof Brands]: Brands[Name] extends Brands[To] ? To : never
}[keyof Brands]

test("each kind of ID fits only itself and plain text", () => {
  expectTypeOf<{ [Name in keyof Brands]: Fits<Name> }>().toEqualTypeOf<{ [Name in keyof Brands]: Name | "text" }>()
})

test("one kind of ID is refused where another is wanted", () => {
  expect(Core.childOf({ id: EventId.parse("a"), hops: 0 }).causationId).toBe("a")
  // @ts-expect-error a session is not an event
  Core.childOf({ id: SessionId.parse("a"), hops: 0 })
  // @ts-expect-error unchecked text is not an ID
  Core.childOf({ id: "a", hops: 0 })
  // @ts-expect-error a name is not a request
  Core.failedResponse(AgentId.parse("a"), Core.invalid("No.").toJSON())
  // @ts-expect-error the pattern comes first
  matches(topic("/a"), pattern("/*"))
})

test("a bad topic literal does not compile, and throws if it is run anyway", () => {
  // @ts-expect-error empty
  expect(() => topic("")).toThrow('must start with "/"')
  // @ts-expect-error no leading slash
  expect(() => topic("orders")).toThrow('must start with "/"')
  // @ts-expect-error no segment
  expect(() => topic("/")).toThrow("empty segment")
  // @ts-expect-error a trailing slash
  expect(() => topic("/orders/")).toThrow("empty segment")
  // @ts-expect-error an empty segment
  expect(() => topic("/orders//paid")).toThrow('Topic "/orders//paid" has an empty segment (segment 2).')
  // @ts-expect-error white space
  expect(() => topic("/new orders")).toThrow("white space")
  // @ts-expect-error a wildcard
  expect(() => topic("/orders/*")).toThrow('"*"')
})

test("a bad pattern literal does not compile, and throws if it is run anyway", () => {
  // @ts-expect-error no leading slash
  expect(() => pattern("**")).toThrow('must start with "/"')
  // @ts-expect-error an empty segment
  expect(() => pattern("/orders//*")).toThrow("empty segment")
  // @ts-expect-error ** before the end
  expect(() => pattern("/**/paid")).toThrow("segment 1")
  // @ts-expect-error * at the end of a word
  expect(() => pattern("/orders/eu*")).toThrow("segment 2")
  // @ts-expect-error * at the start of a word
  expect(() => pattern("/*/*s/paid")).toThrow("segment 2")
  // @ts-expect-error three stars
  expect(() => pattern("/***")).toThrow("segment 1")
})

test("good literals, checked values and text known only at run time compile", () => {
  const shop = String(7)
  const topics = [topic("/注文/😀"), topic(`/orders/${shop}`), topic("/a" + shop), topic(topic("/a"))]
  const patterns = [
    pattern("/**"),
    pattern("/*/*/**"),
    pattern(`/*/${shop}`),
    pattern(topic("/a")),
    pattern("/a" + shop),
  ]
  expect(topics.map((each) => patterns.filter((candidate) => matches(candidate, each)).length)).toEqual([2, 3, 2, 2])
})

test("publish refuses a bad topic literal", () => {
  expectTypeOf((eva: Core.Eva) => eva.publish({ topic: "/orders" })).returns.resolves.toEqualTypeOf<Core.Receipt>()
  // @ts-expect-error a wildcard
  expectTypeOf((eva: Core.Eva) => eva.publish({ topic: "/orders/*" })).toBeFunction()
})

test("field names must be all of a type's fields, and no others", () => {
  type Fields = { readonly url: string; readonly token?: string }
  expect(Core.fieldNames<Fields>({ url: true, token: true })).toEqual(["url", "token"])
  // @ts-expect-error an optional field is left out
  Core.fieldNames<Fields>({ url: true })
  // @ts-expect-error the type has no such field
  Core.fieldNames<Fields>({ url: true, token: true, port: true })
})
