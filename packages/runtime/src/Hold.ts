import { STORE_FILE } from "@evabus/adapter-sqlite"
import { EvaError, expectKeys, quote } from "@evabus/core"
import { Database } from "@evabus/eventbus"
import { markHeld } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { existsSync } from "node:fs"
import { join, resolve } from "node:path"
import { chooseStore } from "./Store.ts"

export interface HoldOptions {
  /** The data folder of a runtime that is not running. */
  readonly data: string
  /** The URL of its PostgreSQL database, if it has one. */
  readonly database?: string | undefined
}

const noStore = (where: string): EvaError =>
  new EvaError({ kind: "not_found", message: `There is no store to hold in ${where}.` })

/** Makes a stopped store start held. It is for one that was taken back in time by a snapshot or a copy of its files. */
export const holdStore = async (options: HoldOptions): Promise<void> => {
  expectKeys("The argument of holdStore", options, ["data", "database"])
  const { data, database } = options
  if (database === undefined && !existsSync(join(data, STORE_FILE))) throw noStore(quote(resolve(data)))
  const hold = Effect.gen(function* () {
    const store = yield* Database
    if (database !== undefined && (yield* store.rows("SELECT 1 WHERE to_regclass('pauses') IS NULL")).length > 0)
      return yield* noStore("that database")
    return yield* store.transaction(markHeld(store, Date.now()))
  })
  return Effect.runPromise(Effect.provide(hold, await chooseStore({ data, database, cluster: undefined })))
}
