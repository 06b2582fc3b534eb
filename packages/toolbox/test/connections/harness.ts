import type { SessionData } from "@evabus/core"
import {
  type AgentOptions,
  createRuntime,
  defineAgent,
  type Runtime,
  scriptedModel,
  type Session,
  type SessionEvent,
} from "@evabus/runtime"
import { once } from "node:events"
import { mkdtempSync, rmSync } from "node:fs"
import { createServer, type IncomingMessage, type ServerResponse } from "node:http"
import type { AddressInfo } from "node:net"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { text } from "node:stream/consumers"
import { onTestFinished, vi } from "vitest"

export const folder = (): string => {
  const path = mkdtempSync(join(tmpdir(), "evabus-"))
  onTestFinished(() => rmSync(path, { recursive: true, force: true }))
  return path
}

export const until = <A>(check: () => A | Promise<A>): Promise<A> => vi.waitFor(check, { timeout: 50_000 })

export const eventsOf = (session: Session): Promise<Array<SessionEvent>> =>
  Array.fromAsync(session.events({ follow: false }))

export const resultsOf = async (session: Session): Promise<Array<SessionData["action.result"]>> =>
  (await eventsOf(session)).flatMap(({ type, data }) => (type === "action.result" ? [data] : []))

/** The message that has the model make one call. */
export const asking = (name: string, input: object = {}): string => JSON.stringify([{ name, input }])

/** An agent whose model makes the calls that a message lists, and notes what it was offered. */
export const startAgent = async (options: AgentOptions, data = folder()) => {
  const seen = { tools: new Array<string>(), requests: "" }
  const warnings = vi.spyOn(console, "error").mockImplementation(() => {})
  onTestFinished(() => warnings.mockRestore())
  const model = scriptedModel((request) => {
    seen.tools = request.tools.map(({ name }) => name).filter((name) => /__|connection/u.test(name))
    seen.requests += JSON.stringify(request)
    return request.toolResults.length > 0 ? "Done." : { text: "On it.", toolCalls: JSON.parse(request.lastText) }
  })
  const eva = await createRuntime({ data, logLevel: "warn", agents: { helper: defineAgent({ model, ...options }) } })
  onTestFinished(() => eva.close())
  const session = await eva.sessions.create()
  return {
    eva,
    data,
    session,
    seen,
    logged: () => warnings.mock.calls.flat().join("\n"),
    offered: async (to = session) => {
      await to.send("[]")
      return seen.tools
    },
    call: async (name: string, input?: object) => {
      const { stopReason } = await session.send(asking(name, input))
      if (stopReason !== "final") throw new Error(`The turn ended as ${stopReason}.`)
      return (await resultsOf(session)).at(-1)!
    },
  }
}

/** A session that a user begins over HTTP, as the operator sees it. */
export const beginAs = async (eva: Runtime, id: string, message: string, tenant?: string): Promise<Session> => {
  const { token } = await eva.tokens.create({ principal: { id, ...(tenant && { tenant }) } })
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" }
  const body = JSON.stringify({ message })
  const response = await eva.fetch(new Request("http://localhost/v1/session", { method: "POST", headers, body }))
  return eva.sessions.open(JSON.parse(await response.text()).sessionId)
}

export type Handler = (request: IncomingMessage, body: string, response: ServerResponse) => unknown

export const serve = async (handle: Handler, port = 0) => {
  const server = createServer((request, response) => {
    text(request)
      .then((body) => handle(request, body, response))
      .catch(() => response.destroy())
  })
  await once(server.listen(port, "127.0.0.1"), "listening")
  const stop = async (): Promise<void> => {
    server.closeAllConnections()
    await new Promise((resolve) => server.close(resolve))
  }
  onTestFinished(stop)
  const bound = (server.address() as AddressInfo).port
  return { url: `http://127.0.0.1:${bound}`, port: bound, stop }
}

export const json = (response: ServerResponse, value: unknown, status = 200): void =>
  void response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(value))
