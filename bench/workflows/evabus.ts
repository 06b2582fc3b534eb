import { join } from "node:path"
import { createProject, serve } from "../harness/Daemon.ts"
import type { Step } from "../harness/Job.ts"
import { connectionsTo } from "../steps/Connections.ts"
import { measureOrders } from "./Workload.ts"

export const daemon: Step = async (job) => {
  const dir = join(job.dir, "project")
  createProject(job, "order", dir)
  await using served = await serve(job, dir)
  await using http = connectionsTo(served.url, { authorization: `Bearer ${served.token}` })
  const waiting = new Map<string | undefined, (output: unknown) => void>()
  const over = new AbortController()
  const following = (async () => {
    for await (const { key, payload } of served.client.events({
      pattern: "/eva/run/order/*",
      after: 0,
      signal: over.signal,
    })) {
      waiting.get(key)!(Reflect.get(Object(payload), "output"))
      waiting.delete(key)
    }
  })()
  await measureOrders(job, async (caller, key, amount) => {
    const ended = new Promise((resolve) => waiting.set(key, resolve))
    await http.send(caller, "/v1/events", { topic: "/orders/placed", key })
    await http.send(caller, "/v1/events", { topic: "/orders/paid", key, payload: amount })
    return ended
  })
  over.abort()
  await following
}
