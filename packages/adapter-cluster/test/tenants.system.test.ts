import { createRuntime } from "@evabus/runtime"
import { expect, test } from "vitest"
import { startPostgres } from "../../adapter-postgres/test/Server.ts"
import { fill, program } from "../../runtime/test/admin/tenants-program.ts"
import { folder, logged } from "../../runtime/test/helpers.ts"
import { PATIENTLY } from "./Nodes.ts"

test("one node erases a tenant whose work is on both, and the other then takes the name as new", async () => {
  await using postgres = await startPostgres()
  const shared = { ...program, database: await postgres.database(), data: folder() }
  await using a = await createRuntime({ ...shared, cluster: "a:7101" })
  await using b = await createRuntime({ ...shared, cluster: "b:7101" })
  await expect
    .poll(async () => (await a.status()).nodes?.map((node) => node.partitions.length), PATIENTLY)
    .toEqual([8, 8])
  await fill(a, "globex", 10)
  await fill(b, "acme", 2000)

  expect(await a.tenants.delete("acme")).toMatchObject({ sessions: 1, notes: 1, tokens: 1 })
  expect(new Set((await logged(b)).map(({ tenant }) => tenant))).toEqual(new Set(["globex"]))
  expect((await b.status()).subscriptions.find(({ name }) => name === "paused")).toMatchObject({ backlog: 10 })
  expect((await b.deadLetters()).items).toHaveLength(3)
  expect(await b.state("keeper", "acme-key", { tenant: "acme" })).toBe("")

  await fill(b, "acme", 0)
  await expect.poll(() => a.state("keeper", "acme-key", { tenant: "acme" })).toBe('"acmesecret"')
})
