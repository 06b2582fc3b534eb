import type { Client } from "@evabus/client"
import { EvaError } from "@evabus/core"
import { type DependencyList, useEffect, useMemo, useState } from "react"
import { useEva, useSignOut } from "./SignIn.tsx"

const POLL_MILLIS = 1500
/**
 * What stays slow is asked for less often: the pause is at least this many times as long as the quicker of the last two
 * answers took. One slow answer is what a node's death looks like, and that is no time to look away.
 */
const PATIENCE = 4

/** Tells every view that an action has changed something. */
const changes = new EventTarget()

export interface Polled<A> {
  readonly data?: A | undefined
  readonly error?: EvaError | undefined
}

/** Keeps `read`'s answer fresh while the tab is visible. It is given the answer before, to build on. */
export const usePoll = <A>(
  read: (eva: Client, previous: A | undefined) => Promise<A>,
  inputs: DependencyList,
  everyMillis: number = POLL_MILLIS,
): Polled<A> => {
  const [eva, signOut] = [useEva(), useSignOut()]
  const ask = useMemo(() => (previous: A | undefined) => read(eva, previous), [eva, ...inputs])
  const [answer, setAnswer] = useState<Polled<A> & { ask?: typeof ask }>({})

  useEffect(() => {
    const over = new AbortController()
    const { signal } = over
    let wake = (): void => {}
    let isStale = false
    const hurry = (): void => {
      isStale = true
      wake()
    }
    changes.addEventListener("change", hurry, { signal })
    document.addEventListener("visibilitychange", hurry, { signal })

    const poll = async (): Promise<void> => {
      let took = 0
      for (let data: A | undefined; !signal.aborted;) {
        const started = performance.now()
        let error: EvaError | undefined
        isStale = false
        try {
          data = await ask(data)
        } catch (thrown) {
          error = EvaError.from(thrown)
        }
        if (signal.aborted) return
        if (error?.kind === "unauthenticated") return signOut("Your sign-in has ended.")
        setAnswer({ ask, data, error })
        const tookBefore = took
        took = performance.now() - started
        if (isStale) continue
        await new Promise<void>((resolve) => {
          wake = resolve
          const pause = error ? POLL_MILLIS : Math.max(everyMillis, PATIENCE * Math.min(took, tookBefore))
          if (!document.hidden) setTimeout(resolve, pause)
        })
      }
    }
    void poll()
    return () => over.abort()
  }, [ask, everyMillis, signOut])

  return answer.ask === ask ? answer : {}
}

export interface Action {
  readonly busy: boolean
  readonly error: EvaError | undefined
  readonly run: (work: (eva: Client) => Promise<unknown>) => void
}

/** For a button that changes something. Every view is refreshed afterwards. */
export const useAction = (): Action => {
  const eva = useEva()
  const [busy, setBusy] = useState(false)
  const [error, setError] = useState<EvaError>()
  const perform = async (work: (eva: Client) => Promise<unknown>): Promise<void> => {
    setBusy(true)
    setError(undefined)
    try {
      await work(eva)
    } catch (thrown) {
      setError(EvaError.from(thrown))
    }
    setBusy(false)
    changes.dispatchEvent(new Event("change"))
  }
  return { busy, error, run: (work) => void perform(work) }
}
