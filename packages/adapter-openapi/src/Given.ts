import type { JsonObject } from "@evabus/core"
import { listAt, objectAt, textAt } from "./Json.ts"

/** What a connection adds to each request by itself, so that the model is not asked for it. */
export interface Given {
  readonly headers: ReadonlyArray<string>
  /** The names in the query of `baseUrl`. */
  readonly query: ReadonlyArray<string>
  readonly hasToken: boolean
}

/** Headers that are never the model's to set. */
const OWN_HEADERS = ["accept", "authorization", "content-length", "content-type", "host"]

export const isGiven = ({ headers, query }: Given, place: string, name: string): boolean =>
  place === "header"
    ? [...OWN_HEADERS, ...headers].some((header) => header.toLowerCase() === name.toLowerCase())
    : place === "query" && query.includes(name)

/**
 * Some APIs list the bearer token as a field of every operation. Such a field is left out where its description says
 * that it is the credential. Otherwise it is only made optional, since a token may also name a page or a card.
 */
export const withoutToken = (schema: JsonObject, names: ReadonlyArray<string>): JsonObject => {
  const properties = { ...objectAt(schema["properties"]) }
  const tokens = names.filter((name) => /^(?:(?:access|auth|oauth)[_-]?)?token$/iu.test(name) && name in properties)
  if (tokens.length === 0) return schema
  for (const name of tokens) {
    const field = objectAt(properties[name])
    const said = textAt(field["description"])
    if (/^(?:\w+ ){0,2}(?:auth|authentication|bearer) token\b/iu.test(said)) delete properties[name]
    else properties[name] = { ...field, description: `${said} Your own access token is sent for you.`.trim() }
  }
  return {
    ...schema,
    properties,
    required: listAt(schema["required"]).filter((name) => !tokens.includes(textAt(name))),
  }
}
