import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import { forever, type SimulatedProcess } from "../world/SimulatedProcess.ts"
import { brief } from "../world/Timeline.ts"

/** One call to a fake. The fake stands for another system, so it finishes its work even where its caller dies. */
const call = (proc: SimulatedProcess, name: string, args: ReadonlyArray<unknown>, run: () => unknown): unknown => {
  if (proc.dead) return forever()
  proc.note(`effect ${name}(${args.map(brief).join(", ")})`)
  const result = run()
  const fault = (canBeSlow: boolean): string | undefined => {
    const kind = proc.around.injector.visit("effect", (each) => canBeSlow || each !== "slow effect")
    if (kind) proc.strike(kind, name)
    return kind
  }

  if (Effect.isEffect(result)) {
    const after = Effect.suspend(() => (!proc.dead && fault(true) ? Effect.promise(() => proc.delay()) : Effect.void))
    const alive = Effect.suspend(() => (proc.dead ? Effect.never : Effect.void))
    return Effect.andThen(alive, Effect.tap(result, Effect.andThen(after, alive)))
  }
  if (!(result instanceof Promise)) return fault(false) ? forever() : result
  const isSlow = fault(true) === "slow effect"
  return result.finally(() => (proc.dead ? forever() : isSlow ? proc.delay() : undefined))
}

/**
 * Wraps `services` for one run of the process. Each call, however deep, is an outside effect, and none is made after a
 * crash.
 */
export const instrumentServices = <A extends object>(
  proc: SimulatedProcess,
  services: A,
  path = "services",
  owner?: object,
): A => {
  // A proxy may not answer for a frozen object with anything but its very members.
  const isFrozen = Object.isFrozen(services) && Object.getPrototypeOf(services) === Object.prototype
  const members = new WeakMap<object, object>()
  return new Proxy(isFrozen ? { ...services } : services, {
    get(target, name) {
      const value: unknown = Reflect.get(services, name)
      const { configurable = true, writable = true } = Reflect.getOwnPropertyDescriptor(target, name) ?? {}
      const isPlain = typeof value !== "function" && (typeof value !== "object" || value === null)
      if (isPlain || name === "constructor" || (!configurable && !writable) || Effect.isEffect(value)) return value
      if (typeof name === "symbol" || name === "toJSON")
        return Predicate.isFunction(value) ? value.bind(services) : value
      if (!members.has(value)) members.set(value, instrumentServices(proc, value, `${path}.${name}`, services))
      return members.get(value)
    },
    set: (_, name, value) => proc.dead || Reflect.set(services, name, value),
    deleteProperty: (_, name) => proc.dead || Reflect.deleteProperty(services, name),
    // Only a function's proxy is ever applied.
    apply: (_, __, args) => call(proc, path, args, () => Reflect.apply(services as () => unknown, owner, args)),
  })
}
