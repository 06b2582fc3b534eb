import { instanceKey } from "@evabus/core"
import { hashKey } from "@evabus/scheduler"
import { expect, test } from "vitest"
import { dead, idle, query, startAt } from "../helpers.ts"
import { project, WRITTEN } from "./project.ts"
import { unpack } from "./unpack.ts"

const DAY = 86_400_000

// Release 0.1.0 took any key, also those that are now what the tenant acme's keys are stored as.
const [ada, idleKey] = [instanceKey("acme", "a da"), instanceKey("acme", "idle")]

/** The kept store of format 2, with these keys in place of two of its own. */
const oldStore = (): string => {
  const data = unpack(2)
  const replace = (table: string, column: string, from: string, to: string): unknown =>
    query(data, `UPDATE ${table} SET ${column} = replace(${column}, '${from}', '${to}')`)
  for (const [from, to] of Object.entries({ ada, idle: idleKey })) {
    const json = JSON.stringify(to).slice(1)
    for (const table of ["event_rows", "pending", "dead_letters", "sessions"]) replace(table, "key", from, to)
    replace("timers", "id", from, to)
    replace("timers", "event", `${from}"`, json)
    replace("journal", "changes", `${from}"`, json)
    replace("event_rows", "payload", `"key":"${from}"`, `"key":"${json}`)
  }
  return data
}

test("an old key that imitates a tenant's keeps its state, timer, unfinished events and session, and the tenant gets none", async () => {
  const { eva, advance } = await startAt(WRITTEN, { ...project(true), data: oldStore() })
  expect(await eva.state("billing", "a da", { tenant: "acme" })).toEqual({ total: 0, reminded: false })
  expect(await eva.tenants.delete("acme")).toMatchObject({ events: 0, states: 0, timers: 0, sessions: 0 })
  await advance(DAY)
  expect(await eva.state("billing", ada)).toEqual({ total: 120, reminded: true })

  await eva.admin.resume("ledger")
  await eva.retryDeadLetter((await dead(eva))[0]!.id)
  await idle(eva)
  expect(await eva.state("billing", ada)).toMatchObject({ total: 133 })
  expect(await eva.state("ledger", ada)).toEqual([100, 13, 20])
  const again = { target: { agent: "support" }, input: "Again" }
  expect(await eva.invoke({ ...again, key: "idle", tenant: "acme" })).toMatchObject({ output: "Heard 1." })
  expect(await eva.invoke({ ...again, key: idleKey })).toMatchObject({ output: "Heard 3." })
})

test("such a key stays in the partition whose cursor has counted its events", () => {
  // What release 0.1.0 gives.
  expect(hashKey(instanceKey(undefined, ada))).toBe(1841580801)
})
