import { defineTopic } from "@evabus/agent-runtime"
import {
  didYouMean,
  type Eva,
  EvaError,
  expectKeys,
  type InvokeInput,
  isEvaError,
  type Json,
  type JsonObject,
  makeLineCheck,
  type McpOffer,
  type PlainCalls,
  type PublishInput,
  quote,
  type Receipt,
} from "@evabus/core"
import {
  type CallToolResult,
  createMcpHandler,
  McpServer,
  ProtocolError,
  ProtocolErrorCode,
  specTypeSchemas,
} from "@modelcontextprotocol/server"
import { serveStdio, StdioServerTransport } from "@modelcontextprotocol/server/stdio"
import * as Predicate from "effect/Predicate"
import { randomUUID } from "node:crypto"
import { once } from "node:events"
import { type Readable, Transform, type Writable } from "node:stream"
import { type Call, converse } from "./Conversation.ts"

import manifest from "../../../package.json" with { type: "json" }

/** Clients give up on a call that has been silent for a while. */
const HEARTBEAT_MILLIS = 2000

export interface ServerOptions {
  /** Acts for the caller. */
  readonly eva: Pick<Eva, "sessions" | "approvals" | "cancel"> &
    Pick<PlainCalls, "invoke"> & {
      publish(events: ReadonlyArray<PublishInput>): Promise<ReadonlyArray<Receipt>>
    }
  readonly offers: ReadonlyArray<McpOffer>
  /** An anonymous caller's `sessionId` also holds the continuation token, since nothing else shows whose session it is. */
  readonly isAnonymous?: boolean
}

/** An output of nothing but MCP content blocks is passed on as it is, so code can answer with an image. */
const toResult = (output: Json): CallToolResult => {
  const isObject = Predicate.isObject(output)
  if (isObject && Object.keys(output).join() === "content") {
    const checked = specTypeSchemas.CallToolResult["~standard"].validate(output)
    if (!checked.issues) return checked.value
  }
  const text = typeof output === "string" ? output : JSON.stringify(output)
  return { content: [{ type: "text", text }], ...(isObject && { structuredContent: output }) }
}

const failed = ({ message }: { readonly message: string }): CallToolResult => ({
  content: [{ type: "text", text: message }],
  isError: true,
})

const invoke = async ({ eva }: ServerOptions, request: InvokeInput, { signal }: Call): Promise<CallToolResult> => {
  const requestId = randomUUID()
  const cancel = (): void => void eva.cancel(requestId).catch(() => {})
  signal.throwIfAborted()
  signal.addEventListener("abort", cancel)
  const response = await eva
    .invoke({ ...request, requestId })
    .finally(() => signal.removeEventListener("abort", cancel))
  return "error" in response ? failed(response.error) : toResult("output" in response ? response.output : null)
}

/** The arguments that are passed on unchecked, for the bus to check. */
interface Arguments {
  readonly params?: Record<string, string>
  readonly payload?: Json
  readonly input?: Json
  readonly key?: string
  readonly id?: string
}

const run = async (options: ServerOptions, offer: McpOffer, given: JsonObject, call: Call): Promise<CallToolResult> => {
  const { kind, target, wrapsInput } = offer
  if (kind === "agent") return converse(options, target, given, call)
  if (kind === "capability" && !wrapsInput)
    return invoke(options, { target: { capability: target }, input: given }, call)

  expectKeys("The input", given, Object.keys(offer.inputSchema["properties"] ?? {}))
  const { params = {}, payload, input, key, id }: Arguments = given
  if (kind !== "topic")
    return invoke(options, { target: kind === "actor" ? { agent: target } : { capability: target }, input, key }, call)
  const [receipt] = await options.eva.publish([{ topic: defineTopic(target, {}).topic(params), payload, key, id }])
  return toResult({ ...receipt })
}

const mcpServer = (options: ServerOptions): McpServer => {
  const { offers } = options
  const mcp = new McpServer({ name: "evabus", version: manifest.version })
  // The SDK's own registry would compile every schema for every request, and the runtime checks each input anyway.
  mcp.server.registerCapabilities({ tools: {} })
  mcp.server.setRequestHandler("tools/list", () => ({
    tools: offers.map(({ name, description, inputSchema, annotations }) => ({
      name,
      description,
      inputSchema: { ...inputSchema, type: "object" },
      annotations,
    })),
  }))
  mcp.server.setRequestHandler("tools/call", ({ params }, { mcpReq }) => {
    const offer = offers.find(({ name }) => name === params.name)
    if (!offer) {
      const hint = didYouMean(
        params.name,
        offers.map(({ name }) => name),
      )
      throw new ProtocolError(ProtocolErrorCode.InvalidParams, `There is no tool ${quote(params.name)}.${hint}`)
    }
    const progressToken = mcpReq._meta?.progressToken
    let [steps, doing] = [0, "Working"]
    const progress = (message = doing): void => {
      doing = message
      if (progressToken === undefined) return
      const step = { progressToken, progress: ++steps, message }
      mcpReq.notify({ method: "notifications/progress", params: step }).catch(() => {})
    }
    const heartbeat = setInterval(progress, HEARTBEAT_MILLIS)
    // They came as JSON.
    const given = (params.arguments ?? {}) as JsonObject
    return run(options, offer, given, { signal: mcpReq.signal, progress })
      .catch((error: unknown) => failed(EvaError.from(error)))
      .finally(() => clearInterval(heartbeat))
  })
  return mcp
}

/** Answers one request of Streamable HTTP. Nothing is kept between requests, so none can pass for another's caller. */
export const serveRequest = (request: Request, parsedBody: unknown, options: ServerOptions): Promise<Response> =>
  createMcpHandler(() => mcpServer(options)).fetch(request, { parsedBody })

/** Serves one client until its input ends or `signal` aborts. */
export const serveStreams = async (
  options: ServerOptions,
  { input, output, signal }: { readonly input: Readable; readonly output: Writable; readonly signal: AbortSignal },
): Promise<void> => {
  const check = makeLineCheck("A message")
  const checked = new Transform({
    transform(chunk: Buffer, _, done) {
      try {
        check(chunk.toString("latin1"))
      } catch (error) {
        return done(EvaError.from(error))
      }
      done(null, chunk)
    },
  })
  const transport = new StdioServerTransport(input.pipe(checked), output)
  const server = serveStdio(() => mcpServer(options), { transport })
  // The transport also closes by itself, as on a line past its limit, and then stops reading.
  const ends = [once(checked, "end", { signal }), once(checked, "pause", { signal }), once(input, "error", { signal })]
  const failure: unknown = await Promise.race(ends).catch((error: unknown) => error)
  input.unpipe(checked)
  await server.close()
  if (isEvaError(failure)) throw failure
}
