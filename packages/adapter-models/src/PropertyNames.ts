import type { ReplyPart } from "@evabus/core"
import type { JsonSchema, Model } from "@evabus/session"
import { type JsonObject, memoize, objectOr, parseObject } from "./Json.ts"

const PLAIN = /^[\w.-]{1,64}$/u
/** Leaves room for a number. */
const MAX_STEM_CHARACTERS = 58

type Renaming = ReadonlyMap<string, string>

const renameKeys = (object: JsonObject, names: Renaming): JsonObject =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [names.get(name) ?? name, value]))

/** A schema whose properties have plain names, and the own name of each that changed. */
const plainForm = memoize((schema: JsonSchema): { schema: JsonSchema; ownNames: Renaming } => {
  const { required } = schema
  const properties = objectOr(schema["properties"])
  const [aliases, ownNames] = [new Map<string, string>(), new Map<string, string>()]
  for (const name of Object.keys(properties).filter((each) => !PLAIN.test(each))) {
    const stem = name.replaceAll(/[^\w.-]/gu, "_").slice(0, MAX_STEM_CHARACTERS) || "_"
    let alias = stem
    for (let count = 2; Object.hasOwn(properties, alias) || ownNames.has(alias); count++) alias = `${stem}${count}`
    aliases.set(name, alias)
    ownNames.set(alias, name)
  }
  if (aliases.size === 0) return { schema, ownNames }
  // The title keeps what the alias loses, such as a name in another script.
  const titled = Object.entries(properties).map(([name, property]) => [
    aliases.get(name) ?? name,
    aliases.has(name) ? { title: name, ...objectOr(property) } : property,
  ])
  const renamed = {
    properties: Object.fromEntries(titled),
    ...(Array.isArray(required) && { required: required.map((name: string) => aliases.get(name) ?? name) }),
  }
  return { schema: { ...schema, ...renamed }, ownNames }
})

/**
 * Claude refuses a whole request if one tool has a parameter such as `$filter` or `ids[]`. It is shown an alias, and
 * its calls come back under the tool's own names.
 */
export const withPlainNames =
  (generate: Model["generate"]): Model["generate"] =>
  async (request, call) => {
    const tools = request.tools.map((tool) => ({ ...tool, inputSchema: plainForm(tool.inputSchema).schema }))
    const restore = (part: ReplyPart): ReplyPart => {
      if (part.type !== "tool-call") return part
      const tool = request.tools.find(({ name }) => name === part.name)
      const ownNames = tool && plainForm(tool.inputSchema).ownNames
      const input = ownNames?.size && parseObject(part.arguments)
      return input ? { ...part, arguments: JSON.stringify(renameKeys(input, ownNames)) } : part
    }
    const reply = await generate({ ...request, tools }, call)
    return { ...reply, content: reply.content.map(restore) }
  }
