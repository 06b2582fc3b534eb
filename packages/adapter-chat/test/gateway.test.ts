import { discord } from "@evabus/adapter-chat"
import { expect, test } from "vitest"
import { type WebSocket, WebSocketServer } from "ws"
import { type Body, fakeApi, start, until } from "./Fakes.ts"

const [HEARTBEAT, IDENTIFY, RESUME] = [1, 2, 6]

/** A gateway that answers each IDENTIFY with READY, and leaves every other frame to `answer`. */
const connectTo = async (interval: number, answer: (op: number, socket: WebSocket) => void): Promise<Array<Body>> => {
  const api = await fakeApi(() => ({ body: { url, session_start_limit: { remaining: 1000, reset_after: 60_000 } } }))
  const url: string = api.url.replace("http", "ws")
  const frames: Array<Body> = []
  new WebSocketServer({ server: api.server }).on("connection", (socket) => {
    socket.send(JSON.stringify({ op: 10, d: { heartbeat_interval: interval } }))
    socket.on("message", (data: Buffer) => {
      const frame = JSON.parse(data.toString())
      frames.push(frame)
      const ready = { session_id: "s", resume_gateway_url: url, user: { id: "1" } }
      if (frame.op === IDENTIFY) socket.send(JSON.stringify({ op: 0, s: 1, t: "READY", d: ready }))
      answer(frame.op, socket)
    })
  })
  await start(discord({ botToken: "t", allow: [], apiUrl: api.url }))
  return frames
}

const greetings = (frames: Array<Body>): Array<number> => frames.map(({ op }) => op).filter((op) => op !== HEARTBEAT)

test("a gateway that stops answering heartbeats is dropped, and the session is resumed", async () => {
  const frames = await connectTo(100, () => {})
  await until(() => expect(frames).toContainEqual({ op: RESUME, d: { token: "t", session_id: "s", seq: 1 } }))
})

test("a request to reconnect resumes the session, and an invalid session starts a new one", async () => {
  const frames = await connectTo(40_000, (op, socket) => {
    if (op !== HEARTBEAT) socket.send(JSON.stringify(op === IDENTIFY ? { op: 7 } : { op: 9, d: false }))
  })
  await until(() => expect(greetings(frames).slice(0, 3)).toEqual([IDENTIFY, RESUME, IDENTIFY]))
})

test("the last session that Discord allows in a day is not begun, since Discord would reset the token", async () => {
  const limit = { remaining: 1, reset_after: 10 }
  const api = await fakeApi(() => ({ body: { url, session_start_limit: limit } }))
  const url: string = api.url.replace("http", "ws")
  let upgrades = 0
  api.server.on("upgrade", (_, socket) => (upgrades++, socket.destroy()))
  await start(discord({ botToken: "t", allow: [], apiUrl: api.url }))
  await api.posted(1)
  expect(upgrades).toBe(0)
  limit.remaining = 1000
  await until(() => expect(upgrades).toBeGreaterThan(0))
})
