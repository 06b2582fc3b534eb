import { createRuntime, defineActor, defineAgent, type Runtime } from "@evabus/runtime"
import { mkdtempDisposable } from "node:fs/promises"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { expect, test } from "vitest"
import { startPostgres } from "./Server.ts"

const sum = defineActor({
  on: "/in/*",
  state: 0,
  handle({ payload }, ctx) {
    ctx.state += Number(payload)
    ctx.timer.set("t", "1 day")
  },
})
const backlogOf = async (eva: Runtime): Promise<number> =>
  (await eva.status()).subscriptions.reduce((all, { backlog }) => all + backlog, 0)

test("the operator's tools work on PostgreSQL, alone and in a cluster", async () => {
  await using server = await startPostgres()
  await using data = await mkdtempDisposable(join(tmpdir(), "evabus-"))
  const shared = { database: await server.database(), data: data.path, logLevel: "none" } as const
  const agents = { a: defineAgent({ model: "scripted/echo" }) }
  {
    await using eva = await createRuntime({ ...shared, agents, actors: { old: sum, gone: sum } })
    await eva.publish({ topic: "/in/a", payload: 1, id: "one" })
    await expect.poll(() => backlogOf(eva)).toBe(0)
    await eva.admin.pause("old")
    await eva.publish({ topic: "/in/a", payload: 10 })
  }
  {
    await using eva = await createRuntime({ ...shared, agents, actors: { sum } })
    expect(await eva.admin.renameOrphan("old", { to: "sum" })).toMatchObject({ events: 1, states: 1, timers: 1 })
    expect(await eva.admin.dropOrphan("gone")).toMatchObject({ states: 1 })
    expect(await eva.admin.replay("sum", { after: 0, through: 1 })).toEqual({ events: 1 })
    await expect.poll(() => eva.state("sum")).toBe(12)
    await eva.invoke({ target: { agent: "a" }, input: "Hello" })
    await eva.admin.deleteSession((await eva.sessions.list()).items[0]!.sessionId)
    expect(await eva.admin.prune({ rules: [{ maxAge: 0, maxBytes: 1 }] })).toMatchObject({ events: 2 })
    expect(
      await server.query(
        shared.database,
        "SELECT count(*) FROM eva.events UNION ALL SELECT count(*) FROM eva.chosen_ids",
      ),
    ).toBe("0\n0")
    expect((await eva.admin.doctor()).checks.filter(({ status }) => status === "failed")).toEqual([])
    await expect(eva.admin.backup({ to: join(data.path, "b") })).rejects.toThrow("pg_dump")
  }

  const node = (cluster: string) => createRuntime({ ...shared, actors: { sum }, cluster })
  await using one = await node("a:1")
  await using two = await node("b:1")
  await expect.poll(async () => (await one.status()).nodes!.map(({ partitions }) => partitions.length)).toEqual([8, 8])
  const stateOn = async (eva: Runtime) => (await eva.status()).subscriptions.find(({ name }) => name === "sum")?.state
  await one.admin.pause("sum")
  await expect.poll(() => stateOn(two)).toBe("paused")
  await two.publish(Array.from({ length: 32 }, (_, key) => ({ topic: "/in/a", payload: 1, key: String(key) })))
  await expect.poll(() => backlogOf(one)).toBe(32)
  await two.admin.resume("sum")
  await expect.poll(() => backlogOf(one)).toBe(0)
  expect(await one.admin.replay("sum", { after: 2 })).toEqual({ events: 32 })
})
