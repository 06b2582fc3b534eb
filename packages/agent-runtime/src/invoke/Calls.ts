import {
  type AnyRequest,
  conflict,
  EvaError,
  expectKeys,
  handled,
  invalid,
  type InvokeResponse,
  isEvaError,
  type Json,
  notFound,
  parseKey,
  plainRequest,
  quote,
  RequestId,
} from "@evabus/core"
import type { Delivery, Instance } from "@evabus/scheduler"
import type { InvokeOptions } from "../define/Actor.ts"
import { CLAIM_MILLIS } from "../journal/Branches.ts"
import type { Caller } from "../journal/CallOrder.ts"
import { derivedId, type EntryOfKind } from "../journal/Entry.ts"
import { endedError, type Journal } from "../journal/Journal.ts"
import type { Origin } from "../journal/Origin.ts"
import { type Author, expectDeclared, sourceOf } from "../run/Outbox.ts"
import { addressOf, fingerprintOf } from "./Fingerprint.ts"
import type { Invocations } from "./Invocations.ts"
import { type Notice, type Request, requestEventId, requestLineage, type Sent } from "./Request.ts"

export type CallOptions = InvokeOptions & AnyRequest

const isStop = (signal: AbortSignal | undefined): boolean =>
  isEvaError(signal?.reason) && signal.reason.kind === "unavailable"

const sharedName = (label: string): EvaError => {
  const message = `Several invocations are named ${quote(label)}, and came in another order on this attempt. Name each for its item.`
  return conflict(message)
}

type Recorded = readonly [name: string, entry: EntryOfKind<"Invocation">]

/** The recorded calls of one series that no call of this attempt has claimed. */
class Unclaimed {
  size: number
  /** Called when the last is claimed. */
  readonly waiters = new Set<() => void>()
  /** The fingerprints of those that were claimed by a call with another input. */
  readonly mismatched = new Set<string>()
  readonly lacksOrigins: boolean
  readonly #byInput: Map<string, Array<Recorded>>

  constructor(recorded: ReadonlyArray<Recorded>) {
    const byNumber = recorded.toSorted(([a], [b]) => a.length - b.length || (a < b ? -1 : 1))
    this.#byInput = Map.groupBy(byNumber, ([, { input }]) => input)
    this.size = recorded.length
    this.lacksOrigins = recorded.some(([, { origin }]) => !origin)
  }

  /** Claims the first with this fingerprint, or without one, any. It prefers the call's own branch. */
  claim(
    input: string | undefined,
    { branch }: Origin,
    isAnothers: (recorded: Recorded) => boolean,
  ): Recorded | undefined {
    const find = (fits: (recorded: Recorded) => boolean): Recorded | undefined =>
      input === undefined
        ? this.#byInput
            .values()
            .flatMap((each) => each)
            .find(fits)
        : this.#byInput.get(input)?.find(fits)
    const own = branch ? find((each) => each[1].origin?.branch === branch && !isAnothers(each)) : undefined
    const first = own ?? find((each) => !isAnothers(each))
    if (!first) return undefined
    const same = this.#byInput.get(first[1].input)!
    same.splice(same.indexOf(first), 1)
    if (same.length === 0) this.#byInput.delete(first[1].input)
    if (--this.size === 0) for (const waiter of this.waiters) waiter()
    return first
  }
}

/** Who makes the calls. */
export interface CallSite {
  readonly author: Author
  /** The same on every attempt, and for no other run. */
  readonly operation: string
  readonly delivery: Pick<Delivery, "revived" | "revival" | "draining" | "lendPlace">
  /** The mailbox that stays busy while it waits, if any does. */
  readonly holds: Instance | undefined
  /** Set where the code runs again only to get its answers, so it must make every recorded call before a new one. */
  readonly isRepeat?: boolean
  /** For a caller that leaves its delivery while it waits for a workflow. `wait` takes the place of lending. */
  readonly parking?: Pick<CallHost, "wait"> & { readonly notice: Notice }
}

/** A workflow's part in one of its calls. */
export interface CallHost {
  /** Whether the run is going on only to be cancelled, so that what it invoked must not be tried again. */
  isCancelled(): boolean
  /** Is told the entry's name before anything happens, and may throw to refuse the call. */
  admit(name: string): void
  /** Is given the wait for the response, in place of lending the run's place. The call goes on when this resolves. */
  wait(sent: Sent, response: Promise<InvokeResponse>): Promise<InvokeResponse>
}

/** How the caller waits. */
interface Waiting {
  readonly signal: AbortSignal | undefined
  readonly host: CallHost | undefined
}

/** The calling end of `ctx.invoke`, for one attempt of a handler or a tool. A retry's call finds its own first request. */
export class Calls {
  /** The calls that wait for a response, each with the step whose code made it. */
  readonly awaiting = new Set<{ readonly within: string | undefined }>()
  readonly #invocations: Invocations["Service"]
  readonly #journal: Journal
  readonly #site: CallSite
  readonly #counts = new Map<string, number>()
  readonly #stops = new Set<(reason: EvaError) => void>()
  #unclaimed: Map<string, Unclaimed> | undefined

  constructor(invocations: Invocations["Service"], journal: Journal, site: CallSite) {
    this.#invocations = invocations
    this.#journal = journal
    this.#site = site
  }

  /** The output, or with `replyTo`, the acceptance. Aborting `signal` cancels the invocation. */
  async invoke(
    options: CallOptions,
    extra: { readonly signal?: AbortSignal } = {},
    host?: CallHost,
  ): Promise<Json | InvokeResponse> {
    expectKeys("An invocation", options, ["target", "input", "key", "tenant", "name", "timeoutMs", "replyTo"])
    expectKeys("The options of invoke", extra, ["signal"])
    const journal = this.#journal
    if (journal.attempt.ended) throw endedError()
    const draft = this.#prepare(options)
    const label = options.name === undefined ? undefined : parseKey(options.name)
    if (label === "") throw invalid("An invocation's name cannot be empty.")

    const within = journal.enclosingStep()
    const series = label ?? addressOf(draft)
    const [call, caller] = [{ within }, journal.trace(series)]
    if (!draft.note.replyTo) this.awaiting.add(call)
    try {
      if (journal.loading) await journal.loading
      const input = fingerprintOf(draft)
      const match = this.#match(draft, input, label, caller)
      const recorded = match instanceof Promise ? await match : match
      const waiting = { signal: extra.signal, host }
      const name = recorded?.[0] ?? this.#newName(series)
      // Without a name it is matched by its input alone, so a race does no harm.
      if (!journal.attempt.ended) journal.branches.record(series, name, label ? caller : { ...caller, hasRaced: false })
      host?.admit(name)
      const response = await (recorded
        ? this.#replay(recorded, draft, waiting)
        : this.#send(name, { series, input, within }, draft, waiting))
      if (response.status === "completed") return response.output
      if (response.status === "accepted") return response
      // The response is on record, so another attempt would only find it again.
      throw new EvaError({ ...response.error, retryable: false })
    } finally {
      this.awaiting.delete(call)
    }
  }

  /** Cancels an invocation that this actor or agent has made, in this run or an earlier one. */
  cancel(requestId: string): Promise<InvokeResponse> {
    if (this.#journal.attempt.ended) return Promise.reject(endedError())
    return this.#journal.executor.run(this.#invocations.cancel([sourceOf(this.#site.author.definition)], requestId))
  }

  /** Stops waiting, because the attempt has ended. The requests stand. */
  end(): void {
    for (const stop of this.#stops) stop(endedError())
  }

  /** Checks the call. Its request gets its real IDs once its place in the journal is known. */
  #prepare({ name: _, ...options }: CallOptions): Request {
    const { definition, cause, key: replyKey } = this.#site.author
    const caller = {
      source: sourceOf(definition),
      lineage: requestLineage(cause),
      replyKey,
      notice: this.#site.parking?.notice,
    }
    const input = { ...plainRequest(options), key: options.key ?? replyKey, requestId: this.#site.operation }
    const request = this.#invocations.prepare(input, caller)
    if (!request.target) expectDeclared(definition, request.topic)
    if (request.note.replyTo) expectDeclared(definition, request.note.replyTo)
    return request
  }

  /** The recorded call that this one repeats, or undefined for a new call. */
  #match(
    draft: Request,
    input: string,
    label: string | undefined,
    caller: Caller,
  ): Recorded | undefined | Promise<Recorded | undefined> {
    const journal = this.#journal
    if (label !== undefined) {
      journal.nextName(label, "Invocation")
      journal.recorded(label, "Invocation")
    }
    const [series, { origin }] = [this.#seriesOf(label ?? addressOf(draft)), caller]
    if (label !== undefined && caller.hasRaced && series?.mismatched.size) journal.refuse(sharedName(label))
    // A call that has been given a name since it was recorded is still the same call.
    const claimSame = (from: Unclaimed | undefined): Recorded | undefined => from?.claim(input, origin, () => false)
    const same = claimSame(series) ?? (label === undefined ? undefined : claimSame(this.#seriesOf(addressOf(draft))))
    if (same) return same
    if (this.#site.isRepeat && (label === undefined || !series?.size)) {
      const open = [...this.#unclaimed!.values()].filter(({ size }) => size > 0)
      if (open.length > 0) return Promise.all(open.map((each) => this.#awaitClaims(each, draft))).then(() => undefined)
    }
    if (!series) return undefined
    if (label === undefined) return series.size === 0 ? undefined : this.#awaitClaims(series, draft)

    const byName = (): Recorded | undefined | Promise<undefined> => {
      if (series.mismatched.has(input)) journal.refuse(sharedName(label))
      const isAnothers = ([name]: Recorded): boolean => journal.branches.mayBeAnothers(label, name, caller)
      const first = series.claim(undefined, origin, isAnothers)
      if (first) series.mismatched.add(first[1].input)
      return first ?? (series.size === 0 ? undefined : this.#awaitClaims(series, draft, label))
    }
    // The calls that directly follow recorded entries have no origin, so a branch lets the replay make those first.
    const mayOvertake = origin.branch && series.lacksOrigins && !journal.isResuming && !journal.isInStep
    return mayOvertake ? journal.quiet().then(byName) : byName()
  }

  async #awaitClaims(series: Unclaimed, { note, key = "" }: Request, label?: string): Promise<undefined> {
    const { promise, resolve } = Promise.withResolvers<void>()
    const cancel = this.#journal.executor.after(CLAIM_MILLIS, resolve)
    series.waiters.add(resolve)
    await promise
    cancel()
    if (this.#journal.attempt.ended) throw endedError()
    if (series.size === 0) return undefined
    if (label !== undefined) return this.#journal.refuse(sharedName(label))
    const message = this.#site.isRepeat
      ? `This call ran again after waiting for a workflow, and invoked ${note.responder} with another key or input than before. The first invocation stands. Add a name to ctx.invoke: a named call keeps its first request.`
      : `An earlier attempt invoked ${note.responder} with the key ${quote(key)} and another input, so this call may be that one or a new one. ` +
        "Add a name to ctx.invoke: a named call keeps its first request. Retrying this dead letter with the name in place sends the call as a new one."
    return this.#journal.refuse(conflict(message))
  }

  #seriesOf(series: string): Unclaimed | undefined {
    if (!this.#unclaimed) {
      const recorded = Array.from(this.#journal.rows.byName).flatMap(([name, { entry }]): Array<Recorded> =>
        entry._tag === "Invocation" && !this.#journal.isSkipped(name) ? [[name, entry]] : [],
      )
      const groups = Map.groupBy(recorded, ([, entry]) => entry.series)
      this.#unclaimed = new Map(Array.from(groups, ([each, entries]) => [each, new Unclaimed(entries)]))
    }
    return this.#unclaimed.get(series)
  }

  #newName(series: string): string {
    for (let count = this.#counts.get(series) ?? 1; ; count++) {
      const name = count === 1 ? series : `${series}#${count}`
      if (this.#journal.rows.byName.has(name)) continue
      this.#counts.set(series, count)
      return name
    }
  }

  /** Sends a new request in one commit with its entry. `replaces` is the dropped request that it stands in for. */
  async #send(
    name: string,
    { series, input, within }: Pick<Recorded[1], "series" | "input" | "within">,
    draft: Request,
    waiting: Waiting,
    replaces = "",
  ): Promise<InvokeResponse> {
    const {
      operation,
      delivery: { revival },
    } = this.#site
    // A cancellation reads the journal once, and would miss a request that came later.
    if (this.#journal.attempt.isAborted && !waiting.host) throw endedError()
    const requestId = RequestId.parse(derivedId(operation, name, replaces))
    const request = { ...draft, id: requestEventId(draft.source, requestId), requestId }
    const entry = { _tag: "Invocation", request: request.id, requestId, series, input, within, revival } as const
    const sent = await this.#invocations.send(request, this.#journal.rows.put(name, entry))
    return this.#finish([name, entry], sent, waiting)
  }

  async #replay([name, recorded]: Recorded, draft: Request, waiting: Waiting): Promise<InvokeResponse> {
    const [{ executor }, invocations, { delivery }] = [this.#journal, this.#invocations, this.#site]
    const isRetriedByPerson = delivery.revived && delivery.revival !== recorded.revival && !waiting.host?.isCancelled()
    const entry = { ...recorded, revival: delivery.revival }
    const lookUp = async (): Promise<{ sent: Sent | undefined; response: InvokeResponse | undefined }> => {
      const request = await executor.run(invocations.findRequest(entry.request))
      const sent = request && { request, isNew: false }
      if (request?.note.replyTo) return { sent, response: { status: "accepted", requestId: entry.requestId } }
      return { sent, response: await executor.run(invocations.findOutcome({ id: entry.request })) }
    }
    const reading = handled(lookUp())
    if (entry.ended) await this.#journal.turn(entry.ended, reading)
    const { sent, response } = await reading
    const hasFailed = response !== undefined && "error" in response
    // A person's retry may turn a failure into an answer. A workflow has itself reopened the calls that it failed on.
    const isReopened = hasFailed && delivery.revived && response.status !== "cancelled" && !waiting.host
    if (response && entry.ended && !isReopened) return response

    if (!sent) {
      const message = `The request ${entry.requestId} was deleted from the log, so its answer is lost. Drop this dead letter.`
      return this.#journal.refuse(notFound(message))
    }
    if (entry.isInterrupted && response?.status === "cancelled" && !waiting.host?.isCancelled())
      return this.#send(name, entry, draft, waiting, entry.request)
    // The call is open again. If it kept the place of its failure, a later attempt would get its answer too early.
    if (entry.ended && !this.#journal.attempt.ended)
      this.#journal.write(this.#journal.rows.put(name, { ...entry, ended: undefined }))
    if (hasFailed && isRetriedByPerson && !(await executor.run(invocations.retryResponder(sent.request))))
      return this.#send(name, entry, draft, waiting, entry.request)
    return this.#finish([name, entry], sent, waiting)
  }

  /** Waits for the response, and then for its turn in the journal. */
  async #finish([name, entry]: Recorded, sent: Sent, waiting: Waiting): Promise<InvokeResponse> {
    const journal = this.#journal
    const { requestId, note } = sent.request
    const response = note.replyTo ? ({ status: "accepted", requestId } as const) : await this.#wait(sent, waiting)
    const ended = journal.nextEnding()
    if (!journal.attempt.ended) journal.write(journal.rows.put(name, { ...entry, ended }))
    await journal.turn(ended)
    return response
  }

  async #wait(sent: Sent, { signal, host }: Waiting): Promise<InvokeResponse> {
    if (this.#journal.attempt.ended) throw endedError()
    const { delivery, holds, parking } = this.#site
    const waiter = host ?? (sent.request.note.notice && parking)
    const cancel = (): void => {
      // A stop aborts the attempt's own signal, and the next start waits for the same request.
      if (delivery.draining && isStop(signal)) return
      // A parked tool that leaves memory is stopped in the same way, and an Effect passes that on without the reason.
      if (parking && isStop(this.#journal.attempt.signal)) return
      this.#journal.executor.fork(this.#invocations.cancelRequest(sent.request))
    }
    if (signal?.aborted) cancel()
    signal?.addEventListener("abort", cancel)
    const reclaim = waiter ? undefined : delivery.lendPlace()
    // A request that was sent after a person's retry has a deadline like any other.
    const isRevived = delivery.revived && sent.request.seq <= (delivery.revival ?? Infinity)
    try {
      const response = this.#invocations.wait(sent, { holds, stops: this.#stops, isRevived })
      return await (waiter?.wait(sent, response) ?? response)
    } finally {
      signal?.removeEventListener("abort", cancel)
      if (reclaim) await new Promise<void>(reclaim)
    }
  }
}
