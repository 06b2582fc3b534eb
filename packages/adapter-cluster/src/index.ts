import * as PgClient from "@effect/sql-pg/PgClient"
import { type EvaError, invalid, quote, unavailable } from "@evabus/core"
import { Cluster, type Peers, storageError, TICK } from "@evabus/eventbus"
import * as RunnerAddress from "effect/cluster/RunnerAddress"
import type * as RunnerStorage from "effect/cluster/RunnerStorage"
import * as SqlRunnerStorage from "effect/cluster/SqlRunnerStorage"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as SqlClient from "effect/sql/SqlClient"
import { randomBytes } from "node:crypto"
import { join } from "./Placement.ts"
import { openNotify } from "./Notify.ts"

const TICK_MILLIS = 250
const KEY_BYTES = 32
const MAX_PORT = 65_535

const parseAddress = (text: string): Effect.Effect<RunnerAddress.RunnerAddress, EvaError> => {
  const [, host, port] = /^([\w.-]{1,253}|\[[\da-fA-F:.]+\]):([1-9]\d{0,4})$/u.exec(text) ?? []
  return host && Number(port) <= MAX_PORT
    ? Effect.succeed(RunnerAddress.make(host, Number(port)))
    : Effect.fail(invalid(`A node's address is HOST:PORT, such as 10.0.0.5:7101, and ${quote(text)} is not.`))
}

/** Makes the cluster's tables, once, and gives the key that encrypts the nodes' messages. */
const prepare = Effect.gen(function* () {
  const sql = yield* SqlClient.SqlClient
  // Held by one connection while others do the work: the migrator cannot run inside a transaction.
  const guard = yield* sql.reserve
  yield* Effect.acquireRelease(guard.executeRaw("SELECT pg_advisory_lock(hashtext('evabus cluster'))::text", []), () =>
    Effect.ignore(guard.executeRaw("SELECT pg_advisory_unlock_all()::text", [])),
  )
  yield* Layer.build(SqlRunnerStorage.layerMigrations({}))
  yield* sql`CREATE TABLE IF NOT EXISTS cluster_key (key TEXT NOT NULL)`
  const fresh = randomBytes(KEY_BYTES).toString("hex")
  yield* sql`INSERT INTO cluster_key SELECT ${fresh} WHERE NOT EXISTS (SELECT FROM cluster_key)`
  const [row] = yield* sql<{ key: string }>`SELECT key FROM cluster_key`
  return Buffer.from(row!.key, "hex")
}).pipe(Effect.scoped, Effect.mapError(storageError))

const unlisted = unavailable("The store failed: the cluster's nodes cannot be listed.")

const make = Effect.fnUntraced(function* (self: string) {
  const address = yield* parseAddress(self)
  const sql = yield* SqlClient.SqlClient
  const listeners = new Map<string, Array<(text: string, from: string) => void>>()
  const deliver = (subject: string, text: string, from: string): void =>
    listeners.get(subject)?.forEach((listener) => listener(text, from))

  const send = yield* openNotify(yield* PgClient.PgClient, yield* prepare, ([from, to, subject, text]) => {
    if (from !== self && (to ?? self) === self) deliver(subject, text, from)
  })
  yield* Effect.forkScoped(Effect.forever(Effect.map(Effect.sleep(TICK_MILLIS), () => deliver(TICK, "", self))))

  let storage: RunnerStorage.RunnerStorage["Service"] | undefined
  const peers: Peers = {
    self,
    others: Effect.suspend(() => storage?.getRunners ?? Effect.succeed([])).pipe(
      Effect.map((runners) =>
        runners.map(([{ address }]) => `${address.host}:${address.port}`).filter((node) => node !== self),
      ),
      Effect.mapError(() => unlisted),
    ),
    tell: (subject, text, to) => send([self, to ?? null, subject, text]),
    hear: (subject, listener) => void listeners.set(subject, [...(listeners.get(subject) ?? []), listener]),
    place: (count, hold) =>
      join(address, count, hold).pipe(
        Effect.map((joined) => void (storage = joined)),
        Effect.provideService(SqlClient.SqlClient, sql),
      ),
  }
  return peers
})

/** Makes the runtime a node, named `address`, of the cluster on its PostgreSQL store. */
export const layerCluster = (address: string): Layer.Layer<never, EvaError, PgClient.PgClient | SqlClient.SqlClient> =>
  Layer.effect(Cluster, make(address))
