import { instanceKey } from "@evabus/core"
import { checkLog } from "@evabus/testing"
import { expect, test } from "vitest"
import { defineActor, defineWorkflow, type Runtime } from "../src/index.ts"
import { dead, fatal, folder, idle, logged, recorder, start, until } from "./helpers.ts"

const [acme, globex] = [{ tenant: "acme" }, { tenant: "globex" }]

const seen = async (eva: Runtime, pattern: string): Promise<Array<unknown>> =>
  (await logged(eva, pattern)).map(({ tenant, key, payload }) => [tenant, key, payload])

test("one key is a different instance in each tenant, and no key can pass for a tenant's", async () => {
  const eva = await start({ actors: { own: recorder(), all: recorder({ tenants: "shared" }) } })
  const imitation = instanceKey("acme", "k")
  await eva.publish([
    { topic: "/in/a", key: "k", payload: 1, ...acme },
    { topic: "/in/a", key: "k", payload: 2, ...globex },
    { topic: "/in/a", key: "k", payload: 3 },
    { topic: "/in/a", key: imitation, payload: 4 },
    { topic: "/in/a", payload: 5, ...acme },
  ])
  await idle(eva)
  expect(await eva.state("own", "k", acme)).toEqual([1])
  expect(await eva.state("own", "k", globex)).toEqual([2])
  expect(await eva.state("own", "k")).toEqual([3])
  expect(await eva.state("own", imitation)).toEqual([4])
  expect(await eva.state("all", "k")).toEqual([1, 2, 3])
  expect(await eva.state("all", "k", acme)).toEqual([1, 2, 3])
  expect((await eva.inspect.instances("own", acme)).items).toEqual([
    { key: "", ...acme, state: [5] },
    { key: "k", ...acme, state: [1] },
  ])
  expect((await eva.inspect.history(globex)).items.map(({ payload }) => payload)).toEqual([2])
})

test.each(["", "a\nb", "x".repeat(129), 7, null])("the tenant %j is refused", async (tenant) => {
  const eva = await start()
  await expect(eva.publish({ topic: "/in/a", tenant: tenant as string })).rejects.toMatchObject({
    kind: "invalid_argument",
  })
})

test("emits, timers, invocations and dead letters inherit the tenant", async () => {
  const eva = await start({
    actors: {
      first: defineActor({
        on: "/in",
        async handle(_, ctx) {
          ctx.emit("/out/now", await ctx.invoke({ target: { agent: "second" } }))
          ctx.emit("/out/later", ctx.tenant, { delay: 1 })
          ctx.timer.set("again", 20)
        },
        onTimer(_, ctx) {
          throw fatal(`${ctx.tenant} ${ctx.key}`)
        },
      }),
      second: defineActor({ handle: (_, ctx) => `${ctx.tenant} ${ctx.key}` }),
    },
  })
  await eva.publish([acme, globex].map((each) => ({ topic: "/in", key: "k", ...each })))
  await dead(eva, 2)
  for (const { tenant } of [acme, globex]) {
    const events = await Array.fromAsync(eva.events({ tenant, follow: false }))
    expect(events.map(({ topic, key }) => `${topic} ${key}`).toSorted()).toEqual(
      ["/eva/dead/first", "/eva/invoke/second", "/eva/reply", "/eva/timer/again", "/in", "/out/later", "/out/now"].map(
        (topic) => `${topic} k`,
      ),
    )
    expect(events.find(({ topic }) => topic === "/out/now")?.payload).toBe(`${tenant} k`)
    expect((await eva.deadLetters({ tenant })).items.map(({ error }) => error.message)).toEqual([`${tenant} k`])
  }
  expect((await eva.deadLetters({ tenant: "ACME" })).items).toEqual([])
  expect(checkLog(await logged(eva))).toEqual([])
})

test("code can name another tenant or none, and an answer comes back to the caller's", async () => {
  const eva = await start({
    actors: {
      first: defineActor({
        on: "/in",
        async handle(_, ctx) {
          ctx.emit("/out/other", 1, globex)
          ctx.emit("/out/none", 2, { tenant: null })
          await ctx.invoke({ target: { agent: "second" }, replyTo: "/answer", ...globex })
        },
      }),
      second: defineActor({ handle: (_, ctx) => ctx.tenant }),
    },
  })
  await eva.publish({ topic: "/in", key: "k", ...acme })
  await idle(eva)
  expect(await seen(eva, "/out/*")).toEqual([
    ["globex", "k", 1],
    [undefined, "k", 2],
  ])
  expect(await seen(eva, "/answer")).toEqual([["acme", "k", expect.objectContaining({ output: "globex" })]])
})

test("what follows from a shared batch of several tenants belongs to none of them", async () => {
  const options = { on: "/in", tenants: "shared", batch: { size: 2, wait: "1 hour" } } as const
  const eva = await start({
    actors: { actor: defineActor({ ...options, handleBatch: (_, ctx) => ctx.emit("/out/actor", ctx.tenant) }) },
    workflows: { flow: defineWorkflow({ ...options, runBatch: (_, ctx) => ctx.emit("/out/flow", ctx.tenant) }) },
  })
  await eva.publish([acme, acme, acme, globex].map((each) => ({ topic: "/in", key: "k", ...each })))
  await until(async () => (await logged(eva, "/out/*")).length === 4)
  for (const topic of ["/out/actor", "/out/flow"])
    expect(await seen(eva, topic)).toEqual([
      ["acme", "k", "acme"],
      [undefined, "k", null],
    ])
  expect(checkLog(await logged(eva))).toEqual([])
})

test("each tenant has its own event IDs, request IDs and traces", async () => {
  const eva = await start({
    actors: { echo: defineActor({ on: "/in", handle: (_, ctx) => (ctx.emit("/out", ctx.tenant), ctx.tenant) }) },
  })
  const send = (each: object) => eva.publish({ topic: "/in", id: "same", ...each })
  const receipts = [await send(acme), await send(globex), await send({}), await send(acme)]
  expect(receipts.map(({ duplicate }) => duplicate)).toEqual([false, false, false, true])
  await idle(eva)
  for (const { tenant } of [acme, globex, { tenant: undefined }]) {
    expect((await eva.trace("same", { tenant })).map((event) => event.tenant)).toEqual([tenant, tenant])
    const response = await eva.invoke({ target: { agent: "echo" }, requestId: "same", tenant })
    expect(response).toMatchObject({ output: tenant ?? null })
    expect(await eva.cancel("same", { tenant })).toEqual(response)
  }
})

test.each([undefined, null])("a run that waits for the key %s takes only its own tenant's event", async (key) => {
  const order = defineWorkflow({
    on: "/placed",
    overlap: "skip",
    run: async (_, ctx) => [ctx.tenant ?? null, ctx.key, (await ctx.waitFor("paid", "/paid", { key })).payload],
  })
  const first = { data: folder(), workflows: { order } }
  let eva = await start(first)
  await eva.publish({ topic: "/placed", key: "k", ...acme })
  await eva.publish([
    { topic: "/paid", key: "k", payload: "early", tenant: "other" },
    { topic: "/placed", key: "k", ...globex },
    { topic: "/placed", key: "k" },
  ])
  await until(async () => (await eva.runs.list({ status: "waiting" })).items.length === 3)
  expect((await eva.runs.list(globex)).items).toMatchObject([{ key: "k", ...globex }])
  await eva.publish({ topic: "/paid", key: "k", payload: "g", ...globex })
  await until(async () => (await eva.runs.list({ status: "completed" })).items.length === 1)
  await eva.close()
  eva = await start(first)
  await eva.publish([
    { topic: "/paid", key: "k", payload: "again", ...globex },
    { topic: "/paid", key: "k", payload: "a", ...acme },
    { topic: "/paid", key: "k", payload: "none" },
  ])
  await until(async () => (await eva.runs.list({ status: "completed" })).items.length === 3)
  const outputOf = async (query: object) =>
    Promise.all((await eva.runs.list(query)).items.map(async ({ id }) => (await eva.runs.get(id)).output))
  expect(await outputOf(acme)).toEqual([["acme", "k", "a"]])
  expect(await outputOf({ key: "k", ...globex })).toEqual([["globex", "k", "g"]])
  expect(await outputOf({ key: "k" })).toEqual([[null, "k", "none"]])
  expect(checkLog(await logged(eva))).toEqual([])
})

test("the check of a log finds an event that left its tenant by itself", async () => {
  const eva = await start({ actors: { bad: recorder({}, () => Promise.reject(fatal())) } })
  await eva.publish({ topic: "/in/a", ...acme })
  await dead(eva)
  const moved = (await logged(eva)).map((event) => (event.seq === 2 ? { ...event, ...globex } : event))
  expect(checkLog(moved)).toEqual([
    { rule: "tenants are apart", message: '#2 has the tenant "globex", and its cause #1 has the tenant "acme".' },
  ])
})
