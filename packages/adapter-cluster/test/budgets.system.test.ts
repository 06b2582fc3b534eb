import { checkLog } from "@evabus/testing"
import { readFileSync } from "node:fs"
import { join } from "node:path"
import { expect, test } from "vitest"
import { startPostgres } from "../../adapter-postgres/test/Server.ts"
import { Project } from "../../cli/test/Project.ts"
import { range } from "../../runtime/test/helpers.ts"
import { drained, launch, PATIENTLY } from "./Nodes.ts"

const TURNS = 1000
const TENANTS = ["acme", "bolt"]

// A token of output costs a thousandth of a cent. The model bills a call as it begins, so a kill saves nothing.
const files = {
  bills: "",
  "eva.yaml": "budgets:\n  - { usd: 1.5 }\n  - { usd: 1, by: tenant }",
  "agents/desk/instructions.md": "Work.",
  "agents/desk/agent.ts": `import { appendFileSync } from "node:fs"
    import { setTimeout } from "node:timers/promises"
    import { defineAgent } from "evabus"
    export default defineAgent({
      on: "/job",
      reply: "/answered",
      message: (event) => event.tenant,
      concurrency: ${TURNS},
      maxOutputTokens: 600,
      model: {
        id: "house/m",
        contextWindowTokens: 100000,
        prices: { input: 0, output: 10 },
        async generate({ messages, maxOutputTokens }) {
          const output = Math.min(400, maxOutputTokens)
          appendFileSync("bills", messages[0].content[0].text + " " + output + "\\n")
          await setTimeout(300)
          const finish = output < 400 ? "length" : "stop"
          return { content: [{ type: "text", text: finish }], finish, usage: { input: 10, output } }
        },
      },
    })`,
}

test("1,000 turns at once on two nodes that are killed never pass a budget, and are all answered", async () => {
  await using postgres = await startPostgres()
  const [database, project] = [await postgres.database(), new Project(files)]
  const bills = (tenant = ""): Array<string> =>
    readFileSync(join(project.dir, "bills"), "utf8")
      .split("\n")
      .filter((line) => line !== "" && line.startsWith(tenant))
  const billed = (tenant?: string): number =>
    bills(tenant).reduce((sum, line) => sum + Number(line.split(" ")[1]), 0) / 100_000
  const calls = (count: number): Promise<void> =>
    expect.poll(() => bills().length, { ...PATIENTLY, interval: 10 }).toBeGreaterThan(count)
  let [a, b] = await Promise.all([launch(project, "a", database), launch(project, "b", database)])
  await expect
    .poll(async () => (await a.eva.status()).nodes!.map((node) => node.partitions.length), PATIENTLY)
    .toEqual([8, 8])

  await a.eva.publish(range(TURNS).map((n) => ({ topic: "/job", key: String(n), tenant: TENANTS[n % 2] })))
  await calls(50)
  a.child.kill("SIGKILL")
  await a.ended
  a = await launch(project, "a", database)
  const answers = () => Array.fromAsync(a.eva.events({ pattern: "/answered", after: 0, follow: false }))
  const accountedFor = async (): Promise<number> =>
    (await a.eva.budgets.list()).reduce((sum, { waiting }) => sum + waiting, (await answers()).length)
  await expect.poll(accountedFor, { ...PATIENTLY, interval: 1000 }).toBe(TURNS)
  expect(billed()).toBeLessThanOrEqual(1.5)
  expect((await answers()).length).toBeLessThan(TURNS / 2)

  const before = bills().length
  await b.eva.budgets.raise({ usd: 50 })
  await calls(before + 20)
  b.child.kill("SIGKILL")
  await b.ended
  b = await launch(project, "b", database)
  await expect.poll(accountedFor, { ...PATIENTLY, interval: 1000 }).toBe(TURNS)
  for (const tenant of TENANTS) expect(billed(tenant)).toBeLessThanOrEqual(1)

  for (const tenant of TENANTS) await b.eva.budgets.raise({ tenant, usd: 20 })
  await expect.poll(async () => (await answers()).length, { ...PATIENTLY, interval: 1000 }).toBe(TURNS)
  await drained(a)
  expect(new Set((await answers()).map(({ key, payload }) => `${key} ${Object(payload).output}`))).toEqual(
    new Set(range(TURNS).map((n) => `${n} stop`)),
  )
  const { total, rows } = await a.eva.usage({ by: ["tenant"] })
  const whole = (await a.eva.budgets.list()).find(({ by }) => by === undefined)!
  expect(rows.map(({ tenant }) => tenant)).toEqual(TENANTS)
  expect(total.usd + total.reservedUsd).toBeCloseTo(whole.spentUsd, 9)
  expect([total.usd <= billed(), billed() <= whole.spentUsd]).toEqual([true, true])
  expect(checkLog(await Array.fromAsync(a.eva.events({ after: 0, follow: false })), { finished: true })).toEqual([])
})
