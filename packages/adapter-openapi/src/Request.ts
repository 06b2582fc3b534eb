import { invalid, type Json, type JsonObject, quote } from "@evabus/core"
import { bodyJson } from "./Integers.ts"
import { isForm, isJson, isObject, objectAt, textAt } from "./Json.ts"
import type { Body, Operation, Parameter } from "./Operations.ts"
import { inPath, pieces, plain, styleOf } from "./Styles.ts"

const encodeBody = (
  { mediaType, files, encoding }: Body,
  { inputSchema }: Operation,
  value: Json,
): string | FormData => {
  if (isJson(mediaType)) return bodyJson(inputSchema, value)
  if (!isForm(mediaType)) return plain(value)
  const fields = Object.entries(objectAt(value)).filter(([, field]) => field !== null)
  if (!mediaType.startsWith("multipart/")) {
    const written = fields.flatMap(([name, field]) => {
      const declared = objectAt(encoding[name])
      // An object is JSON, unless the document gives it a style.
      const hasStyle = ["style", "explode", "allowReserved"].some((keyword) => keyword in declared)
      return pieces({ name, ...styleOf(declared, "form") }, hasStyle ? field : [field].flat(), true)
    })
    return written.join("&")
  }
  const form = new FormData()
  for (const [name, field] of fields) {
    // Of a list, the first is sent. A range, such as image/*, names no type.
    const [declared] = /^[^,*]+(?=,|$)/u.exec(textAt(objectAt(encoding[name])["contentType"])) ?? []
    for (const item of [field].flat()) {
      const type = declared ?? (isObject(item) ? "application/json" : "")
      const isFile = files.includes(name)
      // A part can have a type only as a file, and one with no name is sent as a field.
      form.append(name, isFile || type ? new File([plain(item)], isFile ? name : "", { type }) : plain(item))
    }
  }
  return form
}

/** OpenAPI 3.2's `cookie` style escapes nothing, so what would end the cookie is refused. */
const inCookie = ([parameter, value]: [Parameter, Json]): Array<string> => {
  if (parameter.style !== "cookie") return pieces(parameter, value, true)
  const written = pieces(parameter, value, true, plain)
  if (written.every((piece) => /^[!-:<-~]*$/u.test(piece))) return written
  throw invalid(`${parameter.key} goes in a cookie, so it must be printable ASCII with no space or semicolon.`)
}

/** The request for one call. No input can take it to another path than the operation's. */
export const toRequest = (operation: Operation, base: URL, input: JsonObject): { url: URL; init: RequestInit } => {
  const given = (place: string): Array<[Parameter, Json]> =>
    operation.parameters.flatMap((parameter) => {
      const value = Object.hasOwn(input, parameter.key) ? input[parameter.key] : undefined
      return parameter.place === place && value !== undefined && value !== null ? [[parameter, value]] : []
    })
  const query = given("query").flatMap(([parameter, value]) => pieces(parameter, value, true))

  // Some documents tell operations on one path apart with a fragment or a fixed query.
  const [template = "", fixedQuery = ""] = operation.path.replace(/#.*/u, "").split("?")
  const values = new Map(given("path").map(([parameter, value]) => [parameter.name, inPath(parameter, value)]))
  const segments = template.split("/").map((segment) => {
    const filled = segment.replaceAll(/\{(.+?)\}/gu, (_, name: string) => values.get(name) ?? "")
    if (filled === segment || !/^\.{0,2}$/u.test(filled)) return filled
    throw invalid(`${segment} cannot be ${quote(filled)}, which would lead to another path.`)
  })
  const url = new URL(base)
  url.pathname = base.pathname.replace(/\/$/u, "") + segments.join("/")
  url.search = [base.search.slice(1), fixedQuery, ...query].filter(Boolean).join("&")

  const headers = new Headers({ accept: "application/json, */*;q=0.8" })
  for (const [parameter, value] of given("header")) {
    const text = pieces(parameter, value, false, plain).join(",")
    if (/[^ -~]/u.test(text)) throw invalid(`${parameter.key} goes in a header, so it must be printable ASCII.`)
    headers.set(parameter.name, text)
  }
  if (given("cookie").length > 0) headers.set("cookie", given("cookie").flatMap(inCookie).join("; "))

  const value = input["body"]
  const body = operation.body && value !== undefined ? encodeBody(operation.body, operation, value) : null
  if (operation.body && typeof body === "string") headers.set("content-type", operation.body.mediaType)
  return { url, init: { method: operation.method, headers, body } }
}
