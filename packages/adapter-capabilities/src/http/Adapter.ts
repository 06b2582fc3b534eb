import { type AdapterType, type Call, notRun, oneOf, readAtMost } from "@evabus/agent-runtime"
import {
  decodeBody,
  type ErrorKind,
  EvaError,
  expectHttpUrl,
  expectTextRecord,
  fieldNames,
  invalid,
  isEvaError,
  type Json,
  neverRan,
  parseForeignJson,
  type Redact,
  retryAfterMillis,
} from "@evabus/core"
import { Executor } from "@evabus/scheduler"
import * as Predicate from "effect/Predicate"
import { once } from "node:events"
import { connect } from "node:net"

const METHODS = ["POST", "PUT", "PATCH", "DELETE", "GET"] as const
const SHOWN_BODY_CHARACTERS = 500

export interface HttpOptions {
  readonly url: string
  readonly headers?: Readonly<Record<string, string>> | undefined
}

export interface HttpOffer {
  /** Follows the path of the adapter's `url`. */
  readonly path?: string | undefined
  /** Defaults to `POST`. The input is the JSON body, or with `GET`, the query. */
  readonly method?: (typeof METHODS)[number] | undefined
}

const KINDS: Readonly<Record<number, ErrorKind>> = {
  401: "unauthenticated",
  403: "permission_denied",
  404: "not_found",
  408: "timeout",
  409: "conflict",
  410: "not_found",
  429: "resource_exhausted",
  501: "unsupported",
  504: "timeout",
}

const fault = (message: string): EvaError => new EvaError({ kind: "internal", message, retryable: true })

const refusal = ({ status, headers }: Response, body: string): EvaError => {
  const retryAfterMs = retryAfterMillis(headers.get("retry-after"), Date.now())
  return new EvaError({
    kind: KINDS[status] ?? (status >= 500 ? "unavailable" : "invalid_argument"),
    message: `The server answered with HTTP ${status}. ${body.slice(0, SHOWN_BODY_CHARACTERS).toWellFormed()}`.trim(),
    providerCode: String(status),
    // A 503 is no such promise: a proxy may send it after it has passed the request on.
    context: {
      ...(status === 429 && { notRun: true }),
      ...(retryAfterMs !== undefined && { retryAfterMs }),
    },
  })
}

const readBody = async ({ body, headers }: Response, maxBytes: number): Promise<string> => {
  const bytes = await readAtMost("Its output", body, maxBytes).catch((error: unknown) => {
    // Too much output is the provider's fault, not the caller's.
    throw isEvaError(error) ? fault(error.message) : error
  })
  return decodeBody(bytes, headers.get("content-type") ?? "")
}

const parseOutput = (text: string): Json => {
  try {
    return parseForeignJson(text)
  } catch (error) {
    throw isEvaError(error) ? fault(error.message) : error
  }
}

const addQuery = (url: URL, input: Json): void => {
  if (input !== null && !Predicate.isObject(input)) throw invalid("The input of a GET must be an object.")
  for (const [name, values] of Object.entries(input ?? {})) {
    if (url.searchParams.has(name)) throw invalid(`The adapter's url sets ${name}, so the input cannot.`)
    for (const value of [values].flat())
      url.searchParams.append(name, typeof value === "string" ? value : JSON.stringify(value))
  }
}

/** One request for each call, to the one address that the project names. Redirects are not followed. */
export const httpAdapter: AdapterType<HttpOptions, HttpOffer> = {
  options: fieldNames<HttpOptions>({ url: true, headers: true }),
  offerOptions: fieldNames<HttpOffer>({ path: true, method: true }),
  make({ url: base, headers: given }) {
    expectHttpUrl("url", base)
    expectTextRecord("headers", given)
    let common: Headers
    try {
      common = new Headers(given)
    } catch {
      // The reason would repeat the value, which may be secret.
      throw invalid("headers has a name or a value that HTTP does not allow.")
    }

    const serve =
      (redact: Redact) =>
      ({ path, method = "POST" }: HttpOffer): Call =>
      async (input, { signal, idempotencyKey, maxOutputBytes }) => {
        const url = new URL(base)
        if (path) url.pathname = url.pathname.replace(/\/$/u, "") + path
        const headers = new Headers(common)
        headers.set("idempotency-key", idempotencyKey)
        if (method === "GET") addQuery(url, input)
        else if (!headers.has("content-type")) headers.set("content-type", "application/json")
        const body = method === "GET" ? null : JSON.stringify(input)
        const response = await fetch(url, { method, headers, body, signal, redirect: "manual" }).catch(
          (error: unknown) => {
            const reason = neverRan(error)
            throw reason ? notRun(reason.message) : fault("The connection was lost before an answer came.")
          },
        )
        // Redacted before it is cut, or half of a secret could be left.
        if (!response.ok) throw refusal(response, await readBody(response, maxOutputBytes).then(redact, () => ""))
        const text = await readBody(response, maxOutputBytes)
        if (text === "") return null
        return /[/+]json\b/iu.test(response.headers.get("content-type") ?? "") ? parseOutput(text) : text
      }

    return {
      offer({ path = "/", method = "POST" }) {
        if (typeof path !== "string" || !/^\/[^?#]*$/u.test(path))
          throw invalid(`path must start with "/", and hold no query.`)
        oneOf("method", method, METHODS)
      },
      open: Executor.useSync(({ redact }) => serve(redact)),
      async probe(_offer, _capability, signal) {
        const { hostname, host, port, protocol } = new URL(base)
        const socket = connect(Number(port) || (protocol === "https:" ? 443 : 80), hostname.replaceAll(/[[\]]/gu, ""))
        await once(socket, "connect", { signal }).finally(() => socket.destroy())
        return `${host} takes connections.`
      },
    }
  },
}
