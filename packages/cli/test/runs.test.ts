import { expect, test } from "vitest"
import { actor, patiently, Project } from "./Project.ts"

const workflow = (definition: string): string =>
  `import { defineWorkflow } from "evabus"\nexport default defineWorkflow(${definition})`

const fulfil = (version: string): string =>
  workflow(`{
  on: "/placed",
  async run(event, ctx) {
    await ctx.step("reserve " + event.payload, () => "hold-1", { undo: () => {} })
    await ctx.map("parcels", [1, 2], (item, ctx) =>
      item === 1 ? 1 : ctx.waitFor("payment", "/paid", { key: event.key, timeout: "3 days" }).then(() => 2))
    return "${version}"
  },
}`)

test("eva runs lists, pages, shows and cancels runs, and prints their text as text", async () => {
  const project = new Project({ "workflows/shop/fulfil.ts": fulfil("first") })
  await project.host()
  const text = async (...args: Array<string>): Promise<string> => (await project.run(args)).stdout
  const events = ["a", "b"].map((key) => JSON.stringify({ topic: "/placed", key, payload: "\u001B[2Jtea" }))
  await project.run(["emit", "--file", "-"], { input: events.join("\n") })
  await expect.poll(() => text("status"), patiently).toMatch(/^shop\.fulfil \(workflow\) +active +0 +0 +2 /mu)

  const first = await text("runs", "--status", "waiting", "--limit", "1")
  expect(first).toMatch(/^shop\.fulfil:2 +waiting +"b"/mu)
  const paste = /add (.*)/u.exec(first)![1]!.split(" ")
  expect(await text("runs", "list", ...paste)).toMatch(/^ID.*\nshop\.fulfil:1 +waiting +"a".*\n$/u)

  const shown = await text("runs", "show", "shop.fulfil:1")
  expect(shown).not.toContain("\u001B")
  expect(shown).toMatch(/step +reserve .*tea +done +"hold-1"/u)
  expect(shown).toMatch(/map +parcels +running +1 of 2 items done, 0 failed/u)
  expect(shown).toMatch(/Waiting for\n +wait +parcels\/1: payment +\/paid +key="a" +until \d{4}-/u)

  expect(await text("runs", "cancel", "shop.fulfil:1")).toMatch(/^Cancelling|is cancelled/u)
  await expect.poll(() => text("runs", "show", "shop.fulfil:1"), patiently).toMatch(/cancelled\n.*undo +reserve/su)

  project.write("workflows/shop/fulfil.ts", fulfil("second"))
  await project.json("reload")
  const byKey = project.start(["state", "shop.fulfil", "b", "--watch", "--json"])
  const byId = project.start(["runs", "show", "shop.fulfil:2", "--watch"])
  for (const { output } of [byKey, byId]) await expect.poll(() => output.stdout, patiently).toContain("waiting")
  await project.json("emit", "/paid", "--key", "b")
  expect((await byId.ended).stdout).toMatch(/^shop\.fulfil:2 +completed$/mu)
  await expect.poll(() => byKey.output.stdout, patiently).toContain(`"output":"second"`)
  await expect
    .poll(() => project.json("runs", "show", "shop.fulfil:2"), patiently)
    .toMatchObject([{ status: "completed", output: "second" }])
  expect(await text("runs", "cancel", "shop.fulfil:2")).toContain("nothing to cancel")
}, 120_000)

test("a project's faulty workflows are each reported with their file and line", async () => {
  const project = new Project({
    "actors/flow.ts": workflow(`{ run() {} }`),
    "workflows/plain.ts": actor(`{ handle() {} }`),
    "workflows/typo.ts": workflow(`{\n  overlap: "wait",\n  run() {},\n}`),
    "actors/twice.ts": actor(`{ handle() {} }`),
    "workflows/twice.ts": workflow(`{ run() {} }`),
  })
  const { stderr } = await project.run(["build"])
  expect(stderr).toMatch(/actors\/flow\.ts:2.*Move the file to workflows\//u)
  expect(stderr).toMatch(/workflows\/plain\.ts:3.*Move the file to actors\//u)
  expect(stderr).toMatch(/workflows\/typo\.ts:3.*overlap/u)
  expect(stderr).toMatch(/workflows\/twice\.ts.*taken by an actor/u)
})
