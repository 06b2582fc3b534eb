import { readdirSync, readFileSync } from "node:fs"
import { join } from "node:path"
import { defineHook } from "@evabus/toolbox"
import { expect, test, vi } from "vitest"
import { always, defineActor, defineAgent, defineTool, type Runtime, scriptedModel } from "../../src/index.ts"
import { holders } from "../files.ts"
import { dead, fatal, folder, idle, logged, range, recorder, seeded, start, until } from "../helpers.ts"
import { calling, resting } from "../sessions/kit.ts"

const SECRET = "zebra-4711"

test("deleting a session erases its events, inputs, replies, dead letters, workspace and subagents from the disk", async () => {
  const data = folder()
  const model = scriptedModel(({ toolResults, lastText: text }) => {
    if (text.includes("fail")) throw fatal(`Cannot do ${SECRET}`)
    if (!text.includes(SECRET)) return "Fine."
    if (toolResults.length > 0) return `Done with ${SECRET}`
    const write = { name: "write_file", input: { path: "a.txt", content: SECRET } }
    return { toolCalls: [write, { name: "helper", input: { message: `Look up ${SECRET}` } }] }
  })
  const remember = defineHook({
    on: "user.message",
    state: "",
    handle: (event, ctx) => void (ctx.state += event.data.text),
  })
  const refuse = defineHook({
    on: "user.message",
    onDead: "hold",
    handle: ({ data: { text } }) => (text.includes(SECRET) ? Promise.reject(fatal(text)) : null),
  })
  const helper = defineAgent({ description: "Helps.", model: "scripted/echo" })
  const a = defineAgent({
    model,
    on: "/tickets",
    reply: "/answered",
    retry: { delay: 1 },
    subagents: { helper },
    hooks: { remember, refuse },
  })
  const eva = await start({ data, agents: { a } })
  await eva.invoke({ target: { agent: "a" }, key: "bob", input: "Hello" })
  await eva.invoke({ target: { agent: "a" }, key: `ada ${SECRET}`, input: SECRET })
  const ticket = { topic: "/tickets", key: `ada ${SECRET}`, payload: `fail ${SECRET}`, id: `id-${SECRET}` }
  await eva.publish(ticket)
  await dead(eva, 2)
  const { sessionId } = (await eva.sessions.list({ key: ticket.key })).items[0]!
  expect(holders(data, SECRET)).toContain("a.txt")

  await eva.dropDeadLetter((await eva.deadLetters({ agent: "a:hook:refuse" })).items[0]!.id)
  await dead(eva, 2)
  await eva.dropDeadLetter((await eva.deadLetters({ agent: "a:hook:refuse" })).items[0]!.id)
  expect(await eva.admin.deleteSession(sessionId)).toMatchObject({ sessions: 2, compacted: true })
  expect(JSON.stringify(await logged(eva))).not.toContain(SECRET)
  expect(holders(data, SECRET)).toEqual([])
  await idle(eva)
  expect((await eva.sessions.list()).items).toMatchObject([{ key: "bob" }])
  expect(await logged(eva, "/answered")).toMatchObject([{ key: "bob" }])
  expect(await eva.deadLetters()).toEqual({ items: [] })
  await expect(eva.sessions.open(sessionId).post("Again")).rejects.toMatchObject({ kind: "not_found" })
  expect(await eva.publish(ticket)).toMatchObject({ duplicate: false })
})

test("a result that comes after the deletion is refused", async () => {
  const data = folder()
  const [started, late] = [Promise.withResolvers<void>(), Promise.withResolvers<string>()]
  const slow = defineTool({ description: "Slow.", execute: () => (started.resolve(), late.promise) })
  const eva = await start({ data, agents: { a: defineAgent({ model: calling("slow"), tools: { slow } }) } })
  const session = await eva.sessions.create({ message: "Go" })
  await started.promise
  await eva.admin.deleteSession(session.id)
  late.resolve(SECRET)
  await idle(eva)
  expect(await logged(eva)).toEqual([])
  expect(holders(data, SECRET)).toEqual([])
})

test("deleting a parked session of a paused agent leaves no request, timer or backlog", async () => {
  const risky = defineTool({ description: "Risky.", approval: always(), execute: () => 1 })
  const eva = await start({
    agents: { a: defineAgent({ model: calling("risky"), tools: { risky }, approvals: { timeout: "1 day" } }) },
  })
  const session = await eva.sessions.create({ message: "Go" })
  await resting(session)
  await eva.admin.pause("a")
  await session.post("And more")
  await eva.admin.deleteSession(session.id)
  await idle(eva)
  expect(await eva.approvals.list()).toEqual({ items: [] })
  expect(await eva.status()).toMatchObject({ timers: 0 })
})

test("no deletion leaves a copy of a row that a later deletion misses", async () => {
  const data = folder()
  const chance = seeded(7)
  const eva = await start({ data, agents: { a: defineAgent({ model: "scripted/echo" }) } })
  const mark = (index: number): string => `<secret ${index}>`
  const sessions = await Promise.all(range(40).map(() => eva.sessions.create()))
  for (const _ of range(4))
    await Promise.all(sessions.map((session, index) => session.send(mark(index).repeat(1 + chance() * 60))))
  const doomed = range(40)
    .toSorted(() => chance() - 0.5)
    .slice(0, 30)
  for (const index of doomed) await eva.admin.deleteSession(sessions[index]!.id)
  await eva.close()
  const bytes = Buffer.concat(readdirSync(data).map((name) => readFileSync(join(data, name))))
  expect(range(40).filter((index) => bytes.includes(mark(index)))).toEqual(
    range(40).filter((index) => !doomed.includes(index)),
  )
})

const echo = (options: { reply?: string } = {}) => defineAgent({ model: "scripted/echo", on: "/in", ...options })

const order = { topic: "/in", key: "ada", payload: SECRET }

/** Waits until the agent "a" has answered for the key "ada", and gives that session's ID. */
const answered = async (eva: Runtime): Promise<string> => {
  const find = async () => (await eva.sessions.list({ agent: "a", status: "idle" })).items[0]
  await until(async () => (await find())?.turns === 1)
  return (await find())!.sessionId
}

test("an input that another actor has not handled is erased once it has, after a restart too", async () => {
  const data = folder()
  const seen: Array<unknown> = []
  const billing = defineActor({ on: "/in", handle: ({ payload }) => void seen.push(payload) })
  const options = { data, agents: { a: echo() }, actors: { billing } }
  const before = await start(options)
  await before.admin.pause("billing")
  await before.publish(order)
  const id = await answered(before)
  expect(await before.admin.deleteSession(id)).toMatchObject({ sessions: 1, waiting: 1 })
  expect(await before.sessions.list()).toEqual({ items: [] })
  await expect(before.sessions.open(id).state()).rejects.toMatchObject({ kind: "not_found" })
  expect(await logged(before)).toMatchObject([order])
  await before.close()

  const eva = await start(options)
  await eva.admin.resume("billing")
  await until(async () => (await logged(eva)).length === 0 && holders(data, SECRET).length === 0)
  expect(seen).toEqual([SECRET])
})

test("an input that is another actor's dead letter can still be retried, and is erased after that", async () => {
  let isBroken = true
  const billing = recorder({}, () => isBroken && Promise.reject(fatal()))
  const eva = await start({ agents: { a: echo() }, actors: { billing } })
  await eva.publish(order)
  const [letter] = await dead(eva)
  await eva.admin.deleteSession(await answered(eva))
  isBroken = false
  await eva.retryDeadLetter(letter!.id)
  await until(async () => (await logged(eva)).length === 0)
  expect(await eva.state("billing", "ada")).toEqual([SECRET])
})

test("an input that another agent has not answered is kept for its turn", async () => {
  const eva = await start({ agents: { a: echo(), b: echo({ reply: "/out" }) } })
  await eva.admin.pause("b")
  await eva.publish(order)
  await eva.admin.deleteSession(await answered(eva))
  await eva.admin.resume("b")
  await until(async () => (await logged(eva, "/in")).length === 0)
  expect(JSON.stringify(await logged(eva, "/out"))).toContain(SECRET)
})

test.each([false, true])(
  "a hook that is behind gets all its events with its state, and the session stays gone (agent paused: %s)",
  async (isPaused) => {
    const data = folder()
    const gate = Promise.withResolvers<void>()
    const seen: Array<string> = []
    const audit = defineHook({
      on: ["user.message", "session.completed"],
      state: "",
      async handle(event, ctx) {
        if (ctx.state !== "") await gate.promise
        seen.push((ctx.state += event.type === "user.message" ? event.data.text : "."))
      },
    })
    const answer = vi.fn<() => string>(() => "Fine.")
    const model = scriptedModel(answer)
    const eva = await start({ data, agents: { a: defineAgent({ model, hooks: { audit } }) } })
    const session = await eva.sessions.create()
    await session.send(SECRET)
    if (isPaused) await eva.admin.pause("a")
    await (isPaused ? session.post("!") : session.send("!"))
    const calls = answer.mock.calls.length
    expect((await eva.admin.deleteSession(session.id)).waiting).toBeGreaterThan(0)
    await eva.admin.resume("a")
    await until(async () =>
      (await eva.status()).subscriptions.every(({ name, backlog }) => name.includes("hook") || backlog === 0),
    )
    expect(await eva.sessions.list()).toEqual({ items: [] })
    await expect(session.post("Again")).rejects.toMatchObject({ kind: "not_found" })

    gate.resolve()
    await until(async () => (await logged(eva)).length === 0 && holders(data, SECRET).length === 0)
    expect(seen).toEqual([SECRET, `${SECRET}!`, `${SECRET}!.`])
    expect(answer).toHaveBeenCalledTimes(calls)
    expect(await eva.deadLetters()).toEqual({ items: [] })
  },
)

test("an actor that is retried after the deletion gets the agent's answer, and does not ask again", async () => {
  let isBroken = true
  const answer = vi.fn<() => string>(() => "Fine.")
  const model = scriptedModel(answer)
  const caller = defineActor({
    on: "/go",
    async handle(_, ctx) {
      await ctx.invoke({ target: { agent: "a" }, key: "ada", input: SECRET })
      if (isBroken) throw fatal()
    },
  })
  const eva = await start({ agents: { a: defineAgent({ model }) }, actors: { caller } })
  await eva.publish({ topic: "/go" })
  const [letter] = await dead(eva)
  await eva.admin.deleteSession(await answered(eva))
  isBroken = false
  await eva.retryDeadLetter(letter!.id)
  await until(async () => !JSON.stringify(await logged(eva)).includes(SECRET))
  expect(answer).toHaveBeenCalledTimes(1)
})
