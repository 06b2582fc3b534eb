import { once } from "node:events"
import { createServer, request } from "node:http"
import type { AddressInfo } from "node:net"
import { onTestFinished } from "vitest"

const PREFIX = "/ops/bus"

export interface Proxy {
  /** With the path under which the daemon is served. */
  readonly url: string
  /** The daemons. One that fails a request goes to the end, as it would behind a load balancer. */
  readonly upstreams: Array<string>
  /** While true, requests are taken and never answered. */
  hangs: boolean
  /** Requests to a path that this matches are passed on, and their answers are lost. */
  loses: RegExp | undefined
}

/** An HTTP/1.1 reverse proxy that strips its path, and serves nothing outside it. It ends with the test. */
export const startProxy = async (...upstreams: Array<string>): Promise<Proxy> => {
  const server = createServer((asked, answer) => {
    const { url = "", method, headers } = asked
    if (!url.startsWith(`${PREFIX}/`)) return void answer.writeHead(404).end()
    if (proxy.hangs) return
    const upstream = upstreams[0]!
    const passed = request(upstream + url.slice(PREFIX.length), { method, headers, agent: false }, (given) => {
      if (method !== "GET" && proxy.loses?.test(url)) return void (given.resume(), answer.writeHead(504).end())
      given.on("error", () => answer.destroy()).pipe(answer.writeHead(given.statusCode!, given.headers))
    })
    passed.on("error", () => {
      if (answer.headersSent || answer.destroyed) return
      if (upstreams[0] === upstream) upstreams.push(upstreams.shift()!)
      answer.writeHead(502).end()
    })
    answer.on("close", () => passed.destroy())
    asked.pipe(passed)
  })
  await once(server.listen(0, "127.0.0.1"), "listening")
  onTestFinished(() => server.close().closeAllConnections())
  // A server that listens on a port has such an address.
  const { port } = server.address() as AddressInfo
  const proxy: Proxy = { url: `http://127.0.0.1:${port}${PREFIX}`, upstreams, hangs: false, loses: undefined }
  return proxy
}
