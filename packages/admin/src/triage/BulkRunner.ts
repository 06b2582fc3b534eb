import { Generation, makeManyRuns } from "@evabus/agent-runtime"
import type { EvaError } from "@evabus/core"
import { EventLog, TICK, writing } from "@evabus/eventbus"
import {
  bulkRows,
  Executor,
  type LetterRef,
  type Retried,
  type StoredBulkAction,
  Subscriptions,
} from "@evabus/scheduler"
import * as Arr from "effect/Array"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import type * as Scope from "effect/Scope"
import * as Semaphore from "effect/Semaphore"

/** Each page is one commit, so this bounds how long a publisher waits behind it. */
const PAGE = 128
/** Retries stay about this far ahead of their handlers. Otherwise all would be in the backlog at once, and could not be stopped. */
const MAX_AHEAD = 512
const POLL_MILLIS = 10
/** Retries that wait longer than this, as behind a parked session, no longer hold the others back. */
const MAX_STALL_MILLIS = 5000
const RETRY_MILLIS = 1000

/** Does one page of an action, and says whether there may be more. */
type Step = Effect.Effect<boolean, EvaError>

/**
 * Carries out the stored bulk actions, on the leader and until the scope closes. It keeps no position in the store: what
 * is done no longer matches. Gives the function that has it look for new ones.
 */
export const openBulkRunner: Effect.Effect<
  () => void,
  never,
  EventLog | Executor | Subscriptions | Generation | Scope.Scope
> = Effect.gen(function* () {
  const [log, { now }, generation] = yield* Effect.all([EventLog, Executor, Generation])
  const { deadLetters, steering, held, isLeader, isClosing } = yield* Subscriptions
  const [rows, runs] = [bulkRows(log.database), yield* makeManyRuns]
  const { wakeUp, turns } = yield* generation.share("bulk actions", () => {
    const latch = Latch.makeUnsafe(true)
    // Another node may have stored an action, or have left one to this node.
    log.peers.hear(TICK, () => latch.openUnsafe())
    return { wakeUp: latch, turns: Semaphore.makeUnsafe(1) }
  })

  const stepOverLetters = ({ id, filter, asOf }: StoredBulkAction, decision: "retry" | "drop"): Step => {
    let after: LetterRef = [0, ""]
    let ahead: ReadonlyArray<Retried> = []
    let movedAt = now()
    return Effect.gen(function* () {
      if (ahead.length >= MAX_AHEAD) {
        // Whoever pauses an actor first wants all of its letters in line before it goes on.
        const paused = yield* steering.paused
        ahead = (yield* deadLetters.stillPending(ahead)).filter(([name]) => !paused.has(name))
        if (ahead.length >= MAX_AHEAD && now() - movedAt < MAX_STALL_MILLIS)
          return yield* Effect.as(Effect.sleep(POLL_MILLIS), true)
        if (ahead.length >= MAX_AHEAD) ahead = ahead.slice(PAGE)
      }
      const chosen = { ...filter, outcomeUnknown: filter.outcomeUnknown ?? false }
      const page = yield* deadLetters.next(chosen, asOf, after, PAGE)
      if (page.length === 0) return false
      const resolved = yield* deadLetters.resolveAll(page, decision, { id, asOf })
      if (decision === "retry") ahead = [...ahead, ...resolved]
      ;[after, movedAt] = [page.at(-1)!, now()]
      return true
    })
  }

  const stepOverRuns = ({ id, filter, asOf }: StoredBulkAction): Step => {
    let pages: ReadonlyArray<Parameters<typeof runs.cancel>[0]> | undefined
    return Effect.gen(function* () {
      pages ??= Arr.chunksOf(yield* runs.find(filter, asOf), PAGE)
      if (!pages[0]) return false
      yield* runs.cancel(pages[0], id)
      pages = pages.slice(1)
      return true
    })
  }

  let steps = new Map<string, Step>()
  const mayWork = (): boolean => generation.isCurrent() && isLeader() && !isClosing()

  /** Gives each running action one page, and says whether there was any. */
  const round = Effect.gen(function* () {
    const running = mayWork() ? yield* rows.running : []
    const stepOf = (each: StoredBulkAction): Step =>
      steps.get(each.id) ?? (each.action === "cancel" ? stepOverRuns(each) : stepOverLetters(each, each.action))
    steps = new Map(running.map((each) => [each.id, stepOf(each)]))
    if (running.length > 0 && held()) return yield* Effect.as(Effect.sleep(RETRY_MILLIS), true)
    for (const { id, error } of running) {
      const outcome = yield* Effect.result(steps.get(id)!)
      const message = outcome._tag === "Failure" ? outcome.failure.message : undefined
      if (outcome._tag === "Success" && !outcome.success) yield* log.commit(writing(rows.end(id, "done", now())))
      else if (message !== error) yield* log.commit(writing(rows.noteError(id, message ?? null)))
      if (message !== undefined) yield* Effect.sleep(RETRY_MILLIS)
    }
    return running.length > 0
  }).pipe(Effect.catch(({ retryable }) => Effect.as(Effect.sleep(RETRY_MILLIS), retryable)))

  const loop = Effect.gen(function* () {
    yield* generation.started
    // The generation before may have left actions unfinished.
    for (yield* wakeUp.open; generation.isCurrent(); yield* wakeUp.await) {
      yield* wakeUp.close
      while (yield* turns.withPermit(round)) yield* Effect.yieldNow
      if (!generation.isCurrent()) yield* wakeUp.open
    }
  })
  yield* Effect.forkScoped(loop)
  return () => void wakeUp.openUnsafe()
})
