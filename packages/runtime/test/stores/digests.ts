import { type EvaError, isSessionTopic } from "@evabus/core"
import { type Database, EventLog } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Stream from "effect/Stream"
import { createHash } from "node:crypto"
import { expect } from "vitest"
import { query, range } from "../helpers.ts"
import { unpack } from "./unpack.ts"

/** The store of format 2, with 3,000 more rows that use every letter and every control character of that format. */
const withEveryAbbreviation = (): string => {
  const data = unpack(2)
  const controls = range(30).filter((code) => code >= 2 && ![9, 10, 13].includes(code))
  query(
    data,
    `WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < 2999)
     INSERT INTO event_rows SELECT seq + n + 1, 1, iif(n % 19 = 18, 'Z0é/rare', char(65 + n % 19) || '0é'), 's_many', '',
       NULL, NULL, NULL, char(${controls.join()}) || '\\u0002 😀' || n FROM numbers, log_head`,
  )
  query(data, "UPDATE log_head SET seq = seq + 3000")
  return data
}

/** Stores of older formats. Each digest is of the events as the release that wrote them reads them. */
export const OLD_LOGS = [
  { name: "format 1", open: () => unpack(1), digest: "9a60452eb0be830d" },
  { name: "format 2", open: () => unpack(2), digest: "d6f9b040485b4613" },
  { name: "format 2 in flight", open: () => unpack("2-in-flight"), digest: "e516951756273d82" },
  { name: "format 2 with every abbreviation", open: withEveryAbbreviation, digest: "87c0bf8d2e7a8892" },
]

/** Opens the log in `store`, checks that the index finds each session's events, and gives the digest of all events. */
export const digestAfterUpgrade = (store: Layer.Layer<Database, EvaError>): Promise<string> =>
  Effect.gen(function* () {
    const { followers } = yield* EventLog
    const entries = yield* Stream.runCollect(followers.stream(0, {}, false))
    const inSessions = entries.filter(({ topic }) => isSessionTopic(topic))
    for (const [stream, own] of Map.groupBy(inSessions, ({ key }) => key))
      expect(yield* Stream.runCollect(followers.stream(0, { stream }, false))).toEqual(own)
    const rows = entries.map(({ seq, time, topic, key, source, json }) => [seq, time, topic, key, source, json])
    return createHash("sha256").update(JSON.stringify(rows)).digest("hex").slice(0, 16)
  }).pipe(Effect.provide(Layer.provide(EventLog.layer, store)), Effect.runPromise)
