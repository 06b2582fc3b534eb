// The watchers of the "watchers" suite that come over HTTP. Their own work is no cost to the bus, so it has its own process.
import { createClient } from "evabus/client"
import type { Step } from "../harness/Job.ts"
import { type Audience, gather } from "./Audience.ts"

export type Order =
  | {
      readonly do: "gather"
      readonly url: string
      readonly token: string
      readonly keys: Array<string>
      readonly clients: number
    }
  | { readonly do: "reach"; readonly count: number }
  | { readonly do: "leave" }

let audience: Audience

const obey = async (order: Order): Promise<number | void> => {
  if (order.do === "reach") return audience.reach(order.count)
  if (order.do === "leave") return audience.leave()
  const clients = Array.from({ length: order.clients }, () =>
    createClient({ url: order.url, token: order.token, retryFor: "1 minute" }),
  )
  audience = gather(order.keys, (index) => clients[index % clients.length]!)
}

/** It never ends by itself. */
export const serve: Step = () =>
  new Promise(() => {
    process.on("message", (order: Order) => void obey(order).then((values = 0) => process.send!(values)))
    process.send!(0)
  })
