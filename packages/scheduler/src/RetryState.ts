import { Topic } from "@evabus/core"
import * as Schema from "effect/Schema"

/** What ends a suspension: the time `until`, or an event on `topic` with `key` that is stored past `after`. */
export const Wake = Schema.Struct({
  until: Schema.optional(Schema.Finite),
  event: Schema.optional(Schema.Struct({ topic: Topic, key: Schema.String, after: Schema.Natural })),
})
export type Wake = typeof Wake.Type

/** Why an event, and with it its key, does not run now. */
const Blocker = Schema.TaggedUnion({
  /** `millis` is the length of the wait, which bounds it if the clock was ahead when `until` was worked out. */
  Backoff: { until: Schema.Finite, millis: Schema.Finite },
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
  blocker: Schema.optional(Blocker),
})
export type RetryState = typeof RetryState.Type

const decode = Schema.decodeUnknownSync(Schema.fromJsonString(RetryState))

export const decodeRetryState = (text: string | null): RetryState | undefined =>
  text === null ? undefined : decode(text)

/** Whether the event has never been started. A replay counts as new. */
export const isUntried = (retry: RetryState | undefined): boolean =>
  !retry || (retry.origin === "replayed" && Object.keys(retry).length === 1)
