import {
  type AckRequest,
  EvaError,
  expectKeys,
  invalid,
  isEvaError,
  type Lease,
  MAX_EVENTS_PER_PUBLISH,
  type NackRequest,
  quote,
  type Receipt,
} from "@evabus/core"
import { closedError, toEvent } from "@evabus/eventbus"
import type { Delivery, Subscriber } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import { Answering } from "../invoke/Answering.ts"
import { attempt, type KernelService, randomId } from "../Kernel.ts"
import { leaseOf, type Terms } from "./Workers.ts"
import { Outbox, sourceOf } from "../run/Outbox.ts"
import { requestFor } from "../invoke/Request.ts"
import { oneOf, type ActorDefinition } from "../define/ActorDefinition.ts"

const MAX_PULLED_CHARACTERS = 8_000_000

interface Pull {
  readonly max: number
  readonly taken: Array<Delivery>
  characters: number
  readonly served: Latch.Latch
}

interface HeldLease {
  readonly delivery: Delivery
  readonly answering: Answering | undefined
  readonly cancelExpiry: () => void
}

/** What outlives a reload: a pull that waits gets the new generation's events, and a lease is acked through it. */
export interface LeaseTable {
  readonly pulls: Set<Pull>
  readonly held: Map<string, HeldLease>
  closed: boolean
}

/** Lends one subscription's events to workers in other processes. A restart ends every lease, at no cost. */
export class Leases {
  readonly #kernel: KernelService
  readonly #definition: ActorDefinition
  readonly #table: LeaseTable
  readonly #pulls: LeaseTable["pulls"]
  readonly #held: LeaseTable["held"]

  constructor(kernel: KernelService, definition: ActorDefinition, table: LeaseTable) {
    this.#table = table
    this.#pulls = table.pulls
    this.#held = table.held
    this.#kernel = kernel
    this.#definition = definition
  }

  readonly subscriber: Pick<Subscriber, "remote" | "keyOf" | "run" | "hasRoom" | "whenDraining"> = {
    remote: true,
    keyOf: (entry) => entry.key ?? "",
    hasRoom: () => this.#pulls.size > 0,
    run: (delivery) => {
      const [pull] = this.#pulls
      if (!pull) return delivery.release()
      pull.characters += delivery.entry.json.length
      if (pull.taken.push(delivery) === pull.max || pull.characters >= MAX_PULLED_CHARACTERS) this.#pulls.delete(pull)
      queueMicrotask(() => pull.served.openUnsafe())
    },
    whenDraining: () => {
      this.#table.closed = this.#kernel.dispatch().dispatcher.commons.paused
      if (this.#table.closed) for (const { served } of this.#pulls) served.openUnsafe()
      for (const [lease, { delivery }] of this.#held) if (delivery.draining) this.#settle(lease).delivery.release()
    },
  }

  pull({ max, waitMs, leaseMs }: Terms): Effect.Effect<Array<Lease>, EvaError> {
    return Effect.gen({ self: this }, function* () {
      const { host, dispatch } = this.#kernel
      const subscription = dispatch().dispatcher.subscriptions.get(this.#definition.name)!
      const pull: Pull = { max, taken: [], characters: 0, served: Latch.makeUnsafe() }
      yield* Effect.addFinalizer(() =>
        Effect.sync(() => {
          this.#pulls.delete(pull)
          for (const delivery of pull.taken) delivery.release()
        }),
      )
      this.#pulls.add(pull)
      subscription.wake()
      // Events that are on their way from disk count as there, even for a pull that does not wait.
      do yield* Effect.yieldNow
      while (pull.taken.length === 0 && !this.#table.closed && !host.log.writer.storageError && subscription.isLoading)
      if (pull.taken.length === 0 && waitMs > 0 && !this.#table.closed)
        yield* Effect.timeoutOption(pull.served.await, waitMs)
      this.#pulls.delete(pull)

      // A worker acts on the world, so it gets a key's next event only once the last one's ack is on disk.
      if (pull.taken.length > 0) yield* host.log.synced
      if (this.#table.closed) return yield* closedError()
      const lend = (delivery: Delivery): Effect.Effect<Lease | void, EvaError> =>
        delivery.draining ? Effect.sync(() => delivery.release()) : this.#lend(delivery, leaseMs)
      const leases = yield* Effect.uninterruptible(Effect.forEach(pull.taken.splice(0), lend))
      return leases.flatMap((each) => (each && this.#held.has(each.lease) ? each : []))
    }).pipe(Effect.scoped)
  }

  ack(request: AckRequest): Effect.Effect<ReadonlyArray<Receipt>, EvaError> {
    return Effect.callback((resume) => {
      try {
        expectKeys("An ack", request, ["lease", "publish", "output"])
        const { delivery, answering } = this.#find(request.lease)
        const { publish = [] } = request
        if (!Array.isArray(request.publish ?? []) || publish.length > MAX_EVENTS_PER_PUBLISH) {
          throw invalid(`publish must be a list of at most ${MAX_EVENTS_PER_PUBLISH} events.`)
        }
        const { entry, key } = delivery
        const outbox = new Outbox(this.#kernel, { definition: this.#definition, cause: entry, key, token: entry.seq })
        for (const event of publish) {
          expectKeys("An event in an ack", event, ["topic", "payload", "key"])
          outbox.emit(event.topic, event.payload, { key: event.key })
        }
        const response = answering?.prepare(request.output, sourceOf(this.#definition))()
        this.#settle(request.lease)
        delivery.complete(
          { events: [...outbox.seal().events, ...(response?.events ?? [])], writes: response?.writes },
          (outcome) =>
            resume(isEvaError(outcome) ? Effect.fail(outcome) : Effect.succeed(outcome.slice(0, publish.length))),
        )
      } catch (error) {
        resume(Effect.fail(EvaError.from(error)))
      }
    })
  }

  nack(request: NackRequest): Effect.Effect<void, EvaError> {
    const fail = attempt(() => {
      expectKeys("A nack", request, ["lease", "error", "retryable"])
      const { lease, error = "A worker refused the event.", retryable = true } = request
      if (typeof error !== "string") throw invalid("error must be a string.")
      const { message } = EvaError.from(error)
      const failure = new EvaError({
        kind: "internal",
        message,
        retryable: oneOf("retryable", retryable, [true, false]),
      })
      this.#find(lease)
      this.#settle(lease).delivery.fail(failure)
    })
    return Effect.andThen(fail, this.#kernel.host.log.synced)
  }

  #lend(delivery: Delivery, leaseMillis: number): Effect.Effect<Lease, EvaError> {
    const { host } = this.#kernel
    const lease = leaseOf(host.log.peers.self, `${delivery.entry.seq}-${randomId(host)}`)
    const expiresAt = host.now() + leaseMillis
    const giveUp = (error: EvaError): void => {
      if (!this.#held.has(lease)) return
      this.#settle(lease)
      if (error.kind === "cancelled") delivery.complete({})
      else delivery.fail(error)
    }
    const cancelExpiry = host.at(expiresAt, () =>
      giveUp(new EvaError({ kind: "timeout", message: `No worker acked it within its lease of ${leaseMillis} ms.` })),
    )
    const request = requestFor(this.#definition.name, delivery.entry)
    const answering = request && new Answering(this.#kernel, request, delivery)
    this.#held.set(lease, { delivery, answering, cancelExpiry })
    return Effect.as(answering?.begin(giveUp) ?? Effect.void, {
      lease,
      event: this.#kernel.stamp(toEvent(delivery.entry)),
      attempt: delivery.attempt,
      expiresAt,
    })
  }

  #find(lease: unknown): HeldLease {
    if (typeof lease !== "string") throw invalid("lease must be the string that the pull gave.")
    const { storageError } = this.#kernel.host.log.writer
    if (storageError) throw storageError
    const lent = this.#held.get(lease)
    if (lent) return lent
    throw new EvaError({ kind: "conflict", message: `The lease ${quote(lease)} has expired, or was used already.` })
  }

  #settle(lease: string): HeldLease {
    const lent = this.#held.get(lease)!
    this.#held.delete(lease)
    lent.cancelExpiry()
    lent.answering?.end()
    return lent
  }
}
