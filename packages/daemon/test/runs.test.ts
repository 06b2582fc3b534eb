import { createClient } from "@evabus/client"
import { defineActor, defineInstrumentation, defineWorkflow, EvaError, type Span } from "@evabus/runtime"
import { expect, onTestFinished, test } from "vitest"
import { asBearer, ask, bodyOf, mcp, serve, token } from "./harness.ts"

const patiently = { timeout: 20_000 }

const workflows = {
  fulfil: defineWorkflow({
    on: "/shop/placed",
    run: async (_, ctx) => (await ctx.waitFor("payment", "/shop/paid", { timeout: "1 day" }))?.payload,
  }),
  broken: defineWorkflow({
    on: "/shop/break",
    retry: { attempts: 1 },
    run() {
      throw new EvaError({ kind: "conflict", message: "No stock.", cause: new Error("inner") })
    },
  }),
  greet: defineWorkflow({ run: (event, ctx) => (ctx.emit("/greeted"), { hello: event.payload }) }),
}

test("the client lists, pages, shows and cancels runs, and the metrics count those that wait", async () => {
  const { url, get } = await serve({ workflows })
  const eva = createClient({ url, token })
  onTestFinished(() => eva.close())
  for (const key of ["a", "b", "c"]) await eva.publish({ topic: "/shop/placed", key })
  await expect.poll(async () => (await eva.runs.list({ status: "waiting" })).items.length, patiently).toBe(3)
  expect(await (await get("/v1/metrics")).text()).toContain('eva_waiting{subscription="fulfil"} 3')
  expect((await eva.runs.get("fulfil:1")).waitingFor).toMatchObject([
    { name: "payment", topic: "/shop/paid", key: "a" },
  ])

  await eva.runs.cancel("fulfil:1")
  await expect.poll(() => eva.runs.get("fulfil:1"), patiently).toMatchObject({ status: "cancelled" })
  await eva.publish({ topic: "/shop/paid", key: "b", payload: 5 })
  await expect.poll(() => eva.runs.get("fulfil:2"), patiently).toMatchObject({ status: "completed", output: 5 })

  const ids: Array<string> = []
  for (let page = await eva.runs.list({ limit: 1 }); ; page = await eva.runs.list({ limit: 1, after: page.next })) {
    ids.push(...page.items.map(({ id }) => id))
    if (page.next === undefined) break
  }
  expect(ids).toEqual(["fulfil:3", "fulfil:2", "fulfil:1"])
  expect((await eva.runs.list({ workflow: "fulfil", key: "b" })).items).toMatchObject([{ id: "fulfil:2" }])

  await expect(eva.runs.get("fulfil:99")).rejects.toMatchObject({ kind: "not_found" })
  await expect(eva.runs.list({ workflow: "fulfill" })).rejects.toThrow('Did you mean "fulfil"?')
  for (const query of ["status=asleep", "after=x", "limit=0"]) expect((await get(`/v1/runs?${query}`)).status).toBe(400)
})

test("a scoped token invokes a workflow that it was granted, and sees no run's end and no stack", async () => {
  const { eva, url } = await serve({ workflows })
  const scope = { publish: ["/shop/**"], read: ["/**"], names: ["broken"] }
  const user = asBearer((await eva.tokens.create({ principal: { id: "uma" }, scope })).token)
  const answer = await bodyOf(ask(url, "POST /v1/invoke", user, { target: { agent: "broken" } }))
  expect(answer.error.message).toBe("No stock.")
  expect((await ask(url, "POST /v1/invoke", user, { target: { agent: "greet" } })).status).toBe(403)
  const { id } = await eva.publish({ topic: "/shop/break" })
  await expect.poll(async () => (await eva.runs.list({ status: "failed" })).items.length, patiently).toBe(2)

  expect((await eva.trace(id)).map(({ topic }) => topic)).toContain("/eva/run/broken/failed")
  expect((await ask(url, "GET /v1/events?follow=false&pattern=/eva/run/**", user)).status).toBe(403)
  expect(JSON.stringify(answer)).not.toContain("inner")
  for (const path of ["events?follow=false&after=0", `trace?id=${id}`, "dead-letters"]) {
    const text = await (await ask(url, `GET /v1/${path}`, user)).text()
    expect(text).toContain("/shop/break")
    expect(text).not.toMatch(/\/eva\/run|inner|runs\.test/u)
  }
})

test("a workflow is an MCP tool, and what it emits is handled in a child of its span", async () => {
  const spans: Array<Span> = []
  const { url } = await serve({
    workflows,
    actors: { hear: defineActor({ on: "/greeted", handle() {} }) },
    mcp: { agents: ["greet"] },
    instrumentation: { all: defineInstrumentation({ onSpan: (span) => spans.push(span) }) },
  })
  const { result } = await mcp(url, asBearer(token), "tools/call", { name: "greet", arguments: { input: "Ada" } })
  expect(JSON.stringify(result)).toContain(`{"hello":"Ada"}`)
  await expect.poll(() => spans.length, patiently).toBe(2)
  const named = (name: string): Span => spans.find((span) => span.name === `process ${name}`)!
  expect(named("hear").parentSpanId).toBe(named("greet").spanId)
})
