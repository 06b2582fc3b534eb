import { EvaError, invalid, type Json, type JsonObject } from "@evabus/core"
import type { Dropped, RemoteTool } from "@evabus/toolbox"
import { follow } from "./Document.ts"
import { type Given, isGiven, withoutToken } from "./Given.ts"
import { isForm, isJson, isObject, listAt, objectAt, textAt } from "./Json.ts"
import { Schemas } from "./Schemas.ts"
import { type Style, styleOf } from "./Styles.ts"

const RISK_BY_METHOD = {
  get: "read",
  head: "read",
  options: "read",
  query: "read",
  post: "write",
  put: "write",
  patch: "write",
  delete: "destructive",
} as const

const DEFAULT_STYLES: Readonly<Record<string, string>> = {
  path: "simple",
  header: "simple",
  query: "form",
  cookie: "form",
}

export interface Parameter extends Style {
  /** Its name in the tool's input. */
  readonly key: string
  readonly name: string
  readonly place: string
}

export interface Body {
  readonly mediaType: string
  /** The fields of a form that are files. */
  readonly files: ReadonlyArray<string>
  /** By field, as the document has it. */
  readonly encoding: JsonObject
}

export interface Operation extends RemoteTool {
  readonly method: string
  readonly path: string
  /** As the document has it, so it may be relative. */
  readonly server: string
  readonly parameters: ReadonlyArray<Parameter>
  readonly body: Body | undefined
}

const described = (schema: JsonObject, { description }: JsonObject): JsonObject =>
  textAt(description) ? { ...schema, description: textAt(description) } : schema

const serverOf = (...levels: Array<JsonObject>): string => {
  const { url, variables } = objectAt(levels.flatMap(({ servers }) => listAt(servers))[0])
  return textAt(url).replaceAll(/\{(.+?)\}/gu, (_, name: string) => {
    const value = objectAt(objectAt(variables)[name])["default"]
    return typeof value === "number" ? String(value) : textAt(value)
  })
}

const isFile = (document: JsonObject, field: Json): boolean => {
  const schema = follow(document, field)
  return [schema, follow(document, schema["items"])].some(
    (each) => each["format"] === "binary" || "contentMediaType" in each,
  )
}

/** The type to send, where a document may give a range of them. */
const within = (range: string): string => {
  if (!range.includes("*")) return range
  if (/^(?:\*|application)\//u.test(range)) return "application/json"
  return range.startsWith("text/") ? "text/plain" : "application/octet-stream"
}

const readOperation = (
  document: JsonObject,
  { path, item, method }: { path: string; item: JsonObject; method: keyof typeof RISK_BY_METHOD },
  given: Given,
): Omit<Operation, "name"> => {
  const operation = objectAt(item[method])
  const schemas = new Schemas(document)
  const properties = new Map<string, Json>()
  const required: Array<string> = []

  const request = follow(document, method === "get" || method === "head" ? undefined : operation["requestBody"])
  const offered = Object.keys(objectAt(request["content"]))
  const chosen = offered.find(isJson) ?? offered.find(isForm) ?? offered[0]
  let body: Body | undefined
  if (chosen) {
    const { schema, encoding } = objectAt(objectAt(request["content"])[chosen])
    const mediaType = within(chosen)
    const fields = Object.entries(objectAt(follow(document, schema)["properties"]))
    const files = fields.flatMap(([name, field]) => (isFile(document, field) ? [name] : []))
    body = { mediaType, files, encoding: objectAt(encoding) }
    const shape = isJson(mediaType) || isForm(mediaType) ? schemas.take(schema) : { type: "string", title: mediaType }
    const tokens = given.hasToken && isForm(mediaType) ? fields.map(([name]) => name) : []
    properties.set("body", described(withoutToken(shape, tokens), request))
    if (request["required"] === true) required.push("body")
  }

  // An operation's parameter takes the place of its path's, and a path may use one that nobody declared.
  const implied = Array.from(path.matchAll(/\{(.+?)\}/gu), ([, name = ""]) => ({ name, in: "path" }))
  const declared = new Map(
    [...implied, ...listAt(item["parameters"]), ...listAt(operation["parameters"])]
      .map((each) => follow(document, each))
      .map((each) => [`${textAt(each["in"])} ${textAt(each["name"])}`, each]),
  )
  const parameters = [...declared.values()].flatMap((each): Array<Parameter> => {
    const [name, place] = [textAt(each["name"]), textAt(each["in"])]
    if (place === "querystring") throw invalid("It has a querystring parameter, which is not supported.")
    if (!Object.hasOwn(DEFAULT_STYLES, place)) return []
    if (isGiven(given, place, name)) return []
    // Some models take only these characters in an argument's name.
    let key = name.replaceAll(/[^\w.-]/gu, "_")
    while (properties.has(key)) key = `${place}_${key}`
    const [media] = Object.values(objectAt(each["content"]))
    properties.set(key, described(schemas.take(each["schema"] ?? objectAt(media)["schema"]), each))
    if (each["required"] === true || place === "path") required.push(key)
    return [{ key, name, place, ...(media ? styleOf({}, "json") : styleOf(each, DEFAULT_STYLES[place]!)) }]
  })

  const $defs = schemas.definitions()
  const said = [operation["summary"], operation["description"]].map(textAt).filter(Boolean)
  const tokens = given.hasToken ? parameters.flatMap(({ key, place }) => (place === "path" ? [] : [key])) : []
  return {
    summary:
      textAt(operation["summary"]) ||
      textAt(operation["description"])
        .replaceAll(/<\/?\w+>/gu, "")
        .split(/\n|\.\s/u, 1)[0],
    description: [`${method.toUpperCase()} ${path}`, ...new Set(said)].join("\n"),
    inputSchema: withoutToken(
      {
        type: "object",
        properties: Object.fromEntries(properties),
        required,
        additionalProperties: false,
        ...(Object.keys($defs).length > 0 && { $defs }),
      },
      tokens,
    ),
    risk: RISK_BY_METHOD[method],
    method: method.toUpperCase(),
    path,
    server: serverOf(operation, item, document),
    parameters,
    body,
  }
}

const isMethod = (key: string): key is keyof typeof RISK_BY_METHOD => Object.hasOwn(RISK_BY_METHOD, key)

/** A document's operations by name. An operation that cannot be read is dropped, and the others are kept. */
export const readOperations = (
  document: JsonObject,
  given: Given,
): { operations: Map<string, Operation>; dropped: Array<Dropped> } => {
  const operations = new Map<string, Operation>()
  const dropped: Array<Dropped> = []
  const orDrop = (name: string, read: () => void): void => {
    try {
      read()
    } catch (error) {
      dropped.push({ name, reason: EvaError.from(error).message })
    }
  }

  for (const [path, entry] of Object.entries(objectAt(document["paths"]))) {
    if (!path.startsWith("/") || !isObject(entry)) continue
    orDrop(path, () => {
      const item = follow(document, entry)
      for (const method of Object.keys(item).filter(isMethod)) {
        const byPath = [method, ...path.split(/[^\p{L}\p{N}-]+/u).filter(Boolean)].join("_")
        const name = textAt(objectAt(item[method])["operationId"]) || byPath
        orDrop(name, () => {
          if (operations.has(name)) throw invalid("Another operation has its name. Give each its own operationId.")
          operations.set(name, { name, ...readOperation(document, { path, item, method }, given) })
        })
      }
    })
  }
  return { operations, dropped }
}
