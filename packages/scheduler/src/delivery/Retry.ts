import {
  asGiven,
  type DurationInput,
  ErrorJson,
  type EvaError,
  parseCount,
  parseFields,
  parseMillis,
  Topic,
} from "@evabus/core"
import * as Schema from "effect/Schema"

export interface RetryOptions {
  /** How many times to try in all. Defaults to 5. */
  readonly attempts?: number | undefined
  /** The wait after the first failure, which doubles with each one. Defaults to 1 second. */
  readonly delay?: DurationInput | undefined
  /** The longest wait. Defaults to 5 minutes, or to `delay` if that is longer. */
  readonly maxDelay?: DurationInput | undefined
}

export interface RetryPolicy {
  readonly attempts: number
  readonly delayMillis: number
  readonly maxDelayMillis: number
}

export const parseRetry = (options: RetryOptions = {}): RetryPolicy => {
  const { attempts, delay, maxDelay } = parseFields("retry", options, {
    attempts: (value) => parseCount("retry.attempts", value ?? 5),
    delay: (value) => parseMillis("retry.delay", value ?? "1 second"),
    maxDelay: asGiven,
  })
  const maxDelayMillis = parseMillis("retry.maxDelay", maxDelay ?? Math.max(delay, 5 * 60_000))
  return { attempts, delayMillis: delay, maxDelayMillis }
}

export type Verdict = { readonly _tag: "Retry"; readonly delayMillis: number } | { readonly _tag: "GiveUp" }

const JITTER = 0.25
const MAX_DOUBLINGS = 40

/** What follows failure number `attempt`. `chance`, from 0 to 1, spreads out those that failed together. */
export const afterFailure = (policy: RetryPolicy, attempt: number, error: EvaError, chance: number): Verdict => {
  if (!error.retryable || attempt >= policy.attempts) return { _tag: "GiveUp" }
  const backoff = policy.delayMillis * 2 ** Math.min(attempt - 1, MAX_DOUBLINGS) * (1 + JITTER * chance)
  const asked = error.context?.["retryAfterMs"]
  const delayMillis = Math.max(Math.min(backoff, policy.maxDelayMillis), typeof asked === "number" ? asked : 0)
  return { _tag: "Retry", delayMillis: Math.ceil(delayMillis) }
}

/** What ends a suspension: the time `until`, or an event on `topic` with `key` that is stored past `after`. */
export const Wake = Schema.Struct({
  /** What `status` says that it waits for. Without one, that is earlier work on its key. */
  reason: Schema.optional(Schema.Literals(["provider", "budget"])),
  until: Schema.optional(Schema.Finite),
  event: Schema.optional(Schema.Struct({ topic: Topic, key: Schema.String, after: Schema.Natural })),
})
export type Wake = typeof Wake.Type

/** An event whose ID is known before it is stored. It must fit `pattern` and `where`, by which it is watched for. */
const ExpectedEvent = Schema.Struct({
  id: Schema.String,
  pattern: Schema.String,
  where: Schema.Record(Schema.String, Schema.Finite),
})
export type ExpectedEvent = typeof ExpectedEvent.Type

/** Why an event, and with it its key, does not run now. */
const Blocker = Schema.TaggedUnion({
  /** `millis` is the length of the wait, which bounds it if the clock was ahead when `until` was worked out. */
  Backoff: {
    until: Schema.Finite,
    millis: Schema.Finite,
    endedBy: Schema.optional(ExpectedEvent),
    error: Schema.optional(ErrorJson),
  },
  /** The event is a dead letter of an actor with `onDead: "hold"`. */
  Held: {},
  Suspended: Wake.fields,
})
export type Blocker = typeof Blocker.Type

/** The history of an unfinished event, as its row in `pending` stores it. */
const RetryState = Schema.Struct({
  failures: Schema.optional(Schema.Natural),
  /** How many starts were stored and never ended, because the process died. */
  crashes: Schema.optional(Schema.Natural),
  /** How the latest start in isolation went: `alone` if nothing else was running, `slow` if it outlasted its turn. */
  isolation: Schema.optional(Schema.Literals(["alone", "slow"])),
  /** Set when a person retried its dead letter, or asked for it again with `eva replay`. */
  origin: Schema.optional(Schema.Literals(["revived", "replayed"])),
  /** The head of the log when a person retried it, which tells that retry from earlier ones. */
  revival: Schema.optional(Schema.Natural),
  blocker: Schema.optional(Blocker),
  /** Set once the event `by` has woken its run on disk. It was the first past `after` to meet a condition. */
  woken: Schema.optional(Schema.Struct({ after: Schema.Natural, by: Schema.Natural })),
})
export type RetryState = typeof RetryState.Type

const decode = Schema.decodeUnknownSync(Schema.fromJsonString(RetryState))

export const decodeRetryState = (text: string | null): RetryState | undefined =>
  text === null ? undefined : decode(text)

/** Whether the event has never been started. A replay counts as new. */
export const isUntried = (retry: RetryState | undefined): boolean =>
  !retry || (retry.origin === "replayed" && Object.keys(retry).length === 1)
