import type { Failure, WatchLine } from "@evabus/api"
import { MAX_SUBSCRIPTIONS } from "@evabus/api/wire"
import { decodeJson, EvaError } from "@evabus/core"
import { Backoff, SETTLED_MILLIS, sleep } from "./Backoff.ts"
import { linesOf, unlessSilent } from "./Follow.ts"
import { broken, type Connection, foreign, open } from "./Transport.ts"

/** A request is not replaced before it has been open this long, so that a stream of new subscriptions cannot starve the old. */
const MIN_LIFE_MILLIS = 20
const LIFE_MILLIS_PER_SUBSCRIPTION = 0.5
const MAX_LIFE_MILLIS = 1000
/** How long the daemon may go on sending for a subscription that has left. */
const TIDY_MILLIS = 2000

/** How the connection that a client's watches and session streams share is doing. */
export interface ConnectionState {
  /** `idle`: nothing needs it. `reconnecting`: values may be out of date. `failed`: the daemon has refused this client. */
  readonly status: "idle" | "connecting" | "open" | "reconnecting" | "failed"
  /** Why it is `reconnecting` or has `failed`. */
  readonly error?: EvaError
}

export interface LiveConnection {
  /** The same object until it changes. */
  readonly state: ConnectionState
  /** Calls `listener` after each change, and holds the connection open, until the returned function is called. */
  subscribe(this: void, listener: (state: ConnectionState) => void): () => void
}

/** One watch or session on the shared stream. */
export interface Subscriber {
  /** Its subscription as JSON, with what it has got so far. */
  request(): string
  /** Whether it waits for the daemon for any time, and not only for `retryFor`. */
  isPatient(): boolean
  receive(line: WatchLine, characters: number): void
  fail(error: EvaError): void
}

const tooMany = (): EvaError =>
  new EvaError({
    kind: "resource_exhausted",
    message: `A client has at most ${MAX_SUBSCRIPTIONS} watches and session streams at once. End some first.`,
    retryable: false,
  })

/**
 * One `POST /v1/watch` for all of a client's subscriptions. To add one it makes the request anew, with each one's place.
 * The daemon therefore keeps nothing between requests, and any node can answer the next.
 */
export class SharedStream implements LiveConnection {
  state: ConnectionState = { status: "idle" }
  readonly #connection: Connection
  readonly #closing: AbortSignal
  /** Each with the time since which it has been without the daemon, if it is. */
  readonly #subscribers = new Map<Subscriber, number | undefined>()
  readonly #listeners = new Set<(state: ConnectionState) => void>()
  #isRunning = false
  #line: AbortController | undefined
  /** From when the request under way may be replaced, and from when it should be. */
  #keptUntil = Infinity
  #outdatedAt = Infinity
  #replacing: ReturnType<typeof setTimeout> | undefined

  constructor(connection: Connection, closing: AbortSignal) {
    this.#connection = connection
    this.#closing = closing
    closing.addEventListener("abort", () => {
      for (const subscriber of this.#subscribers.keys()) this.#fail(subscriber, EvaError.from(closing.reason))
      this.#line?.abort()
    })
  }

  readonly subscribe: LiveConnection["subscribe"] = (listener) => {
    const own: typeof listener = (state) => listener(state)
    this.#listeners.add(own)
    if (!this.#isRunning) void this.#run()
    return () => {
      if (this.#listeners.delete(own) && !this.#isNeeded) this.#outdate(0)
    }
  }

  add(subscriber: Subscriber): void {
    this.#closing.throwIfAborted()
    if (this.#subscribers.size >= MAX_SUBSCRIPTIONS) throw tooMany()
    this.#subscribers.set(subscriber, undefined)
    if (this.#isRunning) this.#outdate(0)
    else void this.#run()
  }

  /** `isBusy` says that the daemon has much more to send for it. */
  remove(subscriber: Subscriber, isBusy = false): void {
    if (this.#subscribers.delete(subscriber)) this.#outdate(isBusy ? 0 : TIDY_MILLIS)
  }

  get #isNeeded(): boolean {
    return this.#subscribers.size + this.#listeners.size > 0 && !this.#closing.aborted
  }

  #outdate(inMillis: number): void {
    if (!this.#isNeeded) return this.#line?.abort()
    const at = performance.now() + inMillis
    if (at >= this.#outdatedAt) return
    this.#outdatedAt = at
    this.#planReplacement()
  }

  #planReplacement(): void {
    clearTimeout(this.#replacing)
    const [line, at] = [this.#line, Math.max(this.#outdatedAt, this.#keptUntil)]
    if (at < Infinity) this.#replacing = setTimeout(() => line?.abort(), Math.max(at - performance.now(), 0))
  }

  #show(status: ConnectionState["status"], error?: EvaError): void {
    if (status === this.state.status && error?.message === this.state.error?.message) return
    const state = (this.state = { status, ...(error && { error }) })
    // A listener that throws must not stop the stream.
    for (const listener of this.#listeners) queueMicrotask(() => this.#listeners.has(listener) && listener(state))
  }

  #fail(subscriber: Subscriber, error: EvaError): void {
    if (this.#subscribers.delete(subscriber)) subscriber.fail(error)
  }

  async #run(): Promise<void> {
    const backoff = new Backoff(Infinity)
    this.#isRunning = true
    this.#show("connecting")
    // The pause lets all that one render subscribes to share the request.
    for (await sleep(0); this.#isNeeded; await sleep(0)) {
      const replaced = (this.#line = new AbortController())
      const line = new AbortController()
      replaced.signal.addEventListener("abort", () => line.abort())
      let opened = Infinity
      const thrown = await this.#read(line, () => (opened = performance.now())).catch((error: unknown) => error)
      line.abort()
      this.#keptUntil = Infinity
      clearTimeout(this.#replacing)
      const hasSettled = performance.now() - opened >= SETTLED_MILLIS
      if (hasSettled) backoff.reset()
      if (hasSettled) for (const subscriber of this.#subscribers.keys()) this.#subscribers.set(subscriber, undefined)
      if (replaced.signal.aborted) continue

      const error = broken(this.#connection, thrown)
      // The daemon only wants to see that the user is still signed in, which is no trouble to report.
      if (opened < Infinity && error.kind === "unauthenticated" && error.retryable) continue
      if (!this.#outlasts(error, opened < Infinity)) {
        this.#isRunning = false
        return this.#show("failed", error)
      }
      if (!this.#isNeeded) break
      this.#show("reconnecting", error)
      await backoff.after(new EvaError({ ...error.toJSON(), retryable: true }), replaced.signal)
    }
    this.#isRunning = false
    this.#show("idle")
  }

  /** Fails the subscribers that cannot wait for `error` to pass, and says whether it may. */
  #outlasts(error: EvaError, wasOpen: boolean): boolean {
    // A sign-in that expired may have been renewed in a cookie, and a proxy may answer anything while a daemon restarts.
    const mayPass = error.retryable || wasOpen || error.kind === "internal"
    const now = performance.now()
    for (const [subscriber, since = now] of this.#subscribers) {
      this.#subscribers.set(subscriber, since)
      const hasTime = (error.retryable || wasOpen) && now - since < this.#connection.retryMillis
      if (!hasTime && !(mayPass && subscriber.isPatient())) this.#fail(subscriber, error)
    }
    return mayPass
  }

  /** Makes one request, and passes its lines on until it fails. */
  async #read(line: AbortController, onOpen: () => void): Promise<never> {
    const subscribers = [...this.#subscribers.keys()]
    const body = `{"subscriptions":[${subscribers.map((each) => each.request()).join(",")}]}`
    const began = performance.now()
    this.#outdatedAt = Infinity
    const response = await unlessSilent(line, open(this.#connection, "POST /v1/watch", { body, signal: line.signal }))
    if (!response.body || !response.headers.get("content-type")?.startsWith("application/x-ndjson"))
      throw foreign(this.#connection, await response.text())
    onOpen()
    const life = Math.max(MIN_LIFE_MILLIS, performance.now() - began, subscribers.length * LIFE_MILLIS_PER_SUBSCRIPTION)
    this.#keptUntil = performance.now() + Math.min(life, MAX_LIFE_MILLIS)
    this.#planReplacement()
    this.#show("open")

    for await (const lines of linesOf(response.body.getReader(), line)) {
      for (const text of lines) {
        if (text === "") continue
        const item = decodeJson<WatchLine | Failure>(text)
        if (!("id" in item)) throw new EvaError(item.error)
        const subscriber = subscribers[item.id]
        if (!subscriber || !this.#subscribers.has(subscriber)) continue
        this.#subscribers.set(subscriber, undefined)
        subscriber.receive(item, text.length)
      }
    }
    throw new Error("the stream ended")
  }
}
