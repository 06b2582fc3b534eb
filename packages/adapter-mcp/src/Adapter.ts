import { type AdapterType, type Call, notRun } from "@evabus/agent-runtime"
import {
  didYouMean,
  EvaError,
  expectText,
  expectTextRecord,
  fieldNames,
  invalid,
  type JsonObject,
  quote,
  unavailable,
} from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import type { McpClient, McpServer } from "./Client.ts"
import { connectMcp, type McpConnectionOptions, parseServer } from "./Connection.ts"

const CONNECT_TIMEOUT_MILLIS = 20_000

export interface McpOptions extends Pick<McpConnectionOptions, "command" | "args" | "env" | "cwd" | "url"> {
  readonly headers?: Readonly<Record<string, string>> | undefined
}

export interface McpOffer {
  /** Defaults to the last word of the capability's name. */
  readonly tool?: string | undefined
}

const toolOf = ({ tool }: McpOffer, capability: string): string => tool ?? capability.split(".").at(-1)!

/** One session with a server, begun on first use and again after it is lost. */
class Session {
  readonly #server: McpServer
  readonly #closing = new AbortController()
  #client: Promise<McpClient> | undefined

  constructor(server: McpServer) {
    this.#server = server
  }

  async call(tool: string, input: JsonObject, signal: AbortSignal): Promise<unknown> {
    const opening = (this.#client ??= this.#connect())
    const forget = (): void => {
      if (this.#client === opening) this.#client = undefined
    }
    const client = await opening.catch((error: unknown) => {
      forget()
      throw notRun(EvaError.from(error).message)
    })
    signal.throwIfAborted()
    try {
      return await client.call(tool, input, signal)
    } catch (thrown) {
      const error = EvaError.from(thrown)
      // The client marks every failure that came after the call was sent.
      if (error.kind !== "unavailable" || error.context?.["outcome"] === "unknown") throw error
      forget()
      await client.close()
      throw notRun(error.message)
    }
  }

  async close(): Promise<void> {
    this.#closing.abort()
    await this.#client?.then((client) => client.close()).catch(() => {})
  }

  #connect(): Promise<McpClient> {
    const signal = AbortSignal.any([this.#closing.signal, AbortSignal.timeout(CONNECT_TIMEOUT_MILLIS)])
    return connectMcp(this.#server, { signal })
  }
}

/** Serves capabilities with the tools of one MCP server. */
export const mcpAdapter: AdapterType<McpOptions, McpOffer> = {
  options: fieldNames<McpOptions>({ command: true, args: true, env: true, cwd: true, url: true, headers: true }),
  offerOptions: fieldNames<McpOffer>({ tool: true }),
  make(options, { dir }) {
    expectTextRecord("headers", options.headers)
    // Here `type` names the adapter, and not the transport.
    const server = {
      ...parseServer({ ...options, type: undefined, baseDir: dir }),
      ...(options.headers && { headers: options.headers }),
    }
    return {
      offer: (offer, capability) => expectText("tool", toolOf(offer, capability)),
      open: Effect.gen(function* () {
        const session = new Session(server)
        yield* Effect.addFinalizer(() => Effect.promise(() => session.close()))
        return (offer, capability): Call =>
          (input, { signal }) => {
            if (input !== null && !Predicate.isObject(input))
              throw invalid("The input of an MCP tool must be an object.")
            // A JSON value that is an object.
            return session.call(toolOf(offer, capability), (input ?? {}) as JsonObject, signal)
          }
      }),
      async probe(offer, capability, signal) {
        const client = await connectMcp(server, { signal })
        const { tools } = await client.list(signal).finally(() => client.close())
        const [tool, names] = [toolOf(offer, capability), tools.map(({ name }) => name)]
        if (names.includes(tool)) return `The server has the tool ${tool}.`
        throw unavailable(`The server has no tool ${quote(tool)}.${didYouMean(tool, names)}`)
      },
    }
  },
}
