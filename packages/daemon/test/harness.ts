import { createRuntime } from "@evabus/runtime"
import { SignJWT } from "jose"
import { mkdtempSync, rmSync } from "node:fs"
import { type IncomingMessage, request } from "node:http"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { onTestFinished } from "vitest"
import { withEmptyStore } from "../../runtime/test/stores/empty.ts"

export const token = "test-token"
export const json = { authorization: `Bearer ${token}`, "content-type": "application/json" }

export const folder = (): string => {
  const path = mkdtempSync(join(tmpdir(), "evabus-daemon-"))
  onTestFinished(() => rmSync(path, { recursive: true, force: true }))
  return path
}

type Options = NonNullable<Parameters<typeof createRuntime>[0]>

export interface Daemon {
  readonly eva: Awaited<ReturnType<typeof createRuntime>>
  readonly url: string
  readonly get: (path: string, headers?: Record<string, string>) => Promise<Response>
  readonly post: (path: string, body?: string | Uint8Array<ArrayBuffer>) => Promise<Response>
}

/** A real runtime on a free port, closed when the test ends. */
export const serve = async (options: Options = {}): Promise<Daemon> => {
  const data = options.database ? folder() : withEmptyStore(folder())
  const eva = await createRuntime({ data, token, ...options })
  onTestFinished(() => eva.close())
  const { url } = await eva.listen({ port: 0 })
  return {
    eva,
    url,
    get: (path, headers) => fetch(url + path, { headers: { ...json, ...headers } }),
    post: (path, body) => fetch(url + path, { method: "POST", headers: json, body }),
  }
}

/** A GET that, unlike `fetch`, may set any header and reads nothing until asked. */
export const rawGet = (url: string, headers: Record<string, string> = {}): Promise<IncomingMessage> =>
  new Promise((resolve, reject) => {
    const outgoing = request(url, { headers: { ...json, ...headers }, agent: false }, resolve).on("error", reject)
    onTestFinished(() => void outgoing.destroy())
    outgoing.end()
  })

export type Credentials = Record<string, string>

export const asBearer = (text: string): Credentials => ({ authorization: `Bearer ${text}` })

/** What `jwt()` needs to accept the tokens of {@link signJwt}. */
export const issuer = { issuer: "tests", audience: "eva", secret: "a secret of the tests" }

/** A JWT that expires in at most `seconds`, and in less than a second sooner. */
export const signJwt = (sub: string, seconds: number): Promise<string> =>
  new SignJWT({ iss: issuer.issuer, aud: issuer.audience, sub, exp: Math.floor(Date.now() / 1000) + seconds })
    .setProtectedHeader({ alg: "HS256" })
    .sign(Buffer.from(issuer.secret))

/** Sends `route`, such as `"POST /v1/session"`, with nothing but the given credentials. */
export const ask = (url: string, route: string, credentials: Credentials, body?: unknown): Promise<Response> => {
  const [method, path] = route.split(" ")
  const headers = { "content-type": "application/json", accept: "application/json, text/event-stream", ...credentials }
  return fetch(url + path, { method, headers, body: JSON.stringify(body), redirect: "manual" })
}

// oxlint-disable-next-line typescript/no-explicit-any -- a test's own JSON
export const bodyOf = async (response: Response | Promise<Response>): Promise<any> => (await response).json()

export const rpc = (method: string, params: object = {}): object => ({ jsonrpc: "2.0", id: 1, method, params })

/** The JSON-RPC response of `/mcp`. */
export const mcp = async (
  url: string,
  credentials: Credentials,
  method: string,
  params?: object,
): ReturnType<typeof bodyOf> => {
  const text = await (await ask(url, "POST /mcp", credentials, rpc(method, params))).text()
  return JSON.parse(/^data: (.*)$/mu.exec(text)?.[1] ?? text)
}
