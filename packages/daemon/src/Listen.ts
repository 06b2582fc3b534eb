import * as NodeHttpServer from "@effect/platform-node/NodeHttpServer"
import { conflict, EvaError, invalid, quote, unavailable } from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Scope from "effect/Scope"
import type { Server } from "node:http"
import { type AddressInfo, isIP, isIPv6, Socket } from "node:net"
import type { Duplex } from "node:stream"
import { makeApp, type Served } from "./App.ts"
import type { Reloading } from "./Reloading.ts"
import { INVOKE_GRACE_MILLIS } from "./routes/BusRoutes.ts"

// An `import` would read all of its exports, and one of them loads the whole of `fetch`.
const { createServer } = process.getBuiltinModule("node:http")

export interface ListenOptions {
  readonly token: string
  readonly reloading?: Reloading<Served> | undefined
  /** What comes before every route's path, such as `/api/eva`. */
  readonly basePath?: string | undefined
  /** 0 takes any free port. */
  readonly port: number
  /** The address to bind. Defaults to 127.0.0.1. */
  readonly host?: string | undefined
  /** Names to answer to beside `localhost` and `host`, such as a proxy's or a container's. */
  readonly allowedHosts?: ReadonlyArray<string> | undefined
}

const MAX_PORT = 65_535
/** Longer than clients and proxies keep an idle connection, so that none sends a request into one that is closing. */
const KEEP_ALIVE_MILLIS = 65_000
/** A stream writes no more while this much waits for its reader. */
const SOCKET_BUFFER_BYTES = 16 * 1024
/** How long closing waits for responses, before it cuts off those that nobody reads. */
const CLOSE_MILLIS = INVOKE_GRACE_MILLIS + 500
const CLOSE_POLL_MILLIS = 10

const loopbackNames = ["localhost", "127.0.0.1", "[::1]"]
const bracketed = (host: string): string => (isIPv6(host) ? `[${host}]` : host)

const hostCheck = (host: string, allowedHosts: ReadonlyArray<string>): ((hostname: string) => boolean) => {
  const names = [host, ...allowedHosts].map((name) => bracketed(name).replace(/:\d+$/u, "").toLowerCase())
  const known = new Set([...loopbackNames, ...names])
  // Only a name can be pointed at this machine by a stranger, so a daemon on a network answers to any address.
  const isOnNetwork = !loopbackNames.includes(bracketed(host))
  return (hostname) => known.has(hostname) || (isOnNetwork && isIP(hostname.replace(/^\[(.*)\]$/u, "$1")) !== 0)
}

const bindError = (error: NodeJS.ErrnoException, host: string, port: number): EvaError => {
  if (error.code === "EADDRINUSE") {
    const message = `Port ${port} on ${host} is already in use. Stop what holds it, or choose another port.`
    return conflict(message)
  }
  const kind = error.code === "EACCES" ? "permission_denied" : "invalid_argument"
  return new EvaError({ kind, message: `Cannot listen on port ${port} of ${quote(host)}: ${error.message}` })
}

/** Node answers what it cannot parse with an empty body. curl provokes that with any letter outside ASCII in a URL. */
const refuseMalformed = ({ message, code }: NodeJS.ErrnoException, socket: Duplex): void => {
  // An overloaded machine is as likely a cause of this as the caller, who should therefore try again.
  const [status, error] =
    code === "ERR_HTTP_REQUEST_TIMEOUT"
      ? ["503 Service Unavailable", unavailable("The request did not arrive in time.")]
      : [
          "400 Bad Request",
          invalid(`The request is not valid HTTP (${message}). In a URL, percent-encode all but ASCII.`),
        ]
  // Where a response has begun, more bytes would pass for part of it.
  if (socket instanceof Socket && socket.writable && socket.bytesWritten === 0) {
    const head = `HTTP/1.1 ${status}\r\nContent-Type: application/json\r\nConnection: close`
    socket.write(`${head}\r\n\r\n${JSON.stringify({ error })}`)
  }
  socket.destroy()
}

const close = (server: Server): Effect.Effect<void> =>
  Effect.callback((resume) => {
    // `close` drops only the connections that are idle at that moment.
    const sweep = setInterval(() => server.closeIdleConnections(), CLOSE_POLL_MILLIS)
    const cut = setTimeout(() => server.closeAllConnections(), CLOSE_MILLIS)
    server.close(() => {
      clearInterval(sweep)
      clearTimeout(cut)
      resume(Effect.void)
    })
  })

/** Serves the API until the scope closes. */
export const listen: (options: ListenOptions) => Effect.Effect<{ url: string }, EvaError, Served | Scope.Scope> =
  Effect.fnUntraced(function* ({ token, reloading, basePath = "", port, host = "127.0.0.1", allowedHosts = [] }) {
    if (!Number.isInteger(port) || port < 0 || port > MAX_PORT) {
      return yield* invalid(`The port must be a whole number from 0 to ${MAX_PORT}.`)
    }
    // Node would take an empty host to mean every interface.
    if (!host) return yield* invalid(`The host must be an address or a name, such as "127.0.0.1".`)

    // Closed from the bottom up: the app ends its streams, the server drains, and what is left is interrupted.
    const requests = yield* Scope.fork(yield* Effect.scope, "parallel")
    const server = yield* Effect.acquireRelease(
      Effect.sync(() =>
        createServer({ keepAliveTimeout: KEEP_ALIVE_MILLIS, highWaterMark: SOCKET_BUFFER_BYTES }).on(
          "clientError",
          refuseMalformed,
        ),
      ),
      close,
    )
    const app = yield* makeApp({ token, reloading, basePath, servesHost: hostCheck(host, allowedHosts) })
    server.on("request", yield* NodeHttpServer.makeHandler(app, { scope: requests }))

    yield* Effect.callback<void, EvaError>((resume) => {
      server.on("error", (error) => resume(Effect.fail(bindError(error, host, port))))
      server.listen({ port, host }, () => resume(Effect.void))
    })
    // A server that listens on a port, not a pipe, has an address of this shape.
    const bound = server.address() as AddressInfo
    const isEveryInterface = bound.address === "0.0.0.0" || bound.address === "::"
    return { url: `http://${isEveryInterface ? "127.0.0.1" : bracketed(host)}:${bound.port}${basePath}` }
  })
