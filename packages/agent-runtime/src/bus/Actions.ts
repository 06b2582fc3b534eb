import {
  attempt,
  conflict,
  decodeJson,
  type ErrorJson,
  EvaError,
  EventId,
  exceedsBytes,
  invalid,
  type Json,
  parseTopic,
  quote,
  TOPICS,
  unavailable,
} from "@evabus/core"
import { type Draft, type Log, senderScope } from "@evabus/eventbus"
import { canonicalJson, type Executor } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Semaphore from "effect/Semaphore"
import { derivedId } from "../journal/Entry.ts"
import type { Sender } from "./Bus.ts"
import { OPERATOR } from "./Publishing.ts"

const MAX_KEY_BYTES = 255
/** In a cluster each holds a named lock, and its work may need another of the few that there are. */
const MAX_LOCKED_ACTIONS = 2

/** Something that a caller asks for, and may ask for again if the answer is lost. */
export interface Action {
  /** The last segment of its event's topic, such as `retry`. */
  readonly kind: string
  /** What is asked. Only its hash is stored. */
  readonly request: unknown
  readonly idempotencyKey: string | undefined
  /** Keys are each sender's own, within each tenant. Defaults to the operator. */
  readonly sender?: Pick<Sender, "source" | "tenant"> | undefined
  /** The tenant that its event is deleted with, if that is not the sender's. */
  readonly tenant?: string | undefined
}

/** The payload of `/eva/action/<kind>`. */
interface Recorded<A> {
  readonly request: string
  readonly result?: A
  readonly error?: ErrorJson
}

/** Gives the events that record a result. They must be published in the commit that makes the action's change. */
export type RecordResult<A> = (result: A) => ReadonlyArray<Draft>

interface Locks {
  readonly cluster: Semaphore.Semaphore
  readonly byId: Map<string, { readonly turns: Semaphore.Semaphore; users: number }>
}

/** By store, since the generations of one runtime must share them. */
const allLocks = new WeakMap<Log["writer"], Locks>()

/** Runs `work` while no repeat does, on any node. A caller that hangs up does not cut it short. */
const alone = <A>(
  log: Log,
  { fork }: Pick<Executor["Service"], "fork">,
  id: string,
  work: Effect.Effect<A, EvaError>,
): Effect.Effect<A, EvaError> =>
  Effect.suspend(() => {
    const locks: Locks = allLocks.get(log.writer) ?? {
      cluster: Semaphore.makeUnsafe(MAX_LOCKED_ACTIONS),
      byId: new Map(),
    }
    const lock = locks.byId.get(id) ?? { turns: Semaphore.makeUnsafe(1), users: 0 }
    allLocks.set(log.writer, locks)
    locks.byId.set(id, lock)
    lock.users++
    let outcome: Effect.Effect<A, EvaError> = unavailable("It was cut off. Try again.")
    const noted = Effect.map(Effect.result(work), (result) => void (outcome = Effect.fromResult(result)))
    // In a fiber of its own, so that it is outside the transaction that holds the lock.
    const apart = Effect.suspend(() => Fiber.await(fork(noted)))
    return lock.turns.withPermit(log.peers.self ? locks.cluster.withPermit(log.exclusively(id, apart)) : apart).pipe(
      Effect.andThen(() => outcome),
      Effect.ensuring(Effect.sync(() => --lock.users === 0 && locks.byId.delete(id))),
      Effect.uninterruptible,
    )
  })

export const parseIdempotencyKey = (key: unknown): string => {
  if (typeof key === "string" && /^[!-~]+$/u.test(key) && !exceedsBytes(key, MAX_KEY_BYTES)) return key
  throw invalid(`An idempotency key must be 1 to ${MAX_KEY_BYTES} characters of printable ASCII, with no spaces.`)
}

/**
 * Does an action once for its key. The result is an event in the commit that makes the change, so a repeat finds either
 * both or neither. A refusal that the state of the store caused is recorded too. Without a key, it only calls `act`.
 */
export const actOnce = <A extends Json>(
  log: Log,
  executor: Pick<Executor["Service"], "fork">,
  { kind, request, idempotencyKey, sender = OPERATOR, tenant = sender.tenant ?? undefined }: Action,
  act: (record: RecordResult<A>) => Effect.Effect<A, EvaError>,
): Effect.Effect<A, EvaError> => {
  if (idempotencyKey === undefined) return Effect.suspend(() => act(() => []))
  return Effect.flatMap(
    attempt(() => parseIdempotencyKey(idempotencyKey)),
    (key) => {
      const scope = senderScope({ source: sender.source, tenant: sender.tenant ?? undefined })
      const id = EventId.parse(`ac_${derivedId(scope, key)}`)
      const fingerprint = derivedId(kind, canonicalJson(decodeJson(JSON.stringify(request))))
      const recording = (outcome: Omit<Recorded<A>, "request">): Array<Draft> => {
        const json = JSON.stringify({ request: fingerprint, ...outcome })
        return [{ id, topic: parseTopic(TOPICS.action + kind), source: sender.source, tenant, hops: 0, json }]
      }
      const find = Effect.andThen(log.writer.level, () => log.reader.find(id))

      const work = Effect.gen(function* () {
        if (log.writer.refusal) return yield* log.writer.refusal
        const earlier = yield* find
        if (earlier) {
          const { request: asked, result, error } = decodeJson<Recorded<A>>(earlier.json)
          if (asked !== fingerprint)
            return yield* conflict(`The idempotency key ${quote(key)} was already used for another request.`)
          return error ? yield* new EvaError(error) : result!
        }
        return yield* Effect.tapError(
          act((result) => recording({ result })),
          (error) =>
            error.kind === "not_found" || error.kind === "conflict"
              ? log.commit((commit) => commit.publish(recording({ error: error.toJSON() })))
              : Effect.void,
        )
      })
      return alone(log, executor, id, work)
    },
  )
}
