import type { EvaError } from "@evabus/core"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"

/** Every node of a cluster hears this subject a few times a second, and then checks the store for news that it missed. */
export const TICK = "tick"

/** The other processes on this store. Their messages are only hints: safety comes from the fence in each commit. */
export interface Peers {
  /** This node's address; empty where it runs alone. */
  readonly self: string
  /** The addresses of the other nodes that are thought to be alive. */
  readonly others: Effect.Effect<ReadonlyArray<string>, EvaError>
  /** Sends `text` to one other node, or to all. It is not stored, and may be lost. */
  tell(subject: string, text: string, to?: string): void
  hear(subject: string, listener: (text: string, from: string) => void): void
  /** Until the scope closes, runs `hold` for this node's share of `count` partitions, for as long as it has each. */
  place(
    count: number,
    hold: (partitions: ReadonlyArray<number>) => Effect.Effect<void, EvaError, Scope.Scope>,
  ): Effect.Effect<void, EvaError, Scope.Scope>
}

const alone: Peers = {
  self: "",
  others: Effect.succeed([]),
  tell: () => {},
  hear: () => {},
  place: (count, hold) => hold(Array.from({ length: count }, (_, partition) => partition)),
}

/** By default a cluster of one, which holds every partition and has nobody to tell. */
export const Cluster: Context.Reference<Peers> = Context.Reference("evabus/Cluster", { defaultValue: () => alone })
