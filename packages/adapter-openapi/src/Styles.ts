import type { Json, JsonObject } from "@evabus/core"
import { isObject, textAt } from "./Json.ts"

const SEPARATORS: Readonly<Record<string, string>> = { spaceDelimited: "%20", pipeDelimited: "%7C" }

/** The escapes of those reserved characters that can neither end a query's value nor change it. */
const HARMLESS = /%(?:24|2C|2F|3A|3D|3F|40)/gu

/** How a value is written, by OpenAPI's table of styles. */
export interface Style {
  /** `json` where the document gives a media type in place of a style. */
  readonly style: string
  readonly explode: boolean
  readonly allowReserved: boolean
}

/** The style of a parameter, or of a field in a form's `encoding`. */
export const styleOf = (declared: JsonObject, fallback: string): Style => {
  const style = textAt(declared["style"]) || fallback
  const explode = declared["explode"] ?? (style === "form" || style === "cookie")
  return { style, explode: explode === true, allowReserved: declared["allowReserved"] === true }
}

export const plain = (value: Json): string => (typeof value === "string" ? value : JSON.stringify(value))
const escape = (value: Json): string => encodeURIComponent(plain(value).toWellFormed())
const escapeLess = (value: Json): string => escape(value).replaceAll(HARMLESS, decodeURIComponent)

const nested = (name: string, value: Json): Array<string> =>
  typeof value === "object" && value !== null
    ? Object.entries(value).flatMap(([key, each]) => nested(`${name}[${key}]`, each))
    : [`${escape(name)}=${escape(value ?? "")}`]

/** The pieces that a value is written as. Those that are `named` begin with `name=`. */
export const pieces = (
  { name, style, explode, allowReserved }: Style & { readonly name: string },
  value: Json,
  named: boolean,
  write = allowReserved ? escapeLess : escape,
): Array<string> => {
  const prefix = named ? `${write(name)}=` : ""
  if (style === "json") return [prefix + write(JSON.stringify(value))]
  if (style === "deepObject") return nested(name, value)
  if (isObject(value) && explode) return Object.entries(value).map(([key, each]) => `${write(key)}=${write(each)}`)
  const items = (isObject(value) ? Object.entries(value).flat() : [value].flat()).map(write)
  return explode ? items.map((item) => prefix + item) : [prefix + items.join(SEPARATORS[style] ?? ",")]
}

/** A path's value is always escaped in full, so that it stays in its segment. */
export const inPath = (parameter: Style & { readonly name: string }, value: Json): string => {
  const { style } = parameter
  const written = pieces(parameter, value, style === "matrix", escape)
  if (style === "matrix") return written.map((piece) => `;${piece.replace(/=$/u, "")}`).join("")
  return style === "label" ? `.${written.join(".")}` : written.join(",")
}
