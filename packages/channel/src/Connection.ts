import { Generation, makeLogger } from "@evabus/agent-runtime"
import { bus, EvaError, isEvaError } from "@evabus/core"
import { EventLog, type KeyValue } from "@evabus/eventbus"
import { Executor, randomId, Subscriptions } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { setTimeout as sleep } from "node:timers/promises"
import type { Binding, MakeArgs } from "./Args.ts"
import type { HeldConnection } from "./Channel.ts"
import { type ChannelSpec, channelTopic, subscriberOf } from "./Spec.ts"

// These waits are on real time, as the other end of a connection is.
const POLL_MILLIS = 100
const FIRST_DELAY_MILLIS = 250
/** A connection that lasted this long was sound, so the next begins at the first delay again. */
const MAX_DELAY_MILLIS = 60_000
/** After a refusal such as a wrong token. Platforms ban a client that keeps trying. */
const REFUSED_DELAY_MILLIS = 5 * 60_000
/** How long a `connect` that ignores its signal can delay the next. */
const LET_GO_MILLIS = 5000

/** A platform sends a message until it is acknowledged, so one that fails like this would block all the rest. */
const REFUSALS: ReadonlyArray<EvaError["kind"]> = ["invalid_argument", "permission_denied", "conflict"]

/** False in a runtime whose store is thrown away, which would take real users' messages and lose them. */
export const HoldsConnections = Context.Reference<boolean>("evabus/HoldsConnections", { defaultValue: () => true })

const pause = (millis: number, signal: AbortSignal): Promise<void> =>
  sleep(millis, undefined, { signal }).catch(() => {})

const reconnecting = async (spec: ChannelSpec, connection: HeldConnection<unknown>): Promise<void> => {
  const { signal, log } = connection
  for (let failures = 0; !signal.aborted; failures++) {
    const began = Date.now()
    let error: EvaError | undefined
    try {
      await spec.definition.options.connect?.(connection)
    } catch (thrown) {
      error = EvaError.from(thrown)
    }
    if (signal.aborted) return
    if (Date.now() - began > MAX_DELAY_MILLIS) failures = 0
    const isRefused = error?.kind === "unauthenticated" || error?.kind === "permission_denied"
    const backoff = isRefused ? REFUSED_DELAY_MILLIS : Math.min(FIRST_DELAY_MILLIS * 2 ** failures, MAX_DELAY_MILLIS)
    const delay = Math.max(backoff, Number(error?.context?.["retryAfterMs"]) || 0)
    if (error)
      log[isRefused ? "error" : "warn"](`The connection failed, and is tried again in ${delay} ms: ${error.message}`)
    await pause(delay, signal)
  }
}

/** Runs a channel's `connect` for as long as this node owns the connection's key and this generation is the current one. */
export const holdConnection = Effect.fnUntraced(function* (
  spec: ChannelSpec,
  makeArgs: MakeArgs,
): Effect.fn.Return<void, never, EventLog | Executor | Generation | KeyValue | Scope.Scope | Subscriptions> {
  if (!spec.definition.options.connect || !(yield* HoldsConnections)) return
  const [log, executor, generation, subscriptions] = yield* Effect.all([EventLog, Executor, Generation, Subscriptions])
  const context = yield* Effect.context<EventLog | Executor | KeyValue>()
  const key = `connection:${spec.name}`
  const source = subscriberOf(spec)
  // The next generation connects only once this one has let go.
  const last = yield* generation.share(key, () => ({ ended: Promise.resolve() }))

  const bind = async (binding: Binding): Promise<void> => {
    const json = generation.intake.json("The cursor", binding)
    await executor.run(log.append([{ topic: channelTopic(spec, "bind"), key, json, source, hops: 0 }]))
  }

  /** The cursor is the state of one instance of the channel's actor, which may be behind the log after a crash. */
  const readCursor = async (signal: AbortSignal): Promise<Binding["cursor"]> => {
    const reader = randomId(executor)
    await bind({ reader })
    for (;;) {
      const state = generation.program.actors.get(source)!.state!(key)
      const binding: Binding = Object(await executor.run(Effect.provideContext(state, context)))
      if (binding.reader === reader) return binding.cursor
      await sleep(POLL_MILLIS, undefined, { signal })
    }
  }

  const hold = (): AbortController => {
    const controller = new AbortController()
    const { signal } = controller
    const logger = makeLogger(executor, { channel: spec.name })
    const connection: HeldConnection<unknown> = {
      signal,
      log: logger,
      handle(code) {
        const { args, commit } = makeArgs(spec, { principal: bus })
        return commit(() => code(args)).catch((error: unknown) => {
          if (!isEvaError(error) || !REFUSALS.includes(error.kind)) throw error
          logger.error(`A message was refused: ${error.message}`)
          return undefined
        })
      },
      cursor: { get: () => readCursor(signal), set: (cursor) => bind({ cursor }) },
    }
    const overdue = new Promise<void>((resolve) => {
      signal.addEventListener("abort", () => setTimeout(resolve, LET_GO_MILLIS).unref())
    })
    last.ended = last.ended.then(() => Promise.race([reconnecting(spec, connection), overdue]))
    return controller
  }

  let holding: AbortController | undefined
  const check = (): void => {
    const isOurs =
      generation.isCurrent() && subscriptions.owns(key) && !subscriptions.isClosing() && !subscriptions.held()
    if (isOurs) return void (holding ??= hold())
    holding?.abort()
    holding = undefined
  }
  const timer = setInterval(check, POLL_MILLIS)
  yield* Effect.addFinalizer(() =>
    Effect.promise(async () => {
      clearInterval(timer)
      holding?.abort()
      if (generation.isCurrent()) await last.ended
    }),
  )
})
