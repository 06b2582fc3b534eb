import * as Predicate from "effect/Predicate"
import type { AgentOptions } from "./Agent.ts"

export type Contents = Readonly<Record<string, ReadonlyArray<string>>>

const NAMED_SLOTS = ["skills", "subagents", "connections", "hooks", "memory", "extensions", "channels", "schedules"]

/** The names in each slot that an agent fills, for `eva info`. Its options may still be at fault. */
export const contentsOf = (options: AgentOptions): Contents =>
  Object.fromEntries(
    NAMED_SLOTS.flatMap((slot) => {
      const record: unknown = Reflect.get(options, slot)
      return Predicate.isObject(record) ? [[slot, Object.keys(record)]] : []
    }),
  )
