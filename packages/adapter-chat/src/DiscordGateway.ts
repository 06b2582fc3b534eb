import { EvaError } from "@evabus/core"
import * as Schema from "effect/Schema"
import { type Link, parser, Text } from "./Platform.ts"
import { openSocket } from "./Socket.ts"

const OP = { dispatch: 0, heartbeat: 1, identify: 2, resume: 6, reconnect: 7, invalidSession: 9, hello: 10, ack: 11 }
/** Messages in servers and direct messages. Those that are for the bot have their text without the privileged intent. */
const INTENTS = 2 ** 9 + 2 ** 12
/** The close codes after which the session is gone, and those after which another try would fail too. */
const SESSION_LOST = [4003, 4007, 4009]
const REFUSED = [4004, 4010, 4011, 4012, 4013, 4014]

const parseFrame = parser(
  "The gateway's frame",
  Schema.Struct({
    op: Schema.Int,
    d: Schema.optional(Schema.Unknown),
    s: Schema.optional(Schema.NullOr(Schema.Int)),
    t: Schema.optional(Schema.NullOr(Schema.String)),
  }),
)
const parseHello = parser("The gateway's hello", Schema.Struct({ heartbeat_interval: Schema.Finite }))
const parseReady = parser(
  "The gateway's ready event",
  Schema.Struct({ session_id: Schema.String, resume_gateway_url: Text, user: Schema.Struct({ id: Schema.String }) }),
)

/** `seq` is that of the last event that is on disk or was not for the bot. */
const Session = Schema.Struct({ id: Schema.String, url: Schema.String, bot: Schema.String, seq: Schema.Int })

interface Gateway {
  readonly token: string
  findUrl(this: void): Promise<string>
  /** Stores an event, and says whether it was for the bot. */
  dispatch(this: void, type: string, data: unknown, bot: string): Promise<boolean>
}

/** Holds one socket. Discord replays what came after the stored `seq`, and a message that comes twice is stored once. */
export const holdGateway = async ({ token, findUrl, dispatch }: Gateway, { signal, cursor }: Link): Promise<void> => {
  const stored = await cursor.get()
  let session: typeof Session.Type | undefined = Schema.is(Session)(stored) ? stored : undefined
  const url = session?.url ?? (await findUrl())
  const socket = await openSocket("Discord", `${url}?v=10&encoding=json`, signal)
  const beat = (): void => socket.send({ op: OP.heartbeat, d: session?.seq ?? null })
  let [timer, isAnswered]: [NodeJS.Timeout | undefined, boolean] = [undefined, true]
  const beatEvery = (millis: number): void => {
    if (isAnswered) beat()
    else socket.drop()
    isAnswered = false
    timer = setTimeout(beatEvery, millis, millis)
  }

  try {
    for await (const frame of socket.frames) {
      const { op, d: data, s: seq, t: type } = parseFrame(frame)
      if (op === OP.hello) {
        const millis = parseHello(data).heartbeat_interval
        timer ??= setTimeout(beatEvery, millis * Math.random(), millis)
        const properties = { os: process.platform, browser: "evabus", device: "evabus" }
        if (session) socket.send({ op: OP.resume, d: { token, session_id: session.id, seq: session.seq } })
        else socket.send({ op: OP.identify, d: { token, intents: INTENTS, properties } })
      } else if (op === OP.heartbeat) beat()
      else if (op === OP.ack) isAnswered = true
      else if (op === OP.invalidSession && data !== true) session = undefined
      else if (op === OP.dispatch && type === "READY") {
        const ready = parseReady(data)
        session = { id: ready.session_id, url: ready.resume_gateway_url ?? url, bot: ready.user.id, seq: seq ?? 0 }
        await cursor.set(session)
      } else if (op === OP.dispatch && session) {
        const wasOurs = await dispatch(type ?? "", data, session.bot)
        if (seq) session = Object.assign({}, session, { seq })
        if (wasOurs) await cursor.set(session)
      }
      if (op === OP.reconnect || op === OP.invalidSession) break
    }
  } catch (error) {
    // The host for resuming may be gone for good. While the network is down, this throws too, and changes nothing.
    if (session && !timer && !signal.aborted) await cursor.set({ ...session, url: await findUrl() })
    throw error
  } finally {
    clearTimeout(timer)
  }
  // Another node may hold the connection by now, and must not have its cursor overwritten.
  if (signal.aborted) return
  const code = socket.closeCode() ?? 0
  await cursor.set([...SESSION_LOST, ...REFUSED].includes(code) ? null : (session ?? null))
  if (REFUSED.includes(code))
    throw new EvaError({ kind: "unauthenticated", message: `Discord's gateway refused the bot with the code ${code}.` })
}
