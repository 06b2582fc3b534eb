/**
 * `A`, under the name of the alias that it is given to. Hovers and errors would spell out a schema's own type field by
 * field. An interface has a name too, but is not assignable to `Json`.
 */
export type Named<A> = Pick<A, keyof A>
