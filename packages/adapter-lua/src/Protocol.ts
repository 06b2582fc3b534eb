import type { ErrorJson, Json } from "@evabus/core"
import type { MessagePort } from "node:worker_threads"

export interface Limits {
  /** For one event. */
  readonly instructions: number
  /** For the actor, across the events that it has under way. */
  readonly memoryBytes: number
  /** For one stretch of Lua, up to the handler's end or its next invocation. */
  readonly timeMillis: number
}

export interface Script {
  readonly file: string
  readonly source: string
  readonly limits: Limits
}

/** Where a worker talks to a thread that blocks for its replies. It sets `hasReply` to 1 after each. */
export interface ReplyPort {
  readonly port: MessagePort
  readonly hasReply: Int32Array
}

/** What the worker is told. It answers each with one `Reply`, in order. */
export type Command =
  | { readonly do: "describe" }
  | {
      readonly do: "on_event" | "on_batch" | "on_timer"
      readonly id: number
      readonly argument: object
      readonly ctx: object
    }
  | { readonly do: "key" | "priority" | "migrate" | "view"; readonly argument: unknown; readonly second?: unknown }
  | { readonly do: "resume"; readonly id: number; readonly answer: Answer }
  | { readonly do: "drop"; readonly id: number }

export type Answer = { readonly output: Json } | { readonly error: ErrorJson }

/** A call to a function of `ctx`. `at` is its file and line. */
export type Call = { readonly at: string } & (
  | { readonly call: "emit"; readonly topic: string; readonly payload?: Json; readonly options?: object }
  | { readonly call: "set" | "cancel"; readonly name: string; readonly delay: number; readonly payload?: Json }
  | {
      readonly call: "debug" | "info" | "warn" | "error"
      readonly message: string
      readonly fields?: Record<string, Json>
    }
)

export type Ending =
  | { readonly end: "returned"; readonly output?: Json; readonly state?: Json }
  | { readonly end: "invoking"; readonly request: Record<string, Json> }
  | { readonly end: "failed"; readonly error: Partial<ErrorJson> & { readonly message: string } }
  /** This worker does not know the run. */
  | { readonly end: "lost" }

export type Reply = readonly [...Array<Call>, Ending]
