import {
  conflict,
  decodeJson,
  EvaError,
  failedResponse,
  type InvokeResponse,
  publicError,
  storedError,
} from "@evabus/core"
import { writing } from "@evabus/eventbus"
import type { RunResult } from "@evabus/scheduler"
import type { StoredRequest } from "../invoke/Request.ts"
import { keepPostmortem } from "../journal/Postmortem.ts"
import { sourceOf } from "../run/Outbox.ts"
import { finalJournal } from "./Report.ts"
import { endDraft, type Ending, type RunRef } from "./RunEvents.ts"
import type { Undos } from "./Undos.ts"
import type { RunView } from "./Views.ts"

// What becomes of a run once its code has returned or thrown.

/** A run, as its outcome sees it. */
export interface EndingRun extends RunView {
  readonly ref: RunRef
  /** The request that it must answer, if it was invoked. */
  readonly request: StoredRequest | undefined
  readonly undos: Undos
  /** Has the code make no new call, and stops what `error` makes pointless. */
  seal(error: EvaError): void
  end(result: RunResult): void
}

/** Ends the run for good, in one commit with the event of its end and the answer to its caller. */
export const finish = (run: EndingRun, ending: Ending): void => {
  const { workflow, journal, ref, request } = run
  const { definition, invocations, journals } = workflow
  const { output = null, error } = ending
  workflow.slow.delete(ref.entry.seq)
  run.end({
    _tag: "Complete",
    change: (commit) => {
      commit.publish(endDraft(ref, { ...ending, ...finalJournal(journal) }))
      journal.close()
      if (journal.scopes.size > 0 || run.delivery.revived) commit.write(journals.forget(definition.name, ref.entry.seq))
      if (!request) return
      const { requestId } = request
      const response: InvokeResponse = error
        ? failedResponse(requestId, error)
        : { status: "completed", requestId, output }
      invocations.answerWhenever(commit, request, response, sourceOf(definition))
    },
  })
}

export const skip = (run: EndingRun): void => {
  const error = conflict(`${run.ref.workflow} has a live run for this key, and its overlap is "skip".`)
  finish(run, { status: "skipped", error: error.toJSON() })
}

/** Undoes the run's steps, and ends it as cancelled or as a dead letter. `reopen` names the failures that a retry tries again. */
export const undoAndEnd = async (run: EndingRun, error: EvaError, reopen?: ReadonlyArray<string>): Promise<void> => {
  const { workflow, journal, undos, delivery } = run
  const isCleanup = journal.run.undoing ? journal.run.undoing.isCleanup : run.cancellation && error.kind !== "cancelled"
  run.seal(error)
  await Promise.all(run.cancelling)

  let undone = new Set<number>()
  if (!undos.isEmpty && !run.ended) {
    const { undoing = { error: error.toJSON(), reopen, isCleanup } } = journal.run
    workflow.log.writer.record(writing(journal.update({ undoing })))
    try {
      undone = await undos.undoAll()
    } catch (thrown) {
      if (run.ended) return
      // An undo has as many attempts as a step.
      if (!undoing.hasFailed) delivery.forgetFailures()
      const change = writing(journal.update({ undoing: { ...undoing, hasFailed: true } }))
      return run.end({ _tag: "Fail", error: EvaError.from(thrown), change })
    }
  }
  if (run.ended) return
  // A cancellation that comes while a failed run is being undone leaves nothing for a person to decide.
  const cancellation = error.kind === "cancelled" ? error : !isCleanup && run.cancellation
  if (cancellation)
    return finish(run, { status: "cancelled", error: publicError(cancellation, workflow.executor.redact) })
  const before = [...journal.scopes].flatMap(([scope, { byName }]) =>
    Array.from(byName, ([name, row]) => ({ scope, name, ...row })),
  )
  const writes = [...journal.reopen("", reopen), ...journal.reopenUndone((number) => undone.has(number))]
  const steps = before.filter(
    ({ scope, name, entry }) => entry._tag === "Step" && journal.scopes.get(scope)?.byName.has(name) === false,
  )
  writes.push(...keepPostmortem(workflow.definition.name, delivery, { steps }))
  if (journal.run.undoing) writes.push(...journal.update({ undoing: undefined }))
  const final = delivery.isFinal(error) ? error : new EvaError({ ...error.toJSON(), retryable: false })
  run.end({ _tag: "Fail", error: final, change: writing(writes) })
}

export const returned = (run: EndingRun, output: unknown): void => {
  if (run.cancellation) return run.activity.fork(undoAndEnd(run, run.cancellation))
  try {
    finish(run, { status: "completed", output: decodeJson(run.workflow.generation.intake.json("The output", output)) })
  } catch (thrown) {
    // The work is done, so it is not undone. A caller needs the output, and the run's record can do without.
    if (run.request) return run.abandon(EvaError.from(thrown))
    run.log.warn(`The run has completed, and its output is not kept. ${EvaError.from(thrown).message}`)
    finish(run, { status: "completed" })
  }
}

export const threw = (run: EndingRun, thrown: unknown, reopen: ReadonlyArray<string>): void => {
  const error = new EvaError(storedError(thrown, run.workflow.executor.redact))
  if (error.kind === "cancelled") run.activity.fork(undoAndEnd(run, run.cancellation ?? error))
  else if (run.delivery.isFinal(error)) run.activity.fork(undoAndEnd(run, error, reopen))
  else run.end({ _tag: "Fail", error, change: writing(run.journal.reopen("", reopen)) })
}
