import { EvaError, MAX_SHORT_ANSWER_BYTES, parseForeignJson, unavailable } from "@evabus/core"
import { on } from "node:events"
import type { Agent, ClientRequest } from "node:http"
import type { WebSocket } from "ws"

export const HANDSHAKE_TIMEOUT_MILLIS = 30_000
/** A laptop that has slept holds a socket whose other end is long gone, and only a ping shows that. */
const PING_MILLIS = 20_000

/** The most bytes in one frame. */
export const MAX_FRAME_BYTES = 16 * MAX_SHORT_ANSWER_BYTES

/** A WebSocket that carries JSON. Leaving the loop over `frames` drops it. */
export interface JsonSocket {
  /** Ends when the socket closes. */
  readonly frames: AsyncIterable<unknown>
  send(this: void, frame: unknown): void
  /** Drops it without a close frame, after which a platform still lets a session be resumed. */
  drop(this: void): void
  closeCode(this: void): number | undefined
}

const socketFailure = (platform: string, reason: string): EvaError =>
  unavailable(`The socket of ${platform} failed: ${reason}`)

export const jsonSocket = (platform: string, socket: WebSocket, signal: AbortSignal): JsonSocket => {
  const drop = (): void => socket.terminate()
  const messages = on(socket, "message", { close: ["close"] })
  let [isAlive, code]: [boolean, number | undefined] = [true, undefined]
  const pinger = setInterval(() => {
    if (!isAlive) drop()
    else if (socket.readyState === socket.OPEN) socket.ping()
    isAlive = false
  }, PING_MILLIS)
  for (const sign of ["pong", "message"]) socket.on(sign, () => void (isAlive = true))
  // `frames` reports errors while it is read, and afterwards they no longer matter.
  socket.on("error", () => {})
  socket.on("close", (given) => {
    code = given
    clearInterval(pinger)
    signal.removeEventListener("abort", drop)
  })
  signal.addEventListener("abort", drop)
  if (signal.aborted) drop()

  const frames = async function* (): AsyncGenerator {
    try {
      for await (const [data] of messages) {
        if (signal.aborted) return
        yield parseForeignJson(String(data))
      }
    } catch (thrown) {
      throw socketFailure(platform, EvaError.from(thrown).message)
    } finally {
      drop()
    }
  }
  const send = (frame: unknown): void => {
    if (socket.readyState === socket.OPEN) socket.send(JSON.stringify(frame))
  }
  return { frames: frames(), send, drop, closeCode: () => code }
}

const upgrade = async (request: ClientRequest, origin: string): Promise<void> => {
  const { getGlobalDispatcher } = await import("undici")
  const { host: _, connection: __, upgrade: ___, ...headers } = request.getHeaders()
  const options = {
    origin,
    path: request.path,
    headers: Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, String(value)])),
    protocol: "websocket",
    allowH2: false,
    signal: AbortSignal.timeout(HANDSHAKE_TIMEOUT_MILLIS),
  }
  const { socket, ...response } = await getGlobalDispatcher().upgrade(options)
  if (request.destroyed) socket.destroy()
  else request.emit("upgrade", response, socket, Buffer.alloc(0))
}

/** Has `ws` connect the way that `fetch` does, and so through the same proxy. Node asks an agent only for `addRequest`. */
export const likeFetch = {
  addRequest(request: ClientRequest): void {
    upgrade(request, `${request.protocol}//${String(request.getHeader("host"))}`).catch(
      (error: unknown) => request.destroyed || request.emit("error", error),
    )
  },
} as unknown as Agent

type SdkLogger = Record<"trace" | "debug" | "info" | "warn" | "error", (...words: Array<unknown>) => void>

/** An SDK tells only its logger why a socket failed, and would print that past the redactor. */
export const sdkLog = (platform: string): { logger: SdkLogger; throwIfFailed(this: void): void } => {
  let reason: string | undefined
  const ignore = (): void => {}
  const error = (...words: Array<unknown>): void => void (reason ??= words.flat().join(" "))
  return {
    logger: { trace: ignore, debug: ignore, info: ignore, warn: ignore, error },
    throwIfFailed() {
      if (reason !== undefined) throw socketFailure(platform, reason)
    },
  }
}

export const openSocket = async (platform: string, url: string, signal: AbortSignal): Promise<JsonSocket> => {
  const ws = await import("ws")
  const options = { maxPayload: MAX_FRAME_BYTES, agent: likeFetch }
  return jsonSocket(platform, new ws.WebSocket(url, options), signal)
}
