import {
  type AgentId,
  attempt,
  type EvaError,
  type EventId,
  failedResponse,
  type InvokeResponse,
  notFound,
  publicError,
  quote,
  RequestId,
} from "@evabus/core"
import {
  type Change,
  type Commit,
  EventLog,
  type Log,
  releaseId,
  retryStorage,
  RUNTIME,
  type Write,
} from "@evabus/eventbus"
import { deadLetterId, Executor, type Subscriber, Subscriptions, Timers } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import type { Intake } from "../bus/Intake.ts"
import { Cancelling } from "./Cancelling.ts"
import { type Caller, type Invocation, Preparing } from "./Preparing.ts"
import {
  failureOf,
  isDropped,
  isRequest,
  lateDraft,
  lateEventId,
  noticeDrafts,
  type Request,
  requestEventId,
  requestFor,
  responseDraft,
  responseEventId,
  type Sent,
  type StoredRequest,
  timedOut,
  withdrawalEventId,
} from "./Request.ts"
import { Responses } from "./Responses.ts"
import { type Waiter, Waiting } from "./Waiting.ts"

/** Only a request that nobody waits for needs a timer in the store. */
const hasStoredDeadline = ({ note }: Request): boolean => note.deadline !== undefined && note.replyTo !== undefined

/** Sends requests, waits for their responses, and answers or cancels them. */
export class Invocations extends Context.Service<
  Invocations,
  { [Member in keyof LoggedInvocations]: LoggedInvocations[Member] }
>()("evabus/Invocations") {}

/** `intake` is that of the current generation, which will answer a request whichever generation asks. */
export const makeInvocations = (
  intake: () => Intake,
): Effect.Effect<Invocations["Service"], never, EventLog | Executor | Timers | Subscriptions> =>
  Effect.map(
    Effect.all([EventLog, Executor, Timers, Subscriptions]),
    (services) => new LoggedInvocations(...services, intake),
  )

class LoggedInvocations {
  readonly responses: Pick<Responses, "find" | "listen" | "lastFailure">
  readonly #log: Log
  readonly #executor: Executor["Service"]
  readonly #timers: Timers["Service"]
  readonly #subscriptions: Subscriptions["Service"]
  readonly #preparing: Preparing
  readonly #waiting: Waiting
  readonly #cancelling: Cancelling

  constructor(
    log: Log,
    executor: Executor["Service"],
    timers: Timers["Service"],
    subscriptions: Subscriptions["Service"],
    intake: () => Intake,
  ) {
    const responses = (this.responses = new Responses(log))
    this.#log = log
    this.#executor = executor
    this.#timers = timers
    this.#subscriptions = subscriptions
    this.#preparing = new Preparing(executor, subscriptions, intake)
    this.#waiting = new Waiting(log, executor, subscriptions, intake, this)
    this.#cancelling = new Cancelling(log, intake, this)
    log.writer.participants.add(responses)
    executor.fork(Effect.map(Deferred.await(log.writer.stopped), (reason) => responses.stop(reason)))
  }

  /** Checks an invocation, and makes its request. */
  prepare(input: Invocation, caller: Caller): Request {
    return this.#preparing.prepare(input, caller)
  }

  /** Stores the request in one commit with `writes`, unless it is there already, and gives it as the log has it. */
  async send(request: Request, writes: ReadonlyArray<Write> = []): Promise<Sent> {
    const { now, run } = this.#executor
    const [receipt] = await this.#log.submit((commit) => {
      commit.publish(request)
      commit.write(writes)
      this.#setExpiry(commit, request)
    })
    const { seq, duplicate } = receipt!
    if (!duplicate) return { request: { ...request, seq, time: now() }, isNew: true }

    const first = await run(this.findRequest(request.id))
    if (!first) return this.send(request)
    // The repeat has replaced the first request's timer.
    if (hasStoredDeadline(request)) {
      const isAnswered = await run(this.responses.find(responseEventId(first)))
      await this.#log.submit((commit) => {
        this.#timers.cancel(commit, first.id)
        if (!isAnswered) this.#setExpiry(commit, first)
      })
    }
    return { request: first, isNew: false }
  }

  findRequest(id: EventId): Effect.Effect<StoredRequest | undefined, EvaError> {
    return Effect.map(retryStorage(this.#log.reader.find(id)), (entry) =>
      entry && isRequest(entry) ? entry : undefined,
    )
  }

  /** Waits for the response, and records the time-out if none comes. */
  wait(sent: Sent, waiter: Waiter = {}): Promise<InvokeResponse> {
    return this.#waiting.wait(sent, waiter)
  }

  /** What a caller has been told of a request: that it closed a cycle, or else the event `id`. */
  findOutcome(
    request: Pick<Request, "id">,
    id = responseEventId(request),
  ): Effect.Effect<InvokeResponse | undefined, EvaError> {
    return Effect.flatMap(this.responses.find(withdrawalEventId(request)), (withdrawal) =>
      withdrawal ? Effect.succeed(withdrawal) : this.responses.find(id),
    )
  }

  /**
   * A person's retry of a caller takes back the request's withdrawal, and retries the dead letter that failed it. This
   * gives false if the responder dropped the request without beginning it, so that only a new request can be answered.
   */
  readonly retryResponder: (request: StoredRequest) => Effect.Effect<boolean, EvaError> = Effect.fnUntraced(
    { self: this },
    function* (request) {
      this.#log.writer.record((commit) => commit.write(releaseId(withdrawalEventId(request))))
      const letter = deadLetterId(request.note.responder, request.seq)
      yield* Effect.ignore(this.#subscriptions.deadLetters.resolve(letter, "retry"))
      yield* this.#log.synced
      return !isDropped(yield* this.responses.find(responseEventId(request)))
    },
  )

  /** Gives the request a response that no handler made, with the next commit. */
  recordFailure(request: Request, failure: InvokeResponse): void {
    this.#log.writer.record((commit) => this.answer(commit, request, failure, RUNTIME))
  }

  /** Publishes the response, unless the request has one already. */
  answer(commit: Commit, request: Request, response: InvokeResponse, source: string): void {
    commit.publish(responseDraft(request, response, source))
    if (request.note.notice) commit.publish(noticeDrafts(request))
    if (hasStoredDeadline(request)) this.#timers.cancel(commit, request.id)
  }

  /** `answer`, for a responder that goes on past the deadline. A caller that a person retries then finds the answer. */
  answerWhenever(commit: Commit, request: Request, response: InvokeResponse, source: string): void {
    this.answer(commit, request, response, source)
    if (!request.note.replyTo && this.overdue(request, false)) commit.publish(lateDraft(request, response, source))
  }

  /** The time-out to fail with, if an answer now would come too late. A person's retry has no deadline. */
  overdue(request: Request, revived: boolean): EvaError | undefined {
    return !revived && this.#executor.now() >= (request.note.deadline ?? Infinity) ? timedOut(request) : undefined
  }

  /** What a subscriber commits with a dead letter, and with its retry, so that callers hear of both. */
  hooks(name: AgentId, source: string): Pick<Subscriber, "whenDead" | "whenRevived"> {
    return {
      whenDead: (commit, entry, error) => {
        const request = requestFor(name, entry)
        const shown = publicError(error, this.#executor.redact)
        if (request) this.answer(commit, request, failedResponse(request.requestId, shown), source)
      },
      whenRevived: (entry) =>
        requestFor(name, entry) ? [releaseId(responseEventId(entry)), releaseId(lateEventId(entry))] : [],
    }
  }

  /** Ends the invocation that one of `sources` made under this ID, unless it has ended, and gives its response. */
  readonly cancel: (sources: Iterable<string>, requestId: string) => Effect.Effect<InvokeResponse, EvaError> =
    Effect.fnUntraced({ self: this }, function* (sources, text) {
      const requestId = yield* attempt(() => RequestId.parse(text))
      yield* this.#log.synced
      for (const source of sources) {
        const request = yield* this.findRequest(requestEventId(source, requestId))
        if (request) return yield* this.cancelRequest(request)
      }
      return yield* notFound(`There is no invocation ${quote(requestId)}.`)
    })

  /** Cancels a request, and in the same commit the invocations that actors await for it, to any depth. */
  cancelRequest(request: StoredRequest): Effect.Effect<InvokeResponse, EvaError> {
    return this.#cancelling.cancel(request)
  }

  /** The change that cancels the invocations which a run awaits in `scopes`, or else in all of its journal. Stop its code first. */
  cancelAwaited(actor: string, seq: number, scopes?: ReadonlyArray<string>): Effect.Effect<Change, EvaError> {
    return this.#cancelling.cancelAwaited(actor, seq, scopes)
  }

  #setExpiry(commit: Commit, request: Request): void {
    if (!hasStoredDeadline(request)) return
    const response = failureOf(request, timedOut(request))
    this.#timers.set(commit, request.id, request.note.deadline!, responseDraft(request, response, RUNTIME))
  }
}
