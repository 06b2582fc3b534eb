import { EvaError, type EventId, type InvokeResponse, isEvaError, keyOfInstance, quote } from "@evabus/core"
import type { Log } from "@evabus/eventbus"
import type { Executor, Instance, Subscriptions, Wait } from "@evabus/scheduler"
import type * as Effect from "effect/Effect"
import type { Intake } from "../bus/Intake.ts"
import {
  DEFAULT_TIMEOUT_MILLIS,
  failureOf,
  lateEventId,
  noticeDrafts,
  type Request,
  responseEventId,
  type Sent,
  type StoredRequest,
  timedOut,
  withdrawalDraft,
} from "./Request.ts"
import type { Responses } from "./Responses.ts"

export interface Waiter {
  /** The mailbox that the caller keeps busy while it waits. */
  readonly holds?: Instance | undefined
  /** Holds, for as long as the wait lasts, the function that ends it with an error. The request stands. */
  readonly stops?: Set<(reason: EvaError) => void> | undefined
  /** A person has retried the caller, so the deadline no longer counts. */
  readonly isRevived?: boolean
}

/** What a wait needs of `Invocations`. */
interface Owner {
  readonly responses: Pick<Responses, "find" | "listen">
  findOutcome(request: Request, id: EventId): Effect.Effect<InvokeResponse | undefined, EvaError>
  recordFailure(request: Request, failure: InvokeResponse): void
}

const deadlock = (cycle: ReadonlyArray<string>, { requestId }: Request, [, key]: Instance): EvaError =>
  new EvaError({
    kind: "conflict",
    message: `${cycle.join(" -> ")} would wait for itself on the key ${quote(keyOfInstance(String(key)))}. Use another key, or replyTo.`,
    context: { deadlock: requestId },
  })

/**
 * Waits for responses, until a deadline or a deadlock. The waiter keeps the deadline in memory and records the time-out, so an
 * invocation that is answered in time costs no stored timer.
 */
export class Waiting {
  readonly #log: Log
  readonly #executor: Executor["Service"]
  readonly #subscriptions: Subscriptions["Service"]
  readonly #intake: () => Intake
  readonly #invocations: Owner

  constructor(
    log: Log,
    executor: Executor["Service"],
    subscriptions: Subscriptions["Service"],
    intake: () => Intake,
    invocations: Owner,
  ) {
    this.#log = log
    this.#executor = executor
    this.#subscriptions = subscriptions
    this.#intake = intake
    this.#invocations = invocations
  }

  async wait({ request, isNew }: Sent, waiter: Waiter): Promise<InvokeResponse> {
    const expire = (error: EvaError): void => this.#invocations.recordFailure(request, failureOf(request, error))
    const deadline = waiter.isRevived ? undefined : request.note.deadline
    const response = await this.#await(request, responseEventId(request), { ...waiter, isNew, deadline }, expire)
    if (!waiter.isRevived || response.status !== "timeout") return response

    // An agent or a workflow goes on though its caller has stopped waiting, and the answer is still wanted.
    const patience = Math.max(DEFAULT_TIMEOUT_MILLIS, (request.note.deadline ?? 0) - request.time)
    const responder = this.#intake().actors.get(request.note.responder)
    if (responder?.kind !== "agent" && responder?.kind !== "workflow") return response
    return this.#await(request, lateEventId(request), {
      ...waiter,
      isNew: false,
      deadline: this.#executor.now() + patience,
    })
  }

  /** Waits for the event `id`. `expire` records a failure under that ID. Without it, the failure is only given back. */
  #await(
    request: StoredRequest,
    id: EventId,
    { holds, stops, isNew, deadline }: Waiter & { isNew: boolean; deadline: number | undefined },
    expire?: (error: EvaError) => void,
  ): Promise<InvokeResponse> {
    // Only another node can have answered a request that was stored this instant.
    const mayBeThere = !isNew || this.#log.peers.self !== ""
    return new Promise((resolve, reject) => {
      let [isOver, cancelAlarm]: [boolean, (() => void) | undefined] = [false, undefined]
      let stopAwaiting: (() => void) | undefined
      const end = (outcome: InvokeResponse | EvaError): void => {
        if (isOver) return
        isOver = true
        stopListening()
        cancelAlarm?.()
        this.#subscriptions.waits.end(wait)
        stopAwaiting?.()
        stops?.delete(end)
        if (isEvaError(outcome)) reject(outcome)
        else resolve(outcome)
      }
      const fail = expire ?? ((error) => end(failureOf(request, error)))
      const on = this.#mailboxOf(request)
      const onDeadlock = (cycle: ReadonlyArray<string>): void => {
        const failure = failureOf(request, deadlock(cycle, request, on))
        // A replay will find the withdrawal, so no answer may overtake it.
        stopListening()
        this.#log.writer.record(
          (commit) => commit.publish([withdrawalDraft(request, failure), ...noticeDrafts(request)]),
          (outcome) => end(isEvaError(outcome) ? outcome : failure),
        )
      }
      const wait: Wait = { on, seq: request.seq, holds, onDeadlock }
      const begin = (found?: InvokeResponse): void => {
        if (isOver) return
        if (found) return end(found)
        if (deadline !== undefined) cancelAlarm = this.#executor.at(deadline, () => fail(timedOut(request)))
        stopAwaiting = this.#intake().actors.get(request.note.responder)?.whenAwaited?.(request, holds, !mayBeThere)
        this.#subscriptions.waits.begin(wait)
      }
      const stopListening = this.#invocations.responses.listen(id, end)
      stops?.add(end)
      if (mayBeThere)
        this.#executor
          .run(isNew ? this.#invocations.responses.find(id) : this.#invocations.findOutcome(request, id))
          .then(begin, (error: unknown) => end(EvaError.from(error)))
      else begin()
    })
  }

  #mailboxOf(request: StoredRequest): Instance {
    const { responder } = request.note
    const subscriber = this.#subscriptions.subscriber(responder)
    return [responder, subscriber?.ordered ? subscriber.keyOf(request) : request.seq]
  }
}
