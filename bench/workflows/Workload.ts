import assert from "node:assert/strict"
import type { Job } from "../harness/Job.ts"
import { measureServed } from "../steps/Workload.ts"

/** Starts a run under `key`, sends it `amount` as the event that it waits for, and gives its output. */
export type Order = (caller: string, key: string, amount: number) => Promise<unknown>

/** The callers of the steps suite, each of whose calls is one whole run with a key of its own. */
export const measureOrders = (job: Job, order: Order): Promise<void> => {
  const counts = new Map<string, number>()
  return measureServed(job, {
    async add(caller) {
      const count = (counts.get(caller) ?? 0) + 1
      counts.set(caller, count)
      assert.equal(await order(caller, `${caller}-${count}`, count), count)
      return count
    },
    read: async (caller) => counts.get(caller),
  })
}
