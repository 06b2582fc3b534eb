import { checkProviders, type ProviderConfig, resolveModel } from "@evabus/adapter-models"
import { type ActorDefinition, type FindingsAt, members, type Problem } from "@evabus/agent-runtime"
import { AgentId, type Info, invalid, quote } from "@evabus/core"
import { checkRules, type Rules } from "@evabus/policy"
import {
  type AgentSpec,
  checkToolName,
  isDynamic,
  type Model,
  parseAgent,
  parseModel,
  SESSION_OPTIONS,
} from "@evabus/session"
import { hookDefinitions, mount, namesWebSearch, parseRemovals, subagentTool } from "@evabus/toolbox"
import * as Predicate from "effect/Predicate"
import { type Agent, type AgentOptions, isAgent, SLOT_OPTIONS } from "./Agent.ts"
import type { Reachable } from "./Channels.ts"
import { type Contents, contentsOf } from "./Contents.ts"
import { equip, type Site } from "./Equip.ts"

/** The part of a runtime's definitions that is about models. */
export interface AgentDefinitions {
  readonly agents?: Readonly<Record<string, Agent>> | undefined
  /** For every agent that names none. */
  readonly model?: string | Model | undefined
  readonly providers?: Readonly<Record<string, ProviderConfig>> | undefined
  /** Rules for every tool of every agent. */
  readonly policy?: Rules | undefined
}

interface Compiled {
  /** With their subagents, each an agent of its own. */
  readonly agents: Array<AgentSpec>
  readonly reachable: Array<Reachable>
  readonly hooks: Array<ActorDefinition>
  readonly contents: Map<string, Contents>
  readonly withheld: Array<Info["ignored"][number]>
}

interface Parent {
  readonly spec: AgentSpec
  /** Its rules and those of the agents above it, by who sets them. */
  readonly policies: Readonly<Record<string, Rules | undefined>>
}

/** A subagent takes nothing from its parent but what keeps it in bounds: here, the people who answer for it. */
const asSubagent = (options: AgentOptions, { spec }: Parent, { findings, path }: FindingsAt): AgentOptions => {
  const check = findings.at(...path)
  check("description", () => {
    if (!options.description) throw invalid("A subagent needs a description: its parent calls it by that.")
  })
  for (const option of ["on", "message", "reply", "from", "channels", "schedules"] as const) {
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

/** Checks the agents, and gives each its models and its equipment. */
export const compileAgents = (
  definitions: AgentDefinitions,
  site: Pick<Site, "data" | "env" | "findings">,
): Compiled => {
  const { env, findings } = site
  const { providers, policy } = definitions
  const problems = providers === undefined ? [] : checkProviders(providers)
  findings.problems.push(...problems.map(({ path, message }) => ({ path: ["providers", ...path], message })))
  if (policy !== undefined) findings.at()("policy", () => checkRules(policy))

  const models = new Map<string, Model>()
  const resolve = (id: string): Model => {
    if (!models.has(id)) models.set(id, resolveModel(id, { providers, env }))
    return models.get(id)!
  }
  // One that is at fault is reported once, here, and not again for each agent.
  const standIn = (): Model => resolve("scripted/echo")
  const around = {
    resolveModel: problems.length > 0 ? standIn : resolve,
    model: definitions.model,
    policy,
  }
  if (around.model !== undefined)
    around.model = findings.at()("model", () => parseModel(around.model, around.resolveModel)) ?? standIn()

  const compiled: Compiled = { agents: [], reachable: [], hooks: [], contents: new Map(), withheld: [] }
  const add = (name: AgentId, agent: Agent, path: Problem["path"], parent?: Parent): void => {
    const place = { findings, path }
    const given = findings.at(...path)(undefined, () => {
      if (!isAgent(agent)) throw invalid("This is not an agent. Make one with defineAgent({ model, instructions }).")
      if (compiled.agents.some((other) => other.name === name)) throw invalid(`Two agents are named ${quote(name)}.`)
      return agent.options
    })
    if (!given || !findings.isObject(path, given, [...SESSION_OPTIONS, ...SLOT_OPTIONS])) return
    const options = parent ? asSubagent(given, parent, place) : given
    checkPrefixes(options, place)
    if (!parent) compiled.reachable.push({ name, options, path })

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
    const tools = { ...mounted.tools, ...own }
    for (const [tool, { id, child }] of subagents) {
      // One without a description is reported below, where it is.
      tools[tool] = subagentTool(id, String(child?.options?.description || tool))
    }

    const withhold = (tool: string, reason: string): void => {
      const isWanted = options.defaultTools !== false || Object.hasOwn(options.tools ?? {}, tool)
      if (isWanted) compiled.withheld.push({ file: `${name}: tool ${tool}`, reason })
    }
    const equipment = equip(options, {
      ...site,
      ...place,
      agent: name,
      mountedSkills: mounted.skills,
      policies: [policy, options.policy],
      spec: () => spec,
      withhold,
    })
    const surroundings = {
      ...around,
      equipment,
      parent: parent?.spec.name,
      layers: { ...parent?.policies, toolset: removed },
    }
    const parsed = parseAgent(name, { ...options, tools }, surroundings, findings, path)
    const subagentDepth = Math.min(parsed.limits.subagentDepth, parent?.spec.limits.subagentDepth ?? Infinity)
    const spec: AgentSpec = { ...parsed, limits: { ...parsed.limits, subagentDepth } }
    const { model } = spec
    if (
      model &&
      !isDynamic(model) &&
      !model.searchesWeb &&
      !own["web_search"] &&
      namesWebSearch([policy, options.policy])
    )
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
