import * as Effect from "effect/Effect"
import * as Semaphore from "effect/Semaphore"
import { getHeapStatistics } from "node:v8"
import type { Work } from "../run/Work.ts"

/** A call holds several copies of its files, as base64 and as JSON, until its reply has ended. */
const BUDGET_BYTES = Math.floor(Math.min(getHeapStatistics().heap_size_limit / 16, 128 * 1024 * 1024))
/** A call with no more than this never waits. A long history without files is as large. */
const SMALL_BYTES = 512 * 1024

// The budget belongs to the process, as its memory does.
const budget = Semaphore.makeUnsafe(BUDGET_BYTES)
/** Only the first in line waits for the budget, so that small calls cannot keep a large one out. */
const line = Semaphore.makeUnsafe(1)

/**
 * Makes `call` once there is memory for `bytes` of files. A call with more than the whole budget runs alone. Undefined
 * if the runtime begins to stop first.
 */
export const withFileMemory = async <A>(work: Work, bytes: number, call: () => Promise<A>): Promise<A | undefined> => {
  if (bytes <= SMALL_BYTES) return call()
  const share = Math.min(bytes, BUDGET_BYTES)
  let isHeld = false
  const take = Effect.uninterruptibleMask((restore) => Effect.map(restore(budget.take(share)), () => (isHeld = true)))
  work.delivery.waiting()
  await Effect.runPromiseExit(line.withPermit(take), { signal: AbortSignal.any([work.signal, work.draining]) })
  try {
    work.signal.throwIfAborted()
    return isHeld ? await call() : undefined
  } finally {
    if (isHeld) Effect.runSync(budget.release(share))
  }
}
