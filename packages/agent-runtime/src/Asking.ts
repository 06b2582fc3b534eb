import { childOf, EvaError, expectKeys, type InvokeInput, type InvokeResponse, type Json } from "@evabus/core"
import type { Delivery } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import type { InvokeOptions } from "./Actor.ts"
import { type Link, type Request, requestFor } from "./Request.ts"
import { attempt, type KernelService } from "./Kernel.ts"
import { type Author, sourceOf } from "./Outbox.ts"
import { expectDeclared } from "./Resident.ts"
import { derivedId } from "./Steps.ts"

export type AskOptions = InvokeOptions & { readonly replyTo?: string | undefined }

/** The calling end of `ctx.invoke`, for one run of a handler or a tool. */
export class Asking {
  readonly #kernel: KernelService
  readonly #author: Author
  readonly #operation: string
  readonly #chain: ReadonlyArray<Link>
  readonly #counts = new Map<string, number>()

  /** `operation` is the same on every run, so each finds the requests that the one before it made. */
  constructor(kernel: KernelService, author: Author, operation: string, chain: ReadonlyArray<Link>) {
    this.#kernel = kernel
    this.#author = author
    this.#operation = operation
    this.#chain = chain
  }

  /** The output, or with `replyTo`, the acceptance. `delivery` is the one that waits, if any does. */
  invoke(options: AskOptions, delivery?: Delivery): Effect.Effect<Json | InvokeResponse, EvaError> {
    return Effect.gen({ self: this }, function* () {
      const { invocations } = this.#kernel
      const { name } = this.#author.resident
      const prepared = yield* attempt(() => this.#prepare(options))
      if (prepared.note.responder === name && !prepared.note.replyTo) delivery?.vacate()
      const request = yield* invocations.send(prepared)
      if (request.note.replyTo) return { status: "accepted", requestId: request.requestId } as const

      const response = yield* delivery ? invocations.waitFor(delivery, name, request) : invocations.wait(request)
      if (response.status === "completed") return response.output
      // The response is on record, so another attempt would only find it again.
      return response.status === "accepted" ? response : yield* new EvaError({ ...response.error, retryable: false })
    })
  }

  #prepare(options: AskOptions): Request {
    expectKeys("An invocation", options, ["target", "input", "key", "timeoutMs", "replyTo"])
    const { resident, cause } = this.#author
    const { key = this.#author.key } = options
    // Counted by address, so that calls made side by side keep their IDs in whatever order they come.
    const address = JSON.stringify([options.target, key])
    const ordinal = (this.#counts.get(address) ?? 0) + 1
    this.#counts.set(address, ordinal)

    const input: InvokeInput = { ...options, key, requestId: derivedId(this.#operation, address, ordinal) }
    const caller = {
      source: sourceOf(resident),
      lineage: childOf(cause),
      replyKey: this.#author.key,
      chain: this.#chain,
    }
    const request = this.#kernel.invocations.prepare(input, caller)
    if (!request.target) expectDeclared(resident, request.topic)
    if (request.note.replyTo) expectDeclared(resident, request.note.replyTo)
    return request
  }
}

/** Those that wait while `actor` handles this delivery, itself last. */
export const chainThrough = (actor: string, { entry, key }: Delivery): Array<Link> => [
  ...(requestFor(actor, entry)?.note.chain ?? []),
  [actor, key, entry.seq],
]
