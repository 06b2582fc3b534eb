import { type EvaError, SetMap } from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Stream from "effect/Stream"
import type { Entry } from "../Entry.ts"
import type { Filter, LogFollowers, LogReader, Page } from "../Log.ts"
import { isDamage } from "../store/Database.ts"
import { streamOf } from "../store/EventRows.ts"
import type { Head } from "../write/Head.ts"
import type { Participant, Writer } from "../write/Writer.ts"
import { accepts, MAX_PAGE_EVENTS } from "./Reader.ts"

/** A follower that is at the head, and waits for an event that its filter accepts. */
interface Waiter {
  readonly filter: Filter
  wake(this: void, result: Effect.Effect<Page, EvaError>): void
}

/** The scopes that an event is in: its topic, each topic above that, and its stream if it has one. */
const scopesOf = (entry: Entry): Array<string> => {
  const { topic } = entry
  const stream = streamOf(entry)
  const scopes = stream === undefined ? [topic] : [topic, `stream ${stream}`]
  for (let end = topic.indexOf("/", 1); end !== -1; end = topic.indexOf("/", end + 1)) scopes.push(topic.slice(0, end))
  return scopes
}

/** The scope that holds all that a filter accepts. It is empty for the whole log. */
const scopeOf = ({ stream, topicPrefix = "" }: Filter): string =>
  stream === undefined ? topicPrefix.replace(/\/$/u, "") : `stream ${stream}`

/** About how much a stream gives at a time, which is what a reader that has stopped holds in memory. */
const STREAM_PAGE_BYTES = 32 * 1024
const ENVELOPE_BYTES = 128
const FIRST_PAGE_ROWS = 32

/** Keeps one stream's pages small, and learns how many rows fill one, so that few are read only to be cut off. */
class PageSize {
  rows = FIRST_PAGE_ROWS

  fit(page: Page): Page {
    let [bytes, fitting] = [0, 0]
    for (const { topic, key = "", json } of page.entries) {
      if (bytes < 1.25 * STREAM_PAGE_BYTES) fitting++
      bytes += ENVELOPE_BYTES + topic.length + key.length + json.length
    }
    // One large event says little about those that follow it.
    const wanted = Math.max((this.rows * STREAM_PAGE_BYTES) / bytes, fitting / 2)
    this.rows = Math.min(Math.ceil(wanted), 4 * this.rows, MAX_PAGE_EVENTS)
    if (fitting === page.entries.length) return page
    return { entries: page.entries.slice(0, fitting), through: page.entries[fitting - 1]!.seq }
  }
}

interface Followers extends LogFollowers, Participant {
  /** Ends every stream with `reason`. */
  stop(reason: EvaError): void
}

export const makeFollowers = (reader: LogReader, writer: Writer, stored: Head): Followers => {
  /** By scope, so that a commit wakes only the followers that it concerns. */
  const waiters = new SetMap<string, Waiter>()
  let stopReason: EvaError | undefined

  /** The next page past `after`. At the head, it waits for an event that `filter` accepts. */
  const next = (after: number, filter: Filter, size?: PageSize): Effect.Effect<Page, EvaError> =>
    Effect.callback((resume) => {
      const fit = Effect.map((page: Page) => size?.fit(page) ?? page)
      // What a damaged store still holds can be read, so that it can be exported.
      if (stopReason && !(isDamage(stopReason) && after < writer.head)) return resume(Effect.fail(stopReason))
      // The yield keeps a long read from starving the writer.
      if (after < writer.head)
        return resume(
          Effect.tap(fit(reader.page(after, filter, size?.rows)), () => filter.gap?.(after) ?? Effect.yieldNow),
        )

      const leave = waiters.add(scopeOf(filter), {
        filter: { ...filter, where: (entry) => entry.seq > after && (filter.where?.(entry) ?? true) },
        wake: (result) => (leave(), queueMicrotask(() => resume(fit(result)))),
      })
      return Effect.sync(leave)
    })

  const range = (after: number, end: number, filter: Filter, size?: PageSize): Stream.Stream<Entry, EvaError> =>
    Stream.paginate(after, (position) =>
      Effect.map(position >= end ? Effect.succeed(undefined) : next(position, filter, size), (page) =>
        page ? [page.entries.filter(({ seq }) => seq <= end), Option.some(page.through)] : [[], Option.none()],
      ),
    )

  const offer = (scope: string, candidates: ReadonlyArray<Entry>): void => {
    for (const { filter, wake } of waiters.get(scope) ?? []) {
      const entries = candidates.filter((entry) => accepts(filter, entry))
      if (entries.length > 0) wake(Effect.succeed({ entries, through: writer.head }))
    }
  }

  return {
    range,

    stream(after, filter, follow) {
      if (follow) return range(after, Infinity, filter, new PageSize())
      // What was acknowledged by another node is part of the present too.
      const end = stored.read(writer.head)
      const caughtUp = Effect.tap(end, (last) => writer.catchUp(last))
      return Stream.unwrap(Effect.map(caughtUp, (last) => range(after, last, filter, new PageSize())))
    },

    afterCommit(committed) {
      offer("", committed)
      if (waiters.size === 0) return
      const watched = new Map<string, Array<Entry>>()
      for (const entry of committed) {
        for (const scope of scopesOf(entry)) {
          const entries = watched.get(scope)
          if (entries) entries.push(entry)
          else if (waiters.has(scope)) watched.set(scope, [entry])
        }
      }
      for (const [scope, entries] of watched) offer(scope, entries)
    },

    stop(reason) {
      stopReason = reason
      for (const group of waiters.values()) for (const { wake } of group) wake(Effect.fail(reason))
    },
  }
}
