import { defineTopic, type Findings, type Program, type Shape } from "@evabus/agent-runtime"
import {
  covers,
  didYouMean,
  expectTexts,
  invalid,
  isReserved,
  type JsonObject,
  type McpOffer,
  quote,
} from "@evabus/core"
import * as Struct from "effect/Struct"

/** What `eva mcp` and `/mcp` offer as tools. Nothing is offered unless it is named here. */
export interface McpServerOptions {
  /** Agents, and actors and workflows to invoke. */
  readonly agents?: ReadonlyArray<string> | undefined
  readonly capabilities?: ReadonlyArray<string> | undefined
  /** Topics to publish to. `{name}` stands for a segment that the caller fills in. */
  readonly topics?: ReadonlyArray<string> | undefined
}

/** The longest that models take. */
const MAX_TOOL_NAME_CHARACTERS = 64

const text = (description: string): JsonObject => ({ type: "string", description })

const object = (properties: JsonObject, required: ReadonlyArray<string> = []): JsonObject => ({
  type: "object",
  properties,
  required,
  additionalProperties: false,
})

/** A schema that is moved to the property `name` of another, where its references must still lead to itself. */
const nested = (name: string, shape: Shape | undefined): JsonObject => {
  const { $schema: _, $id: __, ...schema } = shape?.jsonSchema() ?? { description: "Any JSON value." }
  return JSON.parse(JSON.stringify(schema).replaceAll(/"\$ref":"#(?=[/"])/gu, `$&/properties/${name}`))
}

const unknown = (noun: string, name: string, known: ReadonlyArray<string>): Error =>
  invalid(`There is no ${noun} ${quote(name)}.${didYouMean(name, known)}`)

type Descriptions = ReadonlyMap<string, string | undefined>

const agentOffer = (target: string, program: Program, descriptions: Descriptions): McpOffer => {
  const residents = [...program.actors.values()].filter(({ internal }) => !internal)
  const resident = residents.find(({ name }) => name === target)
  if (!resident)
    throw unknown(
      "agent or actor",
      target,
      residents.map(({ name }) => name),
    )
  if (resident.kind !== "agent") {
    const [only, second] = resident.on
    const input = nested("input", resident.topics.find(({ pattern }) => pattern === only && !second)?.shape)
    const [description, key] =
      resident.kind === "workflow"
        ? [`Run the workflow ${target}, and wait for its output.`, "The run's key."]
        : [`Invoke the actor ${target}.`, "The instance that answers."]
    return { kind: "actor", name: target, target, description, inputSchema: object({ input, key: text(key) }) }
  }
  const inputSchema = object({
    message: text("What to say. Leave it out, with a sessionId, to get the outcome of a turn that was waiting."),
    sessionId: text("From an earlier result, to go on with that conversation. Leave it out to start a new one."),
  })
  return {
    kind: "agent",
    name: target,
    target,
    description: descriptions.get(target) ?? `Ask the agent ${target}.`,
    inputSchema,
  }
}

const capabilityOffer = (target: string, program: Program): McpOffer => {
  const capabilities = [...program.actors.values()].flatMap(({ capability }) => capability ?? [])
  const found = capabilities.find(({ name }) => name === target)
  if (!found)
    throw unknown(
      "capability",
      target,
      capabilities.map(({ name }) => name),
    )
  const { description = `Call the capability ${target}.`, input, risk, idempotent } = found
  const schema = input?.jsonSchema() ?? { type: "object" }
  const annotations = {
    readOnlyHint: risk === "read",
    destructiveHint: risk === "destructive",
    idempotentHint: idempotent,
  }
  const offer = { kind: "capability", name: target, target, description, annotations } as const
  // A tool's arguments are always an object.
  return schema["type"] === "object"
    ? { ...offer, inputSchema: schema }
    : { ...offer, inputSchema: object({ input: nested("input", input) }, ["input"]), wrapsInput: true }
}

const topicOffer = (target: string, program: Program): McpOffer => {
  const { pattern } = defineTopic(target, {})
  if (isReserved(pattern)) throw invalid(`${quote(target)} belongs to the runtime.`)
  const shape = program.topics.find((typed) => covers(typed.pattern, pattern))?.shape
  const names = target.match(/(?<=\{)\w+(?=\})/gu) ?? []
  const params = object(Object.fromEntries(names.map((name) => [name, { type: "string" }])), names)
  const inputSchema = object(
    {
      ...(names.length > 0 && { params }),
      payload: nested("payload", shape),
      key: text("Events with one key are handled in order."),
      id: text("Makes the call safe to repeat."),
    },
    [...(names.length > 0 ? ["params"] : []), ...(shape ? ["payload"] : [])],
  )
  const name = `publish${target.replaceAll(/\/\{\w+\}/gu, "")}`
  return { kind: "topic", name, target, description: `Publish an event to ${target}.`, inputSchema }
}

const offerMakers: Record<keyof McpServerOptions, typeof agentOffer> = {
  agents: agentOffer,
  capabilities: capabilityOffer,
  topics: topicOffer,
}
const SECTIONS = Struct.keys(offerMakers)

/** Checks the `mcp` of a project against what it defines, and describes each tool. */
export const compileOffers = (
  options: McpServerOptions | undefined,
  { program, descriptions, findings }: { program: Program; descriptions: Descriptions; findings: Findings },
): Array<McpOffer> => {
  if (options === undefined || !findings.isObject(["mcp"], options, SECTIONS)) return []
  const offers = new Map<string, McpOffer>()
  for (const section of SECTIONS) {
    const targets = findings.at("mcp")(section, () => (expectTexts(section, options[section]), options[section]))
    for (const [index, target] of (targets ?? []).entries()) {
      findings.at(
        "mcp",
        section,
        index,
      )(undefined, () => {
        const offer = offerMakers[section](target, program, descriptions)
        const name = offer.name
          .replaceAll(/[^\w-]/gu, (other) => (other < "\x80" ? "_" : other.codePointAt(0)!.toString(16)))
          .slice(0, MAX_TOOL_NAME_CHARACTERS)
        const rival = offers.get(name)?.target
        if (rival) throw invalid(`${quote(target)} and ${quote(rival)} would both be the tool ${name}. Offer one.`)
        offers.set(name, { ...offer, name })
      })
    }
  }
  return [...offers.values()]
}
