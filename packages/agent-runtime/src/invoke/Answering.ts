import { decodeJson, EvaError, type InvokeResponse, isEvaError } from "@evabus/core"
import type { Draft, Write } from "@evabus/eventbus"
import type { Delivery, Host } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import type { Intake } from "../bus/Intake.ts"
import type { Invocations } from "./Invocations.ts"
import { isWithdrawn, responseEventId, type StoredRequest, timedOut } from "./Request.ts"

const final = (error: EvaError): EvaError => new EvaError({ ...error.toJSON(), retryable: false })

/** The answering end of an invocation, for one delivery of its request. */
export class Answering {
  readonly #host: Host
  readonly #intake: Intake
  readonly #invocations: Invocations
  readonly #request: StoredRequest
  readonly #delivery: Delivery
  #stopListening: (() => void) | undefined
  #cancelAlarm: (() => void) | undefined

  constructor(
    { host, intake, invocations }: { readonly host: Host; readonly intake: Intake; readonly invocations: Invocations },
    request: StoredRequest,
    delivery: Delivery,
  ) {
    this.#host = host
    this.#intake = intake
    this.#invocations = invocations
    this.#request = request
    this.#delivery = delivery
  }

  /**
   * Calls `giveUp`, now or later, once the deadline has passed or the caller has withdrawn the request, which is an
   * error of kind `cancelled`. If that may have happened while the request waited, it gives the look-up to run first.
   */
  begin(giveUp: (error: EvaError) => void): Effect.Effect<void, EvaError> | undefined {
    const [request, { revived }, { responses }] = [this.#request, this.#delivery, this.#invocations]
    const onResponse = (response: InvokeResponse | undefined): void => {
      if (response && "error" in response) {
        const kind = isWithdrawn(response) ? "cancelled" : response.error.kind
        return giveUp(new EvaError({ ...response.error, kind, retryable: false }))
      }
      const late = !response && this.#invocations.overdue(request, revived)
      if (late) giveUp(final(late))
    }
    const id = responseEventId(request)
    this.#stopListening = responses.listen(id, (news) => isEvaError(news) || queueMicrotask(() => onResponse(news)))
    const { deadline } = request.note
    if (deadline !== undefined && !revived)
      this.#cancelAlarm = this.#host.at(deadline, () => giveUp(final(timedOut(request))))
    if (request.seq <= responses.lastFailure) return Effect.map(responses.find(id), onResponse)
    onResponse(undefined)
    return undefined
  }

  /** Checks that `output` can be sent, in time, and gives the function that makes what to record. */
  prepare(output: unknown, source: string): () => { readonly events: Array<Draft>; readonly writes: Array<Write> } {
    const { requestId } = this.#request
    const late = this.#invocations.overdue(this.#request, this.#delivery.revived)
    if (late) throw final(late)
    const json = this.#intake.json("The output", output)
    return () =>
      this.#invocations.answer(this.#request, { status: "completed", requestId, output: decodeJson(json) }, source)
  }

  end(): void {
    this.#stopListening?.()
    this.#cancelAlarm?.()
  }
}
