import { EvaError, quote } from "@evabus/core"
import { deadLetterId, type Delivery } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import type { KernelService } from "./Kernel.ts"
import type { Request } from "./Request.ts"

// Handlers that wait for each other can deadlock in two ways: on a key, which is refused, and on an actor's
// `concurrency`, where the one who waits gives up its place.

/** Throws for a request that would queue behind one of its own callers. */
export const expectNoCircle = (
  { dispatch, host }: Pick<KernelService, "dispatch" | "host">,
  request: Request,
): void => {
  const { responder, chain = [] } = request.note
  const { subscriber } = dispatch().dispatcher.subscriptions.get(responder)!
  for (const [, key] of chain.filter(([name]) => name === responder)) {
    if (subscriber.ordered && key === subscriber.keyOf({ ...request, seq: 0, time: host.now() })) {
      const circle = [...chain.map(([name]) => name), responder].join(" -> ")
      const message = `${circle} would wait for itself on the key ${quote(key)}. Use another key, or replyTo.`
      throw new EvaError({ kind: "conflict", message })
    }
  }
}

/** A handler's place among its actor's `concurrency`, for as long as a wait concerns it. */
interface Place {
  readonly id: string
  waits: number
  delivery?: Delivery
  /** What the handler waits for has come round to its own actor, and needs the place. */
  needed?: true
}

/** The places of the handlers that wait for a response. */
export class Chains {
  readonly #places = new Map<string, Place>()

  /** Frees the places that the callers of `request` have at its responder. */
  makeWay({ note: { responder, chain = [] } }: Request): void {
    for (const [actor, , seq] of chain)
      if (actor === responder) this.#places.get(deadLetterId(actor, seq))?.delivery?.vacate()
  }

  /** Runs `wait`, during which the handler of `delivery` yields its place to a request that comes round to `actor`. */
  during<A, E>(actor: string, delivery: Delivery, request: Request, wait: Effect.Effect<A, E>): Effect.Effect<A, E> {
    return Effect.suspend(() => {
      // After a restart the handlers of a chain come back to their waits in any order, so each end checks.
      const { responder, chain = [] } = request.note
      const own = Object.assign(this.#hold(actor, delivery.entry.seq), { delivery })
      const inTheWay = chain.filter(([name]) => name === responder).map(([name, , seq]) => this.#hold(name, seq))
      for (const place of inTheWay) place.needed = true
      const places = [own, ...inTheWay]
      for (const place of places) if (place.needed) place.delivery?.vacate()
      return Effect.ensuring(
        wait,
        Effect.sync(() => places.forEach((place) => --place.waits === 0 && this.#places.delete(place.id))),
      )
    })
  }

  #hold(actor: string, seq: number): Place {
    const id = deadLetterId(actor, seq)
    const place = this.#places.get(id) ?? { id, waits: 0 }
    this.#places.set(id, place)
    place.waits++
    return place
  }
}
