import { makeLogger } from "@evabus/agent-runtime"
import { bus, EvaError, publicError, resultText, type SessionState, unavailable, type Usage } from "@evabus/core"
import { waitForBudget } from "../budget/Waiting.ts"
import type { Outcome, Suspended, Work } from "../run/Work.ts"
import { Attempt, type Failed } from "./Attempt.ts"
import { type Choice, choose, openingFor, type Standing } from "./Choice.ts"
import { type Failure, chooseRecovery } from "./RecoveryPolicy.ts"
import type { Model, ModelReply } from "./Model.ts"
import type { Hold } from "./Providers.ts"
import { reductionsFor } from "./Reductions.ts"
import { MAX_TOOLS, type Prompt, StepContext } from "./StepContext.ts"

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

/** A person is not told of a wait for their own retry that is shorter than this. */
const NOTABLE_WAIT_MILLIS = 3000

const giveUp = ({ live }: Work, stopReason: "limit" | "error", error: EvaError, usage?: Usage): Outcome => {
  // The session's users can read its events, so the stack goes only to the operator's log.
  if (error.cause !== undefined)
    makeLogger(live.executor, { agent: live.agent, session: live.id }).warn("A turn failed.", { cause: error.cause })
  return { input: { _tag: "GaveUp", stopReason, error: publicError(error, live.executor.redact), usage } }
}

/** Some providers take more tools than others, so an agent with many is not refused as it loads. */
const explained = ({ _tag, error }: Failure, { tools }: Prompt): EvaError => {
  if (_tag !== "Rejected" || tools.length <= MAX_TOOLS) return error
  const hint = `The request had ${tools.length} tools, and many providers take at most ${MAX_TOOLS}. Move some to a subagent or a connection.`
  return new EvaError({ ...error.toJSON(), message: `${error.message} ${hint}` })
}

const limitReached = ({ live: { state, spec } }: Work): EvaError | undefined => {
  const { stepsPerTurn, tokensPerTurn, tokensPerSession } = spec.limits
  const reached = (limit: string, what: string): EvaError =>
    new EvaError({
      kind: "resource_exhausted",
      retryable: false,
      message: `${what} (limits.${limit}).`,
      context: { limit },
    })
  const { steps, tokensBefore } = state.turn!
  const tokens = state.usage.input + state.usage.output
  if (steps >= stepsPerTurn) return reached("stepsPerTurn", `The turn reached its limit of ${stepsPerTurn} steps`)
  if (tokens >= tokensPerSession)
    return reached("tokensPerSession", `The session reached its limit of ${tokensPerSession} tokens`)
  if (tokens - tokensBefore < tokensPerTurn) return undefined
  return reached("tokensPerTurn", `The turn reached its limit of ${tokensPerTurn} tokens`)
}

/** Whether an event began the turn, or the turn of a session above it, so that no person waits for the answer. */
const isUnattended = ({ turn, parent, owner }: SessionState): boolean =>
  turn!.inputs.every(
    ({ event, principal = owner }) => event !== undefined || (parent !== undefined && principal.id === bus.id),
  )

/**
 * One step of a turn, from where its events have left it until it has a reply, gives up, or has to wait. All that must
 * outlast a wait is in `turn.recovery`.
 */
class Step {
  readonly #work: Work
  readonly #patienceMillis: number
  #context: StepContext
  #prompt: Prompt | undefined
  #hasSummarised = false

  constructor(work: Work) {
    const { live, signal } = work
    this.#work = work
    this.#patienceMillis = isUnattended(live.state) ? live.spec.outageMillis : 0
    this.#context = new StepContext(live, signal, true)
  }

  /** Undefined if the runtime has begun to stop. */
  async run(): Promise<Outcome | Suspended | undefined> {
    const { live, signal, draining, providers, waitingTurns } = this.#work
    if (live.state.turn!.waiting) waitingTurns.leave(live.id)
    do {
      const limit = limitReached(this.#work)
      if (limit) return giveUp(this.#work, "limit", limit)
      const { until } = live.state.turn!.recovery ?? {}
      if (until !== undefined && until > live.executor.now()) return { reason: "provider", until }

      const models = await this.#context.models()
      signal.throwIfAborted()
      const choice = choose(providers, models, this.#standing(models))
      if ("hold" in choice) return this.#wait(models, choice.model, choice.hold)
      this.#prompt ??= await this.#context.prompt()
      signal.throwIfAborted()

      const result = await new Attempt(this.#work, this.#context, this.#prompt, choice).make(this.#hasSummarised)
      signal.throwIfAborted()
      if (result._tag === "Ended") return result.outcome
      if (result._tag === "OverBudget") return waitForBudget(this.#work, choice.model, result)
      this.#hasSummarised ||= result._tag === "Summarised"
      const ending = result._tag === "Failed" ? this.#recover(choice, models.length, result) : undefined
      if (ending) return ending
    } while (!draining.aborted)
    return undefined
  }

  #standing(models: ReadonlyArray<Model>): Standing {
    const { state, spec } = this.#work.live
    const { recovery } = state.turn!
    return {
      // A deploy may have taken a fallback away.
      first: Math.min(recovery?.model ?? 0, models.length - 1),
      spent: recovery?.spent ?? [],
      isChecking: recovery?.check !== undefined,
      isReducing: recovery?.reductions !== undefined,
      isPatient: this.#patienceMillis > 0,
      retry: spec.delivery.retry,
    }
  }

  #wait(models: ReadonlyArray<Model>, model: Model, hold: Hold): Outcome | Suspended {
    const { live, providers } = this.#work
    this.#noteWait(model, hold)
    const { recovery, waiting, steps } = live.state.turn!
    const line = this.#patienceMillis === 0 || steps > 0 ? "urgent" : "backlog"
    if (hold.reason === "rate") return { reason: "provider", until: providers.placeInLine(model, hold, line) }

    const since = Math.min(waiting!.since, recovery?.since ?? Infinity)
    const deadline = this.#patienceMillis > 0 ? since + this.#patienceMillis : Infinity
    // A person's turn counts another's probe in place of attempts of its own, if that was made since it last tried.
    const isOver =
      this.#patienceMillis > 0
        ? live.executor.now() >= deadline
        : hold.down && hold.down.failedAt > Math.max(since, recovery?.failedAt ?? since)
    if (!isOver && deadline === Infinity) return { reason: "provider", until: providers.placeInLine(model, hold, line) }
    if (!isOver) {
      const standing = this.#standing(models)
      const name = `provider\n${JSON.stringify([models.map(({ id }) => id), standing])}`
      // Turns that have begun their work come before the backlog.
      const place = Math.floor(live.executor.now()) - (line === "urgent" ? this.#patienceMillis : 0)
      const ticket = { line: name, place, needs: 1, wants: 1, opening: openingFor(providers, models, standing) }
      return { reason: "provider", until: deadline, ticket }
    }
    return giveUp(
      this.#work,
      "error",
      hold.down?.error ?? unavailable(`Calls to ${model.id} stayed paused for too long.`),
    )
  }

  /** Records how the next attempt is made, or gives the turn's ending. */
  #recover(
    { index, model, caller }: Choice,
    models: number,
    { failure, purpose, usage, now }: Failed,
  ): Outcome | undefined {
    const { live, providers, signal, report } = this.#work
    const { state, spec, executor } = live
    const before = state.turn!.recovery
    const decision = chooseRecovery(before, failure, {
      now,
      chance: executor.chance(),
      retry: spec.delivery.retry,
      patienceMillis: this.#patienceMillis,
      model: index,
      models,
      purpose,
      answeredAt: providers.answeredAt(model),
      endsWithResults: state.messages.at(-1)?.role === "tool",
      reductions: reductionsFor(state, failure, spec.compaction !== undefined),
    })
    if (decision._tag === "GiveUp") return giveUp(this.#work, "error", explained(failure, this.#prompt!), usage)

    const { recovery } = decision
    const delayMs = recovery.until - now
    const error = publicError(failure.error, executor.redact)
    const data = { model: model.id, error, delayMs, ...(usage && { usage }), recovery }
    report({ _tag: "Progress", fact: { type: "model.retried", data } })
    const hold = decision._tag === "Wait" && delayMs >= NOTABLE_WAIT_MILLIS && providers.hold(model, caller)
    if (hold) this.#noteWait(model, hold)
    if (recovery.omitted?.foundTools !== before?.omitted?.foundTools) {
      this.#context = new StepContext(live, signal, true)
      this.#prompt = undefined
    }
    return undefined
  }

  /** Once for a step, so that a long outage adds nothing to the log of a turn that only waits. */
  #noteWait({ id }: Model, { reason }: Hold): void {
    const { live, report } = this.#work
    const { waiting } = live.state.turn!
    if (waiting && !waiting.budget && (waiting.reason !== "rate" || reason === "rate")) return
    report({
      _tag: "Progress",
      fact: { type: "model.waiting", data: { model: id, reason, since: live.executor.now() } },
    })
  }
}

const INTERRUPTED = {
  kind: "unavailable",
  retryable: true,
  message: "The runtime stopped during the model's reply.",
} as const

/** The command `CallModel`. */
export const callModel = async (work: Work): Promise<Outcome | Suspended | undefined> => {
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
  try {
    return await new Step(work).run()
  } catch (error) {
    signal.throwIfAborted()
    return giveUp(work, "error", EvaError.from(error))
  }
}
