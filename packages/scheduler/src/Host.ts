// Temporary. This file, and the lines that name its exports, go once no other package uses them.
import type { Log } from "@evabus/eventbus"
import type { Rpc } from "./cluster/Rpc.ts"
import type { Dispatcher } from "./delivery/Dispatcher.ts"
import type { Observer } from "./Subscriber.ts"
import type { Executor } from "./time/Executor.ts"

export type Host = Executor["Service"] & {
  readonly log: Log
  readonly rpc: Rpc["Service"]
  readonly observers: Set<Observer>
}

export interface WithHost {
  readonly host: Host
}

export interface WithDispatcher {
  readonly dispatcher: Pick<Dispatcher, "subscriptions" | "router"> & { readonly closing: boolean }
}

export const withHost = (
  log: Log,
  executor: Executor["Service"],
  rpc: Rpc["Service"],
  { observers }: Dispatcher,
): WithHost => ({ host: { ...executor, log, rpc, observers } })

export const withDispatcher = (dispatcher: Dispatcher): WithDispatcher => ({
  dispatcher: {
    subscriptions: dispatcher.subscriptions,
    get router() {
      return dispatcher.router
    },
    get closing() {
      return dispatcher.phase === "closing"
    },
  },
})
