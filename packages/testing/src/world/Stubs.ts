import { didYouMean, invalid, quote } from "@evabus/core"
import {
  type AgentSpec,
  type AnyTool,
  type Equipment,
  mapDynamic,
  type Model,
  type ToolContext,
  type ToolRoom,
  type TurnContext,
} from "@evabus/session"
import * as Predicate from "effect/Predicate"

// oxlint-disable-next-line typescript/no-explicit-any -- a stub is matched to its tool by name, so its input has no type
export type ToolStub = (input: any, ctx: ToolContext) => unknown

/** What stands in for the parts of an agent that reach outside. */
export interface Stubs {
  /** In place of every agent's model and fallbacks, or of those of the agents that it names. */
  readonly models?: Model | Readonly<Record<string, Model>> | undefined
  /** In place of the `execute` of the tools with these names. Their schemas and approvals still apply. */
  readonly tools?: Readonly<Record<string, ToolStub>> | undefined
}

interface Wrappers {
  model(this: void, model: Model): Model
  tool(this: void, name: string, tool: AnyTool): AnyTool
  /** Gets what equipment answers, which may take real time: an MCP server lists its tools, say. */
  answer<A>(this: void, answer: A, signal: AbortSignal): A
}

const isModel = (value: unknown): value is Model => Predicate.hasProperty(value, "generate")

/** A budget calls no model whose price is unknown. */
const free = (model: Model): Model => ({
  ...model,
  prices: { input: 0, output: 0 },
  generate: (request, call) => model.generate(request, call),
})

const expectKnown = (what: string, names: ReadonlyArray<string>, known: ReadonlyArray<string>): void => {
  const name = names.find((each) => !known.includes(each))
  if (name !== undefined) throw invalid(`There is no ${what} ${quote(name)} to stand in for.${didYouMean(name, known)}`)
}

/** Puts stubs, and then wrappers, in the agents' slots. It changes the specs, since their actors hold them already. */
export const applyStubs = (
  agents: ReadonlyArray<AgentSpec>,
  { models = {}, tools = {} }: Stubs,
  wrap?: Wrappers,
): void => {
  if (!isModel(models))
    expectKnown(
      "agent",
      Object.keys(models),
      agents.map(({ name }) => name),
    )
  const own = agents.flatMap((spec) => [...spec.tools.keys()])
  for (const [name, stub] of Object.entries(tools)) {
    if (typeof stub !== "function") throw invalid(`The stub of ${quote(name)} must be a function.`)
    // Equipment names its tools only as it runs, so all that can be caught here is a near miss.
    if (didYouMean(name, own) !== "") expectKnown("tool", [name], own)
  }

  const stubbedTools = new Map<string, WeakMap<AnyTool, AnyTool>>()
  const fit = (name: string, tool: AnyTool): AnyTool => {
    const known = stubbedTools.get(name) ?? stubbedTools.set(name, new WeakMap()).get(name)!
    const stubbed = Object.hasOwn(tools, name) ? { ...tool, execute: tools[name]! } : tool
    if (!known.has(tool)) known.set(tool, wrap?.tool(name, stubbed) ?? stubbed)
    return known.get(tool)!
  }
  const fitEquipment = (equipment: Equipment): Equipment =>
    new Proxy(equipment, {
      get(_, member) {
        const value: unknown = Reflect.get(equipment, member)
        if (!Predicate.isFunction(value)) return value
        if (member !== "tools" && member !== "toolsWithin" && member !== "instructions") return value.bind(equipment)
        return async (ctx: TurnContext, room?: ToolRoom) => {
          const given = value.call(equipment, ctx, room)
          const answer = await (wrap ? wrap.answer(given, ctx.abortSignal) : given)
          if (member === "instructions") return answer
          return Object.fromEntries(Object.entries<AnyTool>(answer).map(([name, tool]) => [name, fit(name, tool)]))
        }
      },
    })
  const fitModel = (model: Model): Model => wrap?.model(model) ?? model

  for (const spec of agents) {
    const given = isModel(models) ? models : Object.hasOwn(models, spec.name) ? models[spec.name] : undefined
    const standIn = given && !given.prices && spec.budgets.length > 0 ? free(given) : given
    Object.assign(spec, {
      model: mapDynamic(standIn ?? spec.model, fitModel),
      fallback: standIn ? [] : spec.fallback.map(fitModel),
      tools: new Map(spec.tools.entries().map(([name, slot]) => [name, mapDynamic(slot, (tool) => fit(name, tool))])),
      equipment: spec.equipment.map(fitEquipment),
    } satisfies Partial<AgentSpec>)
  }
}
