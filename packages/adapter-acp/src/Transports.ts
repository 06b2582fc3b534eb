import { ndJsonStream } from "@agentclientprotocol/sdk"
import { AcpServer } from "@agentclientprotocol/sdk/experimental/server"
import { isEvaError, makeLineCheck, notFound } from "@evabus/core"
import { Readable, Writable } from "node:stream"
import { acpAgent, type AcpOptions } from "./Agent.ts"
import { inEditor, SANDBOX, sandboxed, type Workplace } from "./Workplace.ts"

export { inEditor, sandboxed }

/** Past either, the connection that has gone longest without a request is closed. Its sessions can be loaded again. */
const MAX_CONNECTIONS = 4096
const MAX_CONNECTIONS_PER_CALLER = 32

const CONNECTION_HEADER = "acp-connection-id"

const OVER_HTTP = sandboxed(
  `Over HTTP a session works in the agent's sandbox, and takes neither the editor's folder nor its MCP servers. ` +
    `Send cwd "${SANDBOX}" and no mcpServers, or use "eva acp".`,
)

/** Serves one editor until its input ends or `signal` aborts. */
export const serveStreams = async (
  options: AcpOptions,
  workplace: Workplace,
  { input, output, signal }: { readonly input: Readable; readonly output: Writable; readonly signal: AbortSignal },
): Promise<void> => {
  const check = makeLineCheck("A message")
  const checked = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, controller) {
      check(Buffer.from(chunk).toString("latin1"))
      controller.enqueue(chunk)
    },
  })
  // Node types its web streams apart from the global ones, which they are.
  const bytes = Readable.toWeb(input) as ReadableStream<Uint8Array>
  const stream = ndJsonStream(Writable.toWeb(output), bytes.pipeThrough(checked))
  const connection = acpAgent(options, workplace).connect(stream)
  signal.addEventListener("abort", () => connection.close())
  if (signal.aborted) connection.close()
  await connection.closed
  if (isEvaError(connection.signal.reason)) throw connection.signal.reason
}

/** Streamable HTTP. The SDK checks no caller, so each connection is kept to the one who opened it. */
export class AcpOverHttp {
  /** The most recently used is last. */
  readonly #connections = new Map<string, { readonly caller: string; readonly server: AcpServer }>()

  async fetch(request: Request, caller: string, options: AcpOptions): Promise<Response> {
    const id = request.headers.get(CONNECTION_HEADER)
    if (id === null) return this.#connect(request, caller, options)
    const connection = this.#connections.get(id)
    if (connection?.caller !== caller) throw notFound("You have no such ACP connection. Initialize a new one.")
    this.#connections.delete(id)
    if (request.method !== "DELETE") this.#connections.set(id, connection)
    return connection.server.handleRequest(request)
  }

  async close(): Promise<void> {
    await Promise.all(this.#connections.values().map(({ server }) => server.close()))
    this.#connections.clear()
  }

  async #connect(request: Request, caller: string, options: AcpOptions): Promise<Response> {
    const server = new AcpServer({ createAgent: () => acpAgent(options, OVER_HTTP) })
    const response = await server.handleRequest(request)
    const id = response.headers.get(CONNECTION_HEADER)
    if (id === null) return response
    const all = [...this.#connections.set(id, { caller, server })]
    const own = all.filter(([, connection]) => connection.caller === caller)
    const [oldest] = own.length > MAX_CONNECTIONS_PER_CALLER ? own : all.length > MAX_CONNECTIONS ? all : []
    if (oldest && this.#connections.delete(oldest[0])) await oldest[1].server.close()
    return response
  }
}
