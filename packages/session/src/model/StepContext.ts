import { settled } from "@evabus/agent-runtime"
import { EvaError, invalid, quote, speakerOf, type UserMessage } from "@evabus/core"
import type { Executor } from "@evabus/scheduler"
import type { InstructionsFunction } from "../define/Agent.ts"
import { isDynamic, type MaybeDynamic } from "../define/Dynamic.ts"
import type { EquipmentContext } from "../define/Equipment.ts"
import type { AgentSpec } from "../define/Spec.ts"
import type { Live } from "../run/Live.ts"
import { supervised } from "../run/Work.ts"
import { type AnyTool, factsOf } from "../tools/Tool.ts"
import { textTokens } from "./History.ts"
import type { Model, ToolSpec } from "./Model.ts"
import type { Instruction } from "./Request.ts"

/** What a step's request holds beside the conversation. */
export interface Prompt {
  readonly instructions: ReadonlyArray<Instruction>
  readonly tools: ReadonlyArray<ToolSpec>
  readonly tokens: number
}

/** OpenAI, and many servers that follow it, refuse a request with more. */
export const MAX_TOOLS = 128
/** How much of the window the tools of an agent's connections may take. */
const FITTED_TOOLS_SHARE = 0.4

/** By a turn's first message, what each instructions function gave. A prompt that stays the same keeps the provider's cache. */
const turnInstructions = new WeakMap<UserMessage, Map<InstructionsFunction, string>>()

/** The model, instructions and tools that an agent has for one step of one session. */
export class StepContext {
  /** The choices that were made here, for the step to record. */
  readonly choices = new Map<string, string | null>()
  readonly context: EquipmentContext
  readonly #executor: Executor["Service"]
  readonly #spec: AgentSpec
  readonly #choosing: boolean

  /** Only a step's request is `choosing`. Its calls get the tools that it was offered. */
  constructor(live: Live, abortSignal: AbortSignal, choosing: boolean) {
    const { id, spec, executor, generation, state } = live
    this.#executor = executor
    this.#spec = spec
    this.#choosing = choosing
    const { agent, key, turns: turn, workspace = id, parent } = state
    this.context = {
      state,
      session: { id, agent, key, turn, workspace, depth: parent?.depth ?? 0 },
      event: live.triggeringEvent(),
      principal: speakerOf(state),
      tenant: state.tenant,
      services: generation.program.services,
      abortSignal,
      values: { get: (name) => (Object.hasOwn(state.values, name) ? structuredClone(state.values[name]) : undefined) },
      pick: (slot, value) => this.#pick(slot, value),
      decide: async (slot, make) => {
        const last = state.choices[slot]
        if (last?.turn === turn) return last.name ?? ""
        const made = await make()
        this.choices.set(slot, made)
        return made
      },
    }
  }

  /** By name. The agent's own tools take the place of its equipment's. */
  async tools(): Promise<Map<string, AnyTool>> {
    const tools = new Map<string, AnyTool>()
    for (const equipment of this.#spec.equipment) {
      if (equipment.tools)
        for (const [name, tool] of Object.entries(await equipment.tools(this.context))) tools.set(name, tool)
    }
    for (const [name, slot] of this.#spec.tools) {
      const tool = isDynamic(slot) ? await this.#pick(`tools.${name}`, slot) : slot
      if (tool) tools.set(name, tool)
      else tools.delete(name)
    }
    const fitted = this.#spec.equipment.filter((equipment) => equipment.toolsWithin !== undefined)
    const { model: slot } = this.#spec
    const model = isDynamic(slot) ? await this.#pick("model", slot) : slot
    const tokens = (model?.contextWindowTokens ?? Infinity) * FITTED_TOOLS_SHARE
    for (const [index, equipment] of fitted.entries()) {
      // A provider that takes more than the limit of the agent's own tools also takes those that a search has found.
      const count = Math.floor((tools.size < MAX_TOOLS ? MAX_TOOLS - tools.size : MAX_TOOLS) / (fitted.length - index))
      for (const [name, tool] of Object.entries(await equipment.toolsWithin!(this.context, { count, tokens })))
        if (!this.#spec.tools.has(name)) tools.set(name, tool)
    }
    return tools
  }

  /** The agent's model, and then its fallbacks. */
  async models(): Promise<ReadonlyArray<Model>> {
    const model = await this.#pick("model", this.#spec.model)
    if (!model) throw invalid("defineDynamic chose no model. Its choose must always name one.")
    return [model, ...this.#spec.fallback]
  }

  async prompt(): Promise<Prompt> {
    const { instructions, equipment, gate } = this.#spec
    const said = new Array<Instruction>()
    for (const [index, each] of instructions.entries()) {
      const { content = "", role = "system" } = (await this.#pick(`instructions.${index}`, each)) ?? {}
      const text = (typeof content === "string" ? content : await this.#instruct(content)).trim()
      if (text !== "") said.push({ role, text })
    }
    for (const each of equipment) {
      const text = each.instructions && (await each.instructions(this.context))
      if (text) said.push({ role: "system", text })
    }

    const tools: Array<ToolSpec> = []
    const { roles } = speakerOf(this.context.state)
    let tokens = said.reduce((sum, { text }) => sum + textTokens(text), 0)
    for (const [name, tool] of await this.tools()) {
      const facts = factsOf(tool)
      // A tool that would always be refused is not offered.
      if (gate.rule({ name, risk: facts.risk, roles }).decision === "deny") continue
      tools.push({ name, description: tool.description, inputSchema: facts.inputSchema })
      tokens += facts.tokens
    }
    return { instructions: said, tools, tokens }
  }

  async #instruct(give: InstructionsFunction): Promise<string> {
    const [executor, { stallMillis }, { state, abortSignal }] = [this.#executor, this.#spec, this.context]
    const message = state.turn!.inputs[0]!
    const texts = turnInstructions.get(message) ?? new Map<InstructionsFunction, string>()
    if (texts.has(give)) return texts.get(give)!

    const deadline = executor.now() + stallMillis
    const limit = {
      deadline: () => deadline,
      error: () => new EvaError({ kind: "timeout", message: `It gave nothing in ${stallMillis} ms (stallTimeout).` }),
    }
    const { state: _, pick: __, decide: ___, ...ctx } = this.context
    try {
      const text: unknown = await supervised(executor, abortSignal, limit, async (inner) =>
        settled(executor, give({ ...ctx, abortSignal: inner }), () => inner),
      )
      if (text !== undefined && typeof text !== "string")
        throw invalid(
          `It must give text, or nothing. It gave ${text === null ? "null" : `a value of type ${typeof text}`}.`,
        )
      turnInstructions.set(message, texts.set(give, text ?? ""))
      return text ?? ""
    } catch (thrown) {
      const error = EvaError.from(thrown).toJSON()
      throw new EvaError({ ...error, message: `The instructions function failed. ${error.message}` })
    }
  }

  async #pick<A>(slot: string, value: MaybeDynamic<A>): Promise<A | undefined> {
    if (!isDynamic(value)) return value
    const { options, per = "session" } = value
    const { state, abortSignal } = this.context
    const offered = (name: string | null | undefined): A | undefined =>
      typeof name === "string" && Object.hasOwn(options, name) ? options[name] : undefined
    if (this.choices.has(slot)) return offered(this.choices.get(slot))

    const last = Object.hasOwn(state.choices, slot) ? state.choices[slot] : undefined
    const stands =
      last &&
      (last.name === null || offered(last.name) !== undefined) &&
      (per === "session" || (per === "turn" && last.turn === state.turns))
    if (stands || !this.#choosing) return offered(last?.name)

    let name: unknown
    try {
      name = (await settled(this.#executor, value.choose(this.context), () => abortSignal)) ?? null
    } catch (thrown) {
      const error = EvaError.from(thrown).toJSON()
      throw new EvaError({ ...error, message: `The choose of ${slot} failed. ${error.message}` })
    }
    if (name !== null && typeof name !== "string")
      throw invalid(
        `The choose of ${slot} must give the name of an option, or nothing. It gave a value of type ${typeof name}.`,
      )
    if (name !== null && offered(name) === undefined)
      throw invalid(`The choice ${quote(name)} for ${slot} is not among its options.`)
    this.choices.set(slot, name)
    return offered(name)
  }
}
