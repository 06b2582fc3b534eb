import type { Log } from "@evabus/eventbus"
import type { Rpc } from "./cluster/Rpc.ts"
import type { Wakeups } from "./delivery/Wakeups.ts"
import type { Waits } from "./flow/Waits.ts"
import type { Observer } from "./Subscriber.ts"
import type { Executor } from "./time/Executor.ts"

export type Host = Executor["Service"] & {
  readonly log: Log
  readonly rpc: Rpc["Service"]
  readonly waits: Waits
  readonly wakeups: Wakeups
  readonly observers: Set<Observer>
}
