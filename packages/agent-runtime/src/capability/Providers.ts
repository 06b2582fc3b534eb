import { attempt, decodeJson, encodeJson, EvaError, isEvaError, type Json, storedError } from "@evabus/core"
import { Executor } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Layer from "effect/Layer"
import * as Option from "effect/Option"
import type * as Scope from "effect/Scope"
import type { ActorServices } from "../define/ActorDefinition.ts"
import type { Shape } from "../define/Shape.ts"
import { settled } from "../run/UserCode.ts"
import { type Call, type CapabilityContext, notRun, type Provider } from "./Capability.ts"

/** A capability's providers, and the limits that apply to each of them. */
export interface ProviderPolicy {
  readonly name: string
  readonly providers: ReadonlyArray<Provider>
  readonly idempotent: boolean
  /** In milliseconds. */
  readonly timeout: number
  readonly maxOutputBytes: number
  readonly outputSchema: Shape | undefined
  readonly breaker: { readonly failures: number; readonly cooldownMillis: number }
}

type Serve = (input: Json, ctx: CapabilityContext) => Effect.Effect<Json, EvaError>

const didNothing = (error: EvaError): boolean => error.context?.["notRun"] === true

const checkOutput = ({ outputSchema: shape, maxOutputBytes }: ProviderPolicy, output: unknown): Json => {
  try {
    const checked = shape ? shape.parse("Its output", output ?? null) : output
    return decodeJson(encodeJson("Its output", checked, maxOutputBytes))
  } catch (error) {
    // The fault is the provider's, not the caller's.
    throw new EvaError({ kind: "internal", message: EvaError.from(error).message, retryable: true })
  }
}

const bounded =
  (executor: Executor["Service"], policy: ProviderPolicy, call: Call): Serve =>
  (input, ctx) =>
    Effect.tryPromise({
      try: async (signal) => settled(executor, call(input, { ...ctx, signal }), () => signal),
      catch: (thrown) => new EvaError(storedError(thrown, executor.redact)),
    }).pipe(
      Effect.timeoutOrElse({
        duration: policy.timeout,
        orElse: () => new EvaError({ kind: "timeout", message: `It took longer than ${policy.timeout} ms.` }),
      }),
      Effect.flatMap((output) => attempt(() => checkOutput(policy, output))),
    )

/** The error that a call ends with. It is retryable only where running again can do no harm. */
const conclude = (
  policy: ProviderPolicy,
  failures: ReadonlyArray<readonly [provider: string, error: EvaError]>,
): EvaError => {
  const [, last] = failures.at(-1)!
  const { notRun: _, ...context } = last.context ?? {}
  const isSafe = policy.idempotent || didNothing(last)
  const isUnknown = !isSafe && last.retryable
  const message = [
    `${policy.name} failed.`,
    ...failures.map(([provider, error]) => `${provider}: ${error.message}`),
    ...(isUnknown ? ["It may have had its effect, so it was not tried again."] : []),
  ].join(" ")
  return new EvaError({
    ...last.toJSON(),
    message,
    retryable: isSafe && last.retryable,
    context: { ...context, ...(isUnknown && { outcome: "unknown" }) },
  })
}

/** Opens a capability's providers, and gives the function that tries them in order, each behind a circuit breaker. */
export const openProviders = Effect.fnUntraced(function* (
  policy: ProviderPolicy,
): Effect.fn.Return<Serve, EvaError, ActorServices | Scope.Scope> {
  const executor = yield* Executor
  const Breaker = yield* Effect.promise(() => import("effect/persistence/CircuitBreaker"))
  const breaker = yield* Effect.provide(
    Breaker.make({
      tripPolicy: Breaker.consecutive(policy.breaker.failures),
      openDuration: policy.breaker.cooldownMillis,
    }),
    yield* Layer.build(Breaker.layerStoreMemory()),
  )
  // An answer such as "not found" shows that the provider is working.
  const classify = (exit: Exit.Exit<Json, EvaError>): typeof Breaker.success =>
    Option.exists(Exit.findErrorOption(exit), (error) => error.retryable) ? Breaker.failure() : Breaker.success
  const circuitOpen = notRun(`It failed ${policy.breaker.failures} times in a row, and its circuit is open.`)
  const opened = yield* Effect.forEach(policy.providers, ({ name, open }) =>
    Effect.map(open, (call) => ({ name, serve: bounded(executor, policy, call) })),
  )

  return Effect.fnUntraced(function* (input, ctx) {
    const failures: Array<[string, EvaError]> = []
    for (const { name, serve } of opened) {
      const result = yield* Effect.result(breaker.execute(serve(input, ctx), { key: name, classify }))
      if (result._tag === "Success") return result.success
      const error = isEvaError(result.failure) ? result.failure : circuitOpen
      failures.push([name, error])
      if (!didNothing(error) && !(policy.idempotent && error.retryable)) break
    }
    return yield* conclude(policy, failures)
  })
})
