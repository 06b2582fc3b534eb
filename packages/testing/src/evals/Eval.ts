import { expectFunction } from "@evabus/agent-runtime"
import {
  asGiven,
  type DurationInput,
  type Event,
  invalid,
  type Json,
  type MessageInput,
  parseCount,
  parseFields,
  parseMillis,
  type Session,
  type TurnResult,
} from "@evabus/core"
import type { Runtime } from "@evabus/runtime"
import type { Model } from "@evabus/session"
import * as Predicate from "effect/Predicate"
import type { Stubs } from "../world/Stubs.ts"

export interface ToolCall {
  readonly tool: string
  readonly input: Json | undefined
  /** `ok`, `error`, `denied`, `cancelled` or `unknown`; absent while it waits. */
  readonly status: string | undefined
  readonly output: Json | undefined
}

/** One conversation with an agent. Each assertion throws where it does not hold. */
export interface EvalContext {
  readonly eva: Runtime
  readonly session: Session
  /** Each waits until the turn completes or parks, and throws if it ends in an error. */
  send(this: void, message: MessageInput): Promise<TurnResult>
  approve(this: void): Promise<TurnResult>
  deny(this: void): Promise<TurnResult>
  answer(this: void, text: string): Promise<TurnResult>
  /** What the model has asked for so far, in order, whether or not it ran. */
  readonly calls: ReadonlyArray<ToolCall>
  /** The latest reply holds this text, or matches this pattern. */
  replied(this: void, expected: string | RegExp): void
  /** The model asked for this tool, with an input that has at least these fields. */
  calledTool(this: void, name: string, input?: object): void
  didNotCallTool(this: void, name: string): void
  /** An event on `pattern`, whose payload has at least these fields, is in the log or comes within 2 seconds. */
  published(this: void, pattern: string, payload?: unknown): Promise<Event>
  /** A model reads the conversation, and agrees that `criterion` holds. */
  judge(this: void, criterion: string): Promise<void>
}

export interface EvalOptions extends Stubs {
  readonly description?: string | undefined
  /** May be left out where there is only one. */
  readonly agent?: string | undefined
  /** Makes fakes for each repeat, which are laid over the project's services. */
  readonly services?: (() => object) | undefined
  /** `provider/name`, or a model of your own. Defaults to the project's. */
  readonly judge?: string | Model | undefined
  /** Each has a store of its own. Defaults to 1. */
  readonly repeats?: number | undefined
  /** The share of repeats that must pass. Defaults to 1. */
  readonly passRate?: number | undefined
  /** For each repeat. Defaults to 2 minutes. */
  readonly timeout?: DurationInput | undefined
  test(this: void, t: EvalContext): unknown
}

export interface Eval {
  readonly _tag: "Eval"
  readonly options: EvalOptions
}

/** A check of what an agent says and does. `eva eval` runs those in `evals/`. */
export const defineEval = (options: EvalOptions): Eval => ({ _tag: "Eval", options })

export const isEval = (value: unknown): value is Eval => Predicate.isTagged(value, "Eval")

/** Checks an eval, and fills in its defaults. */
export const parseEval = (
  value: unknown,
): EvalOptions & { repeats: number; passRate: number; timeoutMillis: number } => {
  if (!isEval(value)) throw invalid("This is not an eval. Make one with defineEval({ test }).")
  const { repeats, passRate, timeout } = parseFields("defineEval", value.options, {
    description: asGiven,
    agent: asGiven,
    models: asGiven,
    tools: asGiven,
    judge: asGiven,
    test: (test) => expectFunction("test", test, true),
    services: (services) => expectFunction("services", services),
    repeats: (count = 1) => parseCount("repeats", count),
    passRate(share = 1) {
      if (!(share > 0 && share <= 1)) throw invalid("passRate must be above 0 and at most 1.")
      return share
    },
    timeout: (given = "2 minutes") => parseMillis("timeout", given),
  })
  return { ...value.options, repeats, passRate, timeoutMillis: timeout }
}
