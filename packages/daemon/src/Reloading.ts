import { ReloadApi } from "@evabus/api"
import { EvaError, type Reloaded } from "@evabus/core"
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import { implement, type Route } from "./http/Router.ts"

/** A runtime whose services are replaced while it is served. */
export interface Reloading<Services> {
  current(): Context.Context<Services>
  readonly reload: Effect.Effect<Reloaded, EvaError>
}

const fixed = new EvaError({ kind: "unsupported", message: "This daemon was not started from a project's folder." })

export const makeReloadRoutes = (reloading: Reloading<never> | undefined): ReadonlyArray<Route> =>
  implement(ReloadApi, ["operator"], { reload: () => reloading?.reload ?? Effect.fail(fixed) })

/** Makes a handler for each generation, at its first request. A request stays with the one that it began on. */
export const perGeneration = <A, R, Services>(
  current: () => Context.Context<Services>,
  make: Effect.Effect<Effect.Effect<A, never, R>, never, Services>,
): Effect.Effect<A, never, R> => {
  const handlers = new WeakMap<object, Effect.Effect<A, never, R>>()
  return Effect.suspend(() => {
    const context = current()
    const remember = (handler: Effect.Effect<A, never, R>): typeof handler => (handlers.set(context, handler), handler)
    return handlers.get(context) ?? Effect.flatMap(Effect.provideContext(make, context), remember)
  })
}
