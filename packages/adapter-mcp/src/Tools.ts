import type { Json, JsonObject } from "@evabus/core"
import type { Dropped, Listing, RemoteTool } from "@evabus/toolbox"
import type { Client } from "@modelcontextprotocol/client"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"

const MAX_PAGES = 1000

// Each tool is read on its own. The SDK's listing refuses a whole page for one bad tool.
const Page = Schema.toStandardSchemaV1(
  Schema.Struct({ tools: Schema.Array(Schema.Unknown), nextCursor: Schema.optional(Schema.NullOr(Schema.String)) }),
)

const maybe = <S extends Schema.Top>(schema: S): Schema.optional<Schema.NullOr<S>> =>
  Schema.optional(Schema.NullOr(schema))

const isNamed = Schema.is(Schema.Struct({ name: Schema.NonEmptyString }))
const decodeTool = Schema.decodeUnknownResult(
  Schema.Struct({
    title: maybe(Schema.String),
    description: maybe(Schema.String),
    inputSchema: maybe(Schema.JsonObject),
    annotations: maybe(Schema.Struct({ readOnlyHint: maybe(Schema.Boolean), destructiveHint: maybe(Schema.Boolean) })),
    execution: maybe(Schema.Struct({ taskSupport: maybe(Schema.String) })),
  }),
)

const HEADER_KEYWORD = "x-mcp-header"

const isObject = (value: Json): value is JsonObject => Predicate.isObject(value)

const partsOf = (schema: Json | undefined): Array<Json> =>
  typeof schema === "object" && schema !== null ? Object.values(schema) : []

/** The schemas that ask for a header, among all that `step` leads to. */
const marked = (schema: Json, step: (schema: Json) => Array<Json>): Array<JsonObject> =>
  step(schema).flatMap((part) => [...(isObject(part) && HEADER_KEYWORD in part ? [part] : []), ...marked(part, step)])

/** Only a text, a whole number or a flag, reached through `properties` alone, may have a header, with a name of its own. */
const hasLawfulHeaders = (schema: JsonObject): boolean => {
  const reached = marked(schema, (each) => partsOf(isObject(each) ? each["properties"] : null))
  const names = reached.flatMap(({ type, [HEADER_KEYWORD]: name }) =>
    typeof name === "string" &&
    /^[\w!#$%&'*+.^`|~-]+$/u.test(name) &&
    ["string", "integer", "boolean"].some((each) => each === type)
      ? [name.toLowerCase()]
      : [],
  )
  return new Set(names).size === marked([schema], partsOf).length
}

const read = (name: string, entry: unknown, usesHeaders: boolean): RemoteTool | Dropped => {
  const decoded = decodeTool(entry)
  if (decoded._tag === "Failure") return { name, reason: decoded.failure.message }
  const { title, description, inputSchema, annotations, execution } = decoded.success
  if (execution?.taskSupport === "required") return { name, reason: "It runs only as an MCP task." }
  if (usesHeaders && !hasLawfulHeaders(inputSchema ?? {})) return { name, reason: `It misuses ${HEADER_KEYWORD}.` }
  // In MCP, a tool that says nothing of itself may be destructive.
  const risk = annotations?.readOnlyHint ? "read" : annotations?.destructiveHint === false ? "write" : "destructive"
  return { name, description: description ?? title ?? "", inputSchema: inputSchema ?? {}, risk }
}

/** Every page, and each name once. */
export const listTools = async (client: Client, usesHeaders: boolean, signal: AbortSignal): Promise<Listing> => {
  const found = new Map<string, RemoteTool | Dropped>()
  const seen = new Set<string | undefined>()
  let cursor: string | undefined
  while (client.getServerCapabilities()?.tools && !seen.has(cursor)) {
    if (seen.add(cursor).size > MAX_PAGES) throw new Error(`Its list of tools has more than ${MAX_PAGES} pages.`)
    const params = cursor === undefined ? {} : { cursor }
    const page = await client.request({ method: "tools/list", params }, Page, { signal })
    for (const entry of page.tools) {
      if (!isNamed(entry)) found.set("", { name: "", reason: "It has no name." })
      else if (!found.has(entry.name)) found.set(entry.name, read(entry.name, entry, usesHeaders))
    }
    cursor = page.nextCursor ?? undefined
  }
  const all = [...found.values()]
  return { tools: all.filter((each) => "risk" in each), dropped: all.filter((each) => "reason" in each) }
}
