import { Kernel, lateBound, Generations } from "@evabus/agent-runtime"
import { EvaError, type Reloaded } from "@evabus/core"
import { closedError, retryStorage } from "@evabus/eventbus"
import { possibleRenames } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as Layer from "effect/Layer"
import * as Result from "effect/Result"
import * as Scope from "effect/Scope"
import * as Semaphore from "effect/Semaphore"
import { type Foundation, layerGeneration, type Services } from "./Layers.ts"
import type { Setup } from "./Setup.ts"

/** A file that awaits for ever as it loads must not stand in the way of every later reload. */
const MAX_LOAD_MILLIS = 60_000

/** The generation that takes new work, and the way to the next. */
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
): Effect.fn.Return<Reloader, EvaError, Foundation | Scope.Scope> {
  const root = yield* Effect.scope
  const everyGeneration = yield* Scope.fork(root, "parallel")
  const generations = yield* Generations
  generations.drainWith(yield* Scope.fork(root))
  const foundation = yield* Effect.context<Foundation>()

  const open = Effect.fnUntraced(function* (setup: Setup, scope: Scope.Closeable) {
    // Without `load`, the setup is the caller's, who may start it again.
    if (load) yield* Scope.addFinalizer(scope, disposeOf(setup))
    const build = Layer.buildWithMemoMap(layerGeneration(setup), Layer.makeMemoMapUnsafe(), scope)
    const context = Context.merge(foundation, yield* Effect.provideContext(build, foundation))
    return { setup, context, scope } satisfies Generation
  })

  let current: Generation = yield* open(first, yield* Scope.fork(everyGeneration))
  const { host, dispatch } = Context.get(current.context, Kernel)

  const takeOver = Effect.fnUntraced(function* (setup: Setup, role: Role): Effect.fn.Return<Reloaded, EvaError> {
    const scope = yield* Scope.fork(everyGeneration)
    const candidate = yield* open(setup, scope).pipe(
      Effect.tap(() => host.log.writer.refusal ?? (dispatch().dispatcher.closing ? closedError() : Effect.void)),
      Effect.onError((cause) =>
        Effect.suspend(() => (setup.project?.withdraw(), Scope.close(scope, Exit.failCause(cause)))),
      ),
    )
    const old = current
    const { generationId, relieved } = yield* generations.promote(role, () => (current = candidate))
    host.fork(Effect.andThen(relieved, Scope.close(old.scope, Exit.void)))
    const paused = Array.from(yield* retryStorage(possibleRenames(host.log)), ([name, renamedFrom]) => ({
      name,
      renamedFrom,
    })).filter(({ name }) => setup.program.actors.has(name))
    const [added, removed] = [namesOnlyIn(setup, old.setup), namesOnlyIn(old.setup, setup)]
    return { generationId, added, removed, ...(paused.length > 0 && { paused }) }
  }, Effect.uninterruptible)

  const reloadAs = Effect.fnUntraced(function* (role: Role): Effect.fn.Return<Reloaded, EvaError> {
    if (!load) return yield* unsupported("Only a runtime that was made from a project's folder can reload.")
    const message = `The project did not load within ${MAX_LOAD_MILLIS / 1000} seconds. Look for a top-level await.`
    const setup = yield* Effect.timeoutOrElse(Effect.tryPromise({ try: load, catch: EvaError.from }), {
      duration: MAX_LOAD_MILLIS,
      orElse: () => new EvaError({ kind: "timeout", message, retryable: false }),
    })
    return yield* takeOver(setup, role)
  })

  // In a fiber of its own: a caller that hangs up must not leave a project loaded and never closed.
  const detached = <A>(work: Effect.Effect<A, EvaError>): Effect.Effect<A, EvaError> =>
    Effect.flatMap(Effect.forkIn(work, root), Fiber.join)
  const turn = yield* Semaphore.make(1)
  const join = host.rpc.offer("reload", (_: null) => detached(turn.withPermit(reloadAs("joins"))))

  // This node goes first, so that a project with problems changes nothing anywhere.
  const reload = Effect.gen(function* () {
    const reloaded = yield* turn.withPermit(reloadAs("begins"))
    const refusals = Array.from(yield* host.rpc.toOthers(join, null)).flatMap(([node, result]) =>
      Result.isFailure(result) ? [{ node, message: result.failure.message }] : [],
    )
    return refusals.length > 0 ? yield* partlyReloaded(reloaded, refusals) : reloaded
  })
  return { current: () => current.context, reload: detached(reload) }
})

/** `key`'s service as the current generation has it, at each use. */
export const following = <I extends Services, S extends object>({ current }: Reloader, key: Context.Key<I, S>): S =>
  lateBound(() => Context.get(current(), key))
