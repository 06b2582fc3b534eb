import { editorEquipment } from "@evabus/adapter-acp"
import { mcpProtocol } from "@evabus/adapter-mcp"
import { openApiProtocol } from "@evabus/adapter-openapi"
import { sandboxEquipment } from "@evabus/adapter-sandbox"
import type { Findings, Problem } from "@evabus/agent-runtime"
import type { AgentId } from "@evabus/core"
import type { Rules } from "@evabus/policy"
import { type AgentSpec, askQuestion, type Equipment } from "@evabus/session"
import { agentTool, equipConnections, memories, skills, type SkillSlots, todo, webSearching } from "@evabus/toolbox"
import type { AgentOptions } from "./Agent.ts"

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
