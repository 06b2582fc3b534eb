import { filesOf } from "@evabus/core"
import {
  type Agent,
  type AgentOptions,
  always,
  type Channel,
  createRuntime,
  defineAgent,
  defineTool,
  type Runtime,
  scriptedModel,
} from "@evabus/runtime"
import { createHmac } from "node:crypto"
import { once } from "node:events"
import { mkdtempSync, rmSync } from "node:fs"
import { createServer } from "node:http"
import type { AddressInfo } from "node:net"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { text } from "node:stream/consumers"
import { onTestFinished, vi } from "vitest"
import { withEmptyStore } from "../../runtime/test/stores/empty.ts"

// oxlint-disable-next-line typescript/no-explicit-any -- each platform has its own bodies, which the tests spell out
export type Body = any

export interface Call {
  readonly path: string
  readonly authorization: string | undefined
  readonly userAgent: string | undefined
  readonly body: Body
  readonly time: number
}

export interface Answer {
  readonly status?: number
  readonly headers?: Record<string, string>
  readonly body?: unknown
}

export const until = <A>(check: () => A | Promise<A>): Promise<A> =>
  vi.waitFor(check, { timeout: 50_000, interval: 10 })

/** Signs of progress and look-ups, which come at no fixed place among the posts. */
const ASIDE = /reactions|sendChatAction|\/typing$|users\.info|conversations\.(?:replies|history)|contact\/v3/u

/** A platform's API on loopback. `faults` answer the next calls, and `calls` holds the rest, apart from `asides`. */
export const fakeApi = async (
  answer: (call: Call) => Answer | Promise<Answer> | undefined = () => undefined,
  isValidAside: (call: Call) => boolean = () => true,
) => {
  const [calls, refused] = [[] as Array<Call>, [] as Array<Call>]
  const [asides, asideAnswers] = [[] as Array<Call>, {}]
  const faults: Array<Answer | "drop" | "hang" | undefined> = []
  const server = createServer((request, response) => {
    void text(request).then(async (raw) => {
      const { url: path = "", headers } = request
      const call = {
        path,
        authorization: headers.authorization,
        userAgent: headers["user-agent"],
        body: raw.startsWith("{") ? JSON.parse(raw) : raw,
        time: Date.now(),
      }
      if (ASIDE.test(path) || call.body.type === "typing") {
        const aside = { ...call, path: `${request.method} ${path}` }
        if (!isValidAside(aside)) return (refused.push(aside), response.writeHead(400).end())
        asides.push(aside)
        return response.end(JSON.stringify({ ok: true, code: 0, id: 5, data: { reaction_id: "5" }, ...asideAnswers }))
      }
      const fault = faults.shift()
      if (fault === "drop") return (calls.push(call), request.socket.destroy())
      if (fault === "hang") return refused.push(call)
      const { status = 200, headers: extra, body = { ok: true } } = fault ?? (await answer(call)) ?? {}
      ;(fault || status !== 200 ? refused : calls).push(call)
      return response.writeHead(status, extra).end(typeof body === "string" ? body : JSON.stringify(body))
    })
  })
  await once(server.listen(0, "127.0.0.1"), "listening")
  onTestFinished(() => (server.closeAllConnections(), void server.close()))
  /** The body of call number `index`, once it has come. */
  const posted = (index: number): Promise<Body> =>
    until(() => calls[index] ?? Promise.reject(new Error(`No call ${index} after ${JSON.stringify(calls)}`))).then(
      ({ body }) => body,
    )
  // A TCP server's address is never a path.
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    server,
    calls,
    asides,
    asideAnswers,
    refused,
    faults,
    posted,
  }
}

export const tempDir = (): string => {
  const dir = mkdtempSync(join(tmpdir(), "eva-chat-"))
  onTestFinished(() => rmSync(dir, { recursive: true, force: true }))
  return dir
}

/** Repeats what it is told, but for the words `refund` and `ask`, which call a tool. */
export const parrot = scriptedModel(({ lastText, toolResults, tools }) => {
  if (tools.length === 0) return "A summary."
  const words = lastText.replace(/^<speaker .*\n/u, "")
  if (toolResults[0]) return `Result: ${toolResults[0].text}`
  if (/\brefund\b/u.test(lastText)) return { toolCalls: [{ name: "refund", input: { note: "<!channel> ``` \u202e" } }] }
  if (words === "ask")
    return { toolCalls: [{ name: "ask_question", input: { question: "Which?", options: ["red", "blue"] } }] }
  return words
})

const refund = defineTool({
  description: "Refunds.",
  inputSchema: { type: "object", properties: { note: { type: "string" } } },
  approval: always(),
  execute: () => "refunded",
})

export const start = async (
  chat: Channel,
  options: AgentOptions = {},
  data = withEmptyStore(tempDir()),
  more: { limits?: { drain: 0 }; agents?: Record<string, Agent> } = {},
): Promise<Runtime> => {
  const helper = defineAgent({
    model: parrot,
    instructions: "Help.",
    tools: { refund },
    channels: { chat },
    ...options,
  })
  const eva = await createRuntime({ data, logLevel: "none", ...more, agents: { helper, ...more.agents } })
  onTestFinished(() => eva.close())
  return eva
}

export type Reachable = Pick<Runtime, "fetch" | "events">

export const deliver = (
  eva: Pick<Reachable, "fetch">,
  path: string,
  body: string,
  headers: Record<string, string>,
): Promise<Response> =>
  eva.fetch(
    new Request(`http://localhost${path}`, {
      method: "POST",
      body,
      headers: { "content-type": "application/json", ...headers },
    }),
  )

export const logged = async (eva: Reachable, pattern = "/eva/**"): Promise<Array<Body>> =>
  (await Array.fromAsync(eva.events({ pattern, after: 0, follow: false }))).map(({ payload }) => payload)

/** The bytes of every file in a message, as text. */
export const filesSent = async (eva: Runtime): Promise<Array<string>> => {
  const texts: Array<string> = []
  for (const { sessionId } of (await eva.sessions.list()).items) {
    const session = eva.sessions.open(sessionId)
    for await (const event of session.events({ follow: false }))
      for (const { id } of filesOf(event)) texts.push(new TextDecoder().decode(await session.file(id)))
  }
  return texts
}

export const hmac = (secret: string, signed: string): string =>
  createHmac("sha256", secret).update(signed).digest("hex")

export const nowSeconds = (): number => Math.floor(Date.now() / 1000)

export const HOSTILE = '@channel <!channel> <@U1> @everyone <img src="http://127.0.0.1/x"> ![a](http://127.0.0.1/x.png)'
