import { EvaError } from "@evabus/core"
import { damageError } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import type * as Scope from "effect/Scope"
import * as Semaphore from "effect/Semaphore"
import { once } from "node:events"
import { open } from "node:fs/promises"
import { DatabaseSync } from "node:sqlite"
import { setTimeout as sleep } from "node:timers/promises"
import type { Reserve } from "./Connections.ts"
import { program } from "./integrity-worker.program.ts"
import type { WriteThread } from "./WriteThread.ts"
import { startSqliteWorker } from "./SqliteWorker.ts"

/** Node gives up a backup whose first step meets a transaction, so that step gets the connection to itself. */
const FIRST_STEP_MILLIS = 5
const FIRST_STEP_TRIES = 10
const FLUSH_MILLIS = 20

/** The last step syncs the copy while it holds the connection. Syncing as the copy grows keeps that step short. */
const keepFlushed = (path: string): Effect.Effect<never> =>
  Effect.acquireUseRelease(
    Effect.promise(() => open(path, "r+")),
    (file) => Effect.forever(Effect.promise(() => sleep(FLUSH_MILLIS).then(() => file.datasync().catch(() => {})))),
    (file) => Effect.promise(() => file.close()),
  )

/** Copies the store into an empty file a few pages at a time, between commits, each of which reaches the copy too. */
export const makeCopier = Effect.fnUntraced(function* (
  reserve: Reserve,
  thread: WriteThread,
): Effect.fn.Return<(path: string) => Effect.Effect<void, EvaError>, never, Scope.Scope> {
  const turn = yield* Semaphore.make(1)
  // The connection must outlast a step that is running on another thread.
  yield* Effect.addFinalizer(() => turn.take(1))
  const begin = (path: string) =>
    Effect.gen(function* () {
      const copying = yield* Effect.forkDetach(thread.copyTo(path), { startImmediately: true })
      yield* Effect.promise(() => sleep(FIRST_STEP_MILLIS))
      return copying
    })
  return (path) =>
    reserve(() => begin(path)).pipe(
      Effect.flatMap(Fiber.join),
      Effect.retry({ times: FIRST_STEP_TRIES }),
      Semaphore.withPermit(turn),
      Effect.uninterruptible,
      Effect.raceFirst(keepFlushed(path)),
    )
})

/** Pages are copied unread, so a copy of a damaged store would pass for a good one. */
export const expectUndamaged = (copy: string): Effect.Effect<void, EvaError> =>
  Effect.flatMap(Effect.tryPromise({ try: () => findDamage(copy), catch: EvaError.from }), ([damage]) =>
    damage ? Effect.fail(damageError(damage.replaceAll("\n", " "))) : Effect.void,
  )

/** Makes a copy that nobody has open into one plain file, which can be read on read-only media. Gives its head. */
export const sealCopy = (path: string): number => {
  using copy = new DatabaseSync(path)
  copy.exec("PRAGMA journal_mode = DELETE")
  return Number(copy.prepare("SELECT seq FROM log_head").get()?.["seq"])
}

/** What SQLite finds wrong in a file that nobody has open. It reads every page, on a thread of its own. */
export const findDamage = async (path: string): Promise<ReadonlyArray<string>> => {
  const worker = startSqliteWorker(program, path)
  return (await once(worker, "message"))[0]
}
