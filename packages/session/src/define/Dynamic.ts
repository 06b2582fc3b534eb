import { type Awaitable, expectFunction, oneOf } from "@evabus/agent-runtime"
import { asGiven, invalid, parseFields } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import type { TurnContext } from "../tools/Tool.ts"

export interface DynamicOptions<A, Name extends string = string> {
  /** How long a choice stands. Defaults to the session. */
  readonly per?: "session" | "turn" | "step" | undefined
  readonly options: Readonly<Record<Name, A>>
  /** The name of one of `options`, or nothing, to leave the slot empty. */
  choose(this: void, ctx: TurnContext): Awaitable<NoInfer<Name> | undefined>
}

export interface Dynamic<A> extends DynamicOptions<A> {
  readonly _tag: "Dynamic"
}

export type MaybeDynamic<A> = A | Dynamic<A>

/**
 * A model, tool, skill or instructions chosen while the session runs. The options have names so that the choice can
 * be recorded, and found again after a restart.
 */
export const defineDynamic = <const Options extends Readonly<Record<string, unknown>>>(
  dynamic: Omit<DynamicOptions<unknown, keyof Options & string>, "options"> & { readonly options: Options },
): Dynamic<Options[keyof Options]> =>
  // A record's values are of its value type, which the compiler cannot see through a type parameter.
  ({ ...dynamic, _tag: "Dynamic" }) as Dynamic<never>

export const isDynamic = <A>(value: MaybeDynamic<A>): value is Dynamic<A> => Predicate.isTagged(value, "Dynamic")

/** Checks a slot, and parses what it holds or each thing that it might. */
export const mapDynamic = <A, B>(slot: MaybeDynamic<A>, parse: (value: A) => B): MaybeDynamic<B> => {
  if (!isDynamic(slot)) return parse(slot)
  parseFields("defineDynamic", slot, {
    _tag: asGiven,
    per: (per) => oneOf("per", per ?? "session", ["session", "turn", "step"]),
    options: asGiven,
    choose: (choose) => expectFunction("choose", choose, true),
  })
  if (!Predicate.isObject(slot.options)) throw invalid("defineDynamic needs options: what it may choose, by name.")
  return {
    ...slot,
    options: Object.fromEntries(Object.entries(slot.options).map(([name, value]) => [name, parse(value)])),
  }
}
