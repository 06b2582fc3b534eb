import { EvaError, type JsonObject, neverRan, unavailable } from "@evabus/core"
import { type Link, type LinkContext, linkLost, outcomeUnknown, type RemoteTool } from "@evabus/toolbox"
import { type CallToolResult, Client, ProtocolError, SdkHttpError } from "@modelcontextprotocol/client"
import { setTimeout as sleep } from "node:timers/promises"
import { bounded, HttpTransport, STREAM_LOST } from "./Http.ts"
import { resultText, toOutput } from "./Results.ts"
import { type Command, StdioTransport } from "./Stdio.ts"
import { listTools } from "./Tools.ts"

import manifest from "../../../package.json" with { type: "json" }

/** How long a command has to say which revision it speaks. Some older servers never answer that question. */
const STDIO_PROBE_MILLIS = 5000
const END_SESSION_MILLIS = 1000
/** The most that a timer takes. A call's own limit comes with its signal. */
const NO_TIMEOUT_MILLIS = 2 ** 31 - 1

export type McpServer = Command | { readonly url: string; readonly headers?: Readonly<Record<string, string>> }

export type McpClientOptions = Partial<LinkContext>

/** One session with a server. Once it has closed, connect again. */
export interface McpClient extends Link {
  /** As `call`, but gives the result as the server sent it, one that is marked as an error included. */
  callTool(name: string, input: JsonObject, signal: AbortSignal): Promise<CallToolResult>
}

type Transport = StdioTransport | HttpTransport

const httpFailure = ({ status }: SdkHttpError): EvaError => {
  const kind = status === 401 ? "unauthenticated" : status === 403 ? "permission_denied" : "unavailable"
  return new EvaError({ kind, message: `The server answered with HTTP ${status}.` })
}

const openingFailure = (error: unknown, transport: Transport): EvaError => {
  if (error instanceof SdkHttpError) return httpFailure(error)
  const { message } = EvaError.from(error)
  if (transport instanceof HttpTransport) return neverRan(error) ?? unavailable(message)
  if (!transport.pid) return unavailable(`The command could not be started (${message}). Check it, and its cwd.`)
  const ended = transport.ending ? `The server ${transport.ending}.` : message
  return new EvaError({ kind: "unavailable", message: ended, cause: transport.stderr || undefined })
}

const callFailure = (error: unknown, transport: Transport): EvaError => {
  if (error instanceof ProtocolError && error.code !== STREAM_LOST)
    return new EvaError({ kind: "invalid_argument", message: error.message, providerCode: String(error.code) })
  if (error instanceof SdkHttpError && error.status < 500) {
    // A server that has forgotten the session must say 404, and many say 400.
    const isForgotten = [400, 404].includes(error.status) && "sessionId" in transport && transport.sessionId
    return isForgotten ? linkLost() : httpFailure(error)
  }
  const why = error instanceof SdkHttpError ? httpFailure(error) : EvaError.from(error)
  return neverRan(error) ?? outcomeUnknown(`The call was sent, and no result came back (${why.message}).`)
}

const shakeHands = async (
  server: McpServer,
  { fetch, signal }: McpClientOptions,
  mode: "auto" | "legacy",
): Promise<{ client: Client; transport: Transport }> => {
  signal?.throwIfAborted()
  const transport =
    "url" in server
      ? new HttpTransport(new URL(server.url), {
          requestInit: { headers: { ...server.headers } },
          fetch: bounded(fetch),
        })
      : new StdioTransport(server)
  const probe = "url" in server ? {} : { timeoutMs: STDIO_PROBE_MILLIS }
  const client = new Client(
    { name: "evabus", version: manifest.version },
    { versionNegotiation: { mode, probe }, logger: {} },
  )
  // The SDK's first question heeds no signal, but it does end with its transport.
  const abort = (): void => void transport.close()
  signal?.addEventListener("abort", abort)
  try {
    await client.connect(transport, signal && { signal })
    return { client, transport }
  } catch (error) {
    await transport.close()
    // Some older servers exit at any request that comes before `initialize`.
    if (mode === "auto" && "ending" in transport && transport.ending)
      return await shakeHands(server, { ...(signal && { signal }) }, "legacy")
    throw openingFailure(error, transport)
  } finally {
    signal?.removeEventListener("abort", abort)
  }
}

export const connect = async (server: McpServer, options: McpClientOptions): Promise<McpClient> => {
  const { client, transport } = await shakeHands(server, options, "auto")
  let isOpen = true
  // From the 2026 revision on, a tool's schema may name arguments that HTTP must repeat in headers.
  const usesHeaders = transport instanceof HttpTransport && client.getProtocolEra() === "modern"
  let known = new Map<string, RemoteTool>()
  client.onclose = () => {
    isOpen = false
    options.onClosed?.()
  }
  client.setNotificationHandler("notifications/tools/list_changed", () => options.onToolsChanged?.())
  // From the 2026 revision on, a server tells only those who listen. Without it, the tools stay as they were listed.
  if (
    options.onToolsChanged &&
    client.getProtocolEra() === "modern" &&
    client.getServerCapabilities()?.tools?.listChanged
  )
    client.listen({ toolsListChanged: true }).catch(() => {})

  const list: McpClient["list"] = async (signal) => {
    const listing = await listTools(client, usesHeaders, signal).catch((error: unknown) => {
      throw openingFailure(error, transport)
    })
    known = new Map(listing.tools.map((tool) => [tool.name, tool]))
    return listing
  }

  const callTool: McpClient["callTool"] = async (name, input, signal) => {
    if (!isOpen || (transport instanceof StdioTransport && !transport.isOpen)) throw linkLost()
    if (usesHeaders && !known.has(name)) await list(signal)
    const toolDefinition = { name, inputSchema: { ...known.get(name)?.inputSchema, type: "object" as const } }
    try {
      return await client.callTool({ name, arguments: input }, { signal, timeout: NO_TIMEOUT_MILLIS, toolDefinition })
    } catch (error) {
      throw callFailure(error, transport)
    }
  }

  return {
    callTool,
    async call(name, input, signal, attach) {
      const result = await callTool(name, input, signal)
      if (!result.isError) return toOutput(result, attach)
      throw new EvaError({ kind: "invalid_argument", message: resultText(result) || "The server gave no reason." })
    },
    list,
    async close() {
      if (transport instanceof HttpTransport && isOpen)
        await Promise.race([transport.terminateSession().catch(() => {}), sleep(END_SESSION_MILLIS, 0, { ref: false })])
      await client.close()
      await transport.close()
    },
  }
}
