import { conflict, expectSync, instanceKey, keyOfInstance, parseKey } from "@evabus/core"
import type { Entry } from "@evabus/eventbus"
import { oneOf } from "../define/Checks.ts"
import { timerName } from "./NamedTimers.ts"

/** The key of events for which `key` threw. Their runs call `key` again, so that its error becomes a dead letter. */
const UNKEYED = "\u0001key failed"

/** Gives events their keys, by the option `key` if there is one. */
export interface Keys {
  /** The `instanceKey` of the instance that takes the event. Never throws. */
  keyOf(this: void, entry: Entry): string
  /** Throws if `key` failed for this event. */
  expectChosen(entry: Entry, key: string | undefined): void
}

/** Whether `key` failed for the events of this instance. */
export const isUnkeyed = (key: string): boolean => keyOfInstance(key) === UNKEYED

/** Whether the option `tenants` makes instances shared. */
export const parseSharing = (tenants: "separate" | "shared" = "separate"): boolean =>
  oneOf("tenants", tenants, ["separate", "shared"]) === "shared"

export const makeKeys = (choose: ((entry: Entry) => string | undefined) | undefined, isShared: boolean): Keys => {
  const chooseKey = (entry: Entry): string => {
    const explicit = !choose || timerName(entry) !== undefined || (entry.requestId && entry.target && entry.key)
    return explicit ? (entry.key ?? "") : parseKey(expectSync("key", choose(entry)) ?? "")
  }
  return {
    keyOf(entry) {
      const tenant = isShared ? undefined : entry.tenant
      try {
        return instanceKey(tenant, chooseKey(entry))
      } catch {
        return instanceKey(tenant, UNKEYED)
      }
    },
    expectChosen(entry, key) {
      if (!choose || key === undefined || !isUnkeyed(key)) return
      chooseKey(entry)
      throw conflict("key failed for this event when it arrived. Retry this dead letter.")
    },
  }
}
