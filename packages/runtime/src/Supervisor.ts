import { EvaError, unavailable } from "@evabus/core"
import { closedError, type Database, EventLog, isDamage, isRollback } from "@evabus/eventbus"
import * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Layer from "effect/Layer"
import * as Scope from "effect/Scope"
import { once } from "node:events"
import { setTimeout as sleep } from "node:timers/promises"
import { type Reloader, openReloader } from "./Reloader.ts"
import { layerShared, type Services } from "./Layers.ts"
import type { Setup } from "./Setup.ts"

const RESTART_MILLIS = 1000

const restarting = unavailable(
  "The runtime has stopped writing to its store, and is starting afresh or closing. Its log says why.",
)

type Work<A> = Effect.Effect<A, EvaError, Services | Scope.Scope>

/** All that a runtime holds in memory, from one start on its store. */
interface Instance {
  readonly reloader: Reloader
  readonly stopped: Deferred.Deferred<EvaError>
  run<A>(work: Work<A>): Promise<A>
  close(): Promise<void>
}

const start = async (
  setup: Setup,
  ports: Layer.Layer<Database, EvaError>,
  load: (() => Promise<Setup>) | undefined,
  loadFirst = async (): Promise<Setup> => setup,
): Promise<Instance> => {
  const scope = Scope.makeUnsafe()
  const build = Effect.gen(function* () {
    const shared = yield* Layer.buildWithScope(Layer.provideMerge(layerShared(setup), ports), scope)
    const first = yield* Effect.tryPromise({ try: () => loadFirst(), catch: EvaError.from })
    return yield* Effect.provideContext(Scope.provide(openReloader(first, load), scope), shared)
  })
  const reloader = await Effect.runPromise(Effect.onError(build, (cause) => Scope.close(scope, Exit.failCause(cause))))
  const runPromise = Effect.runPromiseWith(reloader.current())
  const { writer } = Context.get(reloader.current(), EventLog)
  writer.staysOpenOnDamage = true
  let closing: Promise<void> | undefined
  return {
    reloader,
    stopped: writer.stopped,
    run: (work) => runPromise(Scope.provide(work, scope)),
    close: () => (closing ??= runPromise(Scope.close(scope, Exit.void))),
  }
}

/** A runtime's services. They stay valid across restarts. */
export interface Supervised {
  readonly reloading: Reloader
  run<A>(this: void, work: Work<A>): Promise<A>
  /** Each of these is run after a restart, as a part of it. */
  readonly afterRestart: Set<Work<unknown>>
  close(this: void): Promise<void>
  readonly closed: Promise<void>
  /** True from `close` on, or once the runtime has had to stop for good. */
  isClosed(this: void): boolean
}

/**
 * Starts a runtime, and decides what follows when its log stops. If the store has lost commits, the runtime starts
 * afresh from it. If the store is damaged, it stays open for reading. Anything else closes it.
 */
export const supervise = async (
  setup: Setup,
  ports: Layer.Layer<Database, EvaError>,
  load: (() => Promise<Setup>) | undefined,
): Promise<Supervised> => {
  let instance = await start(setup, ports, load)
  const afterRestart = new Set<Work<unknown>>()
  const closing = new AbortController()
  const { signal } = closing
  const closeCalled = once(signal, "abort")
  let isDamaged = false

  const restart = async (): Promise<void> => {
    // A project's services were disposed of with the instance that had them, so the project is loaded again.
    const next = await start(setup, ports, load, load)
    instance = next
    await next.run(Effect.all(afterRestart)).catch((error: unknown) => next.close().then(() => Promise.reject(error)))
  }

  const retryRestart = async (): Promise<void> => {
    for (let last = ""; !signal.aborted; await sleep(RESTART_MILLIS, undefined, { signal }).catch(() => {})) {
      const error = await restart().then(() => undefined, EvaError.from)
      if (!error) return instance.run(Effect.logInfo("The runtime has started afresh from the store."))
      // The server may still be in recovery, or may not have freed this process's own lock yet.
      if (!error.retryable && error.kind !== "conflict") throw error
      if (error.message !== last) await instance.run(Effect.logWarning(`${(last = error.message)} Trying again.`))
    }
  }

  const watch = async (): Promise<void> => {
    while (!signal.aborted) {
      const reason = await instance.run(Deferred.await(instance.stopped))
      if (signal.aborted) return
      if (isDamage(reason)) {
        isDamaged = true
        await instance.run(Effect.logError(reason.message))
        await closeCalled
      } else if (isRollback(reason)) {
        await instance.run(Effect.logError(`${reason.message} The runtime starts afresh from the store.`))
        await instance.close()
        await retryRestart()
      } else throw reason
    }
  }
  const closed = watch()
    .catch(async (error: unknown) => {
      await instance.run(Effect.logError(`The runtime has stopped. ${EvaError.from(error).message}`))
      throw error
    })
    .finally(() => (closing.abort(), instance.close()))
  // Logged above, so nobody has to listen.
  const ended = closed.catch(() => {})

  return {
    reloading: {
      current: () => instance.reloader.current(),
      reload: Effect.suspend(() => instance.reloader.reload),
    },
    run: (work) =>
      !Deferred.isDoneUnsafe(instance.stopped) || (isDamaged && !signal.aborted)
        ? instance.run(work)
        : Promise.reject(signal.aborted ? closedError() : restarting),
    afterRestart,
    close: async () => {
      closing.abort()
      await Promise.all([instance.close(), ended])
    },
    closed,
    isClosed: () => signal.aborted,
  }
}
