import type { Viewer, Watches } from "@evabus/agent-runtime"
import {
  type Abortable,
  type Eva,
  EvaError,
  expectKeys,
  type InTenant,
  type Json,
  type RunCalls,
  type RunDetails,
  type WatchTarget,
} from "@evabus/core"
import { setTimeout as sleep } from "node:timers/promises"

const RETRY_MILLIS = 250

/** `watch` and `runs.watch` as `viewer` has them. They wait out a store that fails, and a runtime that starts afresh. */
export const watchMethods = <D>(
  watches: () => Watches["Service"],
  viewer: Viewer,
  isClosed: () => boolean,
): { readonly watch: Eva<D, "operator">["watch"]; readonly watchRun: RunCalls["watch"] } => {
  async function* values(
    target: WatchTarget,
    options: Abortable,
    keys: Array<string>,
  ): AsyncGenerator<Json | undefined> {
    expectKeys("The options of watch", options, keys)
    const { signal } = options
    let tag: string | undefined
    while (!signal?.aborted) {
      let close = (): void => {}
      try {
        const watch = watches().open(viewer, target, tag)
        close = watch.close
        signal?.addEventListener("abort", close)
        for (let next = await watch.next(); next.length === 1; next = await watch.next()) {
          tag = watch.tag
          yield next[0]
        }
        return
      } catch (thrown) {
        const error = EvaError.from(thrown)
        if (!signal?.aborted && (!error.retryable || isClosed())) throw error
      } finally {
        signal?.removeEventListener("abort", close)
        close()
      }
      await sleep(RETRY_MILLIS, undefined, { signal }).catch(() => {})
    }
  }

  return {
    // The actor's own code made each value.
    watch: (actor: string, key?: string, options: InTenant & Abortable = {}) =>
      values({ actor, key, tenant: options?.tenant }, options, ["tenant", "signal"]) as AsyncIterable<never>,
    // The operator's values are whole runs. The caller says what a user's are, since a `view` makes those.
    watchRun: <Run = RunDetails>(run: string, options: Abortable = {}) =>
      values({ run }, options, ["signal"]) as AsyncIterable<Run>,
  }
}
