import type { Json, PlainJson } from "@evabus/core"

type IsUnion<A, Whole = A> = A extends unknown ? ([Whole] extends [A] ? false : true) : never

/**
 * `A`, with room for any JSON in each `[]`, `{}` and `null`, whose own types could never hold anything else. A union was
 * written by hand, and is left alone.
 */
type Widened<A> = unknown extends A
  ? A
  : true extends IsUnion<A>
    ? A
    : [A] extends [null]
      ? Json
      : [A] extends [Array<never>]
        ? Array<Json>
        : [A] extends [string | number | boolean | undefined | ReadonlyArray<unknown>]
          ? A
          : [keyof A] extends [never]
            ? Record<string, Json>
            : { [Name in keyof A]: Widened<A[Name]> }

/** The type of an actor's state. `Inferred` is `never` where `State` was given as a type argument, which then stands. */
export type StateFrom<State, Inferred> = [Inferred] extends [never]
  ? State
  : Widened<State> extends State
    ? State
    : Widened<State>

/** Refuses a state that JSON cannot hold. */
export type JsonState<State> = [State] extends [PlainJson<State>] ? unknown : { readonly state?: PlainJson<State> }
