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
import { accepts } from "./Reader.ts"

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

interface Followers extends LogFollowers, Participant {
  /** Ends every stream with `reason`. */
  stop(reason: EvaError): void
}

export const makeFollowers = (reader: LogReader, writer: Writer, stored: Head): Followers => {
  /** By scope, so that a commit wakes only the followers that it concerns. */
  const waiters = new SetMap<string, Waiter>()
  let stopReason: EvaError | undefined

  /** The next page past `after`. At the head, it waits for an event that `filter` accepts. */
  const next = (after: number, filter: Filter): Effect.Effect<Page, EvaError> =>
    Effect.callback((resume) => {
      // What a damaged store still holds can be read, so that it can be exported.
      if (stopReason && !(isDamage(stopReason) && after < writer.head)) return resume(Effect.fail(stopReason))
      // The yield keeps a long read from starving the writer.
      if (after < writer.head)
        return resume(Effect.tap(reader.page(after, filter), () => filter.gap?.(after) ?? Effect.yieldNow))

      const leave = waiters.add(scopeOf(filter), {
        filter: { ...filter, where: (entry) => entry.seq > after && (filter.where?.(entry) ?? true) },
        wake: (result) => (leave(), queueMicrotask(() => resume(result))),
      })
      return Effect.sync(leave)
    })

  const range: LogFollowers["range"] = (after, end, filter) =>
    Stream.paginate(after, (position) =>
      Effect.map(position >= end ? Effect.succeed(undefined) : next(position, filter), (page) =>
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
      if (follow) return range(after, Infinity, filter)
      // What was acknowledged by another node is part of the present too.
      const end = stored.read(writer.head)
      const caughtUp = Effect.tap(end, (last) => writer.catchUp(last))
      return Stream.unwrap(Effect.map(caughtUp, (last) => range(after, last, filter)))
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
