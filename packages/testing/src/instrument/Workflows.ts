import {
  type AnyWorkflow,
  isWorkflow,
  type JsonWork,
  type MapOptions,
  type StepContext,
  type StepWork,
  type UndoableStepOptions,
  type WorkflowContext,
  type WorkflowEffectContext,
} from "@evabus/agent-runtime"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Result from "effect/Result"
import { emitId } from "../world/Evidence.ts"
import { forever, type SimulatedProcess } from "../world/SimulatedProcess.ts"
import type { Current } from "./Definitions.ts"
import { peek, instrumentInvoke, instrumentSteps } from "./Calls.ts"

/** One attempt at a run. */
interface Attempt {
  readonly proc: SimulatedProcess
  readonly workflow: string
  /** The ID of the run's event. */
  readonly cause: string
}

type ItemCode = (item: unknown, ctx: WorkflowContext, index: number) => unknown

/** The Effect of a step or an undo sleeps on the virtual clock, and that of the code around it sleeps in the journal. */
const instrumentEffectSteps =
  (proc: SimulatedProcess, step: WorkflowEffectContext["step"]): WorkflowEffectContext["step"] =>
  <A, E, R, UndoR>(name: string, work: StepWork<A, E, R>, options?: UndoableStepOptions<A, UndoR>) => {
    // Still an Effect with the same result.
    const timed = <Answer>(answer: Answer): Answer =>
      Effect.isEffect(answer) ? (proc.onOwnClock(answer) as Answer) : answer
    const undo = options?.undo
    const instrumented =
      Effect.isEffect(work) || typeof work !== "function" ? timed(work) : (context: StepContext) => timed(work(context))
    return step<A, E, R, UndoR>(
      name,
      // The caller's type has checked that `A` is JSON.
      instrumented as JsonWork<A, E, R>,
      typeof undo === "function" ? { ...options, undo: (...given) => timed(undo(...given)) } : options,
    )
  }

/** Instruments the `ctx` of a run, or of one item of a map. */
const instrumentContext = (attempt: Attempt, ctx: WorkflowContext): WorkflowContext => {
  const { proc, workflow, cause } = attempt
  const { emits, restarts } = proc.around.evidence
  const { step, invoke, map, emit, restart, effect, runId } = ctx
  const source = `workflow:${workflow}`
  const part = `${restarts.get(runId)} ${ctx.key}`
  const counts = new Map<string, number>()
  // A replay skips the code of finished steps and items, so each emit that may come from there is a part of its own.
  let skippable = 0
  const counted = <A>(start: () => Promise<A>): Promise<A> => {
    const end = (): number => skippable--
    skippable++
    const call = start()
    peek(call, end, end)
    return call
  }
  const instrumentedStep = instrumentSteps(proc, workflow, step)
  const members = {
    step: (...given: Parameters<typeof step>) => counted(() => instrumentedStep(...given)),
    invoke: instrumentInvoke(proc, source, invoke, false),
    map(name: string, items: ReadonlyArray<unknown>, code: ItemCode, options?: MapOptions & { settle?: false }) {
      const instrumented: ItemCode = (item, own, index) =>
        proc.dead ? forever() : code(item, instrumentContext(attempt, own), index)
      return counted(() => map(name, items, typeof code === "function" ? instrumented : code, options))
    },
    emit(topic: string, payload?: unknown, options?: object) {
      emit(topic, payload, options)
      const id = Result.getOrElse(
        Result.try(() => emitId(source, cause, payload)),
        () => "",
      )
      const parts = emits.get(id) ?? new Map<unknown, number>()
      emits.set(id, parts)
      if (skippable > 0) return void parts.set(Symbol(), 1)
      counts.set(id, (counts.get(id) ?? 0) + 1)
      parts.set(part, Math.max(parts.get(part) ?? 0, counts.get(id)!))
    },
    restart: (payload: unknown) => (restarts.set(runId, (restarts.get(runId) ?? 0) + 1), restart(payload)),
    effect: { ...effect, step: instrumentEffectSteps(proc, effect.step) },
  }
  for (const [name, value] of Object.entries(members)) Object.defineProperty(ctx, name, { value })
  return ctx
}

export const instrumentWorkflow = (current: Current, name: string, workflow: AnyWorkflow): AnyWorkflow => {
  // What is malformed is passed on as it is, for the runtime to report.
  if (!isWorkflow(workflow) || !Predicate.isObject(workflow.options)) return workflow
  const options = { ...workflow.options }
  for (const method of ["run", "runBatch"] as const) {
    const code: unknown = Reflect.get(options, method)
    if (!Predicate.isFunction(code)) continue
    options[method] = (input: { id: string } | Array<{ id: string }>, ctx: WorkflowContext) => {
      const proc = current()
      if (proc.dead) return forever()
      const cause = [input].flat()[0]!.id
      return code.call(workflow.options, input, instrumentContext({ proc, workflow: name, cause }, ctx))
    }
  }
  return { ...workflow, options }
}
