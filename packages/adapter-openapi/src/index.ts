import { asGiven, expectHttpUrl, expectText, ifGiven, invalid } from "@evabus/core"
import type { ConnectionOptions, Protocol } from "@evabus/toolbox"
import * as Predicate from "effect/Predicate"
import { existsSync } from "node:fs"
import { resolve } from "node:path"

export interface OpenApiConnectionOptions extends ConnectionOptions {
  /** An OpenAPI 3 or Swagger 2 document: its URL, the path of a JSON or YAML file, or the document itself. */
  readonly spec: string | object
  /** Where requests go. Defaults to the document's first server. Its query is added to each request. */
  readonly baseUrl?: string | undefined
}

export interface OpenApiConnection extends OpenApiConnectionOptions {
  readonly _tag: "OpenApiConnection"
}

/** Gives an agent a tool for each operation of an HTTP API. */
export const defineOpenApiConnection = (options: OpenApiConnectionOptions): OpenApiConnection => ({
  ...options,
  _tag: "OpenApiConnection",
})

const locate = ({ spec, baseDir = "." }: OpenApiConnectionOptions): URL | string | object => {
  if (Predicate.isObject(spec)) return spec
  expectText("spec", spec)
  const text = spec as string // Checked on the line above.
  if (text.includes("://")) {
    expectHttpUrl("spec", text)
    return new URL(text)
  }
  const file = resolve(baseDir, text)
  if (existsSync(file)) return file
  throw invalid(`spec names the file ${file}, which does not exist.`)
}

export const openApiProtocol: Protocol<OpenApiConnectionOptions> = {
  options: { spec: asGiven, baseUrl: ifGiven((url) => expectHttpUrl("baseUrl", url)) },
  endpoint(options) {
    const { baseUrl, headers = {}, oauth, getToken } = options
    const source = locate(options)
    if (oauth && !baseUrl) throw invalid("With oauth, give a baseUrl, so that no document decides where tokens go.")
    const query = baseUrl ? [...new URL(baseUrl).searchParams.keys()] : []
    const isBearer = Object.keys(headers).some((name) => name.toLowerCase() === "authorization")
    const given = { headers: Object.keys(headers), query, hasToken: isBearer || Boolean(oauth ?? getToken) }
    return {
      urls: [...(baseUrl ? [baseUrl] : []), ...(source instanceof URL ? [source.href] : [])],
      open: async (context) => (await import("./Link.ts")).open({ source, baseUrl, given }, context),
    }
  },
}
