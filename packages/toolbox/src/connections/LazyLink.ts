import { EvaError, type Json, type JsonObject, unavailable } from "@evabus/core"
import type { Executor } from "@evabus/scheduler"
import type { Catalog } from "./Catalog.ts"
import type { Attach, Endpoint, Fetch, Link, Listing } from "./Connection.ts"

/** For starting a server, its handshake, and listing its tools. */
const OPEN_MILLIS = 60_000
/** How long a step waits for tools that it has never seen, and for those of a server that failed before. */
const FIRST_WAIT_MILLIS = 10_000
const RETRY_WAIT_MILLIS = 1000
const FIRST_BACKOFF_MILLIS = 250
const MAX_BACKOFF_MILLIS = 30_000

export interface LazyLinkOptions {
  readonly clock: Pick<Executor["Service"], "now" | "after">
  readonly endpoint: Endpoint
  readonly fetch: Fetch
  hide(this: void, url: string): void
  toCatalog(listing: Listing): Catalog
  onFailure(error: unknown): void
}

/** A link that is opened when it is first needed, and again whenever it is lost. */
export class LazyLink {
  /** The tools that the server listed last. They are kept when a link is lost, so the model's tools do not flicker while a server restarts. */
  catalog: Catalog | undefined
  readonly #options: LazyLinkOptions
  readonly #closed = new AbortController()
  readonly #closing = new Set<Promise<void>>()
  #link: Link | undefined
  #isStale = true
  #attempt: { readonly done: Promise<Link>; readonly worthWaitingUntil: number } | undefined
  #failures = 0
  #retryAt = 0

  constructor(options: LazyLinkOptions) {
    this.#options = options
  }

  /** Brings the catalog up to date if that is quick. It never fails, and a server that is down is seldom asked. */
  async refresh(): Promise<void> {
    const { clock } = this.#options
    const backoff = this.#retryAt - clock.now()
    // Past the longest back-off, the clock has been set back.
    if (!this.#isStale || (!this.#attempt && backoff > 0 && backoff <= MAX_BACKOFF_MILLIS)) return
    const ready = this.ready().catch(() => {})
    let cancelTimer: (() => void) | undefined
    const until = this.#attempt?.worthWaitingUntil ?? 0
    await Promise.race([
      ready,
      new Promise<void>((resolve) => (cancelTimer = clock.after(until - clock.now(), resolve))),
    ])
    cancelTimer?.()
  }

  /** The link, with its catalog listed, or else the reason why not. */
  async ready(): Promise<Link> {
    if (this.#attempt) return this.#attempt.done
    if (this.#link && !this.#isStale) return this.#link
    const wait = this.catalog || this.#failures > 0 ? RETRY_WAIT_MILLIS : FIRST_WAIT_MILLIS
    const done = this.#open().finally(() => (this.#attempt = undefined))
    this.#attempt = { done, worthWaitingUntil: this.#options.clock.now() + wait }
    return done
  }

  async call(name: string, input: JsonObject, signal: AbortSignal, attach: Attach): Promise<Json> {
    const link = await this.ready()
    signal.throwIfAborted()
    try {
      return await link.call(name, input, signal, attach)
    } catch (error) {
      if (EvaError.from(error).context?.["linkLost"] !== true) throw error
      this.#drop(link)
      return (await this.ready()).call(name, input, signal, attach)
    }
  }

  async close(): Promise<void> {
    this.#closed.abort()
    await this.#attempt?.done.catch(() => {})
    this.#drop(this.#link)
    await Promise.all(this.#closing)
  }

  async #open(): Promise<Link> {
    const { clock, endpoint, fetch, hide } = this.#options
    const late = new AbortController()
    const cancelTimer = clock.after(OPEN_MILLIS, () => late.abort())
    const signal = AbortSignal.any([this.#closed.signal, late.signal])
    let link = this.#link
    try {
      signal.throwIfAborted()
      const onToolsChanged = (): void => void (this.#isStale = true)
      link = this.#link ??= await endpoint.open({
        fetch,
        hide,
        signal,
        onToolsChanged,
        onClosed: () => this.#drop(link),
      })
      this.#isStale = false
      this.catalog = this.#options.toCatalog(await link.list(signal))
      this.#failures = this.#retryAt = 0
      return link
    } catch (thrown) {
      const error = late.signal.aborted ? unavailable(`The server did not answer within ${OPEN_MILLIS} ms.`) : thrown
      this.#drop(link)
      if (this.#failures === 0 && !this.#closed.signal.aborted) this.#options.onFailure(error)
      this.#retryAt = clock.now() + Math.min(FIRST_BACKOFF_MILLIS * 2 ** this.#failures++, MAX_BACKOFF_MILLIS)
      throw error
    } finally {
      cancelTimer()
    }
  }

  #drop(link: Link | undefined): void {
    if (!link || link !== this.#link) return
    this.#link = undefined
    this.#isStale = true
    const forget = (): void => void this.#closing.delete(closing)
    const closing = link.close().then(forget, forget)
    this.#closing.add(closing)
  }
}
