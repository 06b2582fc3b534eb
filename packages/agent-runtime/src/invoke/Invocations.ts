import {
  type AgentId,
  attempt,
  decodeJson,
  EvaError,
  type EventId,
  failedResponse,
  generatedRequestId,
  type InvokeInput,
  type InvokeResponse,
  isEvaError,
  keyOfInstance,
  type Lineage,
  makeIds,
  notFound,
  parseCount,
  parseKey,
  parseTopic,
  publicError,
  quote,
  RequestId,
  targetField,
  TOPICS,
} from "@evabus/core"
import {
  type Change,
  type Commit,
  type Draft,
  EventLog,
  type Log,
  releaseId,
  retryStorage,
  RUNTIME,
  senderScope,
  type Write,
} from "@evabus/eventbus"
import {
  deadLetterId,
  Executor,
  type Instance,
  type Subscriber,
  Subscriptions,
  Timers,
  type Wait,
} from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import { inheritedTenant, type Intake } from "../bus/Intake.ts"
import { openRequests } from "../journal/Journals.ts"
import {
  isDropped,
  isRequest,
  lateDraft,
  lateEventId,
  type Notice,
  noticeDrafts,
  type Request,
  requestEventId,
  requestFor,
  type RequestNote,
  responseDraft,
  responseEventId,
  type StoredRequest,
  timedOut,
  withdrawalDraft,
  withdrawalEventId,
} from "./Request.ts"
import { Responses } from "./Responses.ts"

const DEFAULT_TIMEOUT_MILLIS = 5 * 60_000

/** Code may also ask for no tenant, with null. */
type Invocation = Omit<InvokeInput, "tenant"> & { readonly tenant?: string | null | undefined }

export interface Caller {
  readonly source: string
  readonly lineage: Lineage
  /** The key for a response to `replyTo`. Defaults to the request's. */
  readonly replyKey?: string | undefined
  /** Kept with the request if it is an awaited one to a workflow. */
  readonly notice?: Notice | undefined
}

export interface Waiter {
  /** The mailbox that the caller keeps busy while it waits. */
  readonly holds?: Instance | undefined
  /** Holds, for as long as the wait lasts, the function that ends it with an error. The request stands. */
  readonly stops?: Set<(reason: EvaError) => void> | undefined
  /** A person has retried the caller, so the deadline no longer counts. */
  readonly isRevived?: boolean
}

/** A request in the log, and whether this call has just put it there. */
export interface Sent {
  readonly request: StoredRequest
  readonly isNew: boolean
}

/** Only a request that nobody waits for needs a timer in the store. */
const hasStoredDeadline = ({ note }: Request): boolean => note.deadline !== undefined && note.replyTo !== undefined

const cancelledResponse = ({ requestId }: Request): InvokeResponse =>
  failedResponse(
    requestId,
    new EvaError({ kind: "cancelled", message: "The caller cancelled the invocation." }).toJSON(),
  )

const deadlock = (cycle: ReadonlyArray<string>, { requestId }: Request, [, key]: Instance): EvaError =>
  new EvaError({
    kind: "conflict",
    message: `${cycle.join(" -> ")} would wait for itself on the key ${quote(keyOfInstance(String(key)))}. Use another key, or replyTo.`,
    context: { deadlock: requestId },
  })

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
  readonly #intake: () => Intake
  readonly #nextId: () => string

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
    this.#intake = intake
    this.#nextId = makeIds(executor.now, executor.chance)
    log.writer.participants.add(responses)
    executor.fork(Effect.map(Deferred.await(log.writer.stopped), (reason) => responses.stop(reason)))
  }

  /** Checks an invocation, and makes its request. */
  prepare(input: Invocation, caller: Caller): Request {
    const intake = this.#intake()
    const requestId = RequestId.parse(input.requestId ?? generatedRequestId(this.#nextId()))
    const replyTo = input.replyTo === undefined ? undefined : intake.topic(input.replyTo)
    const { draft, responder } = this.#address(input, caller, requestId)
    const isToWorkflow = intake.actors.get(responder)?.kind === "workflow"
    const mayTakeLong = replyTo || caller.source.startsWith("workflow:") || isToWorkflow
    const { timeoutMs = mayTakeLong ? undefined : DEFAULT_TIMEOUT_MILLIS } = input
    const replyKey = caller.replyKey ?? draft.key
    const note: RequestNote = {
      responder,
      ...(timeoutMs !== undefined && { deadline: this.#executor.now() + parseCount("timeoutMs", timeoutMs) }),
      ...(replyTo && { replyTo }),
      ...(replyKey && { replyKey }),
      ...(draft.tenant !== caller.lineage.tenant && { replyTenant: caller.lineage.tenant ?? null }),
      ...(caller.notice && isToWorkflow && !replyTo && { notice: caller.notice }),
    }
    return { ...draft, id: requestEventId(senderScope(draft), requestId), requestId, note }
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

  /**
   * Waits for the response. The waiter keeps the deadline in memory and records the time-out, so an invocation that is
   * answered in time costs no stored timer.
   */
  async wait({ request, isNew }: Sent, waiter: Waiter = {}): Promise<InvokeResponse> {
    const expire = (error: EvaError): void =>
      this.recordFailure(request, failedResponse(request.requestId, error.toJSON()))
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

  /** The error to end with, if the answer would come too late. A person's retry has no deadline. */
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
  readonly cancelRequest: (request: StoredRequest) => Effect.Effect<InvokeResponse, EvaError> = Effect.fnUntraced(
    { self: this },
    function* (request) {
      yield* this.#log.commit(yield* this.#cancellation([request]))
      return (yield* this.responses.find(responseEventId(request))) ?? cancelledResponse(request)
    },
  )

  /** The change that cancels the invocations which a run awaits in `scopes`, or else in all of its journal. Stop its code first. */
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
        const request = yield* this.findRequest(id)
        if (request && !request.note.replyTo && !(yield* this.findOutcome(request))) awaited.push(request)
      }
      return awaited
    },
  )

  /** An actor in backoff or in a backlog would not notice for long, so its journal is read here. Other kinds are woken. */
  readonly #cancellation = Effect.fnUntraced(
    { self: this },
    function* (first: ReadonlyArray<StoredRequest>): Effect.fn.Return<Change, EvaError> {
      const [requests, wakes] = [[...first], new Array<Draft>()]
      for (const request of requests) {
        const responder = this.#intake().actors.get(request.note.responder)
        if (responder?.whenCancelled) wakes.push(...(yield* responder.whenCancelled(this.#log, request)))
        else if (!(yield* this.responses.find(responseEventId(request))))
          requests.push(...(yield* this.#awaitedBy(request.note.responder, request.seq)))
      }
      return (commit) => {
        for (const request of requests) this.answer(commit, request, cancelledResponse(request), request.source)
        commit.publish(wakes)
      }
    },
  )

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
      const fail = expire ?? ((error) => end(failedResponse(request.requestId, error.toJSON())))
      const on = this.#mailboxOf(request)
      const onDeadlock = (cycle: ReadonlyArray<string>): void => {
        const failure = failedResponse(request.requestId, deadlock(cycle, request, on).toJSON())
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
      const stopListening = this.responses.listen(id, end)
      stops?.add(end)
      if (mayBeThere)
        this.#executor
          .run(isNew ? this.responses.find(id) : this.findOutcome(request, id))
          .then(begin, (error: unknown) => end(EvaError.from(error)))
      else begin()
    })
  }

  #mailboxOf(request: StoredRequest): Instance {
    const { responder } = request.note
    const subscriber = this.#subscriptions.subscriber(responder)
    return [responder, subscriber?.ordered ? subscriber.keyOf(request) : request.seq]
  }

  #setExpiry(commit: Commit, request: Request): void {
    if (!hasStoredDeadline(request)) return
    const response = failedResponse(request.requestId, timedOut(request).toJSON())
    this.#timers.set(commit, request.id, request.note.deadline!, responseDraft(request, response, RUNTIME))
  }

  #address(
    { target, input, key, tenant }: Invocation,
    { source, lineage }: Caller,
    requestId: RequestId,
  ): { draft: Draft; responder: AgentId } {
    const intake = this.#intake()
    const [kind, name] = targetField(target, ["agent", "topic", "capability"])
    if (kind !== "topic") {
      const definition = kind === "agent" ? intake.addressee(name) : intake.capability(name)
      const json = intake.json("The input", input)
      definition.checkInput?.(decodeJson(json))
      const topic = parseTopic(TOPICS.invoke + definition.name)
      const draft = {
        ...lineage,
        topic,
        json,
        source,
        key: parseKey(key ?? "") || undefined,
        tenant: inheritedTenant(tenant, lineage),
        target: { agent: definition.name },
      }
      return { draft, responder: definition.name }
    }

    const draft = intake.draft({ topic: name, payload: input, key, tenant }, source, lineage)
    const [first, ...others] = this.#subscriptions.closest({ ...draft, requestId })
    if (!first) throw notFound(`Nobody hears ${quote(draft.topic)}, so nobody could answer.`)
    if (others.length === 0) return { draft, responder: first }
    const message = `${[first, ...others].join(" and ")} all hear ${quote(draft.topic)}. Say which should answer, with { agent }.`
    throw new EvaError({ kind: "conflict", message })
  }
}
