import * as Core from "@evabus/core"
import { Ajv2020 } from "ajv/dist/2020.js"
import * as Arbitrary from "effect/Arbitrary"
import * as Schema from "effect/Schema"
import { describe, expect, test } from "vitest"
import { awkwardText, law, sample } from "./Generators.ts"

// Found by looking, so that a contract added later is tested too. None of them needs a service.
const contracts = Object.entries<unknown>(Core).filter((entry): entry is [string, Schema.Codec<unknown>] =>
  Schema.isSchema(entry[1]),
)

const validatorOf = (contract: Schema.Codec<unknown>): ((value: unknown) => boolean) => {
  const { schema, definitions } = Schema.toJsonSchemaDocument(contract)
  return new Ajv2020({ strict: false }).compile({ ...schema, $defs: definitions })
}

describe.each(contracts)("%s", (_, contract) => {
  test("derives varied values that survive JSON and satisfy its JSON Schema", async () => {
    const texts = (await sample(Arbitrary.schema(contract), 50)).map((value) => JSON.stringify(value))
    const isValid = validatorOf(contract)
    expect(new Set(texts).size).toBeGreaterThan(5)
    for (const text of texts) {
      expect(isValid(JSON.parse(text)), text).toBe(true)
      expect(Schema.decodeUnknownSync(contract)(JSON.parse(text))).toEqual(JSON.parse(text))
    }
  })
})

const { Topic, TopicPattern, CapabilityName, AgentId, AdapterId, RequestId, EventId, SessionId, GenerationId } = Core
const texts = { Topic, TopicPattern, CapabilityName, AgentId, AdapterId, RequestId, EventId, SessionId, GenerationId }

describe.each(Object.entries(texts))("the JSON Schema of %s", (_, contract) => {
  const isValid = validatorOf(contract)
  law("keeps its pattern: it accepts the same short texts", awkwardText, (text) => {
    expect(isValid(text)).toBe(Schema.is(contract)(text))
  })
})

test.each<[string, Schema.Codec<unknown>, object, object]>([
  ["a topic", Core.PublishRequest, { topic: "/a" }, { topic: "/a/*" }],
  ["an ID", Core.PublishRequest, { topic: "/a" }, { id: "a b" }],
  [
    "a trace ID of zeros",
    Core.PublishRequest,
    { topic: "/a" },
    { traceparent: `00-${"0".repeat(32)}-00f067aa0ba902b7-01` },
  ],
  ["a traceparent", Core.PublishRequest, { topic: "/a" }, { traceparent: "00" }],
  ["a target", Core.InvokeRequest, { target: { capability: "a.b" } }, { target: { capability: "a..b" } }],
  ["a media type", Core.FilePart, { type: "file", mediaType: "a/b", data: "AA==" }, { mediaType: "png" }],
  ["base64", Core.FilePart, { type: "file", mediaType: "a/b", data: "AA==" }, { data: "A A" }],
])("the pattern of %s is kept inside the JSON Schema of a larger contract", (_, contract, good, change) => {
  const isValid = validatorOf(contract)
  expect([isValid(good), isValid({ ...good, ...change })]).toEqual([true, false])
})

test("a file of many megabytes is checked without running out of stack", () => {
  const data = "QUJD".repeat(5_000_000)
  const isFile = (text: string): boolean => Schema.is(Core.FilePart)({ type: "file", mediaType: "a/b", data: text })
  expect([isFile(data), isFile(`${data}!`)]).toEqual([true, false])
})
