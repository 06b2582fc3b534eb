import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { expect, test } from "vitest"
import { patiently, Project } from "./Project.ts"

test("eva budgets shows a turn that waits, a raise lets it go on, and eva usage has its cost", async () => {
  const project = new Project({
    "eva.yaml": "budgets:\n  - { usd: 0, by: agent }",
    "agent/instructions.md": "Help.",
    "agent/agent.ts": `import { defineAgent, scriptedModel } from "evabus"
      const model = scriptedModel([{ text: "Done.", usage: { input: 1000, output: 100 } }], { prices: { input: 3, output: 15 } })
      export default defineAgent({ on: "/job", model })`,
  })
  await project.host()
  await project.run(["emit", "/job", "1"])
  await expect
    .poll(async () => (await project.run(["budgets"])).stdout, patiently)
    .toMatch(/^agent +agent +ever +\$0\.00 +\$0\.00 +1 /mu)
  expect((await project.run(["budgets", "raise", "2.5", "--agent", "agent"])).stdout).toContain("The budget is $2.50")
  await expect
    .poll(async () => (await project.run(["usage", "--by", "agent,tenant"])).stdout, patiently)
    .toMatch(/^agent +- +1 +1000 +0 +100 +\$0\.0045$/mu)
  expect((await project.run(["usage", "--by", "colour"])).stderr).toContain("by must be")
})

test("a turn that waits shows in eva status, and goes on when a reload takes its budget away", async () => {
  const project = new Project({
    "eva.yaml": "budgets:\n  - { usd: 0 }",
    "agent/instructions.md": "Help.",
    "agent/agent.ts": `import { defineAgent, scriptedModel } from "evabus"
      export default defineAgent({ on: "/job", model: scriptedModel(["Done."], { prices: { input: 3, output: 15 } }) })`,
  })
  await project.host()
  await project.run(["emit", "/job", "1"])
  await expect.poll(async () => (await project.run(["status"])).stdout, patiently).toContain("budget")
  writeFileSync(join(project.dir, "eva.yaml"), "budgets: []")
  await project.run(["reload"])
  await expect.poll(() => project.json("usage"), patiently).toMatchObject([{ total: { calls: 1 } }])
})
