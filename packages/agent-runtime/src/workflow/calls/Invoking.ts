import { handled, type InvokeResponse, type Json, parsePattern, REPLY_TOPIC } from "@evabus/core"
import { type Entry, retryStorage } from "@evabus/eventbus"
import { type CallOptions, Calls } from "../../invoke/Calls.ts"
import { responseEventId, type Sent, type StoredRequest } from "../../invoke/Request.ts"
import type { OpenWait } from "./Arbiter.ts"
import type { Call, ScopeView } from "../Views.ts"

const REPLIES = parsePattern(REPLY_TOPIC)

/** One scope's invocations. `Calls` makes and matches them, and here their responses take their turn among the waits. */
export class Invoking {
  readonly calls: Calls
  readonly #scope: ScopeView
  /** The requests that have no response yet, and that a cancellation of the run would cancel. */
  readonly #unanswered = new Set<StoredRequest>()

  constructor(scope: ScopeView) {
    const { run, journal, key } = scope
    const { delivery, workflow } = run
    this.#scope = scope
    this.calls = new Calls(workflow.invocations, journal, {
      author: { definition: workflow.definition, cause: run.ref.entry, key, token: delivery.entry.seq },
      operation: scope.operation("invoke"),
      delivery,
      holds: delivery.instance,
    })
  }

  async invoke(
    call: Call,
    options: CallOptions,
    extra?: { readonly signal?: AbortSignal },
  ): Promise<Json | InvokeResponse> {
    const scope = this.#scope
    const isCleanup = scope.hasHeardOfCancellation
    let lookedUp: (() => void) | undefined
    const admit = (name: string): void => {
      call.admit(name)
      const recorded = scope.journal.rows.byName.get(name)?.entry
      // Its response may have come already, and before whatever else has.
      if (recorded && !recorded.ended) lookedUp = scope.arbiter.search()
    }
    const wait = async (sent: Sent, response: Promise<InvokeResponse>): Promise<InvokeResponse> => {
      if (!isCleanup) this.#unanswered.add(sent.request)
      if (scope.isCancelled && !isCleanup) this.cancel()
      const onAbort = (): void => call.interrupted()
      if (extra?.signal?.aborted) onAbort()
      extra?.signal?.addEventListener("abort", onAbort)
      await this.#turnOf(call, sent, response, () => lookedUp?.())
      extra?.signal?.removeEventListener("abort", onAbort)
      this.#unanswered.delete(sent.request)
      return response
    }
    try {
      return await this.calls.invoke(
        options?.key === undefined && call.key !== scope.key ? { ...options, key: call.key } : options,
        extra,
        { admit, wait, isCancelled: () => scope.isCancelled && !isCleanup },
      )
    } finally {
      lookedUp?.()
    }
  }

  /** Cancels the invocations that the scope awaits. Their responses then end the calls. */
  cancel(): void {
    const { activity, workflow, cancelling } = this.#scope.run
    for (const request of this.#unanswered) {
      cancelling.push(workflow.executor.run(workflow.invocations.cancelRequest(request)))
      activity.fork(cancelling.at(-1)!)
    }
    this.#unanswered.clear()
  }

  /** Resolves when the arbiter takes the response. */
  async #turnOf(call: Call, { request, isNew }: Sent, response: Promise<unknown>, lookedUp: () => void): Promise<void> {
    const { arbiter, run } = this.#scope
    const { log, executor, invocations } = run.workflow
    const id = responseEventId(request)
    const { promise, resolve, reject } = Promise.withResolvers<void>()
    // The attempt may end, and reject this, before anything awaits it.
    void handled(promise)
    let at: Pick<Entry, "seq" | "time"> | undefined
    let isAnswered = false
    const offer = (): void =>
      arbiter.offer({ ...at!, take: () => arbiter.wanted.has(wait) && (arbiter.remove(wait), resolve(), true) })
    const wait: OpenWait = {
      promise: call.promise,
      condition: { pattern: REPLIES, where: { requestId: request.requestId } },
      until: request.seq <= (run.delivery.revival ?? 0) ? undefined : request.note.deadline,
      watch: () => (isAnswered && offer(), () => {}),
    }
    const stopListening = invocations.responses.listen(id, (_, entry) => (at = entry))
    const answered = response.then(() => {
      isAnswered = true
      at = { seq: at?.seq ?? log.writer.head, time: at?.time ?? executor.now() }
      if (arbiter.wanted.has(wait)) offer()
    })
    answered.finally(stopListening).catch(reject)
    if (!isNew) at ??= await executor.run(retryStorage(log.reader.find(id)))
    // The run must not leave memory between the response's commit and its offer.
    if (at && at.time < (wait.until ?? Infinity)) await answered
    arbiter.add(wait)
    lookedUp()
    return call.waiting(promise)
  }
}
