import {
  type AgentId,
  decodeJson,
  EvaError,
  type EventId,
  failedResponse,
  type InvokeInput,
  type InvokeResponse,
  isEvaError,
  type Lineage,
  parseCount,
  parseKey,
  parseTopic,
  publicError,
  quote,
  RequestId,
  targetField,
} from "@evabus/core"
import { type Draft, type Entry, retryStorage, releaseId, RUNTIME, type Unit, type Write } from "@evabus/eventbus"
import { deadLetterId, type Instance, type Wait } from "@evabus/scheduler"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import { attempt, type KernelService, randomId } from "../Kernel.ts"
import {
  isRequest,
  lateDraft,
  lateEventId,
  type Request,
  requestEventId,
  requestFor,
  type RequestNote,
  responseDraft,
  responseEventId,
  type StoredRequest,
  timedOut,
} from "./Request.ts"
import { Responses } from "./Responses.ts"

const DEFAULT_TIMEOUT_MILLIS = 5 * 60_000

export interface Caller {
  readonly source: string
  readonly lineage: Lineage
  /** The key for a response to `replyTo`. Defaults to the request's. */
  readonly replyKey?: string | undefined
}

export interface Waiter {
  /** The mailbox that the caller keeps busy while it waits. */
  readonly holds?: Instance | undefined
  /** Ends the wait, and leaves the request as it is. */
  readonly signal?: AbortSignal | undefined
  /** A person has retried the caller, so the deadline no longer counts. */
  readonly isRevived?: boolean
}

/** A request in the log, and whether this call has just put it there. */
export interface Sent {
  readonly request: StoredRequest
  readonly isNew: boolean
}

const deadlock = (cycle: ReadonlyArray<string>, { requestId }: Request, [, key]: Instance): EvaError =>
  new EvaError({
    kind: "conflict",
    message: `${cycle.join(" -> ")} would wait for itself on the key ${quote(String(key))}. Use another key, or replyTo.`,
    context: { deadlock: requestId },
  })

/** Sends requests, waits for their responses, and answers or cancels them. */
export class Invocations {
  readonly responses: Responses
  #kernel: Omit<KernelService, "invocations">

  constructor(kernel: Omit<KernelService, "invocations">) {
    const { log, fork } = kernel.host
    this.#kernel = kernel
    this.responses = new Responses(log)
    log.writer.participants.add(this.responses)
    fork(Effect.map(Deferred.await(log.writer.stopped), (reason) => this.responses.stop(reason)))
  }

  /** Requests are checked against the generation that will answer them, whichever one asks. */
  follow(kernel: KernelService): void {
    this.#kernel = kernel
  }

  /** Checks an invocation, and makes its request. */
  prepare(input: InvokeInput, caller: Caller): Request {
    const { intake, host } = this.#kernel
    const requestId = RequestId.parse(input.requestId ?? `${host.now().toString(36)}-${randomId(host)}`)
    const replyTo = input.replyTo === undefined ? undefined : intake.topic(input.replyTo)
    const { timeoutMs = replyTo ? undefined : DEFAULT_TIMEOUT_MILLIS } = input
    const { draft, responder } = this.#address(input, caller, requestId)
    const replyKey = caller.replyKey ?? draft.key
    const note: RequestNote = {
      responder,
      ...(timeoutMs !== undefined && { deadline: host.now() + parseCount("timeoutMs", timeoutMs) }),
      ...(replyTo && { replyTo }),
      ...(replyKey && { replyKey }),
    }
    return { ...draft, id: requestEventId(caller.source, requestId), requestId, note }
  }

  /** Throws for a request that would queue behind its own caller, or behind a handler that waits for that caller. */
  expectNoDeadlock(request: Request, holds: Instance): void {
    const on = this.#mailboxOf({ ...request, seq: 0, time: this.#kernel.host.now() })
    const cycle = this.#kernel.host.waits.cycleThrough({ on, seq: 0, holds })
    if (cycle) throw deadlock(cycle, request, on)
  }

  /** Stores the request in one commit with `writes`, unless it is there already, and gives it as the log has it. */
  async send(request: Request, writes: ReadonlyArray<Write> = []): Promise<Sent> {
    const { host, timers } = this.#kernel
    const expiry = this.#expiry(request)
    const [receipt] = await host.commit({ events: [request], writes: expiry ? [...writes, expiry] : writes })
    const { seq, duplicate } = receipt!
    if (!duplicate) return { request: { ...request, seq, time: host.now() }, isNew: true }

    const first = await host.run(this.findRequest(request.id))
    if (!first) return this.send(request)
    if (expiry) {
      const isAnswered = await host.run(this.responses.find(responseEventId(first)))
      await host.commit({ writes: [(!isAnswered && this.#expiry(first)) || timers.cancel(first.id)] })
    }
    return { request: first, isNew: false }
  }

  findRequest(id: EventId): Effect.Effect<StoredRequest | undefined, EvaError> {
    return Effect.map(retryStorage(this.#kernel.host.log.reader.find(id)), (entry) =>
      entry && isRequest(entry) ? entry : undefined,
    )
  }

  /**
   * Waits for the response. The waiter keeps the deadline in memory and records the time-out, so an invocation that is
   * answered in time costs no stored timer.
   */
  async wait({ request, isNew }: Sent, waiter: Waiter = {}): Promise<InvokeResponse> {
    const { host } = this.#kernel
    const expire = (error: EvaError): void =>
      host.log.writer.record(this.answer(request, failedResponse(request.requestId, error.toJSON()), RUNTIME))
    // Only another node can have answered a request that was stored this instant.
    const mayBeThere = !isNew || host.log.peers.self !== ""
    const deadline = waiter.isRevived ? undefined : request.note.deadline
    const response = await this.#await(request, responseEventId(request), { ...waiter, mayBeThere, deadline }, expire)
    if (!waiter.isRevived || response.status !== "timeout") return response

    // An agent finishes its turn though its caller has stopped waiting, and the answer is still wanted.
    const patience = Math.max(DEFAULT_TIMEOUT_MILLIS, (request.note.deadline ?? 0) - request.time)
    const responder = this.#kernel.program.actors.get(request.note.responder)
    if (responder?.kind !== "agent") return response
    return this.#await(request, lateEventId(request), { ...waiter, mayBeThere: true, deadline: host.now() + patience })
  }

  /** A person's retry of a caller also retries the dead letter that failed its request, if there is one. */
  retryResponder({ note, seq }: StoredRequest): Effect.Effect<void, EvaError> {
    const { dispatch, host } = this.#kernel
    const retry = dispatch().deadLetters.resolve(deadLetterId(note.responder, seq), "retry")
    return Effect.andThen(Effect.ignore(retry), host.log.synced)
  }

  /** What to record, in this same instant, to answer a request. */
  answer(
    request: Request,
    response: InvokeResponse,
    source: string,
  ): { readonly events: Array<Draft>; readonly writes: Array<Write> } {
    const { deadline, replyTo } = request.note
    const writes = deadline !== undefined && replyTo ? [this.#kernel.timers.cancel(request.id)] : []
    return { events: [responseDraft(request, response, source)], writes }
  }

  /** `answer`, for a responder that goes on past the deadline. A caller that a person retries then finds the answer. */
  answerWhenever(request: Request, response: InvokeResponse, source: string): Unit {
    const { events, writes } = this.answer(request, response, source)
    const isLate = !request.note.replyTo && this.overdue(request, false)
    return { events: isLate ? [...events, lateDraft(request, response, source)] : events, writes }
  }

  /** The error to end with, if the answer would come too late. A person's retry has no deadline. */
  overdue(request: Request, revived: boolean): EvaError | undefined {
    return !revived && this.#kernel.host.now() >= (request.note.deadline ?? Infinity) ? timedOut(request) : undefined
  }

  /** What a subscriber commits with a dead letter, and with its retry, so that callers hear of both. */
  hooks(
    name: AgentId,
    source: string,
  ): { whenDead(entry: Entry, error: EvaError): Unit; whenRevived(entry: Entry): Array<Write> } {
    return {
      whenDead: (entry, error) => {
        const request = requestFor(name, entry)
        const shown = publicError(error, this.#kernel.host.redact)
        return request ? this.answer(request, failedResponse(request.requestId, shown), source) : {}
      },
      whenRevived: (entry) =>
        requestFor(name, entry) ? [releaseId(responseEventId(entry)), releaseId(lateEventId(entry))] : [],
    }
  }

  /** Ends the invocation that one of `sources` made under this ID, unless it has ended, and gives its response. */
  readonly cancel: (sources: Iterable<string>, requestId: string) => Effect.Effect<InvokeResponse, EvaError> =
    Effect.fnUntraced({ self: this }, function* (sources, text) {
      const { log } = this.#kernel.host
      const requestId = yield* attempt(() => RequestId.parse(text))
      yield* log.synced
      for (const source of sources) {
        const request = yield* this.findRequest(requestEventId(source, requestId))
        if (request) return yield* this.cancelRequest(request)
      }
      return yield* new EvaError({ kind: "not_found", message: `There is no invocation ${quote(requestId)}.` })
    })

  readonly cancelRequest: (request: StoredRequest) => Effect.Effect<InvokeResponse, EvaError> = Effect.fnUntraced(
    { self: this },
    function* (request) {
      const error = new EvaError({ kind: "cancelled", message: "The caller cancelled the invocation." })
      const responder = this.#kernel.program.actors.get(request.note.responder)
      const wakes = yield* responder?.whenCancelled?.(this.#kernel, request) ?? Effect.succeed([])
      const cancelled = failedResponse(request.requestId, error.toJSON())
      const { events, writes } = this.answer(request, cancelled, request.source)
      yield* this.#kernel.host.log.commit({ events: [...events, ...wakes], writes })
      return (yield* this.responses.find(responseEventId(request))) ?? cancelled
    },
  )

  /** Waits for the event `id`. `expire` records a failure under that ID. Without it, the failure is only given back. */
  #await(
    request: StoredRequest,
    id: EventId,
    { holds, signal, mayBeThere, deadline }: Waiter & { mayBeThere: boolean; deadline: number | undefined },
    expire?: (error: EvaError) => void,
  ): Promise<InvokeResponse> {
    const { host } = this.#kernel
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted()
      let [isOver, cancelAlarm]: [boolean, (() => void) | undefined] = [false, undefined]
      const end = (outcome: InvokeResponse | EvaError): void => {
        isOver = true
        stopListening()
        cancelAlarm?.()
        host.waits.end(wait)
        signal?.removeEventListener("abort", abort)
        if (isEvaError(outcome)) reject(outcome)
        else resolve(outcome)
      }
      const abort = (): void => end(EvaError.from(signal?.reason))
      const fail = expire ?? ((error) => end(failedResponse(request.requestId, error.toJSON())))
      const on = this.#mailboxOf(request)
      const wait: Wait = { on, seq: request.seq, holds, onDeadlock: (cycle) => fail(deadlock(cycle, request, on)) }
      const begin = (found?: InvokeResponse): void => {
        if (isOver) return
        if (found) return end(found)
        if (deadline !== undefined) cancelAlarm = host.at(deadline, () => fail(timedOut(request)))
        host.waits.begin(wait)
      }
      const stopListening = this.responses.listen(id, end)
      signal?.addEventListener("abort", abort)
      if (mayBeThere) host.run(this.responses.find(id)).then(begin, (error: unknown) => end(EvaError.from(error)))
      else begin()
    })
  }

  #mailboxOf(request: StoredRequest): Instance {
    const { responder } = request.note
    const subscriber = this.#kernel.dispatch().dispatcher.subscriptions.get(responder)?.subscriber
    return [responder, subscriber?.ordered ? subscriber.keyOf(request) : request.seq]
  }

  /** The write that stores the time-out of a request that nobody waits for. */
  #expiry(request: Request): Write | undefined {
    const { deadline, replyTo } = request.note
    if (deadline === undefined || !replyTo) return undefined
    const response = failedResponse(request.requestId, timedOut(request).toJSON())
    return this.#kernel.timers.set(request.id, deadline, responseDraft(request, response, RUNTIME))
  }

  #address(
    { target, input, key }: InvokeInput,
    { source, lineage }: Caller,
    requestId: RequestId,
  ): { draft: Draft; responder: AgentId } {
    const { intake, dispatch } = this.#kernel
    const [kind, name] = targetField(target, ["agent", "topic", "capability"])
    if (kind !== "topic") {
      const definition = kind === "agent" ? intake.addressee(name) : intake.capability(name)
      const json = intake.json("The input", input)
      definition.checkInput?.(decodeJson(json))
      const topic = parseTopic(`/eva/invoke/${definition.name}`)
      const draft = {
        ...lineage,
        topic,
        json,
        source,
        key: parseKey(key ?? "") || undefined,
        target: { agent: definition.name },
      }
      return { draft, responder: definition.name }
    }

    const draft = intake.draft({ topic: name, payload: input, key }, source, lineage)
    const [first, ...others] = dispatch()
      .dispatcher.router.closest({ ...draft, requestId })
      .map((each) => each.name)
    if (!first)
      throw new EvaError({ kind: "not_found", message: `Nobody hears ${quote(draft.topic)}, so nobody could answer.` })
    if (others.length === 0) return { draft, responder: first }
    const message = `${[first, ...others].join(" and ")} all hear ${quote(draft.topic)}. Say which should answer, with { agent }.`
    throw new EvaError({ kind: "conflict", message })
  }
}
