import { same } from "@evabus/channel"
import { EvaError, unavailable } from "@evabus/core"
import { randomUUID } from "node:crypto"
import { once } from "node:events"
import type { IncomingMessage } from "node:http"
import type { Incoming, Link } from "./Platform.ts"
import { type JsonSocket, jsonSocket, MAX_FRAME_BYTES } from "./Socket.ts"

const CALL_TIMEOUT_MILLIS = 30_000

export interface Listen {
  readonly port: number
  readonly host: string
}

/** Serves OneBot's reverse WebSocket: the implementation connects, sends its events, and takes calls. */
export class ReverseSocket {
  /** Those that take calls, the newest last. */
  readonly #sockets = new Set<JsonSocket>()
  readonly #calls = new Map<string, { readonly socket: JsonSocket; readonly settle: (answer: unknown) => void }>()

  get isConnected(): boolean {
    return this.#sockets.size > 0
  }

  async serve(listen: Listen, token: string, read: (event: unknown) => Incoming, link: Link): Promise<void> {
    const { WebSocketServer } = await import("ws")
    const verifyClient = ({ req }: { req: IncomingMessage }): boolean =>
      // go-cqhttp and its successors write `Token`.
      same((req.headers.authorization ?? "").replace(/^(?:Bearer|Token) /u, ""), token)
    const server = new WebSocketServer({ ...listen, verifyClient, maxPayload: MAX_FRAME_BYTES })
    const ended = new AbortController()
    const signal = AbortSignal.any([link.signal, ended.signal])
    server.on("connection", (socket, { headers }) => {
      const takesCalls = headers["x-client-role"] !== "Event"
      // Not awaited: storing an event may make a call, whose answer comes through the same socket.
      const hear = (event: unknown): void => void link.accept(() => read(event)).catch(() => {})
      this.#follow(jsonSocket("OneBot", socket, signal), takesCalls, hear).catch((error: unknown) => ended.abort(error))
    })
    try {
      await once(server, "close", { signal })
    } catch (error) {
      throw ended.signal.aborted ? ended.signal.reason : error
    } finally {
      ended.abort()
      server.close()
    }
  }

  /** Gives the implementation's answer. */
  async call(action: string, params: object): Promise<unknown> {
    const socket = [...this.#sockets].at(-1)
    if (!socket) throw unavailable("No OneBot implementation is connected.")
    const [echo, { promise, resolve }] = [randomUUID(), Promise.withResolvers<unknown>()]
    this.#calls.set(echo, { socket, settle: resolve })
    const timer = setTimeout(resolve, CALL_TIMEOUT_MILLIS)
    socket.send({ action, params, echo })
    const answer = await promise
    clearTimeout(timer)
    this.#calls.delete(echo)
    if (answer !== undefined) return answer
    const message = "Outcome unknown: OneBot did not answer. See whether the message is there before you retry."
    throw new EvaError({ kind: "unavailable", retryable: false, message })
  }

  async #follow(socket: JsonSocket, takesCalls: boolean, hear: (event: unknown) => void): Promise<void> {
    if (takesCalls) this.#sockets.add(socket)
    try {
      for await (const frame of socket.frames) {
        const { echo, post_type: type }: { echo?: unknown; post_type?: unknown } = Object(frame)
        if (type === undefined) this.#calls.get(String(echo))?.settle(frame)
        else hear(frame)
      }
    } finally {
      this.#sockets.delete(socket)
      for (const call of this.#calls.values()) if (call.socket === socket) call.settle(undefined)
    }
  }
}
