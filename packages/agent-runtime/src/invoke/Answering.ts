import { decodeJson, EvaError, type InvokeResponse, isEvaError } from "@evabus/core"
import type { Commit } from "@evabus/eventbus"
import type { Delivery, Executor } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import type { Invocations } from "./Invocations.ts"
import { isDropped, responseEventId, type StoredRequest, timedOut, withdrawalEventId } from "./Request.ts"

const final = (error: EvaError): EvaError => new EvaError({ ...error.toJSON(), retryable: false })

/** The request's response. A request that was withdrawn before any work on it began gets its withdrawal as that. */
export const findOrDrop = Effect.fnUntraced(function* (
  invocations: Invocations["Service"],
  request: StoredRequest,
  { attempt, revived }: Delivery,
  hasJournal: (() => Effect.Effect<boolean, EvaError>) | undefined,
): Effect.fn.Return<InvokeResponse | undefined, EvaError> {
  const response = yield* invocations.responses.find(responseEventId(request))
  if (response || revived || attempt > 1) return response
  const withdrawal = yield* invocations.responses.find(withdrawalEventId(request))
  if (!withdrawal || (hasJournal && (yield* hasJournal()))) return undefined
  invocations.recordFailure(request, withdrawal)
  return withdrawal
})

/** The answering end of an invocation, for one delivery of its request. */
export class Answering {
  readonly #executor: Executor["Service"]
  readonly #invocations: Invocations["Service"]
  readonly #request: StoredRequest
  readonly #delivery: Delivery
  #stopListening: (() => void) | undefined
  #cancelAlarm: (() => void) | undefined

  constructor(
    executor: Executor["Service"],
    invocations: Invocations["Service"],
    request: StoredRequest,
    delivery: Delivery,
  ) {
    this.#executor = executor
    this.#invocations = invocations
    this.#request = request
    this.#delivery = delivery
  }

  /**
   * Calls `giveUp`, now or later, once the deadline has passed or the caller has withdrawn the request, which is an
   * error of kind `cancelled`. If that may have happened while the request waited, it gives the look-up to run first.
   * `hasJournal` tells whether an attempt that was cut off had begun the work.
   */
  begin(
    giveUp: (error: EvaError) => void,
    hasJournal?: () => Effect.Effect<boolean, EvaError>,
  ): Effect.Effect<void, EvaError> | undefined {
    const [request, { revived }, { responses }] = [this.#request, this.#delivery, this.#invocations]
    const onResponse = (response: InvokeResponse | undefined): void => {
      if (response && "error" in response) {
        const kind = response.status === "cancelled" || isDropped(response) ? "cancelled" : response.error.kind
        return giveUp(new EvaError({ ...response.error, kind, retryable: false }))
      }
      const late = !response && this.#invocations.overdue(request, revived)
      if (late) giveUp(final(late))
    }
    const id = responseEventId(request)
    this.#stopListening = responses.listen(id, (news) => isEvaError(news) || queueMicrotask(() => onResponse(news)))
    const { deadline } = request.note
    if (deadline !== undefined && !revived)
      this.#cancelAlarm = this.#executor.at(deadline, () => giveUp(final(timedOut(request))))
    if (request.seq <= responses.lastFailure)
      return Effect.map(findOrDrop(this.#invocations, request, this.#delivery, hasJournal), onResponse)
    onResponse(undefined)
    return undefined
  }

  /** Throws if the deadline has passed, and gives the function that answers with `json`. */
  prepare(json: string): (commit: Commit, source: string) => void {
    const late = this.#invocations.overdue(this.#request, this.#delivery.revived)
    if (late) throw final(late)
    const response = { status: "completed", requestId: this.#request.requestId, output: decodeJson(json) } as const
    return (commit, source) => this.#invocations.answer(commit, this.#request, response, source)
  }

  end(): void {
    this.#stopListening?.()
    this.#cancelAlarm?.()
  }
}
