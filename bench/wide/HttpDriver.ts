import assert from "node:assert/strict"
import { type IncomingMessage, request } from "node:http"
import { text } from "node:stream/consumers"
import type { Event, Receipt, SessionEvent } from "evabus"
import type { Daemon } from "../harness/Daemon.ts"
import type { Driver } from "./Driver.ts"
import { jsonGroups, jsonLines } from "./Lines.ts"

const POSTS_AT_ONCE = 4

/** The routes of docs/reference/http.md, with nothing of evabus on the caller's side. */
export const httpDriver = ({ url, token }: Daemon): Driver => {
  const send = async (path: string, body?: string): Promise<IncomingMessage> => {
    const headers = { authorization: `Bearer ${token}`, ...(body && { "content-type": "application/json" }) }
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      request(`${url}/v1/${path}`, { method: body ? "POST" : "GET", headers }, resolve)
        .on("error", reject)
        .end(body)
    })
    if (Number(response.statusCode) >= 300) assert.fail(`${path}: ${await text(response)}`)
    return response
  }
  const post = async <A>(path: string, body: string): Promise<A> => JSON.parse(await text(await send(path, body)))

  return {
    async publish(count, eventOf) {
      const groups = jsonGroups(count, eventOf)
      const postAll = async (): Promise<void> => {
        for (const group of groups) await post("events", `[${group.join(",")}]`)
      }
      await Promise.all(Array.from({ length: POSTS_AT_ONCE }, postAll))
    },
    async *follow({ pattern, after }) {
      yield* jsonLines<Event>(await send(`events?after=${after}&pattern=${encodeURIComponent(pattern)}`))
    },
    invoke: (call) => post("invoke", JSON.stringify(call)),
    async newSession() {
      const { sessionId: id } = await post<{ sessionId: string }>("session", "{}")
      return {
        id,
        async send(message) {
          const { seq } = await post<Receipt>(`session/${id}`, JSON.stringify({ message }))
          const stream = await send(`session/${id}/stream?after=${seq}&until=waiting`)
          const events = await Array.fromAsync(jsonLines<SessionEvent>(stream))
          return events.map((event) => (event.type === "model.delta" ? event.data.text : "")).join("")
        },
      }
    },
  }
}
