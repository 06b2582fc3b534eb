import { EventId, RequestId } from "@evabus/core"
import type { Entry } from "@evabus/eventbus"
import * as Schema from "effect/Schema"
import { hash } from "node:crypto"

/** An entry's place in the order in which the run's entries ended, and the time that it did. */
const Ending = Schema.Struct({ order: Schema.Natural, time: Schema.Finite })
export type Ending = typeof Ending.Type

/** What every kind of entry has. */
const common = {
  ended: Schema.optional(Ending),
  /** The name of the step whose code made the call. */
  within: Schema.optional(Schema.String),
}

/** One thing that a run has done, as `journal_entries` stores it. A new kind of entry is a new member here. */
export const JournalEntry = Schema.TaggedUnion({
  Step: {
    /** `failed`: it threw, and the handler went on to another step of the same name. */
    state: Schema.Literals(["started", "done", "failed"]),
    /** Steps of this name were called in an order that a replay cannot repeat. */
    unordered: Schema.optional(Schema.Literal(true)),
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
