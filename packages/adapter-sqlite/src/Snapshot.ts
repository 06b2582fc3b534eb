// Reads of one snapshot keep the WAL from being emptied. Those of evabus itself give up long before it reaches its bound.
import { conflict, EvaError } from "@evabus/core"
import * as Effect from "effect/Effect"
import { statSync } from "node:fs"
import { backup, DatabaseSync } from "node:sqlite"
import { BUSY_MILLIS, MAX_WAL_BYTES } from "./Disk.ts"

/** Gives the function that says whether a read of the store at `path`, which begins now, must give up. */
export const watchWal = (path: string, maxWalBytes: number = MAX_WAL_BYTES): (() => boolean) => {
  const size = (): number => statSync(`${path}-wal`, { throwIfNoEntry: false })?.size ?? 0
  // Litestream stops commits to empty a WAL of about half the bound.
  const most = Math.max(maxWalBytes / 3, size())
  return () => size() > most
}

/** Copies one snapshot of the store at `path`. A copy that follows commits would start over whenever Litestream writes. */
export const copySnapshot = (path: string, to: string, maxWalBytes: number): Effect.Effect<void, EvaError> =>
  Effect.tryPromise({
    async try(signal) {
      const mustGiveUp = watchWal(path, maxWalBytes)
      using store = new DatabaseSync(path, { readOnly: true, timeout: BUSY_MILLIS })
      store.exec("BEGIN; SELECT 1 FROM sqlite_schema LIMIT 1")
      await backup(store, to, {
        progress() {
          signal.throwIfAborted()
          if (mustGiveUp())
            throw conflict('The store changes too fast to be copied beside Litestream. Use "litestream restore -o".')
        },
      })
    },
    catch: EvaError.from,
  })
