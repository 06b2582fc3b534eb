import { Generations } from "@evabus/agent-runtime"
import { EvaError, type Reloaded } from "@evabus/core"
import { closedError, EventLog, retryStorage } from "@evabus/eventbus"
import { Executor, possibleRenames, Rpc, Subscriptions } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as Layer from "effect/Layer"
import * as Result from "effect/Result"
import * as Scope from "effect/Scope"
import * as Semaphore from "effect/Semaphore"
import { type SharedServices, layerGeneration, type Services } from "./Layers.ts"
import type { Setup } from "./Setup.ts"

/** Without a limit, a file whose top-level await never ends would block every later reload. */
const MAX_LOAD_MILLIS = 60_000

/** Gives the services of the generation that takes new work, and loads the next. */
export interface Reloader {
  current(this: void): Context.Context<Services>
  readonly reload: Effect.Effect<Reloaded, EvaError>
}

interface Generation {
  readonly setup: Setup
  readonly context: Context.Context<Services>
  readonly scope: Scope.Closeable
}

type Role = Parameters<Generations["Service"]["promote"]>[0]

const unsupported = (message: string): EvaError => new EvaError({ kind: "unsupported", message })

const partlyReloaded = (
  { generationId }: Reloaded,
  refusals: Array<{ readonly node: string; readonly message: string }>,
): EvaError =>
  new EvaError({
    kind: "conflict",
    message: [
      `The cluster reloaded as generation ${generationId}, but these nodes may still run their old code. Mend them, and reload again.`,
      ...refusals.map(({ node, message }) => `${node}: ${message}`),
    ].join("\n"),
    context: { generationId, refusals },
  })

const namesOnlyIn = ({ program }: Setup, other: Setup): Array<string> =>
  [...program.actors.keys()].filter((name) => !other.program.actors.has(name))

const disposeOf = ({ project }: Setup): Effect.Effect<void> =>
  Effect.catch(Effect.tryPromise({ try: async () => project?.dispose(), catch: EvaError.from }), ({ message }) =>
    Effect.logWarning(`The services did not close. ${message}`),
  )

/** Runs `first`, and then whatever `load` gives at each reload. Closing the scope drains them all, and then closes them. */
export const openReloader = Effect.fnUntraced(function* (
  first: Setup,
  load: (() => Promise<Setup>) | undefined,
): Effect.fn.Return<Reloader, EvaError, SharedServices | Scope.Scope> {
  const root = yield* Effect.scope
  const everyGeneration = yield* Scope.fork(root, "parallel")
  const generations = yield* Generations
  generations.drainWith(yield* Scope.fork(root))
  const shared = yield* Effect.context<SharedServices>()

  const open = Effect.fnUntraced(function* (setup: Setup, scope: Scope.Closeable) {
    // Without `load`, the setup is the caller's, who may start it again.
    if (load) yield* Scope.addFinalizer(scope, disposeOf(setup))
    const build = Layer.buildWithMemoMap(layerGeneration(setup), Layer.makeMemoMapUnsafe(), scope)
    const context = Context.merge(shared, yield* Effect.provideContext(build, shared))
    return { setup, context, scope } satisfies Generation
  })

  let current: Generation = yield* open(first, yield* Scope.fork(everyGeneration))
  const [log, { fork }, rpc, { isClosing }] = yield* Effect.all([EventLog, Executor, Rpc, Subscriptions])

  const takeOver = Effect.fnUntraced(function* (setup: Setup, role: Role): Effect.fn.Return<Reloaded, EvaError> {
    const scope = yield* Scope.fork(everyGeneration)
    const candidate = yield* open(setup, scope).pipe(
      Effect.tap(() => log.writer.refusal ?? (isClosing() ? closedError() : Effect.void)),
      Effect.onError((cause) =>
        Effect.suspend(() => (setup.project?.withdraw(), Scope.close(scope, Exit.failCause(cause)))),
      ),
    )
    const old = current
    const { generationId, relieved } = yield* generations.promote(role, () => (current = candidate))
    fork(Effect.andThen(relieved, Scope.close(old.scope, Exit.void)))
    const paused = Array.from(yield* retryStorage(possibleRenames(log)), ([name, renamedFrom]) => ({
      name,
      renamedFrom,
    })).filter(({ name }) => setup.program.actors.has(name))
    const [added, removed] = [namesOnlyIn(setup, old.setup), namesOnlyIn(old.setup, setup)]
    return { generationId, added, removed, ...(paused.length > 0 && { paused }) }
  }, Effect.uninterruptible)

  let newestLoad: Promise<Setup> | undefined
  const reloadAs = Effect.fnUntraced(function* (role: Role): Effect.fn.Return<Reloaded, EvaError> {
    if (!load) return yield* unsupported("Only a runtime that was made from a project's folder can reload.")
    const message = `The project did not load within ${MAX_LOAD_MILLIS / 1000} seconds. Look for a top-level await.`
    const loading = (newestLoad = load())
    const loaded = Effect.tryPromise({ try: () => loading, catch: EvaError.from })
    const abandon = Effect.flatMap(loaded, (late) => {
      // A later load has set the variables anew.
      if (newestLoad === loading) late.project?.withdraw()
      return disposeOf(late)
    })
    // Loading cannot be stopped, and may end after the time limit or after the runtime has closed.
    const awaited = Effect.onInterrupt(loaded, () => Effect.forkDetach(Effect.ignore(abandon)))
    const setup = yield* Effect.timeoutOrElse(awaited, {
      duration: MAX_LOAD_MILLIS,
      orElse: () => new EvaError({ kind: "timeout", message, retryable: false }),
    })
    return yield* takeOver(setup, role)
  })

  // In a fiber of its own: a caller that hangs up must not leave a project loaded and never closed.
  const detached = <A>(work: Effect.Effect<A, EvaError>): Effect.Effect<A, EvaError> =>
    Effect.flatMap(Effect.forkIn(work, root), Fiber.join)
  const lock = yield* Semaphore.make(1)
  const join = rpc.offer("reload", (_: null) => detached(lock.withPermit(reloadAs("joins"))))

  // This node goes first, so that a project with problems changes nothing anywhere.
  const reload = Effect.gen(function* () {
    const reloaded = yield* lock.withPermit(reloadAs("begins"))
    const refusals = Array.from(yield* rpc.toOthers(join, null)).flatMap(([node, result]) =>
      Result.isFailure(result) ? [{ node, message: result.failure.message }] : [],
    )
    return refusals.length > 0 ? yield* partlyReloaded(reloaded, refusals) : reloaded
  })
  return { current: () => current.context, reload: detached(reload) }
})
