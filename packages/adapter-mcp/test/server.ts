// A server written by hand, so that it can misbehave. Run as a program, it speaks stdio.
import { appendFileSync } from "node:fs"
import { createInterface } from "node:readline"

export interface Message {
  readonly id?: number | string
  readonly method: string
  readonly params?: { readonly cursor?: string; readonly name?: string }
}

export const tool = (name: string, more: object = {}): object => ({
  name,
  description: `Does ${name}`,
  inputSchema: { type: "object" },
  ...more,
})

/** The last page leads back to the second. */
export const answer = ({ id, method, params }: Message, pages: ReadonlyArray<ReadonlyArray<unknown>>): object => {
  const page = Number(params?.cursor ?? 0)
  const result = {
    initialize: { protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo: { name: "t", version: "1" } },
    "tools/list": { tools: pages[page], ...(pages[1] && { nextCursor: String((page + 1) % pages.length || 1) }) },
    "tools/call": { content: [{ type: "text", text: `ran ${params?.name}` }] },
  }[method]
  return { jsonrpc: "2.0", id, ...(result ? { result } : { error: { code: -32_601, message: "No such method" } }) }
}

/** A result that is short enough to read, and has too many values to parse. */
export const flood = ({ id }: Message): string =>
  `{"jsonrpc":"2.0","id":${JSON.stringify(id)},"result":{"content":[],"more":[${"{},".repeat(2_000_000)}{}]}}`

if (import.meta.main) {
  const [pids = "", quirk] = process.argv.slice(2)
  appendFileSync(pids, `${process.pid}\n`)
  process.on("SIGTERM", () => {})
  setInterval(() => {}, 1000)
  console.log("Listening, and saying so where it should not.")
  for await (const line of createInterface(process.stdin)) {
    const message: Message = JSON.parse(line)
    if (message.params?.name === "crash" || (quirk === "strict" && message.method === "server/discover"))
      process.exit(1)
    if (message.params?.name === "flood") console.log(flood(message))
    if (message.id === undefined || quirk === "mute") continue
    const refusal = { jsonrpc: "2.0", id: message.id, error: { code: -32_603, message: "Not today" } }
    console.log(JSON.stringify(quirk === "refuse" ? refusal : answer(message, [[tool("ping"), tool("crash")]])))
  }
}
