import {
  type AgentOptions,
  type Channel,
  createRuntime,
  defineAgent,
  type Runtime,
  type RuntimeOptions,
  scriptedModel,
  type SessionEvent,
} from "@evabus/runtime"
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { dirname, join } from "node:path"
import { onTestFinished, vi } from "vitest"
import { withEmptyStore } from "../../runtime/test/stores/empty.ts"

export type CodeOptions = Extract<RuntimeOptions, { dir?: undefined }>

// oxlint-disable-next-line typescript/no-explicit-any -- a test's own JSON
export const json = (message: Request | Response): Promise<any> => message.json()

export const token = "operator-token"

/** A folder of `files`, removed after the test. */
export const folder = (files: Record<string, string> = {}): string => {
  const dir = mkdtempSync(join(tmpdir(), "evabus-channel-"))
  onTestFinished(() => rmSync(dir, { recursive: true, force: true }))
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, name)), { recursive: true })
    writeFileSync(join(dir, name), text)
  }
  return dir
}

export interface Served {
  readonly eva: Runtime
  readonly url: string
  /** A body that is not text is sent as JSON. */
  readonly post: (path: string, body?: unknown, headers?: Record<string, string>) => Promise<Response>
}

/** A real runtime on a free port, closed after the test. */
export const serve = async (options: RuntimeOptions): Promise<Served> => {
  const eva = await createRuntime({ data: withEmptyStore(folder()), token, logLevel: "none", ...options })
  onTestFinished(() => eva.close())
  const { url } = await eva.listen({ port: 0 })
  return {
    eva,
    url,
    post: (path, body = {}, headers = {}) =>
      fetch(url + path, {
        method: "POST",
        headers: { "content-type": "application/json", ...headers },
        body: typeof body === "string" ? body : JSON.stringify(body),
      }),
  }
}

export const echo = scriptedModel(({ lastText }) => `re: ${lastText}`)

/** The agent "support", which echoes, with the channel "chat". */
export const withChat = (chat: Channel, options: AgentOptions = {}): CodeOptions => ({
  agents: { support: defineAgent({ model: echo, ...options, channels: { chat, ...options.channels } }) },
})

export const until = (check: () => unknown): Promise<unknown> => vi.waitUntil(check, { timeout: 20_000, interval: 5 })

export const payloads = async (eva: Runtime, pattern: string): Promise<Array<unknown>> =>
  (await Array.fromAsync(eva.events({ pattern, follow: false }))).map(({ payload }) => payload)

/** The data of every session event of one type. */
export const facts = (eva: Runtime, type: SessionEvent["type"]): Promise<Array<unknown>> =>
  payloads(eva, `/eva/session/*/${type}`)

export const head = async (eva: Runtime): Promise<number> => (await eva.status()).head
