import type { Client } from "@a2a-js/sdk/client"
import { readAtMost } from "@evabus/agent-runtime"
import { type ErrorKind, EvaError, expectParsable, invalid, isEvaError, quote, unavailable } from "@evabus/core"
import { clip } from "@evabus/session"
import type { Fetch } from "@evabus/toolbox"
import * as Predicate from "effect/Predicate"
import { loadClient, protocol } from "../Sdk.ts"

const { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } = loadClient()

const RESPONSE = "The remote agent's response"
/** The 32 MiB of files that a result may have, in base64, and 8 MiB beside them. */
const MAX_RESPONSE_BYTES = 51 * 1024 * 1024
const MAX_SHOWN_BODY_BYTES = 300
const BINDINGS = new Set(["JSONRPC", "HTTP+JSON"])

export interface Address {
  readonly cardUrl: string
  readonly origins: ReadonlyArray<string>
}

/** The statuses that A2A gives no meaning of its own. The SDK reads the others. */
const kindOf = (status: number): ErrorKind | undefined => {
  if (status === 401 || status === 403) return "permission_denied"
  if (status === 429) return "resource_exhausted"
  if (status === 408 || (status >= 500 && status !== 501)) return "unavailable"
  return status >= 300 && status < 400 ? "unsupported" : undefined
}

/** A `fetch` that reads a bounded body, and rejects with `unavailable` wherever the request may have arrived unanswered. */
const bounded =
  (send: Fetch): typeof fetch =>
  async (url, init) => {
    try {
      const response = await send(url instanceof Request ? url.url : url, init)
      const { status } = response
      const bytes = await readAtMost(RESPONSE, response.body, MAX_RESPONSE_BYTES)
      const kind = kindOf(status)
      if (kind) {
        const said =
          kind === "unsupported"
            ? "Redirects are not followed."
            : clip(bytes.toString("utf8", 0, MAX_SHOWN_BODY_BYTES), MAX_SHOWN_BODY_BYTES)
        throw new EvaError({ kind, message: `The remote agent answered HTTP ${status}. ${said}`.trim() })
      }
      expectParsable(RESPONSE, bytes.toString("latin1"))
      return new Response(bytes.length > 0 ? new Uint8Array(bytes) : null, response)
    } catch (error) {
      if (isEvaError(error)) throw error
      const { message } = EvaError.from((Predicate.hasProperty(error, "cause") && error.cause) || error)
      throw unavailable(`The remote agent could not be reached: ${message}`)
    }
  }

const readCard = async (url: string, fetchImpl: typeof fetch, signal: AbortSignal): Promise<object> => {
  // The SDK's own resolver takes no signal.
  const response = await fetchImpl(url, {
    signal,
    headers: { [protocol.A2A_VERSION_HEADER]: protocol.A2A_PROTOCOL_VERSION },
  })
  const card: unknown = response.ok ? await response.json().catch(() => undefined) : undefined
  if (Predicate.isObject(card)) return card
  throw invalid(
    `There is no agent card at the remote agent's url: ${response.ok ? "it is not JSON" : `HTTP ${response.status}`}.`,
  )
}

/** Reads the card, and gives a client for the first of its interfaces that can be used. */
export const connect = async (
  { cardUrl, origins }: Address,
  send: Fetch,
  signal: AbortSignal,
): Promise<{ readonly client: Client; readonly name: string }> => {
  const fetchImpl = bounded(send)
  const card = protocol.AgentCard.fromJSON(await readCard(cardUrl, fetchImpl, signal))
  const spoken = card.supportedInterfaces.filter(
    ({ protocolBinding, protocolVersion }) =>
      BINDINGS.has(protocolBinding.toUpperCase()) && /^1\.\d/u.test(protocolVersion),
  )
  if (spoken.length === 0)
    throw invalid("The remote agent's card offers no interface for A2A 1.0 over JSON-RPC or HTTP+JSON.")
  const allowed = new Set([new URL(cardUrl).origin, ...origins])
  const usable = spoken.find(({ url }) => allowed.has(URL.parse(url)?.origin ?? ""))
  if (!usable) {
    const origin = URL.parse(spoken[0]!.url)?.origin ?? spoken[0]!.url
    throw invalid(
      `The remote agent's card sends requests to another origin, ${quote(origin)}. To allow that, add it to origins.`,
    )
  }
  const transports = [new JsonRpcTransportFactory({ fetchImpl }), new RestTransportFactory({ fetchImpl })]
  // The factory reads a card in its JSON form, and needs only this much of it.
  const chosen = { ...card, supportedInterfaces: [usable], securitySchemes: {}, securityRequirements: [], skills: [] }
  return { client: await new ClientFactory({ transports }).createFromAgentCard(chosen), name: card.name }
}
