import { readAtMost } from "@evabus/agent-runtime"
import { invalid, quote, tooLarge } from "@evabus/core"
import { lookup } from "node:dns/promises"
import { isIP } from "node:net"
import { promisify } from "node:util"
import { brotliDecompress, unzip } from "node:zlib"
import type { Wire } from "./Exchange.ts"

import http, { type IncomingMessage } from "node:http"
import https from "node:https"

const MAX_BODY_BYTES = 5 * 1024 * 1024

const decoders = new Map([
  ["gzip", promisify(unzip)],
  ["x-gzip", promisify(unzip)],
  ["deflate", promisify(unzip)],
  ["br", promisify(brotliDecompress)],
])

const readBody = async (response: IncomingMessage): Promise<Buffer> => {
  const bytes = await readAtMost("The response", response, MAX_BODY_BYTES)
  const encoding = response.headers["content-encoding"]?.toLowerCase() ?? "identity"
  if (encoding === "identity" || bytes.length === 0) return bytes
  const decode = decoders.get(encoding)
  if (!decode) throw invalid(`The response has the unknown encoding ${quote(encoding)}.`)
  return decode(bytes, { maxOutputLength: MAX_BODY_BYTES }).catch((error: unknown) => {
    throw error instanceof RangeError ? tooLarge("The response", MAX_BODY_BYTES) : error
  })
}

/** The real network. */
export const wire: Wire = {
  resolve: async (host) => (await lookup(host, { all: true })).map(({ address }) => address),
  async dial(addresses, { url, method, headers, body, signal }) {
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const found = addresses.map((address) => ({ address, family: isIP(address) }))
      const request = (url.protocol === "https:" ? https : http).request(url, {
        method,
        // Node leaves the body of a DELETE or a GET without a length.
        headers: { ...headers, ...(body?.length && { "content-length": Buffer.byteLength(body) }) },
        signal,
        // A pooled socket, a proxy or a second look-up could each lead to an address that nobody checked.
        agent: false,
        lookup: (_host, { all }, answer) =>
          setImmediate(() => (all ? answer(null, found) : answer(null, found[0]!.address, found[0]!.family))),
      })
      request.on("response", resolve).on("error", reject).end(body)
    })
    const { "content-encoding": _, "content-length": __, ...kept } = response.headers
    return {
      status: response.statusCode ?? 0,
      statusText: response.statusMessage ?? "",
      headers: Object.fromEntries(Object.entries(kept).map(([name, value]) => [name, String(value)])),
      body: await readBody(response),
    }
  },
}
