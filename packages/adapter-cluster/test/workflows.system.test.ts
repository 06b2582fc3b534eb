import { expect, test } from "vitest"
import { startPostgres } from "../../adapter-postgres/test/Server.ts"
import { Project } from "../../cli/test/Project.ts"
import { range } from "../../runtime/test/helpers.ts"
import { launch, type Node, PATIENTLY } from "./Nodes.ts"

const RUNS = 48

const files = {
  "actors/double.ts": `import { defineActor } from "evabus"
    export default defineActor({ handle: ({ payload }) => payload * 2 })`,
  "workflows/flow.ts": `import { defineWorkflow } from "evabus"
    export default defineWorkflow({
      on: "/go",
      overlap: "queue",
      async run({ payload }, ctx) {
        await ctx.step("hold", () => null, { idempotent: true, undo: () => null })
        const first = await ctx.waitFor("first", "/first")
        ctx.emit("/half", payload)
        const second = await ctx.waitFor("second", "/second", { key: null, where: { n: payload }, timeout: "1 hour" })
        await ctx.sleep("nap", 1500)
        const doubled = await ctx.map("all", [1, 2], (input, item) => item.invoke({ target: { agent: "double" }, input }))
        return [first.payload, second.payload.n, doubled]
      },
    })`,
}

test("waiting runs follow their keys from node to node, through a join, a kill and a stop", async () => {
  await using postgres = await startPostgres()
  const database = await postgres.database()
  const project = new Project(files)
  const count = ({ eva }: Node, status: "waiting" | "completed" | "cancelled") =>
    expect.poll(async () => (await eva.runs.list({ status })).items.length, PATIENTLY)
  const owners = ({ eva }: Node) =>
    expect.poll(async () => (await eva.status()).nodes?.map(({ partitions }) => partitions.length > 0), PATIENTLY)
  const each = (topic: string) => range(RUNS).map((n) => ({ topic, key: `k${n}`, payload: n }))

  const a = await launch(project, "a", database)
  const receipts = await a.eva.publish(each("/go"))
  const queued = await a.eva.publish({ topic: "/go", key: "k0", payload: -1 })
  await count(a, "waiting").toBe(RUNS + 1)
  const b = await launch(project, "b", database)
  await owners(b).toEqual([true, true])
  await count(b, "waiting").toBe(RUNS + 1)
  expect((await b.eva.runs.get(`flow:${queued.seq}`)).waitingFor).toMatchObject([{ kind: "run" }])

  // Half of these events are for runs whose node has just died.
  a.child.kill("SIGKILL")
  await b.eva.publish(each("/first"))
  const halves = () => Array.fromAsync(b.eva.events({ pattern: "/half", follow: false }))
  await expect.poll(async () => (await halves()).length, PATIENTLY).toBe(RUNS)

  const c = await launch(project, "c", database)
  await c.eva.runs.cancel(`flow:${receipts.at(-1)!.seq}`)
  await c.eva.publish(range(RUNS).map((n) => ({ topic: "/second", key: "elsewhere", payload: { n } })))
  b.child.kill("SIGTERM")
  await count(c, "completed").toBe(RUNS - 1)
  await count(c, "cancelled").toBe(1)
  for (const [n, { seq }] of receipts.slice(0, -1).entries())
    expect((await c.eva.runs.get(`flow:${seq}`)).output).toEqual([n, n, [2, 4]])
  expect((await c.eva.runs.get(`flow:${receipts.at(-1)!.seq}`)).journal).toContainEqual(
    expect.objectContaining({ kind: "undo", status: "done" }),
  )
  await expect.poll(() => Array.fromAsync(c.eva.events({ pattern: "/half", follow: false }))).toHaveLength(RUNS + 1)
  await count(c, "waiting").toBe(1)
  await c.eva.admin.prune({ rules: [{ maxAge: 0 }] })
  expect((await c.eva.runs.list({ status: "waiting" })).items).toMatchObject([{ seq: queued.seq }])
})

test("turns that wait for workflows go on after a reload, a join and a kill, and nobody is asked", async () => {
  await using postgres = await startPostgres()
  const database = await postgres.database()
  const project = new Project({
    "workflows/fulfil.ts": `import { defineWorkflow } from "evabus"
      export default defineWorkflow({ run: async (_, ctx) => (await ctx.waitFor("shipped", "/shipped")).payload })`,
    "agents/shop/instructions.md": "Order it.",
    "agents/shop/agent.ts": `import { defineAgent, scriptedModel } from "evabus"
      export default defineAgent({ on: "/go", model: scriptedModel([{ toolCalls: [{ name: "order", input: {} }] }, { text: "done" }]) })`,
    "agents/shop/tools/order.ts": `import { defineTool } from "evabus"
      export default defineTool({
        description: "Orders.",
        execute: async (input, ctx) => 2 * (await ctx.invoke({ target: { agent: "fulfil" }, input })),
      })`,
  })
  const facts = ({ eva }: Node, type: string) =>
    Array.fromAsync(eva.events({ pattern: `/eva/session/shop/${type}`, follow: false }), ({ payload }) => payload)
  const each = (topic: string) => range(RUNS).map((n) => ({ topic, key: `k${n}`, payload: n }))

  const a = await launch(project, "a", database)
  await a.eva.publish(each("/go"))
  await expect.poll(() => facts(a, "tool.waiting"), PATIENTLY).toHaveLength(RUNS)
  await a.eva.reload()
  await a.eva.publish(each("/shipped").slice(-4))
  await expect.poll(() => facts(a, "turn.completed"), PATIENTLY).toHaveLength(4)
  const b = await launch(project, "b", database)
  await expect
    .poll(async () => (await b.eva.status()).nodes?.map(({ partitions }) => partitions.length > 0), PATIENTLY)
    .toEqual([true, true])
  await b.eva.publish(each("/shipped").slice(RUNS / 2, -4))
  await expect.poll(() => facts(b, "turn.completed"), PATIENTLY).toHaveLength(RUNS / 2)
  a.child.kill("SIGKILL")
  await b.eva.publish(each("/shipped").slice(0, RUNS / 2))
  await expect.poll(() => facts(b, "turn.completed"), PATIENTLY).toHaveLength(RUNS)
  expect(await facts(b, "action.result")).toEqual(
    expect.arrayContaining(range(RUNS).map((n) => expect.objectContaining({ output: 2 * n }))),
  )
  expect((await b.eva.runs.list()).items).toHaveLength(RUNS)
})
