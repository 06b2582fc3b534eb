import assert from "node:assert/strict"
import { Client } from "undici"

export interface Connections extends AsyncDisposable {
  /** Posts `body` as JSON on `key`'s own connection, or without one sends a GET. Gives the JSON of a success. */
  send<A>(key: string, path: string, body?: unknown): Promise<A>
}

/** The load generator of every contender that is called over HTTP: one HTTP/1.1 connection for each key, kept alive. */
export const connectionsTo = (origin: string, headers: Record<string, string> = {}): Connections => {
  const clients = new Map<string, Client>()
  const postHeaders = { ...headers, "content-type": "application/json" }
  return {
    async send(key, path, body) {
      let client = clients.get(key)
      if (!client) clients.set(key, (client = new Client(origin)))
      const response = await client.request(
        body === undefined
          ? { path, method: "GET", headers }
          : { path, method: "POST", headers: postHeaders, body: JSON.stringify(body) },
      )
      const text = await response.body.text()
      if (response.statusCode >= 300) assert.fail(`${path} answered ${response.statusCode}: ${text}`)
      return JSON.parse(text)
    },
    async [Symbol.asyncDispose]() {
      await Promise.all(Array.from(clients.values(), (client) => client.close()))
    },
  }
}
