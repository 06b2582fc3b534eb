import type { McpConnection } from "@evabus/adapter-mcp"
import type { OpenApiConnection } from "@evabus/adapter-openapi"
import type { SandboxDefinition } from "@evabus/adapter-sandbox"
import type { Instrumentation } from "@evabus/adapter-telemetry"
import type { Topics } from "@evabus/agent-runtime"
import type { Channel } from "@evabus/channel"
import type { ScheduleDefinition } from "@evabus/scheduler"
import type { SessionOptions } from "@evabus/session"
import type { Extension, Hook, Memory, SkillSlots, ToolChoices } from "@evabus/toolbox"
import * as Predicate from "effect/Predicate"

/** All that an agent can have. */
export interface AgentOptions<On = string, Emits = Topics, Reply extends string = string>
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
  readonly schedules?: Readonly<Record<string, ScheduleDefinition>> | undefined
  readonly sandbox?: SandboxDefinition | undefined
  /** Where its spans go, beside the project's. */
  readonly instrumentation?: Readonly<Record<string, Instrumentation>> | undefined
  /** By prefix. */
  readonly connections?: Readonly<Record<string, McpConnection | OpenApiConnection>> | undefined
  readonly skills?: SkillSlots | undefined
  /** Each is a tool of this agent, and an agent of its own, named `<this agent>.<name>`. */
  readonly subagents?: Readonly<Record<string, Agent>> | undefined
  readonly hooks?: Readonly<Record<string, Hook>> | undefined
  /** By slot. */
  readonly memory?: Readonly<Record<string, Memory>> | undefined
  /** By prefix. */
  readonly extensions?: Readonly<Record<string, Extension>> | undefined
}

/** The options above, by name. */
export const SLOT_OPTIONS: ReadonlyArray<string> = [
  "channels",
  "schedules",
  "connections",
  "disallowedTools",
  "defaultTools",
  "instrumentation",
  "sandbox",
  "skills",
  "subagents",
  "hooks",
  "memory",
  "extensions",
]

export interface Agent {
  readonly _tag: "Agent"
  readonly options: AgentOptions
}

/** An actor that a model drives. Each of its conversations is a durable session. */
export const defineAgent = <
  const On extends Topics = string,
  const Emits extends Topics = Topics,
  const Reply extends string = string,
>(
  options: AgentOptions<On, Emits, Reply> = {},
): Agent =>
  // The runtime checks each payload against `on` before it calls `message`.
  ({ _tag: "Agent", options: options as never })

export const isAgent = (value: unknown): value is Agent => Predicate.isTagged(value, "Agent")
