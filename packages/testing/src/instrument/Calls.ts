import type { CallOptions, Invoke, StepContext, WorkflowContext } from "@evabus/agent-runtime"
import { decodeJson, handled, isEvaError } from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Result from "effect/Result"
import { forever, type SimulatedProcess } from "../world/SimulatedProcess.ts"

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
  proc: SimulatedProcess,
  actor: string,
  what: string,
  idempotent: boolean | undefined,
  { idempotencyKey }: StepContext,
  code: () => A,
): A | Promise<never> => {
  if (proc.dead) return forever()
  const { steps, violations } = proc.around.evidence
  const before = steps.get(idempotencyKey)?.state
  if (before === "recorded" || (before && !idempotent)) {
    const message = `The ${what} of ${actor} ran again after it had ${before === "began" ? "begun" : "finished"}.`
    violations.push({ rule: "a step or tool never runs twice by accident", message })
  }
  steps.set(idempotencyKey, { actor, state: "began" })
  proc.note(`${what} of ${actor}`)
  // A step that throws says that it had no effect.
  const threw = (): void => void steps.delete(idempotencyKey)
  try {
    const answer = code()
    // Still an Effect with the same result.
    if (Effect.isEffect(answer)) return Effect.onError(proc.onOwnClock(answer), () => Effect.sync(threw)) as A
    if (!Predicate.isPromiseLike(answer)) return answer
    // Still a promise of the same result. A second consumer would hide the step's branches from the journal.
    return Promise.resolve(answer).catch((error: unknown) => (threw(), Promise.reject(error))) as A
  } catch (error) {
    threw()
    throw error
  }
}

/** What is malformed is passed on as it is, for the runtime to report. */
export const instrumentSteps =
  (proc: SimulatedProcess, actor: string, step: WorkflowContext["step"]): WorkflowContext["step"] =>
  (name, code, options) => {
    const { undo, idempotent } = options ?? {}
    let key: string | undefined
    const instrumented = (context: StepContext): unknown => {
      key = context.idempotencyKey
      return perform(proc, actor, `step "${name}"`, idempotent, context, () => code(context))
    }
    const instrumentedUndo: typeof undo = (result, context) =>
      perform(proc, actor, `undo "${name}"`, idempotent, context, () => undo!(result, context))
    // `instrumented` gives what `code` gives.
    const result = step(
      name,
      typeof code === "function" ? (instrumented as typeof code) : code,
      typeof undo === "function" ? { ...options, undo: instrumentedUndo } : options,
    )
    // The handler gets the result before it is synced. A crash in between leaves the step's outcome unknown.
    const recorded = (outcome: unknown): unknown =>
      isEvaError(outcome) || proc.around.evidence.steps.set(key!, { actor, state: "recorded" })
    peek(result, () => key !== undefined && proc.log?.writer.record(undefined, recorded))
    return result
  }

/** `isTracked`: the caller counts as at work, and its wait for other work on the bus must not keep the test from settling. */
export const instrumentInvoke =
  (proc: SimulatedProcess, caller: string, invoke: Invoke, isTracked: boolean) =>
  (request: CallOptions, options?: { readonly signal?: AbortSignal }): Promise<unknown> => {
    const answer = isTracked ? handled(proc.waitVirtually(invoke(request, options))) : invoke(request, options)
    if (request?.name !== undefined || request?.replyTo !== undefined) return answer
    // Copies, since the handler may change either.
    const input = Result.try(() => decodeJson(JSON.stringify(request.input ?? null)))
    peek(answer, (output) =>
      proc.around.evidence.answers.push({ caller, input: Result.getOrNull(input), output: structuredClone(output) }),
    )
    return answer
  }
