import type * as PgClient from "@effect/sql-pg/PgClient"
import { decodeJson } from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Queue from "effect/Queue"
import * as Schedule from "effect/Schedule"
import type * as Scope from "effect/Scope"
import { createCipheriv, createDecipheriv, randomBytes } from "node:crypto"

const CHANNEL = "evabus"
/** `NOTIFY` takes less than 8,000 bytes. */
const FRAME_CHARACTERS = 7800
const SEND_TIMEOUT_MILLIS = 5000
const RECONNECT_MILLIS = 250
const NONCE_BYTES = 12
const TAG_BYTES = 16

export type Message = readonly [from: string, to: string | null, subject: string, text: string]

// Messages are encrypted, because any role that can connect to a database may listen and notify there.
const encrypt = (key: Buffer, text: string): string => {
  const nonce = randomBytes(NONCE_BYTES)
  const cipher = createCipheriv("aes-256-gcm", key, nonce)
  return Buffer.concat([nonce, cipher.update(text), cipher.final(), cipher.getAuthTag()]).toString("base64")
}

const decrypt = (key: Buffer, encrypted: string): Array<Message> => {
  try {
    const bytes = Buffer.from(encrypted, "base64")
    const decipher = createDecipheriv("aes-256-gcm", key, bytes.subarray(0, NONCE_BYTES), { authTagLength: TAG_BYTES })
    decipher.setAuthTag(bytes.subarray(-TAG_BYTES))
    const text = Buffer.concat([decipher.update(bytes.subarray(NONCE_BYTES, -TAG_BYTES)), decipher.final()])
    return decodeJson(text.toString())
  } catch {
    return []
  }
}

/** Each frame opens with its place among the others. One transaction's notifications arrive together and in order. */
const toFrames = (encrypted: string): Array<string> =>
  Array.from({ length: Math.ceil(encrypted.length / FRAME_CHARACTERS) }, (_, index) =>
    encrypted.slice(index * FRAME_CHARACTERS, (index + 1) * FRAME_CHARACTERS),
  ).map((part, index, { length }) => `${index} ${length} ${part}`)

/** Passes every node's messages to `receive` until the scope closes, and gives the function that sends one. */
export const openNotify = Effect.fnUntraced(function* (
  client: PgClient.PgClient,
  key: Buffer,
  receive: (message: Message) => void,
): Effect.fn.Return<(message: Message) => void, never, Scope.Scope> {
  const listen = Effect.gen(function* () {
    const notifications = yield* client.listen(CHANNEL)
    let parts: Array<string> = []
    for (;;) {
      for (const { payload } of yield* Queue.takeAll(notifications)) {
        const [index, count, part = ""] = payload.split(" ")
        if (index === "0") parts = []
        if (parts.push(part) === Number(count)) decrypt(key, parts.splice(0).join("")).forEach(receive)
      }
    }
  })
  yield* Effect.forkScoped(Effect.retry(Effect.scoped(listen), Schedule.spaced(RECONNECT_MILLIS)))

  const outbox = yield* Queue.make<Message>()
  const send = Effect.flatMap(Queue.takeAll(outbox), (messages) => {
    const frames = toFrames(encrypt(key, JSON.stringify(messages)))
    const sql = "SELECT count(pg_notify($1, frame)) FROM unnest($2::text[]) AS frame"
    return Effect.ignore(Effect.timeout(client.queryTextValues(sql, [CHANNEL, frames]), SEND_TIMEOUT_MILLIS))
  })
  yield* Effect.forkScoped(Effect.forever(send))
  return (message) => void Queue.offerUnsafe(outbox, message)
})
