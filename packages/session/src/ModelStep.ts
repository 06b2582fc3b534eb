import { type Shape, toShape } from "@evabus/agent-runtime"
import { EvaError, invalid, type Json, type SessionFact, type Usage, replyText } from "@evabus/core"
import { afterFailure } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { planCompaction, SUMMARY_INSTRUCTIONS } from "./Compaction.ts"
import { Deltas } from "./Deltas.ts"
import { directReply } from "./DirectCall.ts"
import { clip, messageTokens, requestTokens, toModelMessages, userText } from "./History.ts"
import { type Briefing, Loadout } from "./Loadout.ts"
import type { Model, ModelReply, ModelRequest } from "./Model.ts"
import { parseJson } from "./Reply.ts"
import { type Outcome, supervised, synced, type Work } from "./Work.ts"

/** How often one step halves its idea of the window when the provider says that a request is too long. */
const MAX_OVERFLOWS = 3
const MAX_REFUSAL_BYTES = 600

const giveUp = (stopReason: "limit" | "error", error: EvaError, usage?: Usage): Outcome => {
  const { cause: _, ...shown } = error.toJSON()
  return { input: { _tag: "GaveUp", stopReason, error: shown, usage } }
}

const limitReached = ({ live: { state, spec } }: Work): EvaError | undefined => {
  const { stepsPerTurn, tokensPerSession } = spec.limits
  const reached = (limit: string, what: string): EvaError =>
    new EvaError({
      kind: "resource_exhausted",
      retryable: false,
      message: `${what} (limits.${limit}).`,
      context: { limit },
    })
  if (state.turn!.steps >= stepsPerTurn)
    return reached("stepsPerTurn", `The turn reached its limit of ${stepsPerTurn} steps`)
  if (state.usage.input + state.usage.output < tokensPerSession) return undefined
  return reached("tokensPerSession", `The session reached its limit of ${tokensPerSession} tokens`)
}

/** One step's dealings with its models: fit the request, send it, and retry or fall back until there is a reply. */
class Step {
  readonly #work: Work
  readonly #loadout: Loadout
  readonly #briefing: Briefing
  readonly #output: Shape | undefined
  /** What this attempt's reply cost. It counts even if the reply is refused. */
  #usage: Usage | undefined

  constructor(work: Work, loadout: Loadout, briefing: Briefing) {
    const { state, spec } = work.live
    const schema = state.turn!.inputs[0]!.outputSchema
    this.#work = work
    this.#loadout = loadout
    this.#briefing = briefing
    this.#output = schema ? toShape(schema) : spec.output
  }

  /** Undefined if the runtime began to stop while it waited to try again. */
  async run(): Promise<Outcome | undefined> {
    const { live, signal, draining } = this.#work
    const { retry } = live.spec.delivery
    const models = [...this.#briefing.models]
    // `mustShrink` lasts only until a compaction has answered the overflow, so a later retry does not compact again.
    for (let attempt = 1, overflows = 0, mustShrink = false; ;) {
      const model = models[0]!
      this.#usage = undefined
      let window = model.contextWindowTokens
      if (mustShrink) window = Math.min(window, requestTokens(live.state, this.#briefing.tokens)) / 2 ** (overflows - 1)
      try {
        await this.#fit(model, window, mustShrink)
        mustShrink = false
        return await this.#ask(model)
      } catch (thrown) {
        signal.throwIfAborted()
        const error = EvaError.from(thrown)
        const verdict = afterFailure(retry, attempt++, error, live.kernel.host.chance())
        let delayMs = 0
        if (error.context?.["overflow"] === true && live.spec.compactAt && overflows < MAX_OVERFLOWS)
          [overflows, mustShrink] = [overflows + 1, true]
        else if (verdict._tag === "Retry" && verdict.delayMillis <= retry.maxDelayMillis) delayMs = verdict.delayMillis
        else if (models.shift() && models.length > 0) [attempt, overflows, mustShrink] = [1, 0, false]
        else return giveUp("error", error, this.#usage)

        const { cause: _, ...shown } = error.toJSON()
        const usage = this.#usage
        this.#note({
          type: "model.retried",
          data: { model: model.id, error: shown, delayMs, ...(usage ? { usage } : {}) },
        })
        const limit = limitReached(this.#work)
        if (limit) return giveUp("limit", limit)
        if (delayMs > 0)
          await live.kernel.run(Effect.sleep(delayMs), { signal: AbortSignal.any([signal, draining]) }).catch(() => {})
        if (signal.aborted || draining.aborted) return undefined
      }
    }
  }

  /** Summarises older history if the request is too near the window, or the provider has said that it is past it. */
  async #fit(model: Model, window: number, overflowed: boolean): Promise<void> {
    const { live } = this.#work
    const { compactAt } = live.spec
    const fixed = this.#briefing.tokens
    if (!compactAt || (!overflowed && requestTokens(live.state, fixed) <= window * compactAt)) return

    const plan = planCompaction(live.state, window * compactAt - fixed)
    if (plan) {
      const request = {
        system: SUMMARY_INSTRUCTIONS,
        messages: [userText(plan.transcript)],
        tools: [],
        cacheKey: live.id,
      }
      const reply = await this.#generate(model, request, undefined)
      const summary = clip(replyText(reply.content).trim(), plan.maxSummaryBytes)
      if (summary === "")
        throw new EvaError({ kind: "unavailable", message: `${model.id} gave an empty summary of the conversation.` })
      this.#note({ type: "context.compacted", data: { summary, keptFrom: plan.keptFrom, usage: reply.usage } })
    }
    if ((overflowed && !plan) || requestTokens(live.state, fixed) > model.contextWindowTokens) {
      throw invalid(
        `The instructions, the tools and the latest message do not fit in the window of ${model.id}. Send less.`,
      )
    }
  }

  async #ask(model: Model): Promise<Outcome> {
    const { live } = this.#work
    const { state, spec } = live
    const { system, preamble, tools } = this.#briefing
    const tokens = requestTokens(state, this.#briefing.tokens)
    const choices = this.#loadout.choices.size > 0 && { choices: Object.fromEntries(this.#loadout.choices) }
    this.#note({
      type: "context.built",
      data: { model: model.id, messages: state.messages.length, tokens, ...choices },
    })

    const request: ModelRequest = {
      system,
      messages: [...preamble, ...toModelMessages(state, model.id)],
      tools,
      outputSchema: this.#output?.jsonSchema(),
      reasoning: spec.reasoning,
      maxOutputTokens: spec.maxOutputTokens,
      cacheKey: live.id,
    }
    const reply = await this.#generate(model, request, new Deltas(this.#work))
    // The session's limit must hold for a provider that reports no usage too.
    const usage =
      reply.usage.input > 0
        ? reply.usage
        : { input: tokens, output: messageTokens({ role: "assistant", model: model.id, content: reply.content }) }
    this.#usage = usage
    if (reply.finish === "refusal") {
      const message = `${model.id} declined to answer. ${clip(replyText(reply.content), MAX_REFUSAL_BYTES)}`.trim()
      throw new EvaError({ kind: "permission_denied", providerCode: "refusal", message })
    }
    return { input: { _tag: "Replied", reply: { ...reply, usage }, output: this.#structured(reply) } }
  }

  async #generate(model: Model, request: ModelRequest, deltas: Deltas | undefined): Promise<ModelReply> {
    const { live, signal, delivery } = this.#work
    const { host } = live.kernel
    const { stallMillis } = live.spec
    delivery.waiting()
    await synced(this.#work)

    let heardAt = host.now()
    let listening = true
    const onDelta = (kind: "text" | "reasoning", text: string): void => {
      heardAt = host.now()
      if (listening) deltas?.add(kind, text)
    }
    const stall = {
      deadline: () => heardAt + stallMillis,
      error: () => new EvaError({ kind: "timeout", message: `${model.id} was silent for ${stallMillis} ms.` }),
    }
    try {
      return await supervised(host, signal, stall, (inner) => model.generate(request, { signal: inner, onDelta }))
    } finally {
      listening = false
      deltas?.flush()
    }
  }

  /** The answer as JSON, where one is owed. One that does not fit is worth another try. */
  #structured({ content, finish }: ModelReply): Json | undefined {
    if (!this.#output || finish === "length" || content.some(({ type }) => type === "tool-call")) return undefined
    const output = parseJson(replyText(content))
    try {
      if (output === undefined) throw invalid("The model's answer is not JSON, which outputSchema asks for.")
      this.#output.parse("The model's answer", output)
      return output
    } catch (error) {
      throw new EvaError({ ...EvaError.from(error).toJSON(), retryable: true })
    }
  }

  #note(fact: Extract<SessionFact, { type: "context.built" | "model.retried" | "context.compacted" }>): void {
    this.#work.report({ _tag: "Progress", fact })
  }
}

const INTERRUPTED = {
  kind: "unavailable",
  retryable: true,
  message: "The runtime stopped during the model's reply.",
} as const

/** The command `CallModel`. */
export const callModel = async (work: Work): Promise<Outcome | undefined> => {
  const { live, signal, report } = work
  await work.takeMessages()
  signal.throwIfAborted()
  const { draft } = live.state.turn!
  if (draft)
    report({
      _tag: "Progress",
      fact: { type: "model.retried", data: { model: draft.model, error: INTERRUPTED, delayMs: 0 } },
    })

  const direct = directReply(live.state)
  if (direct) return { input: { _tag: "Replied", reply: direct } }

  const limit = limitReached(work)
  if (limit) return giveUp("limit", limit)
  try {
    const loadout = new Loadout(live, signal, true)
    const briefing = await loadout.briefing()
    signal.throwIfAborted()
    return await new Step(work, loadout, briefing).run()
  } catch (error) {
    return giveUp("error", EvaError.from(error))
  }
}
