import { once } from "node:events"
import { createServer, type ServerResponse } from "node:http"
import { text as readText } from "node:stream/consumers"
import { setImmediate } from "node:timers/promises"
import type { ProviderConfig } from "@evabus/adapter-models"
import { anthropic } from "./anthropic.ts"
import { type Answer, type Conversation, demand, type Dialect, type Incoming, type Reply } from "./Dialect.ts"
import { google } from "./google.ts"
import { openAiChat } from "./openai-chat.ts"
import { openAiResponses } from "./openai-responses.ts"

export { type Reply, TOKENS } from "./Dialect.ts"

export type Api = ProviderConfig["api"]

const dialects: Record<Api, Dialect> = {
  anthropic,
  "openai-responses": openAiResponses,
  "openai-chat": openAiChat,
  google,
}

export const APIS: ReadonlyArray<Api> = ["anthropic", "openai-responses", "openai-chat", "google"]

export interface SeenRequest extends Incoming, Conversation {}

export interface ServerOptions {
  /** Answers when nothing is queued. By default it says "ok". */
  readonly script?: (request: SeenRequest) => Reply | string | Promise<Reply | string>
  /** The key that it demands; null for none. */
  readonly apiKey?: string | null
  /** A longer request is an overflow. */
  readonly maxRequestBytes?: number
  /** In place of the API's own: a cloud that serves models in its own way. */
  readonly dialect?: Dialect
}

export interface ModelServer extends AsyncDisposable {
  /** An entry for `providers`. */
  readonly provider: ProviderConfig & { readonly baseUrl: string }
  /** The name of a model that it serves. */
  readonly model: string
  /** The requests that it accepted. */
  readonly requests: Array<SeenRequest>
  /** Why it refused the others. */
  readonly refusals: Array<string>
  /** Replies for the next requests, one each, ahead of the script. */
  enqueue(...replies: Array<Reply | string>): void
  close(): Promise<void>
}

const answer = (response: ServerResponse, { status, body, headers }: Answer): void => {
  response.writeHead(status, {
    "content-type": typeof body === "string" ? "text/html" : "application/json",
    ...headers,
  })
  response.end(typeof body === "string" ? body : JSON.stringify(body))
}

const stream = async (response: ServerResponse, dialect: Dialect, reply: Reply, request: Incoming): Promise<void> => {
  const { content, ending, error } = dialect.stream(reply, request)
  const events = reply.events ?? [...content, ...(reply.cut === "error" ? [error] : reply.cut ? [] : ending)]
  response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders()
  for (const event of events) {
    const name =
      dialect.namedEvents && typeof event === "object" && "type" in event ? `event: ${String(event.type)}\r\n` : ""
    const data = typeof event === "string" ? event : JSON.stringify(event)
    const frame = dialect.frame?.(event) ?? (data.startsWith(":") ? `${data}\n\n` : `${name}data: ${data}\r\n\r\n`)
    if (!reply.trickle) response.write(frame)
    else for (const byte of Buffer.from(frame)) await setImmediate(response.write(Uint8Array.of(byte)))
  }
  if (reply.cut === "reset") response.write("\n", () => response.destroy())
  else if (reply.cut !== "stall" && !reply.hold) response.end()
}

const parseStrictly = (text: string): unknown =>
  JSON.parse(text, (_, value: unknown) => {
    demand(typeof value !== "string" || value.isWellFormed(), "The body is not valid JSON: half a surrogate pair.")
    return value
  })

/** Plays one vendor on loopback, and refuses what that vendor is documented or known to refuse. */
export const startModelServer = async (api: Api, options: ServerOptions = {}): Promise<ModelServer> => {
  const { script = () => "ok", apiKey = "sk-test-0123456789", maxRequestBytes = Infinity } = options
  const dialect = options.dialect ?? dialects[api]
  const queue: Array<Reply | string> = []
  const requests: Array<SeenRequest> = []
  const refusals: Array<string> = []

  const decide = async ({ path, headers }: Omit<Incoming, "body">, text: string): Promise<[Reply, SeenRequest?]> => {
    const refuse = (why: string, reply: Reply): [Reply] => (refusals.push(why), [reply])
    if (!dialect.path.test(path)) return refuse(`No route ${path}`, { http: { status: 404, body: "Not found" } })
    if (apiKey !== null && dialect.keyOf(headers) !== apiKey) return refuse("Wrong key", { fail: "wrong-key" })
    if (Buffer.byteLength(text) > maxRequestBytes) return refuse("Overflow", { fail: "overflow" })
    let request: SeenRequest
    try {
      const incoming = { path, headers, body: parseStrictly(text) }
      request = { ...incoming, ...dialect.accept(incoming) }
    } catch (refused) {
      return refuse(String(refused), { http: dialect.refusal(String(refused)) })
    }
    requests.push(request)
    const reply = queue.shift() ?? (await script(request))
    return [typeof reply === "string" ? { text: reply } : reply, request]
  }

  const server = createServer((incoming, response) => {
    const serve = async (): Promise<void> => {
      const [reply, request] = await decide(
        { path: incoming.url ?? "", headers: incoming.headers },
        await readText(incoming),
      )
      const details = { key: String(dialect.keyOf(incoming.headers)), seconds: reply.retryAfterSeconds ?? 2 }
      const http = reply.fail ? dialect.failure(reply.fail, details) : reply.http
      if (http) answer(response, http)
      else if (request) await stream(response, dialect, reply, request)
    }
    serve().catch((thrown: unknown) => {
      refusals.push(`The script failed: ${String(thrown)}`)
      response.destroy()
    })
  })
  await once(server.listen(0, "127.0.0.1"), "listening")
  const address = server.address()
  demand(typeof address === "object" && address, "The server has no port.")
  const close = (): Promise<void> => new Promise((resolve) => server.close(() => resolve()).closeAllConnections())
  return {
    provider: {
      api,
      baseUrl: `http://127.0.0.1:${address.port}${dialect.basePath}`,
      ...(apiKey !== null && { apiKey }),
    },
    model: dialect.model,
    requests,
    refusals,
    enqueue: (...replies) => void queue.push(...replies),
    close,
    [Symbol.asyncDispose]: close,
  }
}
