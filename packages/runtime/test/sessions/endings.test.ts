import { setImmediate } from "node:timers/promises"
import { expect, test } from "vitest"
import { always, defineAgent, type EvaError, type Runtime, scriptedModel } from "../../src/index.ts"
import { dead, fatal, folder, idle, logged, payloads, range, start, startAt, until } from "../helpers.ts"
import { calling, noting } from "./kit.ts"

const [MINUTE, HOUR] = [60_000, 3_600_000]
const listening = { on: "/in", reply: "/out" }

const statuses = async (eva: Runtime): Promise<Array<string>> =>
  (await eva.sessions.list()).items.map(({ status }) => status).toSorted()

test("a keyless event's session ends with its turn, and retention frees all of it", async () => {
  const eva = await start({ agents: { a: defineAgent({ ...listening, model: "scripted/echo" }) } })
  await eva.publish({ topic: "/in", payload: "card" })
  await eva.invoke({ target: { agent: "a" }, input: "card" })
  await idle(eva)
  expect(await statuses(eva)).toEqual(["completed", "completed"])
  await eva.admin.prune({ rules: [{ maxBytes: 1 }] })
  expect([await logged(eva), await statuses(eva)]).toEqual([[], []])
})

test("a keyed session, a person's session and a fork stay open", async () => {
  const eva = await start({ agents: { a: defineAgent({ ...listening, model: "scripted/echo" }) } })
  await eva.invoke({ target: { topic: "/in" } })
  const fork = await eva.sessions.open((await eva.sessions.list()).items[0]!.sessionId).fork()
  await fork.send("Hello")
  await eva.invoke({ target: { topic: "/in" }, key: "ada" })
  await (await eva.sessions.create()).send("Hello")
  await eva.admin.prune({ rules: [{ maxAge: "1 day" }] })
  await idle(eva)
  expect(await statuses(eva)).toEqual(["completed", "idle", "idle", "idle"])
})

test.each(["retried", "dropped"])("a keyless event's session stays until its dead letter is %s", async (fate) => {
  let isDown = true
  const model = scriptedModel(() => (isDown ? Promise.reject(fatal()) : "Done."))
  const eva = await start({ agents: { a: defineAgent({ ...listening, model }) } })
  await eva.publish({ topic: "/in" })
  const [letter] = await dead(eva)
  const prune = () => eva.admin.prune({ rules: [{ maxAge: "1 day" }] }).then(() => idle(eva))
  await prune()
  expect(await statuses(eva)).toEqual(["idle"])
  isDown = false
  await (fate === "retried" ? eva.retryDeadLetter(letter!.id) : eva.dropDeadLetter(letter!.id).then(prune))
  await expect.poll(() => statuses(eva)).toEqual(["completed"])
})

test("a keyless event's session waits for its subagent in the background, and then ends", async () => {
  const gate = Promise.withResolvers<string>()
  const helper = defineAgent({ description: "Helps", model: scriptedModel(() => gate.promise) })
  const model = scriptedModel([
    { toolCalls: [{ name: "helper", input: { message: "Go", background: true } }] },
    "Begun.",
    "Heard.",
  ])
  const eva = await start({ agents: { a: defineAgent({ ...listening, model, subagents: { helper } }) } })
  await eva.invoke({ target: { topic: "/in" } })
  const root = async () => (await eva.sessions.list({ agent: "a" })).items
  expect(await root()).toMatchObject([{ status: "idle", turns: 1 }])
  gate.resolve("Found.")
  await expect.poll(root).toMatchObject([{ status: "completed", turns: 2 }])
})

test("endAfter ends idle sessions of any kind, counting from their last turn, and spares one that is parked", async () => {
  const tools = { pay: noting([], "pay", { approval: always() }) }
  const agents = {
    a: defineAgent({ ...listening, model: "scripted/echo", endAfter: "1 hour" }),
    asks: defineAgent({ model: calling("pay"), tools, endAfter: "1 hour" }),
    stays: defineAgent({ model: "scripted/echo" }),
  }
  const { eva, advance } = await startAt(0, { agents })
  const open = (agent: string, message?: string) => eva.sessions.create({ agent, message })
  const [unused, used, parked, other] = [
    await open("a"),
    await open("a"),
    await open("asks", "Pay"),
    await open("stays"),
  ]
  const statusesOf = () => Promise.all([unused, used, parked, other].map(async (each) => (await each.summary()).status))
  await eva.invoke({ target: { topic: "/in" }, key: "ada" })
  await advance(50 * MINUTE)
  await used.send("Hello")
  expect(await statusesOf()).toEqual(["idle", "idle", "parked", "idle"])
  await advance(10 * MINUTE)
  await advance(7 * MINUTE)
  expect(await statusesOf()).toEqual(["completed", "idle", "parked", "idle"])
  // Sessions are listed by their last activity, which must differ.
  await advance(1)
  await eva.invoke({ target: { topic: "/in" }, key: "ada" })
  expect((await eva.sessions.list({ key: "ada" })).items).toMatchObject([{ status: "idle" }, { status: "completed" }])
  await advance(HOUR)
  await advance(7 * MINUTE)
  expect(await statusesOf()).toEqual(["completed", "completed", "parked", "idle"])
})

test("a message that is accepted just as endAfter ends its session is answered, and leaves the key to the next session", async () => {
  const model = scriptedModel(({ lastText }) => lastText)
  const agents = { a: defineAgent({ ...listening, model, endAfter: "1 hour" }) }
  const { eva, advance } = await startAt(0, { agents })
  const keys = range(40).map((index) => `k${index}`)
  const invoke = () => Promise.all(keys.map((key) => eva.invoke({ target: { topic: "/in" }, key })))
  await invoke()
  const { items } = await eva.sessions.list()
  await advance(HOUR - 2 * MINUTE)

  // The messages begin once the endings have been asked for, and go on until those are on disk.
  const { head } = await eva.status()
  const expiring = advance(7 * MINUTE)
  for await (const _ of eva.events({ pattern: "/eva/**", after: head })) break
  const sent: Array<PromiseLike<string>> = []
  for (const { sessionId } of items) {
    if (sent.length === items.length - 1) await expiring
    const result = eva.sessions.open(sessionId).send("Late")
    sent.push(
      result.then(
        ({ text }) => text,
        ({ kind }: EvaError) => kind,
      ),
    )
    await setImmediate()
  }
  expect(new Set(await Promise.all(sent))).toEqual(new Set(["Late", "conflict"]))
  const states = await Promise.all(items.map(({ sessionId }) => eva.sessions.open(sessionId).state()))
  const reopened = states.filter(({ expired, turns }) => expired && turns === 2)
  expect(new Set(reopened.map(({ status }) => status))).toEqual(new Set(["idle"]))

  await advance(50 * MINUTE)
  await invoke()
  await advance(20 * MINUTE)
  await advance(1)
  await invoke()
  expect((await eva.sessions.list({ key: reopened[0]!.key! })).items).toMatchObject([
    { status: "idle", turns: 2 },
    { status: "completed" },
  ])
})

test("endAfter ends sessions from before it was set, but not one whose message waits for its paused agent", async () => {
  const data = folder()
  const before = await startAt(0, { data, agents: { a: defineAgent({ model: "scripted/echo" }) } })
  const [old, woken] = [await before.eva.sessions.create(), await before.eva.sessions.create()]
  await before.eva.admin.pause("a")
  await woken.post("Hello")
  await before.eva.close()
  const agents = { a: defineAgent({ model: "scripted/echo", endAfter: "1 hour" }) }
  const { eva, advance } = await startAt(2 * HOUR, { data, agents })
  await advance(MINUTE)
  await eva.admin.resume("a")
  await until(async () => (await eva.sessions.open(old.id).summary()).status === "completed")
  await idle(eva)
  expect(await payloads(eva, "/eva/session/a/turn.completed")).toMatchObject([{ stopReason: "final" }])
  expect(await statuses(eva)).toEqual(["completed", "idle"])
})
