import { compileOffer, equipRemote } from "@evabus/adapter-a2a"
import { editorEquipment } from "@evabus/adapter-acp"
import { mcpProtocol } from "@evabus/adapter-mcp"
import { checkProviders, type ProviderConfig, resolveModel } from "@evabus/adapter-models"
import { openApiProtocol } from "@evabus/adapter-openapi"
import { sandboxEquipment } from "@evabus/adapter-sandbox"
import {
  type ActorDefinition,
  type Findings,
  type FindingsAt,
  listOf,
  members,
  type Problem,
} from "@evabus/agent-runtime"
import { reminderTools } from "@evabus/channel"
import { type A2aOffer, AgentId, type Budget, type Info, invalid, quote } from "@evabus/core"
import { checkRules, type Rules } from "@evabus/policy"
import {
  type AgentSpec,
  askQuestion,
  type BudgetRule,
  checkToolName,
  compileBudgets,
  type Equipment,
  isDynamic,
  type Model,
  parseAgent,
  parseModel,
  SESSION_OPTIONS,
} from "@evabus/session"
import {
  agentTool,
  equipConnections,
  hookDefinitions,
  memories,
  mount,
  namesWebSearch,
  parseRemovals,
  remoteSubagentTool,
  skills,
  subagentTool,
  todo,
  webSearching,
  withExtensions,
} from "@evabus/toolbox"
import * as Predicate from "effect/Predicate"
import { type Agent, type AgentOptions, isAgent, SLOTS } from "./Agent.ts"

const DEFAULT_TOOLS = { ask_question: askQuestion, todo, agent: agentTool }

const ASKING = { ask_question: askQuestion }

/** The part of a runtime's definitions that is about models. */
export interface AgentDefinitions {
  readonly agents?: Readonly<Record<string, Agent>> | undefined
  /** For every agent that names none. */
  readonly model?: string | Model | undefined
  readonly providers?: Readonly<Record<string, ProviderConfig>> | undefined
  /** Rules for every tool of every agent. */
  readonly policy?: Rules | undefined
  /** The most that model calls may cost. A call must fit in all of them. */
  readonly budgets?: ReadonlyArray<Budget> | undefined
}

/** An agent that is not a subagent, and so can be reached from outside. */
export interface TopLevelAgent {
  readonly name: AgentId
  readonly options: AgentOptions
  readonly path: Problem["path"]
}

interface Compiled {
  /** With their subagents, each an agent of its own. */
  readonly agents: Array<AgentSpec>
  readonly topLevel: Array<TopLevelAgent>
  readonly budgets: Array<BudgetRule>
  readonly hooks: Array<ActorDefinition>
  readonly a2a: Array<A2aOffer>
  /** For `eva info`: each agent's parts, and the tools that are not offered. */
  readonly contents: Map<string, ActorDefinition["has"]>
  readonly withheld: Array<Info["ignored"][number]>
}

interface Parent {
  readonly spec: AgentSpec
  /** Its rules and those of the agents above it, by who sets them. */
  readonly policies: Readonly<Record<string, Rules | undefined>>
}

/** Checks a subagent's options. It inherits its parent's approvers, unless it names its own. */
const asSubagent = (options: AgentOptions, { spec }: Parent, { findings, path }: FindingsAt): AgentOptions => {
  const check = findings.at(...path)
  check("description", () => {
    if (!options.description) throw invalid("A subagent needs a description: its parent calls it by that.")
  })
  for (const option of [
    "on",
    "message",
    "reply",
    "from",
    "channels",
    "commands",
    "schedules",
    "reminders",
    "a2a",
  ] as const) {
    check(option, () => {
      if (options[option] !== undefined) throw invalid(`A subagent has no ${option}: only its parent calls it.`)
    })
  }
  const { approvals = {} } = options
  if (!Predicate.isObject(approvals)) return options
  check("approvals", () => {
    if (approvals.channel !== undefined || approvals.target !== undefined)
      throw invalid("A subagent's approvals are shown where its parent's are. Set channel and target there.")
  })
  return { ...options, approvals: { ...approvals, approvers: approvals.approvers ?? spec.approvers } }
}

/** Checks where a remote agent stands, and gives what takes the place of its options. */
const asRemote = (
  options: AgentOptions,
  remote: NonNullable<AgentOptions["remote"]>,
  parent: Parent | undefined,
  at: Parameters<typeof equipRemote>[1],
): ReturnType<typeof equipRemote> => {
  at.findings.at(...at.path)(undefined, () => {
    if (!parent) throw invalid("An A2A agent can only be a subagent. Put it in the subagents of an agent.")
    const stray = Object.entries(options).find(
      ([name, value]) => value !== undefined && name !== "remote" && name !== "description",
    )
    if (stray) throw invalid(`An A2A agent runs elsewhere, so it has no ${stray[0]} here.`)
  })
  return equipRemote(remote, at)
}

/** Each of these names its tools `<name>__<tool>`, and one must not hide another's. */
const checkPrefixes = (options: AgentOptions, { findings, path }: FindingsAt): void => {
  const owners = new Map<string, string>()
  for (const section of ["connections", "extensions", "memory"]) {
    const record: unknown = Reflect.get(options, section)
    for (const name of Predicate.isObject(record) ? Object.keys(record) : []) {
      const message = `${quote(name)} names one of its ${owners.get(name)} too. Rename one.`
      if (owners.has(name)) findings.problems.push({ path: [...path, section, name], message })
      owners.set(name, section)
    }
  }
}

/** The names in each slot that an agent fills, for `eva info`. The options may not be valid. */
const contentsOf = (options: AgentOptions): ActorDefinition["has"] =>
  Object.fromEntries(
    Object.entries(SLOTS).flatMap(([slot, { isListed }]) => {
      const record: unknown = Reflect.get(options, slot)
      return isListed && Predicate.isObject(record) ? [[slot, Object.keys(record)]] : []
    }),
  )

/** Checks the agents, and gives each its models and its equipment. */
export const compileAgents = (
  definitions: AgentDefinitions,
  { data, env, findings }: { readonly data: string; readonly env: NodeJS.ProcessEnv; readonly findings: Findings },
): Compiled => {
  const { providers, policy } = definitions
  const problems = providers === undefined ? [] : checkProviders(providers)
  findings.problems.push(...problems.map(({ path, message }) => ({ path: ["providers", ...path], message })))
  if (policy !== undefined) findings.at()("policy", () => checkRules(policy))

  const budgets = compileBudgets(definitions.budgets, findings)

  const models = new Map<string, Model>()
  const resolve = (id: string): Model => {
    if (!models.has(id)) models.set(id, resolveModel(id, { providers, env }))
    return models.get(id)!
  }
  // A provider or a default model with a problem is reported once. The agents get a stand-in, so they report nothing.
  const standIn = (): Model => resolve("scripted/echo")
  const around = {
    resolveModel: problems.length > 0 ? standIn : resolve,
    model: definitions.model,
    policy,
    budgets,
  }
  if (around.model !== undefined)
    around.model = findings.at()("model", () => parseModel(around.model, around.resolveModel)) ?? standIn()

  const compiled: Compiled = {
    agents: [],
    topLevel: [],
    budgets,
    hooks: [],
    a2a: [],
    contents: new Map(),
    withheld: [],
  }
  const add = (name: AgentId, agent: Agent, path: Problem["path"], parent?: Parent): void => {
    const place = { findings, path }
    const given = findings.at(...path)(undefined, () => {
      if (!isAgent(agent)) throw invalid("This is not an agent. Make one with defineAgent({ model, instructions }).")
      if (compiled.agents.some((other) => other.name === name)) throw invalid(`Two agents are named ${quote(name)}.`)
      return agent.options
    })
    if (!given || !findings.isObject(path, given, [...SESSION_OPTIONS, ...Object.keys(SLOTS)])) return
    const remote = given.remote && asRemote(given, given.remote, parent, { ...place, agent: name, data, env })
    const extended = withExtensions<AgentOptions>(remote?.options ?? given, place)
    const options = parent ? asSubagent(extended, parent, place) : extended
    checkPrefixes(options, place)
    if (!parent) compiled.topLevel.push({ name, options, path })
    if (!parent) compiled.a2a.push(...listOf(compileOffer(name, options, { ...place, env })))

    const mounted = mount(name, options.extensions, place)
    const subagents = members(place, "subagents", options.subagents, (child, tool) => {
      checkToolName(tool)
      if (Object.hasOwn(options.tools ?? {}, tool)) throw invalid(`A tool is named ${quote(tool)} too. Rename one.`)
      return { id: AgentId.parse(`${name}.${tool}`), child }
    })
    const { tools: own, removed } = parseRemovals(
      options,
      subagents.map(([tool]) => tool),
      place,
    )
    // The loader has taken this option from each agent that has a folder.
    place.findings.at(...place.path)("mcpConfig", () => {
      if (options.mcpConfig !== undefined)
        throw invalid(
          "mcpConfig is read only from the agent.ts of a folder. Here, give each server to defineMcpConnection.",
        )
    })
    const tools = { ...(options.reminders && reminderTools(name)), ...mounted.tools, ...own }
    for (const [tool, { id, child }] of subagents) {
      // A missing description is reported when the subagent itself is checked.
      tools[tool] = (child?.options?.remote ? remoteSubagentTool : subagentTool)(
        id,
        String(child?.options?.description || tool),
      )
    }

    const withhold = (tool: string, reason: string): void => {
      const isWanted = options.defaultTools !== false || Object.hasOwn(options.tools ?? {}, tool)
      if (isWanted) compiled.withheld.push({ file: `${name}: tool ${tool}`, reason })
    }
    const ownRules = [policy, options.policy]
    // Nothing is opened here, and `getSpec` is not called until the agent runs.
    const getSpec = (): AgentSpec => spec
    const target = { ...place, data, env, agent: name, policies: ownRules, spec: getSpec, withhold }
    const equipment: ReadonlyArray<Equipment> = remote
      ? [{ tools: () => ASKING }, ...remote.equipment]
      : [
          { tools: () => DEFAULT_TOOLS },
          sandboxEquipment(options.sandbox, target),
          ...skills(options.skills, mounted.skills, target, getSpec),
          editorEquipment(mcpProtocol, target),
          ...equipConnections(options, { McpConnection: mcpProtocol, OpenApiConnection: openApiProtocol }, target),
          ...memories(name, options.memory, target),
          ...webSearching(ownRules, getSpec),
        ]
    const surroundings = {
      ...around,
      equipment,
      parent: parent?.spec.name,
      layers: { ...parent?.policies, toolset: removed },
    }
    const sessionOptions = Object.entries(options).filter(([option]) => SESSION_OPTIONS.includes(option))
    const parsed = parseAgent(name, { ...Object.fromEntries(sessionOptions), tools }, surroundings, findings, path)
    const subagentDepth = Math.min(parsed.limits.subagentDepth, parent?.spec.limits.subagentDepth ?? Infinity)
    const spec: AgentSpec = { ...parsed, limits: { ...parsed.limits, subagentDepth } }
    const { model } = spec
    if (!remote && model && !isDynamic(model) && !model.searchesWeb && !own["web_search"] && namesWebSearch(ownRules))
      withhold("web_search", `the provider of ${model.id} has no web search`)
    compiled.agents.push(spec)
    compiled.contents.set(name, contentsOf(options))
    for (const hook of [...hookDefinitions(name, options.hooks, place), ...mounted.hooks]) {
      const message = `Two hooks are named ${quote(hook.name)}. Rename one.`
      if (compiled.hooks.some((other) => other.name === hook.name))
        findings.problems.push({ path: [...path, "hooks"], message })
      compiled.hooks.push(hook)
    }

    const policies = { ...parent?.policies, [`agent ${name}`]: options.policy }
    for (const [tool, { id, child }] of subagents) add(id, child, [...path, "subagents", tool], { spec, policies })
  }
  for (const [name, agent] of findings.named("agents", definitions.agents)) add(name, agent, ["agents", name])
  return compiled
}
