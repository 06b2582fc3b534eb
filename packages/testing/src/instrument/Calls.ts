import type { CallOptions, Invoke, StepContext, WorkflowContext } from "@evabus/agent-runtime"
import { decodeJson, handled, isEvaError } from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Result from "effect/Result"
import { forever, type Life } from "../world/Process.ts"

// Wrappers around the steps and invocations of actors, tools and workflows.

/**
 * Listens to a promise without awaiting it. A workflow's promise counts each `then`, and each read of its `constructor`,
 * as code that wants its value.
 */
export const peek = <A>(
  promise: Promise<A>,
  onValue: (value: A) => unknown,
  onError = (): unknown => undefined,
): void => {
  void Object.defineProperty(promise, "constructor", { value: Promise, configurable: true })
  void Promise.prototype.then.call(promise, onValue, onError)
  Reflect.deleteProperty(promise, "constructor")
}

/** Runs the code of a step or an undo, which `what` names. */
const perform = <A>(
  life: Life,
  actor: string,
  what: string,
  idempotent: boolean | undefined,
  { idempotencyKey }: StepContext,
  code: () => A,
): A | Promise<never> => {
  if (life.dead) return forever()
  const { steps, violations } = life.around.evidence
  const before = steps.get(idempotencyKey)?.state
  if (before === "recorded" || (before && !idempotent)) {
    const message = `The ${what} of ${actor} ran again after it had ${before === "began" ? "begun" : "finished"}.`
    violations.push({ rule: "a step or tool never runs twice by accident", message })
  }
  steps.set(idempotencyKey, { actor, state: "began" })
  life.note(`${what} of ${actor}`)
  // A step that throws says that it had no effect.
  const threw = (): void => void steps.delete(idempotencyKey)
  try {
    const answer = code()
    // Still an Effect with the same result.
    if (Effect.isEffect(answer)) return Effect.onError(life.onOwnClock(answer), () => Effect.sync(threw)) as A
    if (Predicate.isPromiseLike(answer)) answer.then(undefined, threw)
    return answer
  } catch (error) {
    threw()
    throw error
  }
}

/** What is malformed is passed on as it is, for the runtime to report. */
export const watchSteps =
  (life: Life, actor: string, step: WorkflowContext["step"]): WorkflowContext["step"] =>
  (name, code, options) => {
    const { undo, idempotent } = options ?? {}
    let key: string | undefined
    const watched = (context: StepContext): unknown => {
      key = context.idempotencyKey
      return perform(life, actor, `step "${name}"`, idempotent, context, () => code(context))
    }
    const watchedUndo: typeof undo = (result, context) =>
      perform(life, actor, `undo "${name}"`, idempotent, context, () => undo!(result, context))
    // `watched` gives what `code` gives.
    const result = step(
      name,
      typeof code === "function" ? (watched as typeof code) : code,
      typeof undo === "function" ? { ...options, undo: watchedUndo } : options,
    )
    // The handler gets the result before it is synced. A crash in between leaves the step's outcome unknown.
    const recorded = (outcome: unknown): unknown =>
      isEvaError(outcome) || life.around.evidence.steps.set(key!, { actor, state: "recorded" })
    peek(result, () => key !== undefined && life.log?.writer.record(undefined, recorded))
    return result
  }

/** `isTracked`: the caller counts as at work, and its wait for other work on the bus must not keep the test from settling. */
export const watchInvoke =
  (life: Life, caller: string, invoke: Invoke, isTracked: boolean) =>
  (request: CallOptions, options?: { readonly signal?: AbortSignal }): Promise<unknown> => {
    const answer = isTracked ? handled(life.excuse(invoke(request, options))) : invoke(request, options)
    if (request?.name !== undefined || request?.replyTo !== undefined) return answer
    // Copies, since the handler may change either.
    const input = Result.try(() => decodeJson(JSON.stringify(request.input ?? null)))
    peek(answer, (output) =>
      life.around.evidence.answers.push({ caller, input: Result.getOrNull(input), output: structuredClone(output) }),
    )
    return answer
  }
