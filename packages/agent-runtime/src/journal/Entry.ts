import { ErrorJson, EventId, RequestId, TopicPattern } from "@evabus/core"
import type { Entry } from "@evabus/eventbus"
import * as Schema from "effect/Schema"
import { hash } from "node:crypto"
import { Origin } from "./Origin.ts"

/** An entry's place in the order in which the run's entries ended, and the time that it did. */
const Ending = Schema.Struct({ order: Schema.Natural, time: Schema.Finite })
export type Ending = typeof Ending.Type

/** What every kind of entry has. */
const common = {
  ended: Schema.optional(Ending),
  /** The name of the step whose code made the call. */
  within: Schema.optional(Schema.String),
  /** Known only for a call whose turn may have depended on timing. */
  origin: Schema.optional(Origin),
}

const Condition = Schema.Struct({
  pattern: TopicPattern,
  tenant: Schema.optional(Schema.NullOr(Schema.String)),
  key: Schema.optional(Schema.String),
  where: Schema.optional(Schema.JsonObject),
})

/** Set while nothing awaits the entry, as after it has lost a race. */
const isIdle = Schema.optional(Schema.Boolean)

/** The names of the entries whose failures the next attempt tries again. */
const reopen = Schema.optional(Schema.Array(Schema.String))

/** The ending that an entry had before it was undone. It has the same when it is redone, since the later entries stand. */
const place = Schema.optional(Ending)

/** One thing that a run has done, as `journal_entries` stores it. A new kind of entry is a new member here. */
export const JournalEntry = Schema.TaggedUnion({
  Step: {
    /** `failed`: it threw, in a workflow or in a handler that went on to another step of the same name. */
    state: Schema.Literals(["started", "done", "failed"]),
    /** Set on a started step that may be cut off and run again. */
    idempotent: Schema.optional(Schema.Literal(true)),
    /** For a started step that an Effect can interrupt: the `order` of the last ending that the code had been told of. */
    after: Schema.optional(Schema.Natural),
    /** For a finished step that has an `undo`: its place among those of the whole run. */
    undo: Schema.optional(Schema.Natural),
    ...common,
  },
  /** Its response is in the log. */
  Invocation: {
    /** The ID of the request's event. */
    request: EventId,
    requestId: RequestId,
    /** The `name` that the handler gave it, or else its topic and key. */
    series: Schema.String,
    /** A hash of its topic, key, input and `replyTo`. */
    input: Schema.String,
    /** The `revival` of the last attempt that made this call. Each retry by a person tries a failed call once more. */
    revival: Schema.optional(Schema.Natural),
    /** A workflow's code aborted it on its way out with another call's error, so the retry sends a new request. */
    isInterrupted: Schema.optional(Schema.Boolean),
    ...common,
  },
  /** The origin of an entry that was taken off the record. It keeps its name, and so its idempotency key, from other branches. */
  Removed: common,
  /** No run reads it. Its result is a dead letter's `Postmortem`. */
  Postmortem: common,
  // The rest are a workflow's.
  Sleep: { until: Schema.Finite, isIdle, ...common },
  /** Its result is the event that it took. It has timed out if it has ended without one. */
  Wait: {
    condition: Condition,
    /** Whether it passes over events that do not fit a typed topic. */
    isTyped: Schema.Boolean,
    until: Schema.optional(Schema.Finite),
    /** The head of the log when it began. */
    head: Schema.Natural,
    /** The run has taken every event up to this `seq` that meets the condition. */
    searched: Schema.optional(Schema.Natural),
    taken: Schema.optional(Schema.Natural),
    isIdle,
    ...common,
  },
  Emit: {
    /** It came in or after a step that was undone. Redoing that step may change its payload, and it is then a new emit. */
    isStale: Schema.optional(Schema.Literal(true)),
    topic: Schema.String,
    key: Schema.String,
    /** A hash of its payload. */
    input: Schema.String,
    /** The `order` of the ending that the code had last been told of. */
    after: Schema.Natural,
    ...common,
  },
  /** Its items are the entries of a scope of its own, and each item that is under way has a scope too. */
  Map: {
    total: Schema.Natural,
    input: Schema.String,
    /** How many items had failed when their outcomes were taken off the record for a retry. */
    failed: Schema.optional(Schema.Natural),
    place,
    ...common,
  },
  /** The outcome of a map's item. Its result is the output or the error. */
  Item: {
    state: Schema.Literals(["done", "failed"]),
    /** Whether it has a step with an `undo`, for which its journal is kept. */
    hasUndo: Schema.optional(Schema.Literal(true)),
    /** The events that its waits took. */
    taken: Schema.optional(Schema.Array(Schema.Natural)),
    reopen,
    ...common,
  },
  /** How often a step has been undone, which goes into its idempotency key. */
  Undone: { count: Schema.Natural, place, ...common },
  /** What is known of the run as a whole. Its result is the payload of its latest restart. */
  Run: {
    /** The `revival` under which `overlap` let it begin, or 0. */
    admitted: Schema.optional(Schema.Natural),
    /** The `seq` of the run that it waits for before it begins. */
    behind: Schema.optional(Schema.Natural),
    /** Set while its steps are being undone. */
    undoing: Schema.optional(
      Schema.Struct({
        error: ErrorJson,
        reopen,
        hasFailed: Schema.optional(Schema.Boolean),
        isCleanup: Schema.optional(Schema.Boolean),
      }),
    ),
    restart: Schema.optional(
      Schema.Struct({
        count: Schema.Natural,
        time: Schema.Finite,
        /** What it took before: single events, and for some conditions, every event up to a `seq`. */
        taken: Schema.Array(Schema.Natural),
        searched: Schema.Array(Schema.Struct({ condition: Condition, isTyped: Schema.Boolean, seq: Schema.Natural })),
      }),
    ),
    ...common,
  },
})
export type JournalEntry = typeof JournalEntry.Type

export type EntryOfKind<Kind extends JournalEntry["_tag"]> = Extract<JournalEntry, { _tag: Kind }>

/** The entry that marks a journal from format 2, which did not name an inner step after its outer one. */
export const PLAIN_NAMES = "eva:plain names"

/** A short ID that is always the same for the same `parts`, and for no others. */
export const derivedId = (...parts: ReadonlyArray<string | number>): string =>
  hash("sha256", JSON.stringify(parts)).slice(0, 32)

/** Names one thing that a subscription does about an event. The time tells the event from one of another store. */
export const operationId = (subscription: string, { seq, time }: Entry, name: string): string =>
  derivedId(subscription, seq, time, name)
