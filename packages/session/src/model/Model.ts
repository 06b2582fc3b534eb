import type { DeliveryOptions } from "@evabus/agent-runtime"
import type { ContentPart, Json, JsonObject, ReplyPart, Usage } from "@evabus/core"

export type JsonSchema = { readonly [keyword: string]: Json }

export interface ToolResultMessage {
  /** The `id` of the call that it answers. */
  readonly id: string
  readonly name: string
  readonly text: string
  readonly isError: boolean
}

/**
 * History as a provider gets it. It starts with a user message, and no message is empty. An assistant message with
 * tool calls is followed by exactly one tool message, which answers every call, in order. User messages may follow
 * one another, or a tool message. Reasoning parts and `opaque` data appear only where this same model made them.
 */
export type ModelMessage =
  | { readonly role: "user"; readonly content: ReadonlyArray<ContentPart> }
  | { readonly role: "assistant"; readonly content: ReadonlyArray<ReplyPart> }
  | { readonly role: "tool"; readonly results: ReadonlyArray<ToolResultMessage> }

export interface ToolSpec {
  readonly name: string
  readonly description: string
  readonly inputSchema: JsonSchema
}

export type ReasoningEffort = "none" | "low" | "medium" | "high"

/** How an agent wants its models to answer. Each is the provider's default, when absent. */
export interface ModelSettings {
  readonly reasoning?: ReasoningEffort | undefined
  readonly maxOutputTokens?: number | undefined
  /**
   * From 0 to 2. It is not sent to a model that would refuse it. Claude up to 4.6 takes it unless asked to reason.
   * GPT-5 and later take it only with `reasoning: "none"`, if they can stop reasoning. Later Claude, the o-series and
   * Moonshot's Kimi from K2.5 never take it.
   */
  readonly temperature?: number | undefined
  /** A vendor's own options, by the provider's name: fields of the request's body, or the AI SDK's `providerOptions`. */
  readonly providerOptions?: Readonly<Record<string, JsonObject>> | undefined
}

/** A message object that appears in two requests is the same object, unchanged, so a WeakMap may cache its wire form. */
export interface ModelRequest extends ModelSettings {
  readonly system: string
  readonly messages: ReadonlyArray<ModelMessage>
  readonly tools: ReadonlyArray<ToolSpec>
  /** The final answer's text must be JSON of this shape. */
  readonly outputSchema?: JsonSchema | undefined
  /** Lets the provider run its own web search. Only for a model that `searchesWeb`, with no tools, and for one reply. */
  readonly webSearch?: boolean | undefined
  /** The same for every request of one session, for providers that route their prompt cache by a key. */
  readonly cacheKey: string
}

/** A page that a web search found. */
export interface Source {
  readonly url: string
  readonly title?: string | undefined
}

export interface ModelReply {
  /**
   * In the order that the model gave them. A call's `arguments` are its raw text, even when empty or broken, and its
   * `id` is the provider's, or empty where it gave none: the session makes IDs unique. Put whatever must come back
   * unchanged in a part's `opaque`.
   */
  readonly content: ReadonlyArray<ReplyPart>
  /**
   * `stop` is only for a finish that the provider calls normal, which includes a reply that calls tools. For a reason
   * that is none of these three, `generate` rejects with a retryable error.
   */
  readonly finish: "stop" | "length" | "refusal"
  readonly usage: Usage
  readonly sources?: ReadonlyArray<Source> | undefined
  /** How many searches the provider bills for a request with `webSearch`. Defaults to 1. */
  readonly searches?: number | undefined
}

/** In US dollars for a million tokens. */
export interface Prices {
  readonly input: number
  readonly output: number
  /** For the tokens that are read from the prompt cache, and those written to it. Each defaults to `input`. */
  readonly cacheRead?: number | undefined
  readonly cacheWrite?: number | undefined
  /** Defaults to `output`. */
  readonly reasoning?: number | undefined
  /** In US dollars for a thousand web searches, and for a thousand calls. */
  readonly search?: number | undefined
  readonly call?: number | undefined
}

export interface ModelCall {
  readonly signal: AbortSignal
  /** Call it for every chunk, with empty text for one that has none: silence is how a stall is noticed. */
  onDelta(this: void, kind: "text" | "reasoning", text: string): void
}

/**
 * The port that a model provider implements: one attempt at one reply. Retries, stall time-outs and fallbacks belong
 * to the session.
 *
 * `generate` rejects with an `EvaError` whose `retryable` says whether another attempt could help. Its `context` has
 * `retryAfterMs` where the provider named a wait, and `overflow: true` where the request was too long for the window.
 * With `final: true`, no other request is tried on this model.
 * A retryable `unavailable` or `timeout` before any text counts as an outage, unless `context.badReply` says that the
 * provider did answer. A retryable `resource_exhausted` counts as a 429.
 * A stream that ends without its finish marker is a retryable error. No error holds a key.
 *
 * These are not retryable: a missing or wrong key (`unauthenticated`), spent credit (`resource_exhausted`), a request
 * that is too long (`invalid_argument`), a refusal by the model or a filter (`permission_denied`), and any other 4xx.
 */
export interface Model {
  /** Why every call would fail, where that is known without making one. */
  readonly problem?: string | undefined
  /** `provider/name`. The models of one provider share its pause after a 429 or an outage. */
  readonly id: string
  /** How many tokens a request may hold. */
  readonly contextWindowTokens: number
  /**
   * How many calls its provider takes, counted over all agents and all its models that have the same `rate`. To allow
   * for time in transit, `per` is lengthened by a tenth, up to half a second.
   */
  readonly rate?: Omit<NonNullable<DeliveryOptions["rate"]>, "by"> | undefined
  /** The output limit that it sends where a request has none. */
  readonly maxOutputTokens?: number | undefined
  /** A function gives them for a call that begins at `time` with `input` tokens. More tokens must not be cheaper. */
  readonly prices?:
    | Prices
    | ((call: { readonly input: number; readonly time: number }) => Prices | undefined)
    | undefined
  /** Whether its provider has a web search tool. */
  readonly searchesWeb?: boolean | undefined
  /** Which of `settings` it would not send, so that an agent is refused at load if none of its models would. */
  ignores?(settings: ModelSettings): { readonly temperature: boolean; readonly providerOptions: ReadonlyArray<string> }
  generate(request: ModelRequest, call: ModelCall): Promise<ModelReply>
}

/** Has a model search the web, within its provider's pause and rate and within the budgets. */
export type SearchWith = (model: Model, system: string, query: string) => Promise<ModelReply>
