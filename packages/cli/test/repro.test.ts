import { execFile } from "node:child_process"
import { readFileSync } from "node:fs"
import { join } from "node:path"
import { expect, test } from "vitest"
import { patiently, Project } from "./Project.ts"

const SECRET = "the-key-of-the-shop"
const header = `import { appendFileSync } from "node:fs"
import { defineActor, defineAgent, defineTool, defineWorkflow, scriptedModel } from "evabus"
const effect = (what) => (appendFileSync("effects.log", what + "\\n"), what)
`

/** `zip` is the expression that reads an order's postcode. */
const filesWith = (zip: string): Record<string, string> => ({
  "actors/billing.ts": `${header}export default defineActor({
    on: "/order", state: { orders: 0 }, retry: { attempts: 1 },
    async handle({ payload: order }, ctx) {
      await ctx.step("charge", () => effect("charge with " + process.env.SHOP_API_KEY))
      const zip = ${zip}
      await ctx.step("mail", () => effect("mail " + zip))
    },
  })`,
  "workflows/fulfil.ts": `${header}export default defineWorkflow({
    on: "/order", retry: { attempts: 1 },
    async run({ payload: order }, ctx) {
      await ctx.step("hold", () => effect("hold"), { undo: () => effect("release") })
      await ctx.step("ship", () => effect("ship " + ${zip}))
    },
  })`,
  "agents/support/agent.ts": `${header}export default defineAgent({
    on: "/order", limits: { stepsPerTurn: 2 },
    model: scriptedModel(() => (effect("model"), { toolCalls: [{ name: "locate" }] })),
    tools: { locate: defineTool({ description: "Locate", execute: (order) => String(${zip}) }) },
  })`,
})

test("eva repro writes tests that fail as an actor, a workflow and an agent did, and pass after the fix", async () => {
  const project = new Project({
    ...filesWith("order.address.zip"),
    "package.json": '{ "type": "module" }',
    "node_modules/evabus/package.json": '{ "type": "module", "exports": { "./testing": "./testing.js" } }',
    "node_modules/evabus/testing.js": `export * from ${JSON.stringify(new URL("../../testing/src/index.ts", import.meta.url))}`,
  })
  const read = (name: string): string => readFileSync(join(project.dir, name), "utf8")
  const runTests = (): Promise<string> =>
    new Promise((resolve) => {
      const flags = ["--test", "--test-isolation=none", "--test-reporter=tap"]
      execFile(process.execPath, flags, { cwd: project.dir }, (_, stdout, stderr) => resolve(stdout + stderr))
    })
  const daemon = await project.serve({ env: { SHOP_API_KEY: SECRET } })
  await project.json("emit", "/order", '{"__proto__":1}', "--key", "ada")
  await expect.poll(() => daemon.output.stderr + daemon.output.stdout, patiently).toMatch(/(?:Dead letter.*){3}/su)
  await expect.poll(() => project.json("dead", "list"), patiently).toMatchObject([{ items: [{}, {}, {}] }])
  const effects = read("effects.log")

  for (const id of ["billing:1", "fulfil:1", "support:1"])
    expect(await project.json("repro", id)).toMatchObject([{ reproduced: true, failsOutside: [] }])
  expect((await project.run(["repro", "billing:1"])).stderr).toContain("--force")
  daemon.child.kill()
  expect(read("test/billing-1.test.ts")).toContain("charge with [redacted]")
  expect(read("test/billing-1.test.ts")).not.toContain(SECRET)

  const before = await runTests()
  expect(before).toMatch(/^# fail 3$/mu)
  expect(before.match(/^ +error: .*(?:reading 'zip'|limit of 2 steps)/gmu)).toHaveLength(3)
  for (const [name, text] of Object.entries(filesWith("order.address?.zip"))) project.write(name, text)
  expect(await runTests()).toMatch(/^# pass 3\n# fail 0$/mu)
  expect(read("effects.log")).toBe(effects)
}, 120_000)
