import {
  type AnySchema,
  type ApprovalAnswer,
  type Awaitable,
  type Emit,
  expectFunction,
  Findings,
  type InputOf,
  type Invoke,
  listOf,
  type Logger,
  oneOf,
  type OutputOf,
  type Requires,
  type Services,
  type ServicesOf,
  type Shape,
  toShape,
} from "@evabus/agent-runtime"
import {
  asGiven,
  type DurationInput,
  type Event,
  type FilePart,
  invalid,
  type Json,
  parseMillis,
  type Principal,
  quote,
  type Usage,
} from "@evabus/core"
import { type ApprovalRule, type Risk, RISKS } from "@evabus/policy"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import { isGeneratorFunction } from "node:util/types"
import { textTokens } from "../model/History.ts"
import type { JsonSchema, Source } from "../model/Model.ts"
import type { Sandbox } from "./Sandbox.ts"

export interface SessionInfo {
  readonly id: string
  readonly agent: string
  /** The key or address that leads to it, if any does. */
  readonly key: string | undefined
  readonly turn: number
  /** The session whose sandbox it uses: its own ID, unless it is a copy made by the `agent` tool. */
  readonly workspace: string
  /** 0, or for a subagent's session, how many lie above it. */
  readonly depth: number
}

/** What an agent's code can know about the turn under way. */
export interface TurnContext {
  readonly session: SessionInfo
  /** The event on the bus that began this turn, if one did. */
  readonly event: Event | undefined
  /** Whom this turn acts for: whoever sent its message. */
  readonly principal: Principal
  /** The session's tenant. */
  readonly tenant: string | undefined
  readonly services: Services
  readonly abortSignal: AbortSignal
  /** The session's named values. `defineState` is the typed way to them. */
  readonly values: { get(this: void, name: string): Json | undefined }
}

/** One of the agent's skills. Paths start at its folder, and cannot leave it. */
export interface SkillHandle {
  readonly name: string
  readonly description: string
  readonly content: string
  files(this: void): Promise<Array<string>>
  text(this: void, path: string): Promise<string>
  bytes(this: void, path: string): Promise<Uint8Array>
}

export interface SearchResult {
  readonly summary: string
  readonly sources: ReadonlyArray<Source>
}

export interface ToolContext extends TurnContext {
  readonly callId: string
  /** The same on every run of this call, and on no other. Pass it to the service that you call. */
  readonly idempotencyKey: string
  /** Publishes with the call's result. The agent's `emits` must allow the topic. */
  readonly emit: Emit
  readonly invoke: Invoke
  readonly log: Logger
  /** The session's workspace. Nothing is made or started until it is used. */
  getSandbox(this: void): Promise<Sandbox>
  getSkill(this: void, name: string): Promise<SkillHandle>
  /** Has the model's provider search the web. Policy must name `web_search`. */
  searchWeb(this: void, query: string): Promise<SearchResult>
  /** Adds an image or a document to the call's result, for the model to see. It is not kept if the tool throws. */
  attach(this: void, file: FilePart): void
  /** Adds the tokens of a model call that the tool made itself to the session's, with the call's result. */
  countUsage(this: void, usage: Usage): void
  readonly values: TurnContext["values"] & {
    /** Applied when the result commits, to the value as it is then, so that calls side by side lose no change. */
    update(this: void, name: string, change: (current: Json | undefined) => unknown): void
  }
}

export type Approval<Input> = ApprovalRule | { ask(input: Input, ctx: ToolContext): Awaitable<ApprovalAnswer> }["ask"]

export interface ToolOptions<Input, Output, R = never> {
  readonly description: string
  /**
   * An object's schema. Without one, the tool takes no input. Two mistakes of a model are repaired before the check: a
   * value that is sent as its JSON text, and `null` for an optional field.
   */
  readonly inputSchema?: AnySchema | undefined
  readonly outputSchema?: AnySchema | undefined
  /** Returns JSON. What it throws, the model is told, with secrets redacted. */
  execute(this: void, input: Input, ctx: ToolContext): Awaitable<Output, R>
  /**
   * When a person is asked. Of several, the strictest decides. Without one, only policy can ask or deny. A random default
   * in the input keeps the value that the person was shown, but a default from the clock may cause one more request.
   */
  readonly approval?: Approval<Input> | ReadonlyArray<Approval<Input>> | undefined
  /** For rules by risk. Defaults to `write`. */
  readonly risk?: Risk | undefined
  /** It is safe to run again with the same `idempotencyKey`, so a crash in the middle of it needs no person. */
  readonly idempotent?: boolean | undefined
  /** Defaults to 10 minutes. */
  readonly timeout?: DurationInput | undefined
  /** What the model is told, in place of the whole output. It must not be async. */
  toModelOutput?(this: void, output: Output): unknown
}

/** Spread one into `defineTool` to wrap it. */
export interface Tool<Input = unknown, Output = unknown, R = never> extends ToolOptions<Input, Output, R>, Requires<R> {
  readonly _tag: "Tool"
}

export type AnyTool = Tool<unknown, unknown, unknown>

/** Wraps a tool that was spread into the options, and keeps the type of its input. */
export function defineTool<Input, R = never, Result = unknown>(
  options: Omit<Tool<Input, unknown, R>, "execute"> & { execute(this: void, input: Input, ctx: ToolContext): Result },
): Tool<Input, unknown, R | ServicesOf<Result>>
/** Something that a model may ask to have done. Every call passes the permission gate, and is recorded. */
export function defineTool<
  In extends AnySchema | undefined = undefined,
  Out extends AnySchema | undefined = undefined,
  Output extends InputOf<Out> = InputOf<Out>,
  R = never,
>(
  options: ToolOptions<ToolInput<In>, Output, R> & { readonly inputSchema?: In; readonly outputSchema?: Out },
): Tool<ToolInput<In>, Output, R>
export function defineTool(options: ToolOptions<unknown, unknown, unknown>): AnyTool {
  return { ...options, _tag: "Tool" }
}

type ToolInput<In> = In extends undefined ? object : OutputOf<In>

const isTool = (value: unknown): value is AnyTool => Predicate.isTagged(value, "Tool")

type Wait =
  | { readonly _tag: "Question"; readonly prompt: string; readonly options?: ReadonlyArray<string> | undefined }
  /** The call runs again once the person has signed in, so it must have done nothing yet. */
  | { readonly _tag: "Authorization"; readonly connection: string; readonly url: string }
  /** The call runs again from its start after this long. */
  | { readonly _tag: "Sleep"; readonly millis: number }
  | {
      readonly _tag: "Subagent"
      readonly agent: string
      readonly message: string
      /** Each is a file, or the name or ID of one in the conversation. */
      readonly files?: ReadonlyArray<FilePart | string>
      readonly background: boolean
      readonly sharesWorkspace: boolean
    }

/** Returned by a tool whose result must come from someone else. The session costs nothing while it waits. */
export class Suspension {
  readonly #wait: Wait

  constructor(wait: Wait) {
    this.#wait = wait
  }

  get wait(): Wait {
    return this.#wait
  }
}

/** What is worked out from a tool's definition, once. */
export interface ToolFacts {
  readonly input: Shape | undefined
  readonly output: Shape | undefined
  readonly inputSchema: JsonSchema
  readonly risk: Risk
  readonly timeoutMillis: number
  /** What it adds to every request. */
  readonly tokens: number
}

const known = new WeakMap<AnyTool, ToolFacts>()

export const factsOf = (tool: AnyTool): ToolFacts => {
  const remembered = known.get(tool)
  if (remembered) return remembered
  const input = tool.inputSchema && toShape(tool.inputSchema)
  const inputSchema = input?.jsonSchema() ?? { type: "object", properties: {} }
  const facts = {
    input,
    output: tool.outputSchema && toShape(tool.outputSchema),
    inputSchema,
    risk: oneOf("risk", tool.risk ?? "write", RISKS),
    timeoutMillis: parseMillis("timeout", tool.timeout ?? "10 minutes"),
    tokens: textTokens(tool.description + JSON.stringify(inputSchema)),
  }
  known.set(tool, facts)
  return facts
}

export const checkToolName = (name: string): void => {
  if (!/^[\w-]{1,64}$/u.test(name))
    throw invalid(`The tool name ${quote(name)} must be 1 to 64 ASCII letters, digits, "_" or "-".`)
  if (name.startsWith("eva__")) throw invalid(`Tool names that start with "eva__" belong to the runtime.`)
}

/** Throws for a tool that is not well formed. */
export const checkTool = (tool: unknown): AnyTool => {
  if (!isTool(tool))
    throw invalid("This is not a tool. Make one with defineTool({ description, inputSchema, execute }).")
  const { _tag, Requires: _type, ...options } = tool
  const findings = new Findings()
  findings.parse([], options, {
    description(text) {
      if (typeof text !== "string" || text === "") throw invalid("description must tell the model what the tool does.")
    },
    inputSchema: asGiven,
    outputSchema: asGiven,
    execute(execute) {
      expectFunction("execute", execute, true)
      // Calling a generator runs none of its code.
      if (isGeneratorFunction(execute))
        throw invalid("execute cannot be a generator. Return the output, a promise of it, or an Effect.")
    },
    approval(approval) {
      if (!listOf(approval).every((each) => typeof each === "function" || Predicate.isTagged(each, "Approval")))
        throw invalid("approval must be always(), once(), never() or a function.")
    },
    risk: asGiven,
    idempotent: (value) => oneOf("idempotent", value ?? false, [true, false]),
    timeout: asGiven,
    toModelOutput: (convert) => expectFunction("toModelOutput", convert),
  })
  if (findings.problems.length > 0) throw invalid(findings.problems.map(({ message }) => message).join(" "))
  const { type = "object" } = factsOf(tool).inputSchema
  if (type !== "object")
    throw invalid("inputSchema must describe an object, since models give their arguments by name.")
  return tool
}

/** The built-in tool `ask_question`. It parks the turn as an approval does, and the answer is its result. */
export const askQuestion: Tool<{ readonly question: string; readonly options?: ReadonlyArray<string> }, unknown> =
  defineTool({
    description: "Ask the user a question, and wait for the answer. Use it only when you cannot go on without one.",
    inputSchema: Schema.Struct({
      question: Schema.NonEmptyString,
      options: Schema.optionalKey(
        Schema.Array(Schema.String).annotate({ description: "Answers to offer, if there are few." }),
      ),
    }),
    risk: "read",
    idempotent: true,
    execute: ({ question, options }) => new Suspension({ _tag: "Question", prompt: question, options }),
  })
