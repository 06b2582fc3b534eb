import { EvaError, type EventId, type InvokeResponse } from "@evabus/core"
import type { Change, Commit, Draft, Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { Intake } from "../bus/Intake.ts"
import { openRequests } from "../journal/Journals.ts"
import { failureOf, type Request, responseEventId, type StoredRequest } from "./Request.ts"
import type { Responses } from "./Responses.ts"

/** What cancelling needs of `Invocations`. */
interface Owner {
  readonly responses: Pick<Responses, "find">
  findRequest(id: EventId): Effect.Effect<StoredRequest | undefined, EvaError>
  findOutcome(request: Request): Effect.Effect<InvokeResponse | undefined, EvaError>
  answer(commit: Commit, request: Request, response: InvokeResponse, source: string): void
}

const cancelledResponse = (request: Request): InvokeResponse =>
  failureOf(request, new EvaError({ kind: "cancelled", message: "The caller cancelled the invocation." }))

/** Cancels requests, together with the invocations that their responders await, to any depth. */
export class Cancelling {
  readonly #log: Log
  readonly #intake: () => Intake
  readonly #invocations: Owner

  constructor(log: Log, intake: () => Intake, invocations: Owner) {
    this.#log = log
    this.#intake = intake
    this.#invocations = invocations
  }

  /** Gives the request's response, which is an earlier one if it had ended. */
  readonly cancel: (request: StoredRequest) => Effect.Effect<InvokeResponse, EvaError> = Effect.fnUntraced(
    { self: this },
    function* (request) {
      yield* this.#log.commit(yield* this.#cancellation([request]))
      return (yield* this.#invocations.responses.find(responseEventId(request))) ?? cancelledResponse(request)
    },
  )

  cancelAwaited(actor: string, seq: number, scopes?: ReadonlyArray<string>): Effect.Effect<Change, EvaError> {
    return Effect.flatMap(this.#awaitedBy(actor, seq, scopes), this.#cancellation)
  }

  readonly #awaitedBy = Effect.fnUntraced(
    { self: this },
    function* (
      actor: string,
      seq: number,
      scopes?: ReadonlyArray<string>,
    ): Effect.fn.Return<Array<StoredRequest>, EvaError> {
      const awaited: Array<StoredRequest> = []
      for (const id of yield* openRequests(this.#log, actor, seq, scopes)) {
        const request = yield* this.#invocations.findRequest(id)
        if (request && !request.note.replyTo && !(yield* this.#invocations.findOutcome(request))) awaited.push(request)
      }
      return awaited
    },
  )

  /** An actor in backoff or in a backlog would not notice for long, so its journal is read here. An agent or a workflow is woken. */
  readonly #cancellation = Effect.fnUntraced(
    { self: this },
    function* (first: ReadonlyArray<StoredRequest>): Effect.fn.Return<Change, EvaError> {
      const [requests, wakes] = [[...first], new Array<Draft>()]
      for (const request of requests) {
        const responder = this.#intake().actors.get(request.note.responder)
        if (responder?.whenCancelled) wakes.push(...(yield* responder.whenCancelled(this.#log, request)))
        else if (!(yield* this.#invocations.responses.find(responseEventId(request))))
          requests.push(...(yield* this.#awaitedBy(request.note.responder, request.seq)))
      }
      return (commit) => {
        for (const request of requests)
          this.#invocations.answer(commit, request, cancelledResponse(request), request.source)
        commit.publish(wakes)
      }
    },
  )
}
