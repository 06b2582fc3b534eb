import { type EvaError, keyOfInstance, type RunDetails, tenantOfInstance } from "@evabus/core"
import type { Log } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Semaphore from "effect/Semaphore"
import { STATES } from "../Tables.ts"
import { FIRST_ENDED, type Runs } from "../workflow/Runs.ts"

const MAX_STATES_PER_READ = 256
const MAX_RUN_READS_AT_ONCE = 4

type Run = Executor["Service"]["run"]

interface StateRead {
  readonly id: string
  readonly resolve: (stored: string | null) => void
  readonly reject: (error: unknown) => void
}

/** Gives a state's synced text by its ID. All who ask in one turn share a statement. */
export const stateReader = ({ keyValue }: Log, run: Run): ((id: string) => Promise<string | null>) => {
  const waiting: Array<StateRead> = []
  let isReading = false
  const readAll = async (): Promise<void> => {
    while (waiting.length > 0) {
      const reads = waiting.splice(0, MAX_STATES_PER_READ)
      const ids = reads.map(({ id }) => id)
      await run(keyValue.read(STATES, ids, "synced")).then(
        (values) => reads.forEach(({ resolve }, index) => resolve(values[index] ?? null)),
        (error: unknown) => reads.forEach(({ reject }) => reject(error)),
      )
    }
    isReading = false
  }
  return (id) =>
    new Promise((resolve, reject) => {
      waiting.push({ id, resolve, reject })
      if (!isReading) queueMicrotask(() => void readAll())
      isReading = true
    })
}

/** An instance's newest unfinished run, or else the one that ended last, or null. */
export const currentRun = Effect.fnUntraced(function* (
  runs: Runs["Service"],
  workflow: string,
  instance: string,
): Effect.fn.Return<RunDetails | null, EvaError> {
  const query = { workflow, key: keyOfInstance(instance), tenant: tenantOfInstance(instance), limit: 1 }
  const [first] = (yield* runs.list(query)).items
  if (!first) return null
  // Dead letters are listed before all runs that have ended, however old they are.
  const [ended] = first.status === "failed" ? (yield* runs.list({ ...query, after: FIRST_ENDED })).items : []
  return yield* runs.get(ended && ended.endedAt! >= first.endedAt! ? ended.id : first.id)
})

export type RunReader = (
  subject: string,
  read: Effect.Effect<RunDetails | null, EvaError>,
) => Promise<RunDetails | null>

/** Makes a few reads of runs at a time. Those for one subject that have not begun are made once. */
export const runReader = (run: Run): RunReader => {
  const places = Semaphore.makeUnsafe(MAX_RUN_READS_AT_ONCE)
  const waiting = new Map<string, Promise<RunDetails | null>>()
  return (subject, read) => {
    const begin = Effect.suspend(() => (waiting.delete(subject), read))
    if (!waiting.has(subject)) waiting.set(subject, run(Effect.andThen(Effect.yieldNow, places.withPermit(begin))))
    return waiting.get(subject)!
  }
}
