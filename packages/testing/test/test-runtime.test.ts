import { mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import {
  always,
  defineActor,
  defineAgent,
  defineHook,
  defineSchedule,
  defineTool,
  scriptedModel,
} from "@evabus/runtime"
import { createTestRuntime } from "@evabus/testing"
import * as Effect from "effect/Effect"
import { expect, onTestFinished, test } from "vitest"

const reminder = defineActor({
  on: "/signed-up",
  handle: (_, ctx) => ctx.timer.set("remind", "3 days"),
  onTimer: (_, ctx) => ctx.emit("/reminded"),
})

const refunds = defineAgent({
  model: scriptedModel([{ toolCalls: [{ name: "refund" }] }, "Done."]),
  tools: {
    refund: defineTool({
      description: "Refunds.",
      approval: always(),
      execute: (_, ctx) => ctx.services["refunds"].push(1),
    }),
  },
})

test("timers and schedules fire at their virtual time, across a crash", async () => {
  const schedules = { daily: defineSchedule({ cron: "0 9 * * *", timeZone: "UTC", topic: "/morning" }) }
  await using eva = await createTestRuntime({ actors: { reminder }, schedules, now: "2031-05-01T00:00:00Z" })
  await eva.publish({ topic: "/signed-up" })
  await eva.advance("2 days")
  await eva.crash()
  await expect(eva.publish({ topic: "/signed-up" })).rejects.toThrow("crashed")
  await eva.restart()
  expect(await eva.published("/reminded")).toEqual([])
  await eva.advance("2 days")
  expect(await eva.published("/reminded")).toMatchObject([{ time: Date.parse("2031-05-04T00:00:00Z") }])
  expect(await eva.published("/morning")).toHaveLength(4)
  await eva.verify()
})

test("settle waits for real work, and not for the virtual clock or an invoke that waits for it", async () => {
  const actors = {
    real: defineActor({ on: "/go", handle: (_, ctx) => sleep(30).then(() => ctx.emit("/real")) }),
    sleeper: defineActor({ handle: () => Effect.sleep("1 minute") }),
    caller: defineActor({
      on: "/go",
      handle: (_, ctx) => ctx.invoke({ target: { agent: "sleeper" } }).then(() => ctx.emit("/woke")),
    }),
  }
  // With this much patience, a wait that was mistaken for a real one would time the test out.
  await using eva = await createTestRuntime({ actors, patience: "1 hour" })
  await eva.publish({ topic: "/go" })
  await eva.settle()
  expect([(await eva.published("/real")).length, (await eva.published("/woke")).length]).toEqual([1, 0])
  await eva.advance("1 minute")
  expect(await eva.published("/woke")).toHaveLength(1)
})

test("a handler that hangs meets its timeout, and until lets its retries pass", async () => {
  const stuck = defineActor({ timeout: "1 minute", retry: { attempts: 2 }, handle: () => new Promise(() => {}) })
  await using eva = await createTestRuntime({ actors: { stuck }, patience: 20 })
  expect(await eva.until(eva.invoke({ target: { agent: "stuck" } }))).toMatchObject({ status: "timeout" })
  expect(await eva.dead("stuck")).toMatchObject([{ attempts: 2 }])
  await expect(eva.until(new Promise(() => {}))).rejects.toThrow("will not end")
})

test("code that was running at a crash reaches no service again", async () => {
  const gate = Promise.withResolvers<void>()
  const late = defineActor({
    on: "/go",
    async handle(_, { services }) {
      await gate.promise
      services["count"]++
      await services["mail"].sent.push("hello")
    },
  })
  const services = { count: 0, mail: Object.freeze({ sent: new Array<string>() }) }
  await using eva = await createTestRuntime({ actors: { late }, services, patience: 1 })
  await eva.publish({ topic: "/go" })
  await eva.settle()
  await eva.crash()
  gate.resolve()
  await eva.restart()
  await eva.settle()
  expect(services).toEqual({ count: 1, mail: { sent: ["hello"] } })
})

test("an approval is answered after a restart, through a session from before it", async () => {
  await using eva = await createTestRuntime({ agents: { refunds }, services: { refunds: [] } })
  const session = await eva.sessions.create()
  expect(await session.send("Refund me.")).toMatchObject({ stopReason: "parked" })
  await eva.crash()
  await eva.restart()
  await expect(eva.approve({ tool: "other" })).rejects.toThrow("No approval waits")
  await eva.approve({ tool: "refund" })
  expect(eva.services.refunds).toEqual([1])
  expect((await session.state()).status).toBe("idle")
  await eva.verify()
})

test("settle waits for a hook that does real work", async () => {
  const audit = defineHook({
    on: "turn.completed",
    emits: "/audited",
    handle: (_, ctx) => sleep(30).then(() => ctx.emit("/audited")),
  })
  await using eva = await createTestRuntime({
    agents: { echo: defineAgent({ model: "scripted/echo", hooks: { audit } }) },
  })
  await eva.sessions.create({ message: "Hi" })
  await eva.settle()
  expect(await eva.published("/audited")).toHaveLength(1)
})

test("a seed decides every ID", async () => {
  const play = async (seed: number): Promise<string> => {
    await using eva = await createTestRuntime({ agents: { refunds }, seed })
    await eva.sessions.create({ message: "Refund me." })
    await eva.deny()
    return JSON.stringify(await eva.published())
  }
  expect(await play(7)).toBe(await play(7))
  expect(await play(7)).not.toBe(await play(8))
})

test("a project's folder runs with fakes over its services, and nothing is written into it", async () => {
  const dir = mkdtempSync(join(tmpdir(), "eva-kit-"))
  onTestFinished(() => rmSync(dir, { recursive: true }))
  mkdirSync(join(dir, "actors"))
  writeFileSync(join(dir, "services.ts"), `export default { greet: () => "real", name: "Ada" }`)
  const source = `export default defineActor({ handle: (_, { services }) => services.greet() + services.name })`
  writeFileSync(join(dir, "actors/hello.ts"), `import { defineActor } from "evabus"\n${source}`)
  await using eva = await createTestRuntime({ dir, services: { greet: () => "fake " } })
  expect(await eva.invoke({ target: { agent: "hello" } })).toMatchObject({ output: "fake Ada" })
  expect(readdirSync(dir).toSorted()).toEqual(["actors", "services.ts"])
})

test("a slip in the options is named", async () => {
  // @ts-expect-error -- the slip
  await expect(createTestRuntime({ actor: {} })).rejects.toThrow('Did you mean "actors"')
  await expect(createTestRuntime({ agents: { refunds }, tools: { refnud() {} } })).rejects.toThrow(
    'Did you mean "refund"',
  )
  await expect(createTestRuntime({ now: "soon" })).rejects.toThrow("now must be a date")
})

test("an agent whose model searches the web has web_search in a test too", async () => {
  const model = { ...scriptedModel(({ tools }) => tools.map(({ name }) => name).join()), searchesWeb: true }
  const scout = defineAgent({ model, policy: { tools: { web_search: "allow" } } })
  await using eva = await createTestRuntime({ agents: { scout } })
  const session = await eva.sessions.create()
  expect((await session.send("What can you do?")).text).toContain("web_search")
})
