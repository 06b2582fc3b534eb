import { decodeJson, EvaError, type InvokeResponse } from "@evabus/core"
import type { Draft, Write } from "@evabus/eventbus"
import type { Delivery } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import type { Request } from "./Request.ts"
import type { KernelService } from "./Kernel.ts"

const final = (error: EvaError): EvaError => new EvaError({ ...error.toJSON(), retryable: false })

/** The answering end of an invocation, for one delivery of its request. */
export class Answering {
  readonly #kernel: KernelService
  readonly #request: Request
  readonly #delivery: Delivery
  #stopWatching: (() => void) | undefined

  constructor(kernel: KernelService, request: Request, delivery: Delivery) {
    this.#kernel = kernel
    this.#request = request
    this.#delivery = delivery
  }

  /** Calls `giveUp`, now or later, once the deadline has passed or the caller has cancelled. */
  begin(giveUp: (error: EvaError) => void): Effect.Effect<void, EvaError> {
    const { invocations } = this.#kernel
    const onResponse = (response: InvokeResponse | undefined): void => {
      if (response && "error" in response) return giveUp(final(new EvaError(response.error)))
      // After a stop, the mailbox can come to a request before the timers come to its deadline.
      const late = !response && invocations.overdue(this.#request, this.#delivery.revived)
      if (late) giveUp(final(late))
    }
    this.#stopWatching = invocations.watch(this.#request, onResponse)
    return Effect.map(invocations.find(this.#request), onResponse)
  }

  /** Checks that `output` can be sent, in time, and gives the function that makes what to record. */
  prepare(output: unknown, source: string): () => { readonly events: Array<Draft>; readonly writes: Array<Write> } {
    const { invocations, intake } = this.#kernel
    const { requestId } = this.#request
    const late = invocations.overdue(this.#request, this.#delivery.revived)
    if (late) throw final(late)
    const response = { status: "completed", requestId, output: decodeJson(intake.json("The output", output)) } as const
    return () => invocations.answer(this.#request, response, source)
  }

  end(): void {
    this.#stopWatching?.()
  }
}
