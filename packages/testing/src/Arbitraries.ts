import type { AnyTopic, TypedTopic } from "@evabus/agent-runtime"
import * as Core from "@evabus/core"
import * as Arbitrary from "effect/Arbitrary"
import * as JsonSchema from "effect/JsonSchema"
import * as Schema from "effect/Schema"
import * as SchemaRepresentation from "effect/SchemaRepresentation"

const contracts = {
  topic: Core.Topic,
  pattern: Core.TopicPattern,
  agentId: Core.AgentId,
  adapterId: Core.AdapterId,
  requestId: Core.RequestId,
  eventId: Core.EventId,
  sessionId: Core.SessionId,
  generationId: Core.GenerationId,
  capabilityName: Core.CapabilityName,
  key: Core.Key,
  target: Core.Target,
  event: Core.Event,
  publishRequest: Core.PublishRequest,
  receipt: Core.Receipt,
  invokeRequest: Core.InvokeRequest,
  invokeResponse: Core.InvokeResponse,
  error: Core.ErrorJson,
  deadLetter: Core.DeadLetter,
  principal: Core.Principal,
  contentPart: Core.ContentPart,
  replyPart: Core.ReplyPart,
}

type Contracts = typeof contracts

/** Values of one of the core contracts, for `it.effect.prop` or `Arbitrary.checkEffect`. */
export const arbitrary = <Name extends keyof Contracts>(name: Name): Arbitrary.Arbitrary<Contracts[Name]["Type"]> => {
  if (Object.hasOwn(contracts, name)) return Arbitrary.schema(contracts[name])
  throw Core.invalid(`There is no contract ${Core.quote(name)}. There are ${Object.keys(contracts).join(", ")}.`)
}

const succeeds = (work: () => unknown): boolean => {
  try {
    return (work(), true)
  } catch {
    return false
  }
}

const DATE = "20[0-9]{2}-(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])"

/** A format means nothing to the generator, and random text never happens to have one. */
const formats = new Map<unknown, string>([
  ["uri", String.raw`https://[a-z]{1,8}\.example/[a-z0-9]{0,8}`],
  ["email", String.raw`[a-z]{1,8}@[a-z]{1,8}\.example`],
  ["uuid", "[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"],
  ["date", DATE],
  ["date-time", `${DATE}T[01][0-9]:[0-5][0-9]:[0-5][0-9]Z`],
])

const narrow = (node: JsonSchema.JsonSchema): JsonSchema.JsonSchema => ({
  ...node,
  ...(formats.has(node["format"]) && { pattern: `^${formats.get(node["format"])}$` }),
  // Fields that a schema merely tolerates would only bury the ones that matter.
  ...(node["properties"] !== undefined && { additionalProperties: false }),
})

const candidates = ({ schema, shape }: AnyTopic): Arbitrary.Arbitrary<unknown> => {
  if (Schema.isSchema(schema)) {
    // Made on the decoded side, where the checks are. A topic's schema needs no services.
    const encode = Schema.encodeUnknownOption(schema as Schema.Codec<unknown>)
    return Arbitrary.map(Arbitrary.schema(schema), (value) => {
      const encoded = encode(value)
      return encoded._tag === "Some" ? encoded.value : undefined
    })
  }
  const described = shape.jsonSchema()
  const isOlder = String(JSON.stringify(described["$schema"])).includes("/draft-0")
  const document = isOlder ? JsonSchema.fromSchemaDraft07(described) : JsonSchema.fromSchemaDraft2020_12(described)
  return Arbitrary.schema(SchemaRepresentation.fromJsonSchemaDocument(document, { patterns: "apply", onEnter: narrow }))
}

/** Payloads that a typed topic accepts, as they would be published. */
export const arbitraryPayload = <Input>(topic: TypedTopic<string, Input, unknown>): Arbitrary.Arbitrary<Input> =>
  candidates(topic).pipe(
    Arbitrary.map((value): Input => JSON.parse(JSON.stringify(value) ?? "null")),
    Arbitrary.filter((payload) => succeeds(() => topic.shape.parse("The payload", payload))),
  )

/** There are only a few names, so that events often share a key or a topic. */
const names = Arbitrary.schema(Schema.Literals(["a", "b", "c"]))

export interface GeneratedEvent<Payload = unknown> {
  readonly topic: Core.Topic
  readonly key: string
  readonly payload: Payload
}

/** Events to publish on a typed topic, or with any JSON on a pattern. Keys and wildcards are "a", "b" or "c". */
export const arbitraryEvent = <Input = Core.Json>(
  on: TypedTopic<string, Input, unknown> | string,
): Arbitrary.Arbitrary<GeneratedEvent<Input>> => {
  const segments = Core.segmentsOf(typeof on === "string" ? Core.parsePattern(on) : on.pattern)
  const filled = Arbitrary.all(segments.map((each) => (each.startsWith("*") ? names : Arbitrary.Constant(each))))
  return Arbitrary.all({
    topic: Arbitrary.map(filled, (parts) => Core.parseTopic(`/${parts.join("/")}`)),
    key: names,
    // A pattern says nothing of `Input`, which is then JSON.
    payload:
      typeof on === "string" ? (Arbitrary.schema(Schema.Json) as Arbitrary.Arbitrary<never>) : arbitraryPayload(on),
  })
}
