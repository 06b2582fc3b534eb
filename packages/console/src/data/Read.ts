import type { Client } from "@evabus/client"
import { EvaError } from "@evabus/core"
import { type QueryKey, useQuery } from "@tanstack/react-query"
import { useMemo, useSyncExternalStore } from "react"
import { useEva } from "../SignIn.tsx"

export const POLL_MILLIS = 1500
/**
 * What stays slow is asked for less often: the pause is at least this many times as long as the quicker of the last two
 * answers took. A single slow answer may mean that a node has died, so it does not lengthen the pause.
 */
const PAUSE_FACTOR = 4

export interface Read<A> {
  readonly data: A | undefined
  /** From a failure until the next answer. */
  readonly error: EvaError | undefined
  /** When `data` came. */
  readonly answeredAt: number
  /** When the request that is under way was sent. */
  readonly askedAt: number | undefined
}

/** Keeps `read`'s answer fresh while the tab is visible. It is given the answer before, to build on. */
export const useRead = <A>(
  key: QueryKey,
  read: (eva: Client, previous: A | undefined) => Promise<A>,
  every: number | ((data: A | undefined) => number) = POLL_MILLIS,
): Read<A> => {
  const eva = useEva()
  const last = useMemo(
    (): { took: Array<number>; askedAt?: number | undefined; error?: EvaError | undefined } => ({ took: [0, 0] }),
    [JSON.stringify(key)],
  )
  const { data, error, dataUpdatedAt, isFetching, isSuccess } = useQuery({
    queryKey: key,
    async queryFn({ client }) {
      const started = Date.now()
      const answer = await read(eva, client.getQueryData<A>(key))
      last.took = [last.took[1]!, Date.now() - started]
      return answer
    },
    refetchInterval: ({ state }) =>
      state.error
        ? POLL_MILLIS
        : Math.max(typeof every === "number" ? every : every(state.data), PAUSE_FACTOR * Math.min(...last.took)),
  })
  last.askedAt = isFetching ? (last.askedAt ?? Date.now()) : undefined
  // A query that has no data yet forgets its error each time that it asks again.
  last.error = error ? EvaError.from(error) : isSuccess ? undefined : last.error
  return { data, error: last.error, answeredAt: dataUpdatedAt, askedAt: last.askedAt }
}

const everySecond = (notify: () => void): (() => void) => {
  const timer = setInterval(notify, 1000)
  return () => clearInterval(timer)
}

/** The time, for a component that is drawn again each second. */
export const useNow = (): number => {
  useSyncExternalStore(everySecond, () => Math.floor(Date.now() / 1000))
  return Date.now()
}
