import { STORE_FILE } from "@evabus/adapter-sqlite"
import { asGiven, type EvaError, notFound, parseFields, quote } from "@evabus/core"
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

const noStore = (where: string): EvaError => notFound(`There is no store to hold in ${where}.`)

/** Makes a stopped store start held. Use it for a store that was taken back in time by a snapshot or a copy of its files. */
export const holdStore = async (options: HoldOptions): Promise<void> => {
  const { data, database } = parseFields("The argument of holdStore", options, {
    data: asGiven<string>,
    database: asGiven<string | undefined>,
  })
  if (database === undefined && !existsSync(join(data, STORE_FILE))) throw noStore(quote(resolve(data)))
  const hold = Effect.gen(function* () {
    const store = yield* Database
    if (!(yield* store.transaction(markHeld(store, Date.now()))))
      yield* noStore(database === undefined ? quote(resolve(data)) : "that database")
  })
  return Effect.runPromise(Effect.provide(hold, await chooseStore({ data, database, cluster: undefined })))
}
