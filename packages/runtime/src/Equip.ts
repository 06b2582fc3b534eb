import { editorEquipment } from "@evabus/adapter-acp"
import { type McpConnection, mcpProtocol } from "@evabus/adapter-mcp"
import { type OpenApiConnection, openApiProtocol } from "@evabus/adapter-openapi"
import { type SandboxDefinition, sandboxEquipment } from "@evabus/adapter-sandbox"
import type { Instrumentation } from "@evabus/adapter-telemetry"
import type { Findings, Problem, Topics } from "@evabus/agent-runtime"
import type { Channel } from "@evabus/channel"
import type { AgentId } from "@evabus/core"
import type { Rules } from "@evabus/policy"
import type { ScheduleDefinition } from "@evabus/scheduler"
import { type AgentSpec, askQuestion, type Equipment, type SessionOptions } from "@evabus/session"
import {
  agentTool,
  equipConnections,
  type Extension,
  type Hook,
  memories,
  type Memory,
  skills,
  type SkillSlots,
  todo,
  type ToolChoices,
  webSearching,
} from "@evabus/toolbox"
import type { Agent } from "./Agents.ts"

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

/** Where an agent is being set up. Setting up opens nothing: that waits for `Equipment.open`. */
export interface Site {
  readonly agent: AgentId
  /** The data folder. */
  readonly data: string
  readonly env: NodeJS.ProcessEnv
  readonly findings: Findings
  /** The agent's place in the definitions, for its problems. */
  readonly path: Problem["path"]
  /** The skills of its extensions, by their full names. */
  readonly mountedSkills: SkillSlots
  /** The project's rules and its own. */
  readonly policies: ReadonlyArray<Rules | undefined>
  /** There only once it is set up. */
  spec(this: void): AgentSpec
  /** Tells `eva info` of a tool that is not offered, and why. */
  withhold(this: void, tool: string, reason: string): void
}

const EVERY_AGENTS_TOOLS = { ask_question: askQuestion, todo, agent: agentTool }

/** Turns each of an agent's slots into equipment. */
export const equip = (options: AgentOptions, site: Site): Array<Equipment> => [
  { tools: () => EVERY_AGENTS_TOOLS },
  sandboxEquipment(options.sandbox, site),
  ...skills(options.skills, site.mountedSkills, site, site.spec),
  editorEquipment(mcpProtocol, site),
  ...equipConnections(options, { McpConnection: mcpProtocol, OpenApiConnection: openApiProtocol }, site),
  ...memories(site.agent, options.memory, site),
  ...webSearching(site.policies, site.spec),
]
