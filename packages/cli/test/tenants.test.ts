import { join } from "node:path"
import { expect, test } from "vitest"
import { counter, patiently, Project } from "./Project.ts"

test("the commands take a tenant, an export keeps it, and one command erases it", async () => {
  const files = { "actors/counter.ts": counter }
  const [old, imported] = [new Project(files), new Project(files)]
  await Promise.all([old.host(), imported.host()])
  await old.json("emit", "/count/a", "2", "--id", "same", "--tenant", "acme inc/eu")
  await old.json("emit", "/count/a", "5", "--id", "same", "--tenant", "globex")
  expect(await old.json("invoke", "counter", "1", "--tenant", "globex")).toMatchObject([{ output: { total: 6 } }])
  await old.json("export", "events.jsonl")

  expect(await imported.json("import", join(old.dir, "events.jsonl"))).toMatchObject([{ stored: 2, duplicates: 0 }])
  await expect.poll(() => imported.json("state", "counter", "--tenant", "globex"), patiently).toEqual([{ total: 5 }])
  await expect
    .poll(() => imported.json("state", "counter", "--tenant", "acme inc/eu"), patiently)
    .toEqual([{ total: 2 }])
  expect(await imported.json("token", "create", "ann", "--tenant", "acme inc/eu")).toMatchObject([
    { principal: { id: "ann", tenant: "acme inc/eu" } },
  ])
  expect((await imported.run(["tenants", "delete", "acme inc/eu"])).stdout).toBe(
    "Erased 2 events, 1 state, 0 timers, 0 sessions, 0 notes and 1 token.\n",
  )
  expect((await imported.run(["tail", "--no-follow"])).stdout.match(/tenant="[^"]*"/gu)).toEqual([
    'tenant="globex"',
    'tenant="globex"',
  ])
})
