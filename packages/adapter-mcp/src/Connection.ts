import { asGiven, expectHttpUrl, expectText, expectTextRecord, expectTexts, invalid } from "@evabus/core"
import type { ConnectionOptions, Protocol } from "@evabus/toolbox"
import { resolve } from "node:path"
import type { McpClient, McpClientOptions, McpServer } from "./Client.ts"

export interface McpConnectionOptions extends ConnectionOptions {
  /** As in a `.mcp.json`. It must agree with `command` or `url`. */
  readonly type?: "stdio" | "http" | undefined
  /** A program that speaks MCP on its standard input and output. No shell reads it. */
  readonly command?: string | undefined
  readonly args?: ReadonlyArray<string> | undefined
  /** All that the program gets beside `PATH` and `HOME`. */
  readonly env?: Readonly<Record<string, string>> | undefined
  /** Defaults to the project's folder. */
  readonly cwd?: string | undefined
  /** In place of a command: a Streamable HTTP endpoint. */
  readonly url?: string | undefined
}

export interface McpConnection extends McpConnectionOptions {
  readonly _tag: "McpConnection"
}

/** Gives an agent the tools of an MCP server. */
export const defineMcpConnection = (options: McpConnectionOptions): McpConnection => ({
  ...options,
  _tag: "McpConnection",
})

/** Starts or reaches a server and shakes hands. If that fails, no process is left behind. */
export const connectMcp = async (server: McpServer, options: McpClientOptions = {}): Promise<McpClient> =>
  (await import("./Client.ts")).connect(server, options)

export const parseServer = (options: Partial<McpConnectionOptions>): McpServer => {
  const { command, args, env, cwd = ".", baseDir = ".", url } = options
  const refuse = (kind: string, ...names: Array<keyof McpConnectionOptions>): void => {
    const stray = names.find((name) => options[name] !== undefined)
    if (stray) throw invalid(`${stray} does not go with a ${kind}.`)
  }
  const type = url === undefined ? "stdio" : "http"
  if (options.type !== undefined && options.type !== type)
    throw invalid(`type must be "stdio" with a command, or "http" with a url. HTTP+SSE is not supported.`)
  if (url !== undefined) {
    refuse("url", "command", "args", "env", "cwd")
    expectHttpUrl("url", url)
    return { url }
  }
  if (command === undefined) throw invalid("An MCP connection needs a command or a url.")
  refuse("command, which takes its credentials through env", "headers", "getToken", "oauth")
  expectText("command", command)
  expectTexts("args", args)
  expectTextRecord("env", env)
  expectText("cwd", cwd)
  return { command, args, env, cwd: resolve(baseDir, cwd) }
}

export const mcpProtocol: Protocol<McpConnectionOptions> = {
  options: { type: asGiven, command: asGiven, args: asGiven, env: asGiven, cwd: asGiven, url: asGiven },
  endpoint(options) {
    const server = parseServer(options)
    return {
      urls: "url" in server ? [server.url] : [],
      settings: options.env,
      // A query may hold a key, which is not for the provider.
      resource: options.url?.replace(/[?#].*/su, ""),
      open: (context) => connectMcp(server, context),
    }
  },
}
