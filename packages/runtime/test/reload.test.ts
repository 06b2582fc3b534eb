import { createClient } from "@evabus/client"
import { mkdirSync, rmSync, writeFileSync } from "node:fs"
import { dirname, join } from "node:path"
import { expect, onTestFinished, test, vi } from "vitest"
import { createRuntime, type Event, holdStore, type Runtime } from "../src/index.ts"
import { dead, folder, start } from "./helpers.ts"

const retryStorage = { timeout: 20_000, interval: 10 }

type Files = Record<string, string | null>

const define = (what: string, options: string): string =>
  `import * as eva from "evabus"\nimport { version } from "/lib"\nexport default eva.define${what}(${options})`
const version = (number: number): Files => ({ "lib/version.ts": `export const version = ${number}` })

/** A running project. Its code can wait at `ctx.services.gate(name)` until the test opens that gate. */
const project = async (files: Files) => {
  const dir = folder()
  const write = (changes: Files): void => {
    for (const [name, text] of Object.entries(changes)) {
      const path = join(dir, name)
      mkdirSync(dirname(path), { recursive: true })
      if (text === null) rmSync(path)
      else writeFileSync(path, text.replace('"/lib"', JSON.stringify(join(dir, "lib/version.ts"))))
    }
  }
  const reached: Array<string> = []
  const gates = new Map<string, PromiseWithResolvers<void>>()
  const gateOf = (name: string) => gates.get(name) ?? gates.set(name, Promise.withResolvers()).get(name)!
  const services = {
    gate: (name: string) => (reached.push(name), gateOf(name).promise),
    note: reached.push.bind(reached),
  }
  const open = async (): Promise<Runtime> => {
    const eva = await createRuntime({ dir, services, logLevel: "none" })
    onTestFinished(() => (gates.forEach(({ resolve }) => resolve()), eva.close()))
    return eva
  }
  write({ ...version(1), ...files })
  const eva = await open()
  return {
    dir,
    eva,
    open,
    reached,
    reload: (changes: Files = {}) => (write(changes), eva.reload()),
    release: (name: string) => gateOf(name).resolve(),
    at: (name: string) => expect.poll(() => reached, retryStorage).toContain(name),
  }
}

const stored = (eva: Runtime, pattern: string): Promise<Array<Event>> =>
  Array.fromAsync(eva.events({ pattern, follow: false }))
const expectOut = (eva: Runtime, payloads: Array<unknown>) =>
  expect.poll(async () => (await stored(eva, "/out")).map(({ payload }) => payload), retryStorage).toEqual(payloads)

const echo = (options = `on: "/in"`): string =>
  define(
    "Actor",
    `{ ${options}, async handle({ payload }, ctx) {
      if (payload === "slow") await ctx.services.gate("slow")
      ctx.emit("/out", payload + " v" + version)
    } }`,
  )

test("new work gets the new helper at once, while a running handler and its key finish in order", async () => {
  const { eva, reload, at, release } = await project({ "actors/echo.ts": echo() })
  await eva.publish(["slow", "behind"].map((payload) => ({ topic: "/in", key: "a", payload })))
  await at("slow")
  expect(await reload(version(2))).toEqual({ generationId: "g2", added: [], removed: [] })
  await eva.publish({ topic: "/in", key: "b", payload: "other" })
  await expectOut(eva, ["other v2"])
  release("slow")
  await expectOut(eva, ["other v2", "slow v1", "behind v2"])
})

test("a bad candidate shows its problems and changes nothing, not even the environment", async () => {
  const { eva, reload } = await project({ "actors/echo.ts": echo(), ".env": "RELOAD_TEST=old" })
  const bad = { ...version(2), "actors/bad.ts": echo(`on: "in"`), ".env": "RELOAD_TEST=new" }
  await expect(reload(bad)).rejects.toThrow(/actors\/bad\.ts:3/u)
  expect(process.env["RELOAD_TEST"]).toBe("old")
  await eva.publish({ topic: "/in", payload: "still" })
  await expectOut(eva, ["still v1"])
  expect(await reload({ "actors/bad.ts": null })).toMatchObject({ generationId: "g2" })
  expect(process.env["RELOAD_TEST"]).toBe("new")
  await expect((await start()).reload()).rejects.toMatchObject({ kind: "unsupported" })
})

test("a handler's event has the generation that a stream shows", async () => {
  const { eva, reload } = await project({ "actors/a.ts": define("Actor", `{ handle: (event) => event.generationId }`) })
  const ask = () => eva.invoke({ target: { agent: "a" }, input: null })
  expect(await ask()).toMatchObject({ output: "g1" })
  await reload()
  expect(await ask()).toMatchObject({ output: "g2" })
})

test("so does a worker's lease, and the event that a tool is given", async () => {
  const { eva, reload } = await project({
    "eva.yaml": "workers: { jobs: { on: /in } }",
    "agent/agent.ts": define(
      "Agent",
      `{ on: "/in", emits: "/out", model: eva.scriptedModel(({ toolResults }) => toolResults[0] ? "Done." : { toolCalls: [{ name: "tell" }] }) }`,
    ),
    "agent/tools/tell.ts": define(
      "Tool",
      `{ description: "Tells.", execute: (_, ctx) => ctx.emit("/out", ctx.event.generationId) }`,
    ),
  })
  await eva.publish({ topic: "/in", key: "a" })
  await expectOut(eva, ["g1"])
  await reload()
  await eva.publish({ topic: "/in", key: "b" })
  await expectOut(eva, ["g1", "g2"])
  const leases = await eva.pull("jobs", { max: 2, waitMs: 20_000 })
  expect(leases.map(({ event }) => event.generationId)).toEqual(["g1", "g2"])
})

test("events keep their generation over a restart", async () => {
  const { eva, reload, open } = await project({})
  await eva.publish({ topic: "/in" })
  await reload()
  await reload()
  await eva.publish({ topic: "/in" })
  await eva.close()
  const again = await open()
  await again.publish({ topic: "/in" })
  expect((await stored(again, "/in")).map(({ generationId }) => generationId)).toEqual(["g1", "g3", "g4"])
})

test("an added actor and a changed pattern apply from the reload on", async () => {
  const { eva, reload } = await project({})
  await eva.publish({ topic: "/in", payload: "early" })
  expect(await reload({ "actors/echo.ts": echo() })).toMatchObject({ added: ["echo"] })
  await eva.publish([
    { topic: "/in", payload: "first" },
    { topic: "/new", payload: "unheard" },
  ])
  await expectOut(eva, ["first v1"])
  await reload({ "actors/echo.ts": echo(`on: "/new"`) })
  await eva.publish([
    { topic: "/in", payload: "unheard" },
    { topic: "/new", payload: "second" },
  ])
  await expectOut(eva, ["first v1", "second v1"])
  await reload({ "actors/late.ts": echo(`on: "/in", from: "start"`) })
  await expectOut(eva, ["first v1", "second v1", "early v1", "first v1", "unheard v1"])
})

test("an actor that is removed and put back under a running handler loses and repeats nothing", async () => {
  const { eva, reload, at, release, reached } = await project({ "actors/echo.ts": echo() })
  await eva.publish(["slow", "queued"].map((payload) => ({ topic: "/in", payload })))
  await at("slow")
  expect(await reload({ "actors/echo.ts": null })).toMatchObject({ removed: ["echo"] })
  await eva.publish({ topic: "/in", payload: "meanwhile" })
  expect((await eva.status()).subscriptions).toMatchObject([{ name: "echo", state: "orphaned", backlog: 3 }])
  await reload({ ...version(2), "actors/echo.ts": echo() })
  release("slow")
  await expectOut(eva, ["slow v1", "queued v2", "meanwhile v2"])
  expect(reached).toEqual(["slow"])
})

test("services close when the last handler of their generation ends, and not before", async () => {
  const services = `import { version } from "/lib"
    export default { [Symbol.asyncDispose]: async () => void (process.env.RELOAD_CLOSED += version) }`
  process.env["RELOAD_CLOSED"] = ""
  const { eva, reload, at, release } = await project({ "actors/echo.ts": echo(), "services.ts": services })
  await eva.publish({ topic: "/in", payload: "slow" })
  await at("slow")
  await reload(version(2))
  await reload(version(3))
  await expect.poll(() => process.env["RELOAD_CLOSED"], retryStorage).toBe("2")
  release("slow")
  await expect.poll(() => process.env["RELOAD_CLOSED"], retryStorage).toBe("21")
  await eva.close()
  expect(process.env["RELOAD_CLOSED"]).toBe("213")
})

test("a project that loads after its reload has timed out closes its services, and leaves no variable", async () => {
  const { reload } = await project({})
  const [begun, loaded, closed] = [Promise.withResolvers(), Promise.withResolvers<void>(), vi.fn<() => void>()]
  vi.stubGlobal("slowLoad", { wait: () => (begun.resolve(null), loaded.promise), closed })
  const timers = vi.spyOn(globalThis, "setTimeout")
  onTestFinished(() => (timers.mockRestore(), void vi.unstubAllGlobals()))
  const failure = reload({
    ".env": "RELOAD_LATE=1",
    "services.ts": "await slowLoad.wait()\nexport default { [Symbol.dispose]: slowLoad.closed }",
  }).catch((error: unknown) => error)
  expect(await Promise.race([begun.promise, failure])).toBeNull()
  for (const [ring] of timers.mock.calls.filter(([, millis]) => millis === 60_000)) ring()
  expect(await failure).toMatchObject({ kind: "timeout" })
  loaded.resolve()
  await expect.poll(() => closed, retryStorage).toHaveBeenCalledOnce()
  expect(process.env["RELOAD_LATE"]).toBeUndefined()
})

test("a start that fails closes the services that it loaded, once", async () => {
  const services = `export default { [Symbol.dispose]: () => void (process.env.RELOAD_CLOSED += "x") }`
  const { dir, open } = await project({ "services.ts": services })
  process.env["RELOAD_CLOSED"] = ""
  await expect(open()).rejects.toMatchObject({ kind: "conflict" })
  await expect(createRuntime({ dir, cluster: "node:1" })).rejects.toMatchObject({ kind: "invalid_argument" })
  expect(process.env["RELOAD_CLOSED"]).toBe("xx")
})

test("a secret that a reload replaces stays hidden in the error of a handler that still runs", async () => {
  const { eva, reload, at, release } = await project({
    "services.ts": `import { version } from "/lib"\nexport default { apiKey: "rotated-" + version }`,
    "actors/leak.ts": define(
      "Actor",
      `{ on: "/in", async handle(_, { services }) {
        await services.gate("slow")
        throw new eva.EvaError({ kind: "conflict", message: "Refused " + services.apiKey })
      } }`,
    ),
  })
  await reload(version(2))
  await eva.publish({ topic: "/in" })
  await at("slow")
  await reload(version(3))
  release("slow")
  expect(await dead(eva)).toMatchObject([{ error: { message: "Refused [redacted]" } }])
})

test("streams, waiting invocations, pulls, leases and timers outlive a reload, and routes follow it", async () => {
  const { eva, reload, at, release } = await project({
    "eva.yaml": "workers: { jobs: { on: /jobs } }",
    "actors/slow.ts": define("Actor", `{ handle: (_, ctx) => ctx.services.gate("slow").then(() => version) }`),
    "actors/alarm.ts": define(
      "Actor",
      `{ handle: (_, ctx) => ctx.timer.set("ring", "1 second"), onTimer: (_, ctx) => ctx.emit("/out", version) }`,
    ),
    "channels/web.ts": define(
      "Channel",
      `{ auth: eva.none(), routes: [eva.GET("/version", () => new Response(String(version)))] }`,
    ),
  })
  const { url, token } = await eva.listen({ port: 0 })
  const client = createClient({ url, token, retryFor: 0 })
  onTestFinished(() => client.close())
  const stream = (
    await fetch(`${url}/v1/events?pattern=/after&after=0`, { headers: { authorization: `Bearer ${token}` } })
  ).body!.getReader()
  await client.publish({ topic: "/jobs", key: "first" })
  const [lease] = await client.pull("jobs", { waitMs: 20_000 })
  const pull = eva.pull("jobs", { waitMs: 20_000 })
  const answer = client.invoke({ target: { agent: "slow" } })
  await at("slow")
  await eva.invoke({ target: { agent: "alarm" } })

  await reload(version(2))
  expect(await client.reload()).toMatchObject({ generationId: "g3" })
  release("slow")
  expect(await answer).toMatchObject({ status: "completed", output: 1 })
  await client.ack("jobs", { lease: lease!.lease })
  await client.publish([{ topic: "/jobs", key: "second" }, { topic: "/after" }])
  expect(await pull).toMatchObject([{ event: { key: "second" } }])
  let text = ""
  while (!text.includes("/after")) text += Buffer.from((await stream.read()).value).toString()
  await stream.cancel()
  expect(await (await fetch(`${url}/version`)).text()).toBe("2")
  await expect.poll(() => stored(eva, "/out"), retryStorage).toHaveLength(1)
})

test("schedules come and go with a reload", async () => {
  const { eva, reload } = await project({})
  await reload({ "schedules/tick.ts": define("Schedule", `{ cron: "* * * * * *", topic: "/tick" }`) })
  await expect.poll(() => stored(eva, "/tick"), retryStorage).not.toEqual([])
  await reload({ "schedules/tick.ts": define("Schedule", `{ cron: "* * * * * *", topic: "/tock" }`) })
  const ticks = await stored(eva, "/tick")
  await expect.poll(async () => (await stored(eva, "/tock")).length, retryStorage).toBeGreaterThan(1)
  expect(await stored(eva, "/tick")).toEqual(ticks)
})

const agent = {
  "agent/instructions.md": "Work.",
  "agent/agent.ts": define(
    "Agent",
    `{ model: eva.scriptedModel(({ lastText, toolResults: [result] }) =>
        result ? lastText + " v" + version : { toolCalls: [{ name: "wait", input: { gate: lastText } }] }) }`,
  ),
  "agent/tools/wait.ts": define(
    "Tool",
    `{ description: "Waits.", inputSchema: { type: "object" }, execute: ({ gate }, ctx) => ctx.services.gate(gate) }`,
  ),
}

test("a turn finishes on its own code, and the message queued behind it gets the new", async () => {
  const { eva, reload, at, release, reached } = await project(agent)
  const session = await eva.sessions.create({ agent: "agent" })
  const first = session.send("one")
  await at("one")
  await reload(version(2))
  const second = session.send("two", { turnPolicy: "queue" })
  await expect.poll(() => stored(eva, "/eva/session/agent/user.message"), retryStorage).toHaveLength(2)
  release("one")
  release("two")
  expect([(await first).text, (await second).text]).toEqual(["one v1", "two v2"])
  expect(reached).toEqual(["one", "two"])
})

test("a cancellation reaches a turn that runs on the code from before", async () => {
  const { eva, reload, at } = await project(agent)
  const session = await eva.sessions.create({ agent: "agent" })
  const turn = session.send("stuck")
  await at("stuck")
  await reload(version(2))
  await session.cancel()
  expect(await turn).toMatchObject({ stopReason: "cancelled" })
  expect(await stored(eva, "/eva/session/agent/turn.completed")).toHaveLength(1)
})

test("under load, 100 reloads lose and repeat nothing", async () => {
  const counter = (ordered: boolean): string =>
    define(
      "Actor",
      `{ on: "/in", ordered: ${ordered}, async handle({ payload }, ctx) {
        if (payload % 7 === 0) await new Promise((done) => setTimeout(done, 2))
        ctx.services.note(${ordered ? '"steady "' : '"fickle "'} + payload)
      } }`,
    )
  const fickle = (round: number): string | null =>
    round % 4 === 1 ? null : counter(false).replace("ordered: false", `ordered: ${round % 4 === 3}`)
  const { eva, reload, reached } = await project({ "actors/steady.ts": counter(true), "actors/fickle.ts": fickle(0) })
  let sent = 0
  let isDone = false
  const load = (async () => {
    while (!isDone)
      await eva.publish(Array.from({ length: 10 }, () => ({ topic: "/in", key: `k${sent % 16}`, payload: sent++ })))
  })()
  for (let round = 1; round <= 100; round++) await reload({ ...version(round), "actors/fickle.ts": fickle(round) })
  isDone = true
  await load
  await expect
    .poll(async () => (await eva.status()).subscriptions.map(({ backlog }) => backlog), retryStorage)
    .toEqual([0, 0])

  const all = Array.from({ length: sent }, (_, index) => index)
  const seenBy = (name: string) =>
    reached.filter((line) => line.startsWith(name)).map((line) => Number(line.split(" ")[1]))
  expect(sent).toBeGreaterThan(1000)
  expect(seenBy("fickle").toSorted((a, b) => a - b)).toEqual(all)
  expect(Object.groupBy(seenBy("steady"), (each) => each % 16)).toEqual(Object.groupBy(all, (each) => each % 16))
})

test("a reload that renames an actor in the middle of its first event pauses the new name until the rename", async () => {
  const sum = define(
    "Actor",
    `{ on: "/in", state: 0, from: "start", async handle({ payload }, ctx) {
      await ctx.services.gate("first")
      ctx.state += payload
    } }`,
  )
  const { eva, reload, release, at } = await project({ "actors/billing.ts": sum })
  await eva.publish({ topic: "/in", payload: 1 })
  await at("first")
  expect(await reload({ "actors/billing.ts": null, "actors/invoices.ts": sum })).toMatchObject({
    paused: [{ name: "invoices", renamedFrom: ["billing"] }],
  })
  await eva.publish({ topic: "/in", payload: 10 })
  release("first")
  await eva.admin.renameOrphan("billing", { to: "invoices" })
  await expect.poll(() => eva.state("invoices"), retryStorage).toBe(11)
})

test("a held store reloads, and runs the new code only once it is released", async () => {
  const { eva: before, open, dir } = await project({ "actors/echo.ts": echo() })
  await before.close()
  await holdStore({ data: join(dir, ".eva") })
  const eva = await open()
  await eva.publish({ topic: "/in", payload: "a" })
  await eva.reload()
  expect(await eva.status()).toMatchObject({ held: true, subscriptions: [{ backlog: 1, running: 0 }] })
  await eva.admin.release()
  await expect.poll(() => stored(eva, "/out"), retryStorage).toHaveLength(1)
})

test("a watch follows the view of the newest code, and ends when there is none", async () => {
  const shown = (view: string): Files => ({ "actors/shown.ts": define("Actor", `{ state: 10, handle() {}, ${view} }`) })
  const { eva, reload } = await project(shown("view: (state) => state + version"))
  const values = eva.as({ id: "ann" }).watch("shown")[Symbol.asyncIterator]()
  expect((await values.next()).value).toBe(11)
  await reload(version(2))
  expect((await values.next()).value).toBe(12)
  await reload(shown(""))
  await expect(values.next()).rejects.toMatchObject({ kind: "permission_denied" })
})
