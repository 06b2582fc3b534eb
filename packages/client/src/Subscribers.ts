import type { WatchLine } from "@evabus/api"
import {
  type Abortable,
  type Continuing,
  encodeJson,
  EvaError,
  type Json,
  type SessionEvent,
  type WatchTarget,
} from "@evabus/core"
import type { SharedStream, Subscriber } from "./SharedStream.ts"

/** More than any real subscription. One that the daemon could not take would fail the request, and all the others with it. */
const MAX_SUBSCRIPTION_BYTES = 16 * 1024
/** A session whose reader is this far behind leaves the shared stream until it has caught up. */
const MAX_UNREAD_CHARACTERS = 1024 * 1024

const encode = (subscription: object): string => encodeJson("The subscription", subscription, MAX_SUBSCRIPTION_BYTES)

/** What the shared stream has received for one reader. */
abstract class Inbox<Item> implements Subscriber {
  protected readonly stream: SharedStream
  protected unread: Array<Item> = []
  #ending: { readonly error?: EvaError } | undefined
  #wake = (): void => {}

  constructor(stream: SharedStream) {
    this.stream = stream
  }

  abstract request(): string
  abstract isPatient(): boolean
  protected abstract keep(line: WatchLine, characters: number): void

  receive(line: WatchLine, characters: number): void {
    if ("error" in line) this.fail(new EvaError(line.error))
    else if ("done" in line) this.end()
    else this.keep(line, characters)
    this.#wake()
  }

  fail(error: EvaError): void {
    this.#ending ??= { error }
    this.end()
  }

  protected end(isBusy = false): void {
    this.#ending ??= {}
    this.stream.remove(this, isBusy)
    this.#wake()
  }

  /** Subscribes, and gives the items until it ends or `signal` aborts. */
  async *items(signal: AbortSignal | undefined): AsyncGenerator<Item> {
    if (signal?.aborted) return
    // Here, a subscription that cannot be sent fails only its own reader.
    this.request()
    this.stream.add(this)
    const leave = (): void => this.end()
    signal?.addEventListener("abort", leave)
    try {
      while (!signal?.aborted) {
        if (this.unread.length > 0) yield this.take()
        else if (this.#ending?.error) throw this.#ending.error
        else if (this.#ending) return
        else await new Promise<void>((resolve) => (this.#wake = resolve))
      }
    } finally {
      signal?.removeEventListener("abort", leave)
      leave()
    }
  }

  protected take(): Item {
    return this.unread.shift()!
  }
}

/** Keeps only the latest value. */
class ValueInbox extends Inbox<Json | undefined> {
  readonly #target: WatchTarget
  /** The tags of the last value that was received, and of the last that was given. */
  #received: string | undefined
  #given: string | undefined

  constructor(stream: SharedStream, target: WatchTarget) {
    super(stream)
    this.#target = target
  }

  request(): string {
    return encode({ ...this.#target, tag: this.#received })
  }

  // Before its first value, the trouble may be a wrong address, which nobody would hear of.
  isPatient(): boolean {
    return this.#received !== undefined
  }

  protected keep(line: WatchLine): void {
    if (!("tag" in line)) return
    this.#received = line.tag
    this.unread = line.tag === this.#given ? [] : [line.value]
  }

  protected override take(): Json | undefined {
    this.#given = this.#received
    return super.take()
  }
}

type SessionQuery = Continuing & { readonly after?: number | undefined }

/** Keeps every event, and ends when it holds too many. */
class EventInbox extends Inbox<{ readonly event: SessionEvent; readonly characters: number }> {
  after: number | undefined
  readonly #subscription: object
  #characters = 0

  constructor(stream: SharedStream, session: string, query: SessionQuery) {
    super(stream)
    this.#subscription = { ...query, session }
    this.after = query.after
  }

  request(): string {
    return encode({ ...this.#subscription, after: this.after })
  }

  isPatient(): boolean {
    return false
  }

  protected keep(line: WatchLine, characters: number): void {
    if (!("event" in line)) return
    // The contract has one schema for all kinds of event.
    const event = line.event as unknown as SessionEvent
    this.after = event.seq
    this.unread.push({ event, characters })
    if ((this.#characters += characters) > MAX_UNREAD_CHARACTERS) this.end(true)
  }

  protected override take(): { readonly event: SessionEvent; readonly characters: number } {
    const item = super.take()
    this.#characters -= item.characters
    return item
  }
}

/** The values of a state or a run. A reader that is slow gets only the latest. */
export const watchValues = (
  stream: SharedStream,
  target: WatchTarget,
  signal: AbortSignal | undefined,
): AsyncGenerator<Json | undefined> => new ValueInbox(stream, target).items(signal)

/** A session's events, each once and in order. A reader that is slow holds up no other. */
export async function* followSession(
  stream: SharedStream,
  session: string,
  { signal, ...query }: SessionQuery & Abortable,
): AsyncGenerator<SessionEvent> {
  for (let { after } = query; !signal?.aborted;) {
    const inbox = new EventInbox(stream, session, { ...query, after })
    for await (const { event } of inbox.items(signal)) yield event
    after = inbox.after
  }
}
