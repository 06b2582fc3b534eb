import * as Predicate from "effect/Predicate"
import type { ReplyPart, StoredFile, StoredPart, Usage } from "./Content.ts"
import type { ErrorJson } from "../error/EvaError.ts"
import type { InputRequestId } from "../identity/Id.ts"
import type { Json } from "../parse/Json.ts"
import type { Principal } from "../identity/Principal.ts"
import type { Omissions, Recovery } from "./Recovery.ts"

export type JsonObject = { readonly [name: string]: Json }

export type StopReason = "final" | "cancelled" | "limit" | "error"

/** `unknown`: the tool was cut off, and may or may not have had its effect. */
export type CallStatus = "ok" | "error" | "denied" | "cancelled" | "unknown"

export interface CallResult {
  readonly status: CallStatus
  /** What the tool returned, unless that was too large to keep. */
  readonly output?: Json
  /** What the model is told, where that is not simply `output`. */
  readonly text?: string
  /** What the tool attached. */
  readonly files?: ReadonlyArray<StoredFile>
}

/** One entry of a conversation. */
export type Message =
  | {
      readonly role: "user"
      readonly content: ReadonlyArray<StoredPart>
      /** Who wrote it, where that is not the session's owner. */
      readonly speaker?: Pick<Principal, "id" | "name">
    }
  | { readonly role: "assistant"; readonly model: string; readonly content: ReadonlyArray<ReplyPart> }
  | {
      readonly role: "tool"
      /** `parsed` is what the tool was given, where that is not the model's arguments as they stand. */
      readonly results: ReadonlyArray<
        CallResult & { readonly callId: string; readonly tool: string; readonly parsed?: Json }
      >
    }

/** A summary that stands, for the model, in place of the messages before index `keptFrom`. */
export interface Compaction {
  readonly summary: string
  readonly keptFrom: number
}

/** The call in another session that a subagent's session answers. */
export interface ParentCall {
  readonly sessionId: string
  readonly agent: string
  readonly callId: string
  /** 1 for a child of a session that has no parent. */
  readonly depth: number
  /** The topmost session, if its turn cannot end before this one answers. */
  readonly root?: RootSession | undefined
  /** The topmost session, whose budgets pay for this one. Absent where that is the parent. */
  readonly top?: { readonly sessionId: string; readonly agent: string } | undefined
}

/** A session that has no parent. */
export interface RootSession {
  readonly sessionId: string
  readonly agent: string
  readonly key?: string | undefined
}

/** The local editor that a session works for. */
export interface Editor {
  /** Names the file in the data folder that holds its MCP servers while it is open. */
  readonly id: string
  /** The session's workspace, on the host. */
  readonly folder: string
}

/** Something that only a person can settle. */
export interface InputRequest {
  readonly requestId: InputRequestId
  readonly kind: "approval" | "question"
  readonly callId: string
  readonly tool: string
  /** What `execute` will get, with the schema's defaults and transformations applied. */
  readonly input: Json
  /** Why an approval is needed, or the question itself. */
  readonly prompt: string
  /** Suggested answers to a question. */
  readonly options?: ReadonlyArray<string>
  /** The tool was cut off in an earlier run. Allowing runs it again. */
  readonly outcomeUnknown?: true
  /** When an approval is denied by itself, in milliseconds since 1970. */
  readonly expiresAt?: number
  /** Where a subagent asks: its session, and its own ID for the request. */
  readonly via?: { readonly sessionId: string; readonly requestId: string }
}

export interface InputResolution {
  readonly requestId: string
  /** `cancelled`: the turn ended before anyone answered. */
  readonly decision?: "allow" | "deny" | "cancelled"
  readonly answer?: string
  /** The ID of the A2A message that gave the answer, so that a repeat of it answers no later question. */
  readonly messageId?: string | undefined
  /** A principal's ID, or `eva` for a time-out or a cancellation. */
  readonly by: string
}

/** A failed turn of a session that has ended, as another session needs it to go on. */
export interface CarriedTurn {
  /** The `seq` of each event that the turn had taken, and whose dead letter has not been retried. */
  readonly events: ReadonlyArray<number>
  readonly messages: ReadonlyArray<Message>
  readonly uncertain: ReadonlyArray<{ readonly tool: string; readonly input?: Json }>
  readonly answer?: Json | undefined
}

/** The conversation as it was before an earlier message, which an edit or a regeneration replaces. */
export interface Rewind {
  /** The `seq` of that message. */
  readonly message: number
  /** How many turns the session has had. If another comes first, the indexes here are stale, and nothing is rewound. */
  readonly turns: number
  /** How many messages stay. */
  readonly keep: number
  /** The messages that follow those again. They have been summarised since, so a snapshot may lack them. */
  readonly restored?: ReadonlyArray<Message>
  readonly compaction?: Compaction | undefined
  readonly omitted?: Omissions | undefined
  readonly values: JsonObject
}

/** The hashes under which the parts of a request that are not its conversation are stored. */
export interface PromptIds {
  readonly instructions: ReadonlyArray<string>
  /** The tool list, with the request's settings. */
  readonly tools: string
}

/** The queued messages that a turn takes. */
interface Taking {
  readonly messages: ReadonlyArray<string>
  /** The ID of their `principal`, or null if they are the owner's. A message's ID is unique only for its sender. */
  readonly sender?: string | null
}

/** What is fixed when a session is created. */
export type SessionOrigin = {
  readonly agent: string
  readonly owner: Principal
  readonly tenant?: string | undefined
  /** The key or address that leads to this session. */
  readonly key?: string
  /** The ID under which its owner has it in `useChat`. */
  readonly chat?: string
  readonly parent?: ParentCall
  /** The session whose sandbox this one shares. */
  readonly workspace?: string
  readonly editor?: Editor
  /** An event without a key began it, so it ends once it has answered that event. */
  readonly singleUse?: true
}

/** The `data` of each type of session event. */
export interface SessionData {
  "session.created": SessionOrigin & {
    readonly fork?: {
      readonly sessionId: string
      readonly turn: number
      readonly messages: ReadonlyArray<Message>
      readonly compaction?: Compaction
      readonly omitted?: Omissions
      readonly values: JsonObject
      readonly uncertain: ReadonlyArray<{ readonly tool: string; readonly input?: Json }>
    }
  }
  /** Queued until a turn takes it. */
  "user.message": {
    readonly id: string
    readonly text: string
    /** The whole message, where it has more than text. */
    readonly content?: ReadonlyArray<StoredPart>
    /** Its sender, with the roles that they had then. Where it is absent, the sender is the session's owner. */
    readonly principal?: Principal
    /** The event on the bus that it was made from. */
    readonly event?: { readonly seq: number; readonly id: string; readonly topic: string }
    readonly outputSchema?: JsonObject
    /** Code asks for this one call, and no model takes part. */
    readonly call?: { readonly tool: string; readonly input: Json }
    /** Its turn only summarises the history, and the message does not join the conversation. */
    readonly compact?: true
    readonly turnPolicy?: TurnPolicy
    readonly rewind?: Rewind
    /**
     * The dead letter of `event` was retried, so its failed turn goes on. `text` is then no request, but a note that the
     * model is shown if it has replied in other turns since.
     */
    readonly retry?: { readonly carried?: CarriedTurn }
  }
  /** `messages` are the IDs of those that it takes from the front of the queue. */
  "turn.started": Taking & { readonly turn: number }
  "turn.steered": Taking
  /** A request is about to go out, made of the first `messages` messages. `tokens` is an estimate. */
  "context.built": {
    readonly model: string
    readonly messages: number
    readonly tokens: number
    /** What each `defineDynamic` chose for this step, where it chose anew, and which notes were recalled. */
    readonly choices?: { readonly [slot: string]: string | null }
    /** Absent where it is the same as for the session's last request. */
    readonly prompt?: PromptIds
    /** The output limit that a budget has set for this request. */
    readonly maxOutputTokens?: number
  }
  "model.delta": { readonly text: string }
  "reasoning.delta": { readonly text: string }
  /** The deltas since `context.built` are void. `usage` is there if the model did reply, and its reply was refused. */
  "model.retried": {
    readonly model: string
    readonly error: ErrorJson
    readonly delayMs: number
    readonly usage?: Usage
    /** How the next attempt is made. Absent where a restart cut the reply off, which changes nothing about that. */
    readonly recovery?: Recovery
    /** The reply met this output limit, which a budget had set. The next attempt gets a higher one. */
    readonly cutOffAt?: number
  }
  /** The provider has answered a minimal request, so its failures may have to do with this session's request. */
  "model.checked": { readonly model: string; readonly usage: Usage }
  /** The step waits: its provider is `unavailable` or has `throttled` its callers, or a `rate` or a `budget` is used up. */
  "model.waiting": {
    readonly model: string
    readonly reason: "unavailable" | "throttled" | "rate" | "budget"
    /** Which budget, and the least that the call needs of it. `resetsAt` is absent where only the operator can help. */
    readonly budget?: {
      readonly by?: "tenant" | "agent" | "session"
      readonly per?: string
      readonly needsUsd: number
      readonly resetsAt?: number
    }
    /** The call whose web search waits. It runs again when the budget has room. */
    readonly callId?: string
    /** When the wait began, in milliseconds since 1970. */
    readonly since: number
  }
  "message.completed": {
    readonly text: string
    /** The whole reply, where it has more than text. */
    readonly content?: ReadonlyArray<ReplyPart>
    readonly usage: Usage
    /** The output limit ended it, so it is not the whole answer. */
    readonly cutOff?: true
  }
  /** `input` is absent where the model's arguments were not JSON. */
  "actions.requested": {
    readonly calls: ReadonlyArray<{ readonly callId: string; readonly tool: string; readonly input?: Json }>
  }
  /** `input` is what `execute` will get. It is absent where that is the model's arguments as they stand. */
  "permission.requested": { readonly callId: string; readonly tool: string; readonly input?: Json }
  /** `by` is `policy`, a principal's ID, or `eva` for a time-out. */
  "permission.resolved": {
    readonly callId: string
    readonly tool: string
    readonly decision: "allow" | "deny"
    readonly by: string
    readonly reason?: string
  }
  "tool.started": { readonly callId: string; readonly tool: string }
  "tool.waiting": WorkflowWait & { readonly callId: string; readonly tool: string }
  "tool.woken": { readonly callId: string; readonly tool: string }
  /** `values` are the `defineState` values that the call changed, and `usage` is what its own model calls took. */
  "action.result": CallResult & {
    readonly callId: string
    readonly tool: string
    readonly values?: JsonObject
    readonly usage?: Usage
  }
  "input.requested": InputRequest
  "input.resolved": InputResolution
  "authorization.required": { readonly callId: string; readonly connection: string; readonly url: string }
  "authorization.completed": { readonly callId: string; readonly connection: string }
  "subagent.called": {
    readonly callId: string
    readonly agent: string
    readonly sessionId: string
    readonly background?: true
  }
  "subagent.completed": { readonly sessionId: string; readonly usage: Usage }
  /** A summary on `trial` is a recovery from a failed call. It lasts only if the model then answers. */
  "context.compacted": Compaction & {
    readonly usage: Usage
    readonly trial?: true
    /** The hash under which the request for the summary is stored. */
    readonly request?: string
  }
  /** `output` is the answer as JSON, where an `outputSchema` asked for that. */
  "turn.completed": {
    readonly turn: number
    readonly stopReason: StopReason
    readonly output?: Json
    readonly error?: ErrorJson
    /** Of a last reply that was refused. */
    readonly usage?: Usage
    /** What the whole turn cost in US dollars, with the subagents that ended during it. Absent where that is nothing. */
    readonly usd?: number
  }
  "session.waiting": { readonly reason: "idle" | "parked" }
  /** `expired`: it ended for being idle. A message that was on its way at that moment opens it again, and is answered. */
  "session.completed": { readonly by: string; readonly expired?: true }
}

/** A workflow's run that a tool has invoked. `until` is the invocation's deadline. */
export type AwaitedRun = {
  readonly workflow: string
  readonly runId: string
  readonly requestId: string
  readonly until?: number | undefined
}

/** A tool's wait for the first of some workflows to answer, or with no `runs`, for a time. */
export type WorkflowWait = {
  readonly id: string
  readonly runs: ReadonlyArray<AwaitedRun>
  /** When the tool runs again, in milliseconds since 1970. */
  readonly until?: number
  /** Whether the tool may run again from its start without a person's say, should it leave memory. */
  readonly repeatable: boolean
}

/** What a message does when a turn is under way: waits for its own, waits to share the next, or joins this one. */
export type TurnPolicy = "queue" | "merge" | "steer"

export type SessionEventType = keyof SessionData

/** A session event that the log has not yet numbered. */
export type SessionFact = {
  [Type in SessionEventType]: { readonly type: Type; readonly data: SessionData[Type] }
}[SessionEventType]

/** A session event as a stream gives it. On the bus, its topic is `/eva/session/<agent>/<type>`. */
export type SessionEvent = SessionFact & { readonly seq: number; readonly time: number }

/** What the model is told of a call. */
export const resultText = ({ text, output }: CallResult): string =>
  text ?? (typeof output === "string" ? output : JSON.stringify(output ?? null))

const filesAmong = (parts: ReadonlyArray<StoredPart> = []): Array<StoredFile> =>
  parts.filter((part) => part.type !== "text")

/** The files in some messages, oldest first. */
export const filesIn = (messages: ReadonlyArray<Message> = []): Array<StoredFile> =>
  messages.flatMap((message) => {
    if (message.role === "tool") return message.results.flatMap(({ files = [] }) => files)
    return message.role === "user" ? filesAmong(message.content) : []
  })

/** The files that a tool gave for the people in the conversation, as `send_file` does. */
export const sentFiles = ({ output, files = [] }: CallResult): ReadonlyArray<StoredFile> =>
  Predicate.hasProperty(output, "sendToUser") && output.sendToUser === true ? files : []

/** The files that an event names. */
export const filesOf = ({ type, data }: SessionFact): ReadonlyArray<StoredFile> => {
  if (type === "user.message") return [...filesAmong(data.content), ...filesIn(data.retry?.carried?.messages)]
  if (type === "session.created") return filesIn(data.fork?.messages)
  return (type === "action.result" && data.files) || []
}
