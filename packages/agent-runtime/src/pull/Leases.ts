import {
  type AckRequest,
  attempt,
  conflict,
  EvaError,
  expectKeys,
  instanceKey,
  invalid,
  isEvaError,
  isWithin,
  keyOfInstance,
  type Lease,
  LeaseId,
  MAX_EVENTS_PER_PUBLISH,
  type NackRequest,
  quote,
  type Receipt,
  type TenantLimit,
} from "@evabus/core"
import { closedError, EventLog, type Outcome, submitted, toEvent } from "@evabus/eventbus"
import { type Delivery, Executor, randomId, type RunResult, type Subscriber, Subscriptions } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import type * as Scope from "effect/Scope"
import { type ActorServices, Generation } from "../define/ActorDefinition.ts"
import { oneOf } from "../define/Checks.ts"
import { Answering } from "../invoke/Answering.ts"
import { Invocations } from "../invoke/Invocations.ts"
import { requestFor } from "../invoke/Request.ts"
import { ActorTimers } from "../run/NamedTimers.ts"
import { type Author, Outbox, sourceOf } from "../run/Outbox.ts"

const MAX_PULLED_CHARACTERS = 8_000_000

interface Pull {
  readonly tenant: TenantLimit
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

/** A pull that has been checked. */
export interface Terms {
  readonly tenant?: TenantLimit
  readonly max: number
  readonly waitMs: number
  readonly leaseMs: number
}

export interface LeaseSource<Request> {
  pull(this: void, request: Request, limit?: TenantLimit): Effect.Effect<ReadonlyArray<Lease>, EvaError>
  ack(this: void, request: AckRequest, limit?: TenantLimit): Effect.Effect<ReadonlyArray<Receipt>, EvaError>
  nack(this: void, request: NackRequest, limit?: TenantLimit): Effect.Effect<void, EvaError>
}

type Leases = LeaseSource<Terms> & {
  readonly subscriber: Pick<
    Subscriber,
    "remote" | "keyOf" | "keysHoldTenants" | "run" | "hasRoom" | "hasRoomFor" | "whenDraining" | "whenDeleting"
  >
}

const RELEASE = { _tag: "Release" } as const

/** Leases this node's events of one subscription to workers in other processes. A restart ends every lease, at no cost. */
export const makeLeases = Effect.fnUntraced(function* (
  definition: Author["definition"],
): Effect.fn.Return<Leases, never, ActorServices | Scope.Scope> {
  const [log, executor, invocations, subscriptions, timers] = yield* Effect.all([
    EventLog,
    Executor,
    Invocations,
    Subscriptions,
    ActorTimers,
  ])
  const { intake, share, stamp } = yield* Generation
  const { name } = definition
  // These outlive a reload: a pull that waits gets the new generation's events, and a lease is acked through it.
  const table = yield* share(`leases ${name}`, () => ({
    pulls: new Set<Pull>(),
    held: new Map<string, HeldLease>(),
    closed: false,
  }))
  const { pulls, held } = table

  const pullFor = (tenant: string | undefined): Pull | undefined =>
    pulls.values().find((each) => isWithin(each.tenant, tenant))

  const find = (lease: unknown, limit: TenantLimit): HeldLease => {
    if (typeof lease !== "string") throw invalid("lease must be the string that the pull gave.")
    if (log.writer.storageError) throw log.writer.storageError
    const found = held.get(lease)
    if (found && isWithin(limit, found.delivery.entry.tenant)) return found
    throw conflict(`The lease ${quote(lease)} has expired, or was used already.`)
  }

  const end = (lease: string, result: RunResult): void => {
    const { delivery, answering, cancelExpiry } = held.get(lease)!
    held.delete(lease)
    cancelExpiry()
    answering?.end()
    delivery.end(result)
  }

  const grant = (delivery: Delivery, leaseMillis: number): Effect.Effect<Lease, EvaError> => {
    // A lease names the node that holds it in memory.
    const lease = `${delivery.entry.seq}-${randomId(executor)}${log.peers.self && `@${log.peers.self}`}`
    const expiresAt = executor.now() + leaseMillis
    const giveUp = (error: EvaError): void => {
      if (held.has(lease)) end(lease, error.kind === "cancelled" ? { _tag: "Complete" } : { _tag: "Fail", error })
    }
    const cancelExpiry = executor.after(leaseMillis, () =>
      giveUp(new EvaError({ kind: "timeout", message: `No worker acked it within its lease of ${leaseMillis} ms.` })),
    )
    const request = requestFor(name, delivery.entry)
    const answering = request && new Answering(executor, invocations, request, delivery)
    held.set(lease, { delivery, answering, cancelExpiry })
    const event = stamp(toEvent(delivery.entry))
    return Effect.as(answering?.begin(giveUp) ?? Effect.void, {
      lease: LeaseId.make(lease),
      event,
      attempt: delivery.attempt,
      expiresAt,
    })
  }

  const pull = Effect.fnUntraced(function* ({ tenant, max, waitMs, leaseMs }: Terms) {
    const own: Pull = { tenant, max, taken: [], characters: 0, served: Latch.makeUnsafe() }
    yield* Effect.addFinalizer(() =>
      Effect.sync(() => {
        pulls.delete(own)
        for (const delivery of own.taken) delivery.end(RELEASE)
      }),
    )
    pulls.add(own)
    subscriptions.wake(name)
    // Events that are on their way from disk count as there, even for a pull that does not wait.
    do yield* Effect.yieldNow
    while (own.taken.length === 0 && !table.closed && !log.writer.storageError && subscriptions.isLoading(name))
    if (own.taken.length === 0 && waitMs > 0 && !table.closed) yield* Effect.timeoutOption(own.served.await, waitMs)
    pulls.delete(own)

    // A worker acts on the world, so it gets a key's next event only once the last one's ack is on disk.
    if (own.taken.length > 0) yield* log.synced
    if (table.closed) return yield* closedError()
    const lend = (delivery: Delivery): Effect.Effect<Lease | void, EvaError> =>
      delivery.draining ? Effect.sync(() => delivery.end(RELEASE)) : grant(delivery, leaseMs)
    const leases = yield* Effect.uninterruptible(Effect.forEach(own.taken.splice(0), lend))
    return leases.flatMap((each) => (each && held.has(each.lease) ? each : []))
  }, Effect.scoped)

  const ack = (request: AckRequest, limit: TenantLimit, done: (outcome: Outcome) => void): void => {
    expectKeys("An ack", request, ["lease", "publish", "output"])
    const { delivery, answering } = find(request.lease, limit)
    const { publish = [] } = request
    if (!Array.isArray(request.publish ?? []) || publish.length > MAX_EVENTS_PER_PUBLISH)
      throw invalid(`publish must be a list of at most ${MAX_EVENTS_PER_PUBLISH} events.`)
    const { entry, key } = delivery
    const outbox = new Outbox(intake, timers, { definition, cause: entry, key: keyOfInstance(key), token: entry.seq })
    for (const event of publish) {
      expectKeys("An event in an ack", event, ["topic", "payload", "key"])
      outbox.emit(event.topic, event.payload, { key: event.key })
    }
    const answer = answering?.prepare(intake.json("The output", request.output))
    end(request.lease, {
      _tag: "Complete",
      change(commit) {
        outbox.flush(commit)
        answer?.(commit, sourceOf(definition))
      },
      done: (outcome) => done(isEvaError(outcome) ? outcome : outcome.slice(0, publish.length)),
    })
  }

  const nack = (request: NackRequest, limit: TenantLimit): void => {
    expectKeys("A nack", request, ["lease", "error", "retryable"])
    const { lease, error: message = "A worker refused the event.", retryable = true } = request
    if (typeof message !== "string") throw invalid("error must be a string.")
    const error = new EvaError({ kind: "internal", message, retryable: oneOf("retryable", retryable, [true, false]) })
    find(lease, limit)
    end(lease, { _tag: "Fail", error })
  }

  return {
    pull,
    ack: (request, limit) => submitted((done) => ack(request, limit, done)),
    nack: (request, limit) =>
      Effect.andThen(
        attempt(() => nack(request, limit)),
        log.synced,
      ),
    subscriber: {
      remote: true,
      keyOf: ({ tenant, key = "" }) => instanceKey(tenant, key),
      keysHoldTenants: true,
      hasRoom: (coming) => pulls.values().some(({ max, taken }) => (coming -= max - taken.length) < 0),
      hasRoomFor: (tenant) => pullFor(tenant) !== undefined,
      run(delivery) {
        const first = pullFor(delivery.entry.tenant)
        if (!first) return delivery.end(RELEASE)
        first.characters += delivery.entry.json.length
        if (first.taken.push(delivery) === first.max || first.characters >= MAX_PULLED_CHARACTERS) pulls.delete(first)
        queueMicrotask(() => first.served.openUnsafe())
      },
      whenDeleting(tenant) {
        for (const [lease, { delivery }] of held) if (delivery.entry.tenant === tenant) end(lease, RELEASE)
      },
      whenDraining() {
        table.closed = subscriptions.isClosing()
        if (table.closed) for (const { served } of pulls) served.openUnsafe()
        for (const [lease, { delivery }] of held) if (delivery.draining) end(lease, RELEASE)
      },
    },
  }
})
