import { type Shape, toShape } from "@evabus/agent-runtime"
import { EvaError, invalid, type Json, replyText, type SessionState, type Usage } from "@evabus/core"
import { type Change, writing } from "@evabus/eventbus"
import { type Blob, keepBlobsOfStored } from "../Blobs.ts"
import { boundsOf, type Outline } from "../budget/Bounds.ts"
import { type Charge, chargeFor, type Shortfall } from "../budget/Charge.ts"
import type { Progress } from "../machine/Inputs.ts"
import { type Outcome, supervised, synced, type Work } from "../run/Work.ts"
import {
  type CompactionPlan,
  fitSummary,
  MIN_ROOM_TOKENS,
  nextSummary,
  summaryInstructions,
  withoutPast,
} from "./Compaction.ts"
import { Deltas } from "./Deltas.ts"
import { failureOf } from "./Failure.ts"
import { withFileMemory } from "./FileMemory.ts"
import {
  clip,
  type HistoryMessage,
  messageTokens,
  requestTokens,
  textTokens,
  toModelMessages,
  userText,
} from "./History.ts"
import type { Failure, Purpose } from "./RecoveryPolicy.ts"
import type { Model, ModelMessage, ModelReply, ModelRequest } from "./Model.ts"
import type { Caller, Permit } from "./Providers.ts"
import { asSent } from "./Reduced.ts"
import { hasCalls, hasText, parseJson, parseReply, repeatsCall } from "./Reply.ts"
import { changedPrompt, type Settings, summaryBlob, toRequest } from "./Request.ts"
import { bytesOfFiles, hasNoFiles, loadFiles } from "./RequestFiles.ts"
import type { Prompt, StepContext } from "./StepContext.ts"

const MAX_REFUSAL_BYTES = 600
/** How much of an answer that does not fit, and of the reason, the model is shown again. */
const MAX_CORRECTION_BYTES = 4000
/** A reply that is cut off with this much of the window in use was stopped by the window, not by its output limit. */
const FULL_WINDOW_SHARE = 0.98
/** No provider's own output limit is this low, so a reply that is cut off sooner met a window that is smaller than was thought. */
const MIN_OUTPUT_LIMIT = 200

const CHECK = `Reply with the word "OK".`
const CHECK_TOKENS = 256

export interface Failed {
  readonly _tag: "Failed"
  readonly failure: Failure
  readonly purpose: Purpose
  /** What the reply cost. It counts even if the reply is refused. */
  readonly usage: Usage | undefined
  readonly now: number
}

/** After `Summarised`, `Checked`, `Held` and `CutOff`, the step looks again at what it should do. */
type Result =
  | { readonly _tag: "Ended"; readonly outcome: Outcome }
  | { readonly _tag: "Summarised" | "Checked" | "Held" | "CutOff" }
  | ({ readonly _tag: "OverBudget" } & Shortfall)
  | Failed

const garbled = (providerCode: string, message: string): Failure => ({
  _tag: "Garbled",
  error: new EvaError({ kind: "unavailable", providerCode, message }),
})

const overflow = (message: string): Failure => ({
  _tag: "Overflow",
  error: new EvaError({ kind: "invalid_argument", message, context: { overflow: true } }),
})

const outlineOf = (system: string, text: string, maxOutputTokens?: number): Outline => ({
  instructions: [system],
  messages: [userText(text)],
  tools: [],
  maxOutputTokens,
  tokens: textTokens(system + text),
})

/** A reply that was cut off has used all of its limit, perhaps on reasoning that it does not show. */
const estimate = ({ content, finish, usage }: ModelReply, model: string, input: number, limit?: number): Usage => {
  const shown = messageTokens({ role: "assistant", model, content })
  const output = limit !== undefined && (finish === "length" || shown > limit) ? limit : shown
  return { input, output, ...(usage.usd !== undefined && { usd: usage.usd }) }
}

/** At most one call of one model: the check, the summary or the reply that the session's state calls for. */
export class Attempt {
  readonly #work: Work
  readonly #context: StepContext
  readonly #prompt: Prompt
  readonly #model: Model
  readonly #caller: Caller
  readonly #charge: Charge
  #purpose: Purpose = "reply"
  #usage: Usage | undefined
  #hasSpoken = false
  /** Whether the provider has said how many tokens the call took. */
  #isCounted = false

  constructor(work: Work, context: StepContext, prompt: Prompt, { model, caller }: { model: Model; caller: Caller }) {
    this.#work = work
    this.#context = context
    this.#prompt = prompt
    this.#model = model
    this.#caller = caller
    this.#charge = chargeFor(work, model)
  }

  /** A step that `hasSummarised` asks for no second summary only because the request is still long. */
  async make(hasSummarised: boolean): Promise<Result> {
    const { state, spec } = this.#work.live
    const { recovery, trialCompaction, inputs } = state.turn!
    const { id, contextWindowTokens } = this.#model
    if (recovery?.check === "due")
      return this.#call(
        "check",
        () => outlineOf("", CHECK, CHECK_TOKENS),
        (permit) => this.#check(permit),
      )
    if (recovery?.reductions?.at(-1) === "afresh" && !trialCompaction) {
      this.#note({ type: "context.compacted", data: withoutPast(state) })
      return { _tag: "Summarised" }
    }

    const sent = asSent(state)
    const tokens = requestTokens(sent, this.#prompt.tokens)
    const fits = tokens <= contextWindowTokens
    const size = { tokens, fixedTokens: this.#prompt.tokens, windowTokens: contextWindowTokens }
    const summary = nextSummary(state, spec.compaction, size, hasSummarised)
    if (summary) {
      const purpose = summary.why === "threshold" && fits ? "optionalSummary" : "summary"
      const system = summaryInstructions(summary.plan, recovery?.cutOffSummaries ?? 0)
      const outline = (): Outline => outlineOf(system, summary.plan.transcript)
      return this.#call(purpose, outline, (permit) =>
        this.#summarise(permit, system, summary.plan, summary.why === "trial"),
      )
    }
    if (inputs[0]!.compact) return { _tag: "Ended", outcome: { input: { _tag: "Summarised" } } }
    // The size is an estimate, so with no summary to offer, the provider has the last word.
    if (fits || !spec.compaction) return this.#reply(sent, tokens)
    return this.#failed(
      overflow(`The instructions, the tools and the latest message do not fit in the window of ${id}. Send less.`),
    )
  }

  /** The budget comes first, so that a turn that it holds back uses up none of the provider's rate. */
  async #call(purpose: Purpose, outline: () => Outline, call: (permit: Permit) => Promise<Result>): Promise<Result> {
    const { live, providers, signal, draining, delivery } = this.#work
    const { budgets } = live.spec
    this.#purpose = purpose
    if (budgets.length > 0) {
      const cutOffAt = purpose === "check" ? 0 : live.state.turn!.cutOffAt
      delivery.waiting()
      const shortfall = await this.#charge.reserve(budgets, boundsOf(this.#model, outline(), cutOffAt), cutOffAt)
      if (shortfall) return { _tag: "OverBudget", ...shortfall }
    }
    const isUnwanted = budgets.length > 0 && (signal.aborted || draining.aborted)
    const permit = isUnwanted ? undefined : providers.admit(this.#model, this.#caller)
    if (!permit) return (this.#charge.end(), { _tag: "Held" })
    try {
      return await call(permit)
    } catch (thrown) {
      signal.throwIfAborted()
      this.#charge.fail(EvaError.from(thrown), this.#hasSpoken)
      const result = this.#failed(failureOf(EvaError.from(thrown), this.#hasSpoken && purpose !== "check"))
      const { check } = live.state.turn!.recovery ?? {}
      // Other sessions are not paused for a request that is known to fail by itself.
      const isOwn = result.failure._tag === "Unavailable" && (check === "passed" || check === "confirmed")
      if (!isOwn) permit.failed(result.failure, result.now)
      return result
    } finally {
      permit.release()
      this.#charge.end()
    }
  }

  /** Memory comes before the provider's permit, so that a turn that waits for it is no probe and uses none of the rate. */
  async #reply(sent: SessionState, tokens: number): Promise<Result> {
    const history = toModelMessages(sent, this.#model.id)
    const bytes = bytesOfFiles(history, this.#work.live.spec.limits.requestFileBytes)
    const call = (): Promise<Result> =>
      this.#call(
        "reply",
        () => this.#outline(history, tokens),
        (permit) => this.#ask(permit, history, tokens),
      )
    return (await withFileMemory(this.#work, bytes, call)) ?? { _tag: "Held" }
  }

  #outline(messages: ReadonlyArray<HistoryMessage>, tokens: number): Outline {
    const { instructions, tools } = this.#prompt
    return {
      instructions: instructions.map(({ text }) => text),
      messages,
      tools,
      outputSchema: this.#shape()?.jsonSchema(),
      maxOutputTokens: this.#work.live.spec.maxOutputTokens,
      tokens,
    }
  }

  #shape(): Shape | undefined {
    const { state, spec } = this.#work.live
    const schema = state.turn!.inputs[0]!.outputSchema
    return schema ? toShape(schema) : spec.output
  }

  /** Puts aside a reply that met the output limit of a budget. One that ended well short of it met another limit. */
  #cutOffByBudget({ finish, usage }: ModelReply): boolean {
    const { isLowered, maxOutputTokens: cutOffAt = 0 } = this.#charge
    if (finish !== "length" || !isLowered || (this.#isCounted && usage.output < cutOffAt / 2)) return false
    const message = `The reply needs more than the ${cutOffAt} tokens that were reserved for it in a budget.`
    const error = { kind: "resource_exhausted", retryable: true, message } as const
    this.#note({ type: "model.retried", data: { model: this.#model.id, error, delayMs: 0, usage, cutOffAt } })
    return true
  }

  async #check(permit: Permit): Promise<Result> {
    const { usage } = await this.#generate(permit, this.#aside("", CHECK), textTokens(CHECK))
    this.#note({ type: "model.checked", data: { model: this.#model.id, usage } })
    return { _tag: "Checked" }
  }

  /** Only a whole summary takes the place of history. */
  async #summarise(permit: Permit, system: string, plan: CompactionPlan, isTrial: boolean): Promise<Result> {
    const { id } = this.#model
    const { inputs } = this.#work.live.state.turn!
    const request = this.#aside(system, plan.transcript)
    const reply = await this.#generate(permit, request, textTokens(system + plan.transcript))
    const usage = (this.#usage = reply.usage)
    if (this.#cutOffByBudget(reply)) return { _tag: "CutOff" }
    if (reply.finish === "length")
      return this.#failed(garbled("cut_off_summary", `The summary of the conversation that ${id} gave was cut off.`))
    if (reply.finish === "refusal") return this.#declined(`${id} declined to summarise the conversation.`, reply)
    if (!hasText(reply)) return this.#failed(garbled("empty_reply", `${id} gave an empty summary of the conversation.`))

    const [summary, blob] = [fitSummary(plan, replyText(reply.content).trim()), summaryBlob(id, request)]
    const [compaction, extra] = [{ summary, keptFrom: plan.keptFrom, usage, request: blob.id }, this.#keep([blob])]
    if (inputs[0]!.compact) return { _tag: "Ended", outcome: { input: { _tag: "Summarised", compaction }, extra } }
    this.#note({ type: "context.compacted", data: { ...compaction, ...(isTrial && { trial: true }) } }, extra)
    return { _tag: "Summarised" }
  }

  async #ask(permit: Permit, history: ReadonlyArray<HistoryMessage>, tokens: number): Promise<Result> {
    const { live } = this.#work
    const { state, spec } = live
    const { id } = this.#model
    const { instructions, tools } = this.#prompt
    const shape = this.#shape()
    const choices = this.#context.choices.size > 0 && { choices: Object.fromEntries(this.#context.choices) }
    const settings: Settings = {
      tools,
      outputSchema: shape?.jsonSchema(),
      reasoning: spec.reasoning,
      maxOutputTokens: spec.maxOutputTokens,
      temperature: spec.temperature,
      providerOptions: spec.providerOptions,
      requestFileBytes: spec.limits.requestFileBytes,
    }
    const changed = changedPrompt(spec, state, instructions, settings)
    const { maxOutputTokens } = this.#charge
    const limit = maxOutputTokens !== undefined && { maxOutputTokens }
    const built = { model: id, messages: state.messages.length, tokens, ...choices, ...limit }
    if (changed)
      this.#note({ type: "context.built", data: { ...built, prompt: changed.prompt } }, this.#keep(changed.blobs))
    else this.#note({ type: "context.built", data: built })

    const messages = history.every(hasNoFiles) ? history : await this.#withFiles(history)
    const request = toRequest(live.id, instructions, limit ? { ...settings, ...limit } : settings, messages)
    const reply = await this.#generate(permit, request, tokens, new Deltas(this.#work))
    const usage = (this.#usage = reply.usage)
    if (this.#cutOffByBudget(reply)) return { _tag: "CutOff" }
    if (reply.finish === "refusal") return this.#declined(`${id} declined to answer.`, reply)
    if (reply.finish === "length" && this.#filledWindow(usage))
      return this.#failed(overflow(`The window of ${id} ran out during its reply.`))
    if (reply.finish === "stop" && !hasText(reply) && !hasCalls(reply))
      return this.#failed(garbled("empty_reply", `${id} gave an empty reply.`))
    // A model may take a correction for a new request.
    if (state.turn!.recovery?.correction && repeatsCall(state, reply))
      return this.#failed(garbled("repeated_call", `${id} was asked for its answer, and repeated a call that has run.`))

    let output: Json | undefined
    if (shape && reply.finish !== "length" && !hasCalls(reply)) {
      const answer = replyText(reply.content)
      try {
        output = parseJson(answer)
        if (output === undefined) throw invalid("The model's answer is not JSON, which outputSchema asks for.")
        shape.parse("The model's answer", output)
      } catch (error) {
        return this.#misfit(answer, EvaError.from(error))
      }
    }
    return { _tag: "Ended", outcome: { input: { _tag: "Replied", reply, output } } }
  }

  async #withFiles(history: ReadonlyArray<HistoryMessage>): Promise<Array<ModelMessage>> {
    const { executor, log, spec } = this.#work.live
    await synced(this.#work)
    return executor.run(loadFiles(log.database, history, spec.limits.requestFileBytes))
  }

  /** Whether a compaction would give a reply that was cut off more room. Most APIs report a full window as `length`. */
  #filledWindow({ input, output }: Usage): boolean {
    const { state, spec } = this.#work.live
    return (
      spec.compaction !== undefined &&
      state.messages.length > 1 &&
      output < (spec.maxOutputTokens ?? Infinity) &&
      (input + output >= this.#model.contextWindowTokens * FULL_WINDOW_SHARE ||
        (input > MIN_ROOM_TOKENS && output < MIN_OUTPUT_LIMIT))
    )
  }

  /** A request without the agent's instructions and tools. */
  #aside(system: string, text: string): ModelRequest {
    const { id, spec } = this.#work.live
    const { maxOutputTokens } = this.#charge
    const limit = maxOutputTokens !== undefined && { maxOutputTokens }
    return {
      system,
      messages: [userText(text)],
      tools: [],
      providerOptions: spec.providerOptions,
      cacheKey: id,
      ...limit,
    }
  }

  /** Makes the call and settles its cost. `tokens` is an estimate of the input. */
  async #generate(permit: Permit, request: ModelRequest, tokens: number, deltas?: Deltas): Promise<ModelReply> {
    const { live, signal, delivery } = this.#work
    const { executor } = live
    const { stallMillis } = live.spec
    const model = this.#model
    delivery.waiting()
    await synced(this.#work)

    let heardAt = executor.now()
    let listening = true
    const onDelta = (kind: "text" | "reasoning", text: string): void => {
      heardAt = executor.now()
      if (!listening) return
      // Calls that wait for this one as their probe need not wait for the whole reply.
      if (text && !this.#hasSpoken) permit.answered()
      this.#hasSpoken ||= Boolean(text)
      deltas?.add(kind, text)
    }
    const stall = {
      deadline: () => heardAt + stallMillis,
      error: () => new EvaError({ kind: "timeout", message: `${model.id} was silent for ${stallMillis} ms.` }),
    }
    try {
      this.#charge.send()
      const given = await supervised(executor, signal, stall, (inner) =>
        model.generate(request, { signal: inner, onDelta }),
      )
      permit.answered()
      const reply = parseReply(model.id, given)
      this.#isCounted = reply.usage.input > 0
      // Limits and budgets must hold for a provider that reports no usage too.
      const usage = this.#isCounted ? reply.usage : estimate(reply, model.id, tokens, request.maxOutputTokens)
      return { ...reply, usage: this.#charge.settle(usage) }
    } finally {
      listening = false
      deltas?.flush()
    }
  }

  #declined(what: string, { content }: ModelReply): Failed {
    const words = clip(this.#work.live.executor.redact(replyText(content)), MAX_REFUSAL_BYTES)
    const message = `${what} ${words}`.trim()
    const error = new EvaError({ kind: "permission_denied", providerCode: "refusal", message })
    return this.#failed({ _tag: "Declined", error })
  }

  #misfit(answer: string, error: EvaError): Failed {
    const reason = clip(this.#work.live.executor.redact(error.message), MAX_CORRECTION_BYTES)
    const correction = {
      answer: clip(answer.trim(), MAX_CORRECTION_BYTES),
      text: `That answer was not accepted. ${reason}\nAnswer again, with only JSON that fits the schema. Repeat no tool call.`,
    }
    return this.#failed({ _tag: "Misfit", correction, error: new EvaError({ ...error.toJSON(), retryable: true }) })
  }

  #failed(failure: Failure): Failed {
    return { _tag: "Failed", failure, purpose: this.#purpose, usage: this.#usage, now: this.#work.live.executor.now() }
  }

  #keep(blobs: ReadonlyArray<Blob>): Change {
    return writing(keepBlobsOfStored(this.#work.live.id, blobs))
  }

  #note(fact: Progress, extra?: Change): void {
    this.#work.report({ _tag: "Progress", fact }, extra)
  }
}
