import { makeLogger, type Shape, toShape } from "@evabus/agent-runtime"
import {
  EvaError,
  invalid,
  type Json,
  publicError,
  replyText,
  resultText,
  type SessionFact,
  type SessionState,
  type Usage,
} from "@evabus/core"
import { afterFailure } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { type Outcome, supervised, synced, type Work } from "../run/Work.ts"
import { type CompactionPlan, fitSummary, planCompaction, summaryInstructions } from "./Compaction.ts"
import { clip, messageTokens, requestTokens, toModelMessages, userText } from "./History.ts"
import type { Model, ModelReply, ModelRequest } from "./Model.ts"
import { hasCalls, hasText, parseJson, parseReply, repeatsCall } from "./Reply.ts"
import { loadFiles } from "./RequestFiles.ts"
import { type Prompt, StepContext } from "./StepContext.ts"

/** Smooth enough to watch, and it bounds the commits and the disk that a slow stream costs. */
const MIN_INTERVAL_MILLIS = 30

/** Stores a streaming reply. Its first words go out at once, and deltas that arrive together are stored as one. */
class Deltas {
  readonly #work: Work
  #kind: "text" | "reasoning" = "text"
  #text = ""
  #flushedAt = -Infinity
  #cancel: (() => void) | undefined

  constructor(work: Work) {
    this.#work = work
  }

  add(kind: "text" | "reasoning", text: string): void {
    // A user's model may pass on a chunk that has no text.
    if (typeof text !== "string" || text === "") return
    if (kind !== this.#kind) this.flush()
    this.#kind = kind
    this.#text += text
    if (this.#cancel) return
    const { executor } = this.#work.live
    const due = this.#flushedAt + MIN_INTERVAL_MILLIS
    if (due > executor.now()) this.#cancel = executor.at(due, () => this.flush())
    else {
      const immediate = setImmediate(() => this.flush())
      this.#cancel = () => clearImmediate(immediate)
    }
  }

  flush(): void {
    this.#cancel?.()
    this.#cancel = undefined
    if (this.#text === "") return
    const fact = {
      type: this.#kind === "text" ? "model.delta" : "reasoning.delta",
      data: { text: this.#text },
    } as const
    this.#text = ""
    this.#flushedAt = this.#work.live.executor.now()
    this.#work.report({ _tag: "Progress", fact })
  }
}

const NO_TOKENS = { input: 0, output: 0 }

/**
 * What stands in for the model in a turn whose message names a call: first that call, and then its result. So code
 * that runs a tool takes the same path through the gate as a model does.
 */
const directReply = ({ turn, messages }: SessionState): ModelReply | undefined => {
  const call = turn?.inputs[0]?.call
  if (!call) return undefined
  const last = messages.at(-1)
  const content: ModelReply["content"] =
    last?.role === "tool"
      ? [{ type: "text", text: resultText(last.results[0]!) }]
      : [{ type: "tool-call", id: "", name: call.tool, arguments: JSON.stringify(call.input) }]
  return { content, finish: "stop", usage: NO_TOKENS }
}

/** How often one step halves its idea of the window when the provider says that a request is too long. */
const MAX_OVERFLOWS = 3
const MAX_REFUSAL_BYTES = 600
/** A reply that is cut off with this much of the window in use was stopped by the window, not by its output limit. */
const FULL_WINDOW_SHARE = 0.98

/** Some models take tool results for the end of their turn, and stay silent until the request changes. It is not stored. */
const REMINDER = userText(
  "Your last reply was empty. The tool calls above have already run, so do not repeat them. Go on, or say what came of them.",
)

const giveUp = ({ live }: Work, stopReason: "limit" | "error", error: EvaError, usage?: Usage): Outcome => {
  // The session's users can read its events, so the stack goes only to the operator's log.
  if (error.cause !== undefined)
    makeLogger(live.executor, { agent: live.agent, session: live.id }).warn("A turn failed.", { cause: error.cause })
  return { input: { _tag: "GaveUp", stopReason, error: publicError(error, live.executor.redact), usage } }
}

const tryAgain = (providerCode: string, message: string): EvaError =>
  new EvaError({ kind: "unavailable", providerCode, message })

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

/** One step of a turn. It fits the request, sends it, and retries or falls back until there is a reply. */
class Step {
  readonly #work: Work
  readonly #step: StepContext
  readonly #prompt: Prompt
  readonly #output: Shape | undefined
  /** What this attempt's reply cost. It counts even if the reply is refused. */
  #usage: Usage | undefined
  #emptyReplies = 0
  #cutOffSummaries = 0

  constructor(work: Work, step: StepContext, prompt: Prompt) {
    const { state, spec } = work.live
    const schema = state.turn!.inputs[0]!.outputSchema
    this.#work = work
    this.#step = step
    this.#prompt = prompt
    this.#output = schema ? toShape(schema) : spec.output
  }

  /** Undefined if the runtime began to stop while it waited to try again. */
  async run(): Promise<Outcome | undefined> {
    const { live, signal, draining } = this.#work
    const { retry } = live.spec.delivery
    const models = [...this.#prompt.models]
    // `mustShrink` lasts only until a compaction has answered the overflow, so a later retry does not compact again.
    for (let attempt = 1, overflows = 0, mustShrink = false; ;) {
      const model = models[0]!
      this.#usage = undefined
      let window = model.contextWindowTokens
      if (mustShrink) window = Math.min(window, requestTokens(live.state, this.#prompt.tokens)) / 2 ** (overflows - 1)
      try {
        await this.#fit(model, window, mustShrink)
        mustShrink = false
        return await this.#ask(model)
      } catch (thrown) {
        signal.throwIfAborted()
        const error = EvaError.from(thrown)
        const verdict = afterFailure(retry, attempt++, error, live.executor.chance())
        let delayMs = 0
        if (error.context?.["overflow"] === true && live.spec.compactAt && overflows < MAX_OVERFLOWS)
          [overflows, mustShrink] = [overflows + 1, true]
        else if (verdict._tag === "Retry" && verdict.delayMillis <= retry.maxDelayMillis) delayMs = verdict.delayMillis
        else if (models.shift() && models.length > 0) [attempt, overflows, mustShrink] = [1, 0, false]
        else return giveUp(this.#work, "error", error, this.#usage)

        this.#noteRetry(model, error, delayMs)
        const limit = limitReached(this.#work)
        if (limit) return giveUp(this.#work, "limit", limit)
        if (delayMs > 0)
          await live.executor
            .run(Effect.sleep(delayMs), { signal: AbortSignal.any([signal, draining]) })
            .catch(() => {})
        if (signal.aborted || draining.aborted) return undefined
      }
    }
  }

  /** Summarises older history if the request is too near the window, or the provider has said that it is past it. */
  async #fit(model: Model, window: number, overflowed: boolean): Promise<void> {
    const { live } = this.#work
    const { compactAt } = live.spec
    const fixed = this.#prompt.tokens
    if (!compactAt || (!overflowed && requestTokens(live.state, fixed) <= window * compactAt)) return

    const plan = planCompaction(live.state, window * compactAt - fixed)
    const fits = (): boolean => requestTokens(live.state, fixed) <= model.contextWindowTokens
    if (plan) await this.#compact(model, plan, !overflowed && fits())
    if ((overflowed && !plan) || !fits()) {
      throw invalid(
        `The instructions, the tools and the latest message do not fit in the window of ${model.id}. Send less.`,
      )
    }
  }

  /** Only a whole summary takes the place of history. Where the request `fits` without one, a refusal fails no turn. */
  async #compact(model: Model, plan: CompactionPlan, fits: boolean): Promise<void> {
    const request = {
      system: summaryInstructions(plan, this.#cutOffSummaries),
      messages: [userText(plan.transcript)],
      tools: [],
      cacheKey: this.#work.live.id,
    }
    const reply = await this.#generate(model, request, undefined)
    this.#usage = reply.usage
    if (reply.finish === "length") {
      this.#cutOffSummaries++
      throw tryAgain("cut_off_summary", `The summary of the conversation that ${model.id} gave was cut off.`)
    }
    if (reply.finish === "refusal") {
      const refusal = this.#refusal(`${model.id} declined to summarise the conversation.`, reply)
      if (!fits) throw refusal
      this.#noteRetry(model, refusal, 0)
    } else {
      if (!hasText(reply)) throw tryAgain("empty_reply", `${model.id} gave an empty summary of the conversation.`)
      const summary = fitSummary(plan, replyText(reply.content).trim())
      this.#note({ type: "context.compacted", data: { summary, keptFrom: plan.keptFrom, usage: reply.usage } })
    }
    this.#usage = undefined
  }

  async #ask(model: Model): Promise<Outcome> {
    const { live } = this.#work
    const { state, spec } = live
    const { system, preamble, tools } = this.#prompt
    const tokens = requestTokens(state, this.#prompt.tokens)
    const choices = this.#step.choices.size > 0 && { choices: Object.fromEntries(this.#step.choices) }
    this.#note({
      type: "context.built",
      data: { model: model.id, messages: state.messages.length, tokens, ...choices },
    })

    // One empty reply is usually chance, so the same request is tried once more first.
    const reminds = this.#emptyReplies > 1 && state.messages.at(-1)?.role === "tool"
    const history = toModelMessages(state, model.id)
    await synced(this.#work)
    const loaded = await live.executor.run(loadFiles(live.log.database, history, spec.limits.requestFileBytes))
    const request: ModelRequest = {
      system,
      messages: [...preamble, ...loaded, ...(reminds ? [REMINDER] : [])],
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
    if (reply.finish === "refusal") throw this.#refusal(`${model.id} declined to answer.`, reply)
    if (reply.finish === "length" && this.#filledWindow(model, usage)) {
      const message = `The window of ${model.id} ran out during its reply.`
      throw new EvaError({ kind: "invalid_argument", message, context: { overflow: true } })
    }
    if (reply.finish === "stop" && !hasText(reply) && !hasCalls(reply)) {
      this.#emptyReplies++
      throw tryAgain("empty_reply", `${model.id} gave an empty reply.`)
    }
    // A model may take the reminder for a new request.
    if (reminds && repeatsCall(state, reply))
      throw tryAgain("repeated_call", `${model.id} was asked for its answer, and repeated a call that has run.`)
    return { input: { _tag: "Replied", reply: { ...reply, usage }, output: this.#structured(reply) } }
  }

  /** Whether a compaction would give a reply that was cut off more room. Most APIs report a full window as `length`. */
  #filledWindow({ contextWindowTokens }: Model, { input, output }: Usage): boolean {
    const { state, spec } = this.#work.live
    return (
      spec.compactAt !== undefined &&
      state.messages.length > 1 &&
      output < (spec.maxOutputTokens ?? Infinity) &&
      input + output >= contextWindowTokens * FULL_WINDOW_SHARE
    )
  }

  #refusal(what: string, { content }: ModelReply): EvaError {
    const words = clip(this.#work.live.executor.redact(replyText(content)), MAX_REFUSAL_BYTES)
    return new EvaError({ kind: "permission_denied", providerCode: "refusal", message: `${what} ${words}`.trim() })
  }

  async #generate(model: Model, request: ModelRequest, deltas: Deltas | undefined): Promise<ModelReply> {
    const { live, signal, delivery } = this.#work
    const { executor } = live
    const { stallMillis } = live.spec
    delivery.waiting()
    await synced(this.#work)

    let heardAt = executor.now()
    let listening = true
    const onDelta = (kind: "text" | "reasoning", text: string): void => {
      heardAt = executor.now()
      if (listening) deltas?.add(kind, text)
    }
    const stall = {
      deadline: () => heardAt + stallMillis,
      error: () => new EvaError({ kind: "timeout", message: `${model.id} was silent for ${stallMillis} ms.` }),
    }
    try {
      const reply = await supervised(executor, signal, stall, (inner) =>
        model.generate(request, { signal: inner, onDelta }),
      )
      return parseReply(model.id, reply)
    } finally {
      listening = false
      deltas?.flush()
    }
  }

  /** The answer as JSON, where one is owed. One that does not fit is worth another try. */
  #structured(reply: ModelReply): Json | undefined {
    if (!this.#output || reply.finish === "length" || hasCalls(reply)) return undefined
    const output = parseJson(replyText(reply.content))
    try {
      if (output === undefined) throw invalid("The model's answer is not JSON, which outputSchema asks for.")
      this.#output.parse("The model's answer", output)
      return output
    } catch (error) {
      throw new EvaError({ ...EvaError.from(error).toJSON(), retryable: true })
    }
  }

  #noteRetry({ id }: Model, thrown: EvaError, delayMs: number): void {
    const error = publicError(thrown, this.#work.live.executor.redact)
    const usage = this.#usage
    this.#note({ type: "model.retried", data: { model: id, error, delayMs, ...(usage && { usage }) } })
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
  if (limit) return giveUp(work, "limit", limit)
  try {
    const step = new StepContext(live, signal, true)
    const prompt = await step.prompt()
    signal.throwIfAborted()
    return await new Step(work, step, prompt).run()
  } catch (error) {
    return giveUp(work, "error", EvaError.from(error))
  }
}
