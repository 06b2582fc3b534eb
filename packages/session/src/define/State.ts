import { decodeJson, encodeJson, invalid, parseKey } from "@evabus/core"
import type { ToolContext, TurnContext } from "../tools/Tool.ts"

export interface SessionValue<A> {
  /** A copy of the value, with this call's own updates. */
  get(ctx: TurnContext): A
  /** Commits with the tool's result, and not at all if the tool throws. `change` may run more than once. */
  update(ctx: ToolContext, change: (current: A) => A): void
}

/** A typed value that each session has its own of. It must be JSON, and is found by `name` after a deploy. */
export const defineState = <A>(name: string, initial: A): SessionValue<A> => {
  parseKey(name)
  const start = encodeJson(`The initial value of ${name}`, initial, Infinity)
  const typed = (stored: unknown): A => decodeJson<A>(stored === undefined ? start : JSON.stringify(stored))
  return {
    get: (ctx) => typed(ctx.values.get(name)),
    update: (ctx, change) =>
      ctx.values.update(name, (stored) => {
        const next = change(typed(stored))
        // It would be stored as null, in place of a value that the function most likely meant to change in place.
        if (next === undefined && start !== "null") throw invalid("Its function must return the new value.")
        return next
      }),
  }
}
