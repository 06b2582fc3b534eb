import {
  type AgentId,
  decodeJson,
  EvaError,
  failedResponse,
  type InvokeInput,
  type InvokeResponse,
  type Lineage,
  parseCount,
  parseKey,
  parseTopic,
  quote,
  RequestId,
  targetField,
} from "@evabus/core"
import { type Draft, type Entry, patiently, releaseId, RUNTIME, type Unit, type Write } from "@evabus/eventbus"
import { deadLetterId, type Delivery } from "@evabus/scheduler"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import { Chains, expectNoCircle } from "./Chains.ts"
import { attempt, type KernelService, randomId } from "./Kernel.ts"
import {
  isRequest,
  type Link,
  type Request,
  requestEventId,
  requestFor,
  type RequestNote,
  RESPONSE,
  responseDraft,
  responseEventId,
} from "./Request.ts"

const DEFAULT_TIMEOUT_MILLIS = 5 * 60_000

export interface Caller {
  readonly source: string
  readonly lineage: Lineage
  /** The key for a response to `replyTo`. Defaults to the request's. */
  readonly replyKey?: string | undefined
  /** Those that wait for this response, the caller last. */
  readonly chain?: ReadonlyArray<Link> | undefined
}

type Sent = Request & { readonly seq: number }

const timedOut = ({ note }: Request): EvaError =>
  new EvaError({ kind: "timeout", message: `${note.responder} did not answer before the invocation's deadline.` })

/** Sends requests, waits for their responses, and answers or cancels them. */
export class Invocations {
  #kernel: Omit<KernelService, "invocations">
  readonly #watchers = new Map<string, Set<(response: InvokeResponse) => void>>()
  readonly #chains = new Chains()
  /** Opens when the latest request is handed to the writer. */
  #lastSent = Latch.makeUnsafe(true)

  constructor(kernel: Omit<KernelService, "invocations">) {
    this.#kernel = kernel
  }

  /** Requests are checked against the generation that will answer them, whichever one asks. */
  follow(kernel: KernelService): void {
    this.#kernel = kernel
  }

  afterCommit(entries: ReadonlyArray<Entry>): void {
    if (this.#watchers.size === 0) return
    for (const entry of entries) {
      const { note, id, json } = entry
      // Its last link may have been made on another node, which could not free a place here.
      if (isRequest(entry)) this.#chains.makeWay(entry)
      if (note === RESPONSE)
        this.#watchers.get(id)?.forEach((watcher) => queueMicrotask(() => watcher(decodeJson(json))))
    }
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
      ...(replyTo ? { replyTo } : caller.chain && { chain: caller.chain }),
      ...(replyKey && { replyKey }),
    }
    const request = { ...draft, id: requestEventId(caller.source, requestId), requestId, note }
    expectNoCircle(this.#kernel, request)
    this.#chains.makeWay(request)
    return request
  }

  /** Stores the request with its deadline, unless it is there already, and gives it as the log has it. */
  readonly send: (request: Request) => Effect.Effect<Sent, EvaError> = Effect.fnUntraced(
    { self: this },
    function* (request) {
      const { host, timers } = this.#kernel
      // Reads end in any order, and requests must be stored in the order that they were made.
      const [previous, own] = [this.#lastSent, (this.#lastSent = Latch.makeUnsafe())]
      const earlier = yield* patiently(host.log.reader.find(request.id)).pipe(
        Effect.tap(previous.await),
        Effect.ensuring(own.open),
      )
      if (earlier && isRequest(earlier)) return earlier
      const { deadline } = request.note
      const expiry = responseDraft(request, failedResponse(request.requestId, timedOut(request).toJSON()), RUNTIME)
      const writes = deadline === undefined ? [] : [timers.set(request.id, deadline, expiry)]
      const [receipt] = yield* host.log.commit({ events: [request], writes })
      return receipt!.duplicate ? yield* this.send(request) : { ...request, seq: receipt!.seq }
    },
    Effect.uninterruptible,
  )

  /** The response, if there is one yet. */
  find(request: Pick<Request, "id">): Effect.Effect<InvokeResponse | undefined, EvaError> {
    const found = patiently(this.#kernel.host.log.reader.find(responseEventId(request)))
    return Effect.map(found, (entry) => entry && decodeJson<InvokeResponse>(entry.json))
  }

  /** Calls `watcher` when the response is stored, and gives the function that stops watching. */
  watch(request: Request, watcher: (response: InvokeResponse) => void): () => void {
    const id = responseEventId(request)
    const watchers = this.#watchers.get(id) ?? new Set()
    this.#watchers.set(id, watchers.add(watcher))
    return () => {
      if (watchers.delete(watcher) && watchers.size === 0) this.#watchers.delete(id)
    }
  }

  /** Waits for the response. */
  wait(request: Request): Effect.Effect<InvokeResponse, EvaError> {
    return Effect.suspend(() => {
      const arrival = Deferred.makeUnsafe<InvokeResponse>()
      const stop = this.watch(request, (response) => Deferred.doneUnsafe(arrival, Effect.succeed(response)))
      const stopped = Effect.flatMap(Deferred.await(this.#kernel.host.log.writer.stopped), Effect.fail)
      return this.find(request).pipe(
        Effect.flatMap((found) => (found ? Effect.succeed(found) : Effect.raceFirst(Deferred.await(arrival), stopped))),
        Effect.ensuring(Effect.sync(stop)),
      )
    })
  }

  /** Waits on behalf of a handler. A person's retry of its event also retries the dead letter that failed it. */
  readonly waitFor: (delivery: Delivery, actor: string, request: Sent) => Effect.Effect<InvokeResponse, EvaError> =
    Effect.fnUntraced({ self: this }, function* (delivery, actor, request) {
      if (delivery.revived && delivery.attempt === 1) {
        const letter = deadLetterId(request.note.responder, request.seq)
        yield* Effect.ignore(this.#kernel.dispatch().deadLetters.resolve(letter, "retry"))
        yield* this.#kernel.host.log.synced
      }
      if (!(yield* this.find(request))) delivery.waiting()
      return yield* this.#chains.during(actor, delivery, request, this.wait(request))
    })

  /** What to record, in this same instant, to answer a request. */
  answer(
    request: Request,
    response: InvokeResponse,
    source: string,
  ): Required<Unit> & { readonly events: Array<Draft>; readonly writes: Array<Write> } {
    const writes = request.note.deadline === undefined ? [] : [this.#kernel.timers.cancel(request.id)]
    return { events: [responseDraft(request, response, source)], writes }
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
        return request ? this.answer(request, failedResponse(request.requestId, error.toJSON()), source) : {}
      },
      whenRevived: (entry) => (requestFor(name, entry) ? [releaseId(responseEventId(entry))] : []),
    }
  }

  cancel(source: string, text: string): Effect.Effect<InvokeResponse, EvaError> {
    return Effect.gen({ self: this }, function* () {
      const { log } = this.#kernel.host
      const requestId = yield* attempt(() => RequestId.parse(text))
      yield* this.#lastSent.await
      yield* log.synced
      const request = yield* log.reader.find(requestEventId(source, requestId))
      if (!request || !isRequest(request)) {
        return yield* new EvaError({ kind: "not_found", message: `There is no invocation ${quote(requestId)}.` })
      }
      const error = new EvaError({ kind: "cancelled", message: "The caller cancelled the invocation." })
      const responder = this.#kernel.program.residents.get(request.note.responder)
      const wakes = yield* responder?.whenCancelled?.(this.#kernel, request) ?? Effect.succeed([])
      const { events, writes } = this.answer(request, failedResponse(requestId, error.toJSON()), source)
      yield* log.commit({ events: [...events, ...wakes], writes })
      return yield* this.wait(request)
    })
  }

  #address(
    { target, input, key }: InvokeInput,
    { source, lineage }: Caller,
    requestId: RequestId,
  ): { draft: Draft; responder: AgentId } {
    const { intake, dispatch } = this.#kernel
    const [kind, name] = targetField(target, ["agent", "topic", "capability"])
    if (kind !== "topic") {
      const resident = kind === "agent" ? intake.addressee(name) : intake.capability(name)
      const json = intake.json("The input", input)
      resident.checkInput?.(decodeJson(json))
      const topic = parseTopic(`/eva/invoke/${resident.name}`)
      const draft = {
        ...lineage,
        topic,
        json,
        source,
        key: parseKey(key ?? "") || undefined,
        target: { agent: resident.name },
      }
      return { draft, responder: resident.name }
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
