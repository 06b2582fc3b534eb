import { readAtMost } from "@evabus/agent-runtime"
import { EvaError, invalid, type Json, neverRan, parseForeignJson, quote, unavailable } from "@evabus/core"
import { type Attach, describeFile, type Fetch, type Link, type LinkContext, outcomeUnknown } from "@evabus/toolbox"
import { readFile } from "node:fs/promises"
import type { Given } from "./Given.ts"
import { isJson } from "./Json.ts"
import type { Operation } from "./Operations.ts"
import { readDocument } from "./Reading.ts"
import { toRequest } from "./Request.ts"

const MAX_DOCUMENT_BYTES = 64 * 1024 * 1024
const MAX_RESPONSE_BYTES = 10 * 1024 * 1024
const MAX_REDIRECTS = 5
/** After these statuses the outcome is unknown: a gateway that gave up cannot say what the server behind it did. */
const GATEWAY_STATUSES = [502, 504]

interface Api {
  /** A string is a file's path. */
  readonly source: URL | string | object
  readonly baseUrl: string | undefined
  readonly given: Given
}

/** Follows only redirects that stay with the origin, which has the credentials already, and that change nothing. */
const send = async (fetch: Fetch, url: URL, init: RequestInit, redirects = 0): Promise<Response> => {
  const response = await fetch(url, init)
  const { status, headers } = response
  const next = URL.parse(headers.get("location") ?? "", url.href)
  const isHarmless = status === 307 || status === 308 || (init.method === "GET" && [301, 302, 303].includes(status))
  if (!isHarmless || next?.origin !== url.origin || redirects === MAX_REDIRECTS) return response
  await response.body?.cancel()
  return send(fetch, next, init, redirects + 1)
}

const download = async (url: URL, { baseUrl }: Api, context: LinkContext): Promise<Buffer> => {
  const init = { method: "GET", signal: context.signal }
  try {
    let response = await fetch(url, init)
    if ([401, 403, 404].includes(response.status) && new URL(baseUrl ?? url).origin === url.origin) {
      await response.body?.cancel()
      response = await send(context.fetch, url, init)
    }
    const bytes = await readAtMost("The document", response.body, MAX_DOCUMENT_BYTES)
    if (response.ok) return bytes
    throw unavailable(`Its document was answered with HTTP ${response.status}.`)
  } catch (error) {
    throw neverRan(error) ?? unavailable("Its document could not be fetched.")
  }
}

const baseOf = ({ source, baseUrl }: Api, { server }: Operation): URL => {
  if (baseUrl) return new URL(baseUrl)
  const fetchedFrom = source instanceof URL ? source : undefined
  const url = URL.parse(server || "/", fetchedFrom?.href)
  if (!url || !/^https?:$/u.test(url.protocol)) throw invalid("The document names no server. Set baseUrl.")
  // A document that is fetched can change, and must not lead credentials or data elsewhere.
  if (fetchedFrom && url.origin !== fetchedFrom.origin)
    throw invalid("The document names a server other than the one that it came from. Set baseUrl.")
  return url
}

const decode = (bytes: Buffer, mediaType: string, attach: Attach | undefined): Json => {
  const asFile = (): string => describeFile(mediaType || "data", mediaType, bytes.toString("base64"), attach)
  // A PDF can be all ASCII.
  if (/^application\/pdf/iu.test(mediaType)) return asFile()
  const charset = /charset="?([\w-]+)/iu.exec(mediaType)?.[1]
  let text: string | undefined
  try {
    text = new TextDecoder(charset, { fatal: true }).decode(bytes)
    return isJson(mediaType) ? parseForeignJson(text) : text
  } catch {
    return text ?? asFile()
  }
}

export const open = async (api: Api, context: LinkContext): Promise<Link> => {
  const { source } = api
  const bytes =
    source instanceof URL
      ? await download(source, api, context)
      : typeof source === "string"
        ? await readFile(source)
        : Buffer.from(JSON.stringify(source))
  const { operations, dropped } = await readDocument({ bytes, given: api.given }, context.signal)

  return {
    list: async () => ({ tools: [...operations.values()], dropped }),
    close: async () => {},
    async call(name, input, signal, attach) {
      const operation = operations.get(name)
      if (!operation) throw invalid(`The document has no operation ${quote(name)}.`)
      const base = baseOf(api, operation)
      context.hide(base.href)
      const { url, init } = toRequest(operation, base, input)
      const response = await send(context.fetch, url, { ...init, signal }).catch((error: unknown) => {
        throw neverRan(error) ?? outcomeUnknown("The request was sent, and no response came back.")
      })
      const { status, headers } = response
      // The status says how the call went, even if the body cannot be read.
      const body = await readAtMost("it", response.body, MAX_RESPONSE_BYTES).then(
        (bytes) => decode(bytes, headers.get("content-type") ?? "", status < 400 ? attach : undefined),
        (error: unknown) => `[The body could not be read: ${EvaError.from(error).message}]`,
      )
      // Many APIs name the next page only in this header.
      const link = headers.get("link")
      if (status < 400) return { status, body, ...(link && { link }) }
      const wait = headers.has("retry-after") ? ` (Retry-After: ${headers.get("retry-after")})` : ""
      const message = `The server answered with HTTP ${status}${wait}: ${typeof body === "string" ? body : JSON.stringify(body)}`
      throw GATEWAY_STATUSES.includes(status) ? outcomeUnknown(message) : unavailable(message)
    },
  }
}
