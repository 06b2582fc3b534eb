import { type EvaError, isSessionTopic } from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Stream from "effect/Stream"
import type { Entry } from "../Entry.ts"
import { isDamage } from "../store/Database.ts"
import type { Head } from "../write/Head.ts"
import type { Writer } from "../write/Writer.ts"
import { accepts, type Filter, type Page, type Reader } from "./Reader.ts"

interface Sleeper {
  readonly filter: Filter
  wake(result: Effect.Effect<Page, EvaError>): void
}

/** Its topic, each topic above that, and its session if it has one. */
const placesOf = ({ topic, key }: Entry): Array<string> => {
  const places = key !== undefined && isSessionTopic(topic) ? [topic, key] : [topic]
  for (let end = topic.indexOf("/", 1); end !== -1; end = topic.indexOf("/", end + 1)) places.push(topic.slice(0, end))
  return places
}

/**
 * Streams of the log. A follower holds only its position and pulls a page when it wants one, so one that stops
 * reading costs no memory, holds no transaction open and slows nobody.
 */
export class Followers {
  readonly #reader: Reader
  readonly #writer: Writer
  readonly #stored: Head
  /** Followers at the head, by the place that they watch, so that a commit wakes only those that it concerns. */
  readonly #sleepers = new Map<string, Set<Sleeper>>()
  #stopReason: EvaError | undefined

  constructor(reader: Reader, writer: Writer, stored: Head) {
    this.#reader = reader
    this.#writer = writer
    this.#stored = stored
  }

  /** Events past `after`: up to the present head, or with `follow`, until the log stops, which is an error. */
  stream(after: number, filter: Filter, follow: boolean): Stream.Stream<Entry, EvaError> {
    if (follow) return this.range(after, Infinity, filter)
    // What was acknowledged by another node is part of the present too.
    const end = this.#stored.read(this.#writer.head)
    const caughtUp = Effect.tap(end, (last) => this.#writer.catchUp(last))
    return Stream.unwrap(Effect.map(caughtUp, (last) => this.range(after, last, filter)))
  }

  /** The events past `after`, up to `end`. */
  range(after: number, end: number, filter: Filter): Stream.Stream<Entry, EvaError> {
    return Stream.paginate(after, (position) =>
      Effect.map(position >= end ? Effect.succeed(undefined) : this.next(position, filter), (page) =>
        page ? [page.entries.filter(({ seq }) => seq <= end), Option.some(page.through)] : [[], Option.none()],
      ),
    )
  }

  /** The next page past `after`. At the head, it waits for an event that `filter` accepts. */
  next(after: number, filter: Filter): Effect.Effect<Page, EvaError> {
    return Effect.callback((resume) => {
      // What a damaged store still holds can be read, so that it can be exported.
      if (this.#stopReason && !(isDamage(this.#stopReason) && after < this.#writer.head))
        return resume(Effect.fail(this.#stopReason))
      // The yield keeps a long read from starving the writer.
      if (after < this.#writer.head)
        return resume(Effect.tap(this.#reader.page(after, filter), () => filter.gap?.(after) ?? Effect.yieldNow))

      const place = filter.session ?? filter.topicPrefix?.replace(/\/$/u, "") ?? ""
      const group = this.#sleepers.get(place) ?? new Set()
      const leave = (): void => {
        if (group.delete(sleeper) && group.size === 0) this.#sleepers.delete(place)
      }
      const sleeper: Sleeper = {
        filter: { ...filter, where: (entry) => entry.seq > after && (filter.where?.(entry) ?? true) },
        wake: (result) => (leave(), queueMicrotask(() => resume(result))),
      }
      this.#sleepers.set(place, group.add(sleeper))
      return Effect.sync(leave)
    })
  }

  afterCommit(committed: ReadonlyArray<Entry>): void {
    if (this.#sleepers.size === 0) return
    const through = this.#writer.head
    const offer = (place: string, candidates: ReadonlyArray<Entry>): void => {
      for (const sleeper of this.#sleepers.get(place) ?? []) {
        const entries = candidates.filter((entry) => accepts(sleeper.filter, entry))
        if (entries.length > 0) sleeper.wake(Effect.succeed({ entries, through }))
      }
    }
    offer("", committed)
    if (this.#sleepers.size === 0) return
    const watched = new Map<string, Array<Entry>>()
    for (const entry of committed) {
      for (const place of placesOf(entry)) {
        const entries = watched.get(place)
        if (entries) entries.push(entry)
        else if (this.#sleepers.has(place)) watched.set(place, [entry])
      }
    }
    for (const [place, entries] of watched) offer(place, entries)
  }

  stop(reason: EvaError): void {
    this.#stopReason = reason
    for (const group of this.#sleepers.values()) for (const sleeper of group) sleeper.wake(Effect.fail(reason))
  }
}
