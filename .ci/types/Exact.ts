type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false

/** `typeOf(value).is<Wanted>()` compiles only if the value has just that type, and so not for `any`. */
export const typeOf = <Actual>(
  _value: Actual,
): { is<Wanted>(...wrong: Same<Actual, Wanted> extends true ? [] : [actual: Actual]): void } => ({ is() {} })
