import { rmSync } from "node:fs"
import { join } from "node:path"
import { afterAll, beforeAll, expect, test } from "vitest"
import { type Postgres, startPostgres } from "../../adapter-postgres/test/Server.ts"
import { actor } from "../../cli/test/Project.ts"
import { range } from "../../runtime/test/helpers.ts"
import { drained, keys, launchPair, PATIENTLY } from "./Nodes.ts"

let server: Postgres
beforeAll(async () => void (server = await startPostgres()), 120_000)
afterAll(() => server[Symbol.asyncDispose]())

const EACH = 50

const files = {
  broken: "",
  gate: "",
  "actors/orders.ts": actor(`{ on: "/in", state: [],
    async handle(event, ctx) {
      if (existsSync("broken")) throw new EvaError({ kind: "not_found", message: "No order " + event.payload })
      while (existsSync("gate")) await new Promise((resolve) => setTimeout(resolve, 20))
      ctx.state.push(event.payload)
    },
  }`),
  "workflows/wait.ts": `import { defineWorkflow } from "evabus"
    export default defineWorkflow({ on: "/wait", run: (_, ctx) => ctx.waitFor("never", "/never") })`,
}

test("bulk actions reach every node's keys, start once for a key, and outlast the leader", async () => {
  const [a, b] = await launchPair(files, await server.database())
  await a.eva.publish(range(EACH).flatMap((payload) => keys.map((key) => ({ topic: "/in", key, payload }))))
  const [last] = await a.eva.publish([
    { topic: "/in", key: "k", tenant: "acme" },
    ...keys.map((key) => ({ topic: "/wait", key })),
  ])
  await drained(a)
  const total = EACH * keys.length
  expect((await b.eva.deadLetterGroups()).items).toMatchObject([{ count: total, pattern: "No order *" }, { count: 1 }])
  expect(await b.eva.recording(`orders:${last!.seq}`)).toMatchObject({ events: [{ tenant: "acme" }] })

  for (const [request, done] of [
    [{ action: "drop", filter: { tenant: "acme", key: "k", since: 1 } }, 1],
    [{ action: "cancel" }, keys.length],
  ] as const) {
    const { id } = await b.eva.bulk.start(request)
    await expect.poll(() => a.eva.bulk.get(id), PATIENTLY).toMatchObject({ status: "done", done })
  }
  await expect
    .poll(async () => (await a.eva.runs.list({ status: "cancelled" })).items, PATIENTLY)
    .toHaveLength(keys.length)

  for (const { project } of [a, b]) rmSync(join(project.dir, "broken"))
  const [{ id }, twin] = await Promise.all([
    a.eva.bulk.start({ action: "retry", idempotencyKey: "once" }),
    b.eva.bulk.start({ action: "retry", idempotencyKey: "once" }),
  ])
  expect(twin.id).toBe(id)
  await expect.poll(async () => (await a.eva.bulk.get(id)).done, PATIENTLY).toBeGreaterThan(0)
  const { address } = (await a.eva.status()).nodes!.find(({ partitions }) => partitions.includes(0))!
  const [leader, other] = address === a.address ? [a, b] : [b, a]
  leader.child.kill("SIGKILL")
  rmSync(join(other.project.dir, "gate"))

  await expect.poll(() => other.eva.bulk.get(id), PATIENTLY).toMatchObject({ status: "done", total, done: total })
  await drained(other)
  expect(await Promise.all(keys.map((key) => other.eva.state("orders", key)))).toEqual(keys.map(() => range(EACH)))
})
