import assert from "node:assert/strict"
import { type IncomingMessage, request } from "node:http"
import { text } from "node:stream/consumers"
import type { Event, Receipt, SessionEvent } from "evabus"
import type { Daemon } from "../harness/Daemon.ts"
import { AGENT, type Driver } from "./Driver.ts"
import { jsonGroups, jsonLines } from "./Lines.ts"

const POSTS_AT_ONCE = 4

/** The routes of docs/reference/http.md, with nothing of evabus on the caller's side. */
export const httpDriver = ({ url, token }: Daemon): Driver => {
  const authorization = `Bearer ${token}`
  const send = async (path: string, body?: string, method = body ? "POST" : "GET"): Promise<IncomingMessage> => {
    const headers = { authorization, ...(body && { "content-type": "application/json" }) }
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      request(`${url}/v1/${path}`, { method, headers }, resolve).on("error", reject).end(body)
    })
    if (Number(response.statusCode) >= 300) assert.fail(`${path}: ${await text(response)}`)
    return response
  }
  const post = async <A>(path: string, body: string): Promise<A> => JSON.parse(await text(await send(path, body)))
  const get = async <A>(path: string, query: object = {}): Promise<A> => {
    const given = Object.entries(query).filter(([, value]) => value !== undefined)
    return JSON.parse(await text(await send(`${path}?${new URLSearchParams(given).toString()}`)))
  }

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
      const { sessionId: id } = await post<{ sessionId: string }>("session", JSON.stringify({ agent: AGENT }))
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
    async *watch(actor, key) {
      for await (const { value } of jsonLines<{ value: unknown }>(await send(`watch?actor=${actor}&key=${key}`)))
        yield value
    },
    runs: (query) => get("runs", query),
    sessions: (query) => get("session", query),
    history: ({ where, ...query }) => get("history", { ...query, where: where && JSON.stringify(where) }),
    usageByTenant: () => get("usage", { by: "tenant" }),
    raise: (raised) => post("budgets/raise", JSON.stringify(raised)),
    deleteTenant: async (name) => text(await send(`tenants/${name}`, undefined, "DELETE")),
    chat: {
      transport: { api: `${url}/v1/chat/${AGENT}`, headers: { authorization } },
      get: (id) => get(`chat/${AGENT}/${id}`),
    },
  }
}
