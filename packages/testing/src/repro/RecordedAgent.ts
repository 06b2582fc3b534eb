import { EvaError, type RecordedCall, type RecordedTurn, type Recording, resultText } from "@evabus/core"
import type { Log } from "@evabus/eventbus"
import {
  type AgentSpec,
  type AnyTool,
  defineTool,
  factsOf,
  mapDynamic,
  type Model,
  type ModelReply,
  Suspension,
  type ToolContext,
} from "@evabus/session"
import { settled } from "@evabus/agent-runtime"
import type { Executor } from "@evabus/scheduler"
import type { Boundary } from "./Boundary.ts"

const NO_TURN: Omit<RecordedTurn, "before"> = { replies: [], failures: [], calls: [] }

const saying = (text: string): ModelReply => ({
  content: [{ type: "text", text }],
  finish: "stop",
  usage: { input: 0, output: 0 },
})

const errorOf = (call: RecordedCall): Error => new Error(resultText(call).replace(/^The tool failed\. /u, ""))

const repeat = (call: RecordedCall, ctx: ToolContext): unknown => {
  if (call.status !== "ok") throw errorOf(call)
  for (const [name, value] of Object.entries(call.values ?? {})) ctx.values.update(name, () => value)
  return call.output === undefined ? call.text : call.output
}

/** Gives an agent the recorded replies in place of its models, and the recorded results in place of its tools'. */
export class RecordedAgent {
  /** Set as the turn ends. */
  ending: { readonly error?: EvaError | undefined } | undefined
  readonly #turn: typeof NO_TURN
  readonly #boundary: Boundary
  #executor: Executor["Service"] | undefined
  #replies = 0
  /** Whether the next call asks for a reply, and not for a summary or a check. */
  #wantsReply = false

  constructor(spec: AgentSpec, { turn }: Recording, boundary: Boundary) {
    this.#turn = turn ?? NO_TURN
    this.#boundary = boundary
    const tools = new Map(
      spec.tools.entries().map(([name, slot]) => [name, mapDynamic(slot, (tool) => this.#fit(name, tool))]),
    )
    // These came from a sandbox, a connection or other equipment, none of which is opened.
    for (const { tool: name } of this.#turn.calls.filter(
      ({ ran, decision, tool }) => (ran || decision) && !tools.has(tool),
    )) {
      const execute = (_: unknown, ctx: ToolContext): unknown => {
        const call = this.#callOf(ctx.callId)
        return call?.ran ? repeat(call, ctx) : boundary.stop(`the tool "${name}"`)
      }
      tools.set(name, defineTool({ description: name, inputSchema: { type: "object" }, execute }))
    }
    Object.assign(spec, {
      model: mapDynamic(spec.model, (model) => this.#standIn(model)),
      fallback: spec.fallback.map((model) => this.#standIn(model)),
      tools,
      equipment: [],
      budgets: [],
      outageMillis: 0,
      endAfterMillis: undefined,
    } satisfies Partial<AgentSpec>)
  }

  follow({ writer }: Log, executor: Executor["Service"]): void {
    this.#executor = executor
    writer.participants.add({
      afterCommit: (entries) => {
        for (const { topic, json } of entries) {
          if (topic.endsWith("/context.built")) this.#wantsReply = true
          if (!topic.endsWith("/turn.completed")) continue
          const { error } = JSON.parse(json)
          this.ending ??= { error: error && new EvaError(error) }
        }
      },
    })
  }

  /** What a person said when asked about this call. */
  decisionOn(callId: string): "allow" | "deny" {
    return this.#callOf(callId)?.decision ?? "allow"
  }

  #callOf(callId: string): RecordedCall | undefined {
    return this.#turn.calls.find((call) => call.callId === callId)
  }

  /** A call that failed runs again, since its code may be the cause. Once it succeeds, the later replies no longer fit. */
  #fit(name: string, tool: AnyTool): AnyTool {
    const [boundary, what] = [this.#boundary, `the tool "${name}"`]
    const execute: AnyTool["execute"] = async (input, ctx) => {
      const call = this.#callOf(ctx.callId)
      if (call?.status === "ok") return repeat(call, ctx)
      const output = await boundary.run(what, name, call?.ran ? () => errorOf(call) : undefined, () =>
        settled(this.#executor!, tool.execute(input, ctx), () => ctx.abortSignal),
      )
      if (output instanceof Suspension && call?.ran) throw errorOf(call)
      // Its output was refused, and only the runtime's own check can tell whether it still is.
      if (call?.status === "unknown" && tool.outputSchema) factsOf(tool).output!.parse("The output", output)
      return boundary.stop(`a result of ${what} that the model has not seen`)
    }
    return { ...tool, outputSchema: undefined, toModelOutput: undefined, execute }
  }

  #standIn({ id, contextWindowTokens }: Model): Model {
    const { replies, failures, maxOutputTokens } = this.#turn
    const generate: Model["generate"] = async (request) => {
      const wantsReply = this.#wantsReply
      this.#wantsReply = false
      const reply = replies[this.#replies]
      const failure = reply ? undefined : failures.find(({ model }) => model === id)
      if (failure && failure.answer === undefined) throw new EvaError(failure.error)
      if (!wantsReply) return saying("A summary.")
      if (failure) return saying(failure.answer!)
      if (!reply || (reply.finish === "length" && request.maxOutputTokens !== maxOutputTokens))
        return this.#boundary.stop(`a call of ${id}`)
      this.#replies++
      return reply
    }
    return { id, contextWindowTokens, generate }
  }
}
