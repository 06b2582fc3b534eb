export { deadLetter, deadLetterId, parseDeadLetterId } from "./delivery/DeadLetter.ts"
export { Rpc } from "./cluster/Rpc.ts"
export { Subscriptions } from "./Subscriptions.ts"
export type { Batching } from "./flow/Batching.ts"
export { RateLimit } from "./flow/Limits.ts"
export { DEFAULT_LOOP_LIMITS, FREE_HOPS } from "./flow/LoopGuard.ts"
export { afterFailure, type ExpectedEvent, parseRetry, type RetryOptions, type RetryPolicy } from "./delivery/Retry.ts"
export * from "./time/Schedule.ts"
export { type Plan, Scheduler, type SchedulerServices } from "./Scheduler.ts"
export type * from "./Subscriber.ts"
export { Timers } from "./time/Timers.ts"
export { Executor, MaxSleepMillis, randomId, Redaction } from "./time/Executor.ts"
export { hashKey } from "./cluster/Partitions.ts"
export type { Instance, Wait } from "./flow/Waits.ts"
export { overdueSchedules, runNow } from "./time/Timetable.ts"
export type { Backlog } from "./operator/Status.ts"
export { heldSince, markHeld, possibleRenames } from "./operator/Pauses.ts"
export { canonicalJson, type Condition, meets } from "./wake/Conditions.ts"
export type { Neighbours, UnfinishedRun } from "./operator/Unfinished.ts"
export { bulkRows, countDone, type StoredBulkAction } from "./operator/BulkRows.ts"
export {
  entriesAt,
  expectSpan,
  filterParsers,
  type LetterRef,
  parseDeadLetterFilter,
} from "./operator/DeadLetterQueries.ts"
export { noDeadLetter, type Retried } from "./operator/DeadLetters.ts"
export { errorPattern } from "./operator/ErrorGroup.ts"
