import type { A2aAgentOptions, A2aOptions } from "@evabus/adapter-a2a"
import type { McpConnection } from "@evabus/adapter-mcp"
import type { OpenApiConnection } from "@evabus/adapter-openapi"
import type { SandboxDefinition } from "@evabus/adapter-sandbox"
import type { Instrumentation } from "@evabus/adapter-telemetry"
import type { InputOfTopics, RequirementsOf, Requires, Topics } from "@evabus/agent-runtime"
import type { Channel, Command, ReminderOptions } from "@evabus/channel"
import type { AnswerOf, AnySchema, AnyTopic, ReplyTopic, Typed } from "@evabus/core"
import type { ScheduleDefinition } from "@evabus/scheduler"
import type { SessionOptions } from "@evabus/session"
import type { Extension, Hook, Memory, SkillSlots, ToolChoices } from "@evabus/toolbox"
import * as Predicate from "effect/Predicate"

/** All that an agent can have. */
export interface AgentOptions<On = string, Emits = Topics, Reply extends string | AnyTopic = string>
  extends Omit<SessionOptions<On, Emits, Reply>, "tools" | "approvals">, ToolChoices {
  readonly approvals?:
    | (NonNullable<SessionOptions["approvals"]> & {
        /** Shows those of sessions that an event began: a channel, or its name. */
        readonly channel?: Channel | string | undefined
        /** Where on that channel. */
        readonly target?: unknown
      })
    | undefined
  readonly channels?: Readonly<Record<string, Channel>> | undefined
  /** What a message such as `/deploy web` runs on its channels. */
  readonly commands?: Readonly<Record<string, Command>> | undefined
  readonly schedules?: Readonly<Record<string, ScheduleDefinition>> | undefined
  /** Lets its users set schedules through tools, and code through the actor `<agent>.reminders`. */
  readonly reminders?: boolean | ReminderOptions | undefined
  readonly sandbox?: SandboxDefinition | undefined
  /** Where its spans go, beside the project's. */
  readonly instrumentation?: Readonly<Record<string, Instrumentation>> | undefined
  /** By prefix. */
  readonly connections?: Readonly<Record<string, McpConnection | OpenApiConnection>> | undefined
  /** Files in the form of `.mcp.json`, from the project's folder, whose servers join `connections`. Only in `agent.ts`. */
  readonly mcpConfig?: string | ReadonlyArray<string> | undefined
  readonly skills?: SkillSlots | undefined
  /** Each is a tool of this agent, and an agent of its own, named `<this agent>.<name>`. */
  readonly subagents?: Readonly<Record<string, Agent>> | undefined
  /** Serves it over A2A, with a card that anyone may read. It needs a `description`. */
  readonly a2a?: boolean | A2aOptions | undefined
  /** Set by `defineA2aAgent`. */
  readonly remote?: A2aAgentOptions | undefined
  readonly hooks?: Readonly<Record<string, Hook>> | undefined
  /** By slot. */
  readonly memory?: Readonly<Record<string, Memory>> | undefined
  /** By prefix. */
  readonly extensions?: Readonly<Record<string, Extension>> | undefined
}

/**
 * The options that the runtime adds to a session's, and whether `eva info` lists the names in each. The compiler keeps
 * these keys the same as the type's.
 */
export const SLOTS: Readonly<Record<Exclude<keyof AgentOptions, keyof SessionOptions>, { isListed: boolean }>> = {
  skills: { isListed: true },
  subagents: { isListed: true },
  connections: { isListed: true },
  hooks: { isListed: true },
  memory: { isListed: true },
  extensions: { isListed: true },
  channels: { isListed: true },
  commands: { isListed: true },
  schedules: { isListed: true },
  reminders: { isListed: false },
  a2a: { isListed: false },
  remote: { isListed: false },
  disallowedTools: { isListed: false },
  mcpConfig: { isListed: false },
  defaultTools: { isListed: false },
  instrumentation: { isListed: false },
  sandbox: { isListed: false },
}

/** `R` is the services that the Effects of its tools, and of its subagents' tools, need. */
export interface Agent<R = unknown, Input = unknown, Output = unknown> extends Requires<R>, Typed<Input, Output> {
  readonly _tag: "Agent"
  readonly options: AgentOptions
}

/** An actor that a model drives. Each of its conversations is a durable session. */
export const defineAgent = <
  const On extends Topics = string,
  const Emits extends Topics = Topics,
  const Reply extends string | AnyTopic = string,
  Tools = unknown,
  Subagents = unknown,
  Output extends AnySchema = never,
>(
  options: AgentOptions<On, Emits, Reply> & {
    readonly tools?: Tools
    readonly subagents?: Subagents
    readonly outputSchema?: Output | undefined
    readonly reply?: NoInfer<ReplyTopic<Reply, AnswerOf<Output, string>>> | undefined
  } = {},
): Agent<RequirementsOf<Tools> | RequirementsOf<Subagents>, InputOfTopics<On> | string, AnswerOf<Output, string>> =>
  // The runtime checks each payload against `on` before it calls `message`.
  ({ _tag: "Agent", options: options as never })

/** An agent on another machine that speaks A2A, for use as a subagent. */
export const defineA2aAgent = (options: A2aAgentOptions): Agent<never> => ({
  _tag: "Agent",
  options: { description: options?.description, remote: options ?? {} },
})

export const isAgent = (value: unknown): value is Agent => Predicate.isTagged(value, "Agent")
