import { denied, EvaError, invalid, MIN_SECRET_CHARACTERS, quote, spellingsOf } from "@evabus/core"
import { credentialsFor, judgeAddress, judgeUrl, type NetworkRules, strictest } from "@evabus/policy"
import type { WebRequest, WebResponse, Wire } from "./Exchange.ts"

const MAX_REDIRECTS = 5
const MAX_URL_CHARACTERS = 8192
const FETCH_TIMEOUT_MILLIS = 30_000

const REDIRECTS = new Set([301, 302, 303, 307, 308])

/** With these, a caller could reach another site at the same address, or change how the exchange is framed. */
const RESERVED_HEADERS = /^(?:host|connection|upgrade|content-length|transfer-encoding|accept-encoding)$/u

export interface FetchOptions {
  readonly signal: AbortSignal
  /** The gate has let this URL through, so its host is not asked about again. */
  readonly approved?: boolean | undefined
  readonly wire?: Wire | undefined
}

export const parseUrl = (text: string, base?: URL): URL => {
  if (text.length > MAX_URL_CHARACTERS) throw invalid(`A URL can have at most ${MAX_URL_CHARACTERS} characters.`)
  const url = URL.parse(text, base?.href)
  if (!url) throw invalid(`${quote(text)} is not a URL. Write one such as https://example.com/.`)
  return url
}

/** By the Fetch standard: a 301 or 302 leaves a PUT or a DELETE as it is. */
const becomesGet = (status: number, method: string): boolean =>
  status === 303 ? method !== "HEAD" : status < 303 && method === "POST"

/** Some servers echo a request's headers. */
const redact = (response: WebResponse, rules: NetworkRules): WebResponse => {
  const secrets = Object.values(rules.credentials ?? {})
    .flatMap((headers) => Object.values(headers).map((value) => value.replace(/^\w+ /u, "")))
    .filter((secret) => secret.length >= MIN_SECRET_CHARACTERS)
    .flatMap(spellingsOf)
  if (secrets.length === 0) return response
  const clean = (text: string): string => secrets.reduce((so, secret) => so.replaceAll(secret, "[redacted]"), text)
  return {
    url: clean(response.url),
    status: response.status,
    statusText: clean(response.statusText),
    headers: Object.fromEntries(Object.entries(response.headers).map(([name, value]) => [name, clean(value)])),
    body: Buffer.from(clean(Buffer.from(response.body).toString("latin1")), "latin1"),
  }
}

const follow = async (
  rules: NetworkRules,
  request: WebRequest,
  { signal, approved, wire }: FetchOptions & { readonly wire: Wire },
): Promise<WebResponse> => {
  const first = parseUrl(request.url)
  let given = Object.entries(request.headers ?? {})
    .map(([name, value]) => [name.toLowerCase(), value] as const)
    .filter(([name]) => !RESERVED_HEADERS.test(name))
  let { method = "GET", body } = request
  let url = first
  for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
    const refuse = (reason = ""): EvaError => {
      return denied(redirects === 0 ? reason : `It redirects to ${url.href}, which was not fetched. ${reason}`)
    }
    const { decision, reason } = await judgeUrl(rules, url)
    if (decision === "deny" || (decision === "ask" && !(approved && url.host === first.host))) throw refuse(reason)
    const addresses = await wire.resolve(url.hostname.replaceAll(/[[\]]/gu, ""))
    const verdict = strictest(await Promise.all(addresses.map((address) => judgeAddress(rules, url, address))))
    if (verdict.decision !== "allow") throw refuse(verdict.reason)

    const credentials = credentialsFor(rules, url)
    const own = given.filter(([name]) => url.origin === first.origin || name === "accept" || name === "content-type")
    const headers = {
      "user-agent": "evabus",
      "accept-encoding": "gzip, br",
      ...Object.fromEntries(own),
      ...credentials,
    }
    const response = await wire.dial(addresses, { url, method, headers, body, signal })
    const { location } = response.headers
    if (request.followRedirects === false || location === undefined || !REDIRECTS.has(response.status))
      return redact({ ...response, url: url.href }, rules)
    // Node reads a header as Latin-1, and servers write an address in UTF-8.
    url = parseUrl(Buffer.from(location, "latin1").toString(), url)
    if (becomesGet(response.status, method)) {
      method = "GET"
      body = undefined
      given = given.filter(([name]) => !name.startsWith("content-"))
    }
  }
  throw invalid(`It redirects more than ${MAX_REDIRECTS} times.`)
}

/** An HTTP request under the network policy. Each redirect is checked, and only checked addresses are connected to. */
export const guardedFetch = async (
  rules: NetworkRules,
  request: WebRequest,
  options: FetchOptions,
): Promise<WebResponse> => {
  const wire = options.wire ?? (await import("./Wire.ts")).wire
  const deadline = AbortSignal.timeout(FETCH_TIMEOUT_MILLIS)
  try {
    return await follow(rules, request, { ...options, wire, signal: AbortSignal.any([options.signal, deadline]) })
  } catch (error) {
    if (!deadline.aborted) throw error
    throw new EvaError({ kind: "timeout", message: `No whole response came in ${FETCH_TIMEOUT_MILLIS} ms.` })
  }
}
