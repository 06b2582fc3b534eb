import { EvaError, type Event, type HistoryPage, type HistoryQuery } from "@evabus/core"
import { useInfiniteQuery, useQueryClient } from "@tanstack/react-query"
import { useEffect, useMemo } from "react"
import { useVisit } from "../Route.ts"
import { useEva } from "../SignIn.tsx"
import { POLL_MILLIS, useRead } from "./Read.ts"

const TAIL_MILLIS = 400
const PAGE_EVENTS = 200
const OLDER_PAGE_EVENTS = 1000
/** How many a live list keeps. The rest are read again when someone scrolls to them. */
const MAX_LIVE_EVENTS = 2000

export interface Tail {
  /** Newest first, with no gap. */
  readonly events: ReadonlyArray<Event> | undefined
  readonly hasOlder: boolean
  readonly error: EvaError | undefined
}

/** `newer` on top of `page`. If more came than one page holds, the list starts afresh, so it never has a gap. */
const extend = (page: HistoryPage, newer: HistoryPage): HistoryPage => {
  if (newer.next !== undefined || newer.head < page.head) return newer
  if (newer.items.length === 0) return { ...page, head: newer.head }
  const items = [...newer.items, ...page.items].slice(0, MAX_LIVE_EVENTS)
  return { items, head: newer.head, next: items.length === MAX_LIVE_EVENTS ? items.at(-1)!.seq : page.next }
}

/**
 * The newest events that match. It asks for a bounded page at a time rather than follow the stream, so a bus that
 * outruns the browser costs neither of them more. While `held`, it stands still, and grows downwards if `wantsOlder`.
 */
export const useTail = (
  query: HistoryQuery,
  { held, wantsOlder }: { readonly held: boolean; readonly wantsOlder: boolean },
): Tail => {
  const [eva, queries, visit] = [useEva(), useQueryClient(), useVisit()]
  const live = useRead<HistoryPage>(
    ["tail", query],
    async (_, page) => {
      const newer = await eva.inspect.history({ ...query, after: page?.head, limit: PAGE_EVENTS })
      return page ? extend(page, newer) : newer
    },
    TAIL_MILLIS,
  )
  // In the cache, so that Back finds the list as it was left.
  const top =
    useMemo(() => {
      const queryKey = ["held tail", visit]
      if (held) return queries.setQueryData<HistoryPage>(queryKey, (still) => still ?? live.data)
      queries.removeQueries({ queryKey })
      return undefined
    }, [held, live.data === undefined]) ?? live.data

  const older = useInfiniteQuery({
    queryKey: ["older", query, top?.next],
    queryFn: ({ pageParam }) => eva.inspect.history({ ...query, before: pageParam, limit: OLDER_PAGE_EVENTS }),
    initialPageParam: top?.next,
    getNextPageParam: ({ next }) => next,
    enabled: false,
    retry: (_, error) => EvaError.from(error).retryable,
    retryDelay: POLL_MILLIS,
  })
  const hasOlder = older.data ? older.hasNextPage : top?.next !== undefined
  const isDue = wantsOlder && hasOlder && !older.isFetching && !older.error
  useEffect(() => void (isDue && older.fetchNextPage()), [isDue, older.data, top?.next])

  const events = useMemo(
    () => top?.items.concat(older.data?.pages.flatMap(({ items }) => items) ?? []),
    [top?.items, older.data],
  )
  return { events, hasOlder, error: live.error ?? (older.error ? EvaError.from(older.error) : undefined) }
}
