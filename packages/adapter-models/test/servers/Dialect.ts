import { createHash } from "node:crypto"
import type { IncomingHttpHeaders } from "node:http"
import * as Predicate from "effect/Predicate"

export type Failure = "wrong-key" | "rate-limit" | "quota" | "overflow" | "overloaded"

/** What the server does with one request that it has accepted. */
export interface Reply {
  readonly text?: string
  /** Sent with a signature, which the server checks when it comes back. */
  readonly reasoning?: string
  readonly toolCalls?: ReadonlyArray<{ name: string; input?: object; id?: string; arguments?: string }>
  /** What the vendor's own web search found. */
  readonly sources?: ReadonlyArray<{ url: string; title: string }>
  readonly finish?: "length" | "refusal"
  /** Answers with the vendor's form of this error. A rate limit asks for a wait of `retryAfterSeconds`, or 2. */
  readonly fail?: Failure
  readonly retryAfterSeconds?: number
  /** Streams the content, and then, in place of the finish marker: closes, drops the socket, hangs, or sends an error. */
  readonly cut?: "end" | "reset" | "stall" | "error"
  /** These very events, in place of the above. One that starts with ":" is a comment. */
  readonly events?: ReadonlyArray<object | string>
  /** This very response. */
  readonly http?: Answer
  /** Leaves the connection open after the last event. */
  readonly hold?: boolean
  /** Writes one byte at a time. */
  readonly trickle?: boolean
}

export interface Answer {
  readonly status: number
  readonly body: object | string
  readonly headers?: Record<string, string>
}

export interface Incoming {
  readonly path: string
  readonly headers: IncomingHttpHeaders
  readonly body: unknown
}

/** A request, in terms that are the same for every vendor. */
export interface Conversation {
  readonly model: string
  readonly system: string
  /** The vendor's own search is "(search)". */
  readonly tools: ReadonlyArray<string>
  /** The newest text from the user. */
  readonly lastText: string
  /** The texts of the tool results that end the history, if any do. */
  readonly toolResults: ReadonlyArray<string>
}

/** One vendor's side of the wire. */
export interface Dialect {
  readonly basePath: string
  readonly path: RegExp
  /** A model of this vendor that reasons. */
  readonly model: string
  readonly namedEvents: boolean
  keyOf(headers: IncomingHttpHeaders): unknown
  /** Throws whatever the vendor would answer with a 400. */
  accept(request: Incoming): Conversation
  stream(reply: Reply, request: Incoming): { content: Array<object>; ending: Array<object | string>; error: object }
  /** An event's bytes, where the stream is not of server-sent events. */
  frame?(event: object | string): Buffer
  refusal(message: string): Answer
  failure(kind: Failure, details: { key: string; seconds: number }): Answer
}

export function demand(condition: unknown, message: string): asserts condition {
  if (!condition) throw new Error(message)
}

/** Has the characters that careless encoding would change. */
export const sign = (...signed: Array<unknown>): string =>
  `+/${createHash("sha256").update(JSON.stringify(signed)).digest("base64")}`

export const words = (text = ""): Array<string> => text.match(/\s*\S+\s*/gu) ?? []

export const halves = (text: string): Array<string> => [text.slice(0, text.length >> 1), text.slice(text.length >> 1)]

let callCount = 0

export const callsOf = ({ toolCalls = [] }: Reply): Array<{ id: string; name: string; text: string }> =>
  toolCalls.map((call) => ({
    id: call.id ?? `call_${++callCount}`,
    name: call.name,
    text: call.arguments ?? JSON.stringify(call.input ?? {}),
  }))

/** Every reply reports these tokens. */
export const TOKENS = { input: 100, cached: 60, output: 20, reasoning: 5 }

export const TOOL_NAME = /^[\w-]{1,64}$/u

type Node = Record<PropertyKey, unknown>

const subschemas = (schema: unknown): Array<Node> => {
  if (Array.isArray(schema)) return schema.flatMap(subschemas)
  if (!Predicate.isObject(schema)) return []
  const named = [schema["properties"], schema["$defs"]].filter(Predicate.isObject).flatMap((map) => Object.values(map))
  return [
    schema,
    ...subschemas([...named, ...["items", "prefixItems", "anyOf", "oneOf", "allOf"].map((key) => schema[key])]),
  ]
}

/** The rules for a tool's schema, of which each vendor has most. */
export const checkToolSchema = (schema: Node): void => {
  demand(schema["type"] === "object" && schema["properties"], "A tool's schema must be an object with properties.")
  demand(!["anyOf", "oneOf", "allOf", "enum", "not", "$ref"].some((key) => key in schema), "No union at the top level.")
  for (const node of subschemas(schema)) {
    demand(node["type"] !== "array" || Predicate.isObject(node["items"]), "An array's schema needs one `items`.")
    demand(typeof node["required"] !== "boolean" && typeof node["exclusiveMinimum"] !== "boolean", "Not draft 2020-12.")
    demand(typeof node["pattern"] !== "string" || !node["pattern"].includes("\\p{"), "The pattern is not a regex.")
  }
}

/** The rules for a schema that the vendor enforces while it writes. */
export const checkOutputSchema = (schema: Node, allRequired: boolean): void => {
  demand(schema["type"] === "object", "An output schema must be an object.")
  for (const node of subschemas(schema)) {
    demand(!["oneOf", "minimum", "maximum", "minLength", "maxItems"].some((key) => key in node), "Unsupported keyword.")
    demand(node["type"] ?? node["anyOf"], "A schema must have a type.")
    if (node["type"] !== "object") continue
    demand(node["additionalProperties"] === false, "additionalProperties must be false.")
    const { required, properties } = node
    const isComplete =
      Array.isArray(required) && Predicate.isObject(properties) && required.length === Object.keys(properties).length
    demand(!allRequired || isComplete, "Every property must be required.")
  }
}
