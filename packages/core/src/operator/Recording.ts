import type { ReplyPart, Usage } from "../session/Content.ts"
import type { ErrorJson } from "../error/EvaError.ts"
import type { Event } from "../event/Event.ts"
import type { InvokeResponse } from "../calls/Invoke.ts"
import type { Json } from "../parse/Json.ts"
import type { CallResult, JsonObject, SessionData } from "../session/SessionEvent.ts"

/** All that is on record of the failure behind a dead letter. Users keep these in their tests, so its shape must last. */
export interface Recording {
  readonly format: 1
  /** The dead letter's. */
  readonly id: string
  readonly actor: string
  readonly error: ErrorJson
  readonly attempts: number
  readonly time: number
  /** The event, or those of its batch. */
  readonly events: ReadonlyArray<Event>
  /** Absent where the key had none stored. `isCurrent`: the state at the failure was not kept, and this is today's. */
  readonly state?: { readonly version: number; readonly value: Json; readonly isCurrent?: true } | undefined
  /** Finished steps, waits and the rest of the run's journal. */
  readonly journal?: ReadonlyArray<RecordedEntry> | undefined
  /** The steps that threw, and that a retry would run again. The `result` of each is its error. */
  readonly failedSteps?: ReadonlyArray<RecordedEntry> | undefined
  readonly invocations: ReadonlyArray<RecordedInvocation>
  readonly turn?: RecordedTurn | undefined
}

export interface RecordedEntry {
  /** Names an item of a map. Empty for the run's own code. */
  readonly scope: string
  readonly name: string
  readonly entry: JsonObject
  readonly result?: Json | undefined
}

export interface RecordedInvocation {
  readonly request: Event
  readonly responder: string
  readonly replyTo?: string | undefined
  readonly response?: InvokeResponse | undefined
}

/** An agent's failed turn. A line of text stands for each file. */
export interface RecordedTurn {
  /** The session before the turn. */
  readonly before: NonNullable<SessionData["session.created"]["fork"]> & { readonly usage: Usage }
  readonly replies: ReadonlyArray<RecordedReply>
  /** How each model last failed after those replies: with an error, or with an `answer` that was not accepted. */
  readonly failures: ReadonlyArray<{
    readonly model: string
    readonly error: ErrorJson
    readonly answer?: string | undefined
  }>
  /** Each tool call, with the `decision` of whoever was asked. `ran` is false if its code never began. */
  readonly calls: ReadonlyArray<RecordedCall>
  readonly maxOutputTokens?: number | undefined
}

export interface RecordedReply {
  readonly content: ReadonlyArray<ReplyPart>
  readonly finish: "stop" | "length"
  readonly usage: Usage
}

export interface RecordedCall extends Omit<CallResult, "files"> {
  readonly callId: string
  readonly tool: string
  readonly ran: boolean
  readonly decision?: "allow" | "deny" | undefined
  readonly values?: JsonObject | undefined
}
