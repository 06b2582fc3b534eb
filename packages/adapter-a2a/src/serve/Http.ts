import type { AgentCard } from "@a2a-js/sdk"
import { type A2aOffer, EvaError, invalid, isEvaError, quote } from "@evabus/core"
import { errorFor } from "@evabus/session"
import * as Predicate from "effect/Predicate"
import { errors, loadServer, protocol } from "../Sdk.ts"
import type { Caller } from "./Context.ts"
import { Handler } from "./Handler.ts"

const { JsonRpcTransportHandler, ServerCallContext, validateVersion } = loadServer()

const BINDING = "JSONRPC"
/** Proxies and clients give up on a stream that is silent for long. */
const HEARTBEAT_MILLIS = 15_000

const cardOf = ({ agent, answersJson, publicUrl: _, ...about }: A2aOffer, baseUrl: string): AgentCard =>
  protocol.AgentCard.fromJSON({
    ...about,
    supportedInterfaces: [
      { url: `${baseUrl}/a2a/${agent}`, protocolBinding: BINDING, protocolVersion: protocol.A2A_PROTOCOL_VERSION },
    ],
    capabilities: { streaming: true, pushNotifications: false },
    securitySchemes: { bearer: { httpAuthSecurityScheme: { scheme: "Bearer" } } },
    securityRequirements: [{ schemes: { bearer: { list: [] } } }],
    defaultInputModes: ["text/plain", "application/json", "image/png", "image/jpeg", "application/pdf"],
    defaultOutputModes: [answersJson ? "application/json" : "text/plain"],
  })

export const cardJson = (offer: A2aOffer, baseUrl: string): unknown => protocol.AgentCard.toJSON(cardOf(offer, baseUrl))

/** The HTTP status and the JSON-RPC error for what a method threw. Refusals and outages also show in the status. */
const describe = (thrown: unknown, shown: (error: EvaError) => string): { status: number; error: object } => {
  if (thrown instanceof errors.A2AError) return { status: 200, error: errors.toJsonRpcError(thrown) }
  const error = EvaError.from(thrown)
  const message = shown(error)
  if (error.kind === "invalid_argument") return describe(new errors.RequestMalformedError({ message }), shown)
  if (error.kind === "conflict") return describe(new errors.UnsupportedOperationError({ message }), shown)
  if (error.kind === "not_found") return describe(new errors.TaskNotFoundError({ message }), shown)
  return { status: error.status, error: { code: errors.A2A_ERROR_CODE.INTERNAL_ERROR, message } }
}

/** The response to a body that could not be read as JSON. */
export const unreadable = ({ message, status }: EvaError): Response =>
  Response.json({ jsonrpc: "2.0", id: null, error: { code: errors.A2A_ERROR_CODE.PARSE_ERROR, message } }, { status })

const eventStream = (
  first: unknown,
  rest: AsyncIterator<unknown>,
  failure: (thrown: unknown) => unknown,
  stop: () => void,
): Response => {
  const encoder = new TextEncoder()
  let heartbeat: NodeJS.Timeout
  let isCancelled = false
  const body = new ReadableStream<Uint8Array>({
    start(controller) {
      controller.enqueue(encoder.encode(protocol.formatSSEEvent(first)))
      heartbeat = setInterval(
        () => controller.desiredSize! > 0 && controller.enqueue(encoder.encode(":\n\n")),
        HEARTBEAT_MILLIS,
      ).unref()
    },
    async pull(controller) {
      const { text, done } = await rest.next().then(
        (next) => ({ text: next.done ? "" : protocol.formatSSEEvent(next.value), done: next.done }),
        (thrown: unknown) => ({ text: protocol.formatSSEErrorEvent(failure(thrown)), done: true }),
      )
      if (isCancelled) return
      if (text) controller.enqueue(encoder.encode(text))
      if (!done) return
      clearInterval(heartbeat)
      controller.close()
    },
    async cancel() {
      isCancelled = true
      clearInterval(heartbeat)
      stop()
      await rest.return?.()
    },
  })
  return new Response(body, { headers: { "content-type": "text/event-stream", "x-accel-buffering": "no" } })
}

export interface Call extends Caller {
  readonly offer: A2aOffer
  /** From the header or the query. */
  readonly version: string | undefined
  readonly body: unknown
  readonly redact: (text: string) => string
}

/** Answers one JSON-RPC request. A caller that leaves stops only its own wait, never the task. */
export const serveRequest = async ({ offer, version, body, redact, ...caller }: Call): Promise<Response> => {
  const id = (Predicate.hasProperty(body, "id") ? body.id : null) ?? null
  const failure = (thrown: unknown): { status: number; body: object } => {
    const { status, error } = describe(thrown, (each) => errorFor(caller.principal, each, redact).message)
    return { status, body: { jsonrpc: "2.0", id, error } }
  }
  const left = new AbortController()
  const card = cardOf(offer, caller.baseUrl)
  const handler = new Handler(offer.agent, card, { ...caller, signal: AbortSignal.any([caller.signal, left.signal]) })
  // The SDK would report any error of ours as an internal one, so the error is kept as it passes.
  let thrown: unknown
  const watched = new Proxy(handler, {
    get: (target, name) => (params: unknown) => {
      const result: unknown = Reflect.get(target, name).call(target, params)
      return result instanceof Promise ? result.catch((error: unknown) => Promise.reject((thrown = error))) : result
    },
  })
  try {
    const refusal = caller.sessions.refusal(caller.principal, offer.agent)
    if (refusal) throw refusal
    if (!Predicate.isObject(body) || body["jsonrpc"] !== "2.0" || typeof body["method"] !== "string") {
      const error = {
        code: errors.A2A_ERROR_CODE.INVALID_REQUEST,
        message: "The body must be one JSON-RPC 2.0 request.",
      }
      return Response.json({ jsonrpc: "2.0", id, error })
    }
    // The specification takes no version for 0.3, and a patch number for nothing.
    const requestedVersion = version?.split(".", 2).join(".") || "0.3"
    validateVersion(requestedVersion, card, BINDING)
    const result = await new JsonRpcTransportHandler(watched).handle(body, new ServerCallContext({ requestedVersion }))
    if (thrown !== undefined) throw thrown
    // With no error of ours, only the SDK's reading of the params can have failed in this way.
    if (
      "error" in result &&
      Predicate.hasProperty(result.error, "code") &&
      result.error.code === errors.A2A_ERROR_CODE.INTERNAL_ERROR
    )
      throw invalid(`The params do not have the form that ${quote(body["method"])} takes.`)
    if (!(Symbol.asyncIterator in result)) return Response.json(result)
    const { value } = await result.next()
    return eventStream(
      value,
      result,
      (error) => failure(error).body,
      () => left.abort(),
    )
  } catch (error) {
    const { status, body: answer } = failure(error)
    const headers = isEvaError(error) && error.retryable ? { "retry-after": "1" } : undefined
    return Response.json(answer, { status, ...(headers && { headers }) })
  }
}
