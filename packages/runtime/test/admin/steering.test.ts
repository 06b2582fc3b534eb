import { expect, test } from "vitest"
import { defineActor, defineAgent, type Json, type Runtime } from "../../src/index.ts"
import { dead, fatal, folder, idle, payloads, range, recorder, start, startAt, until } from "../helpers.ts"

const send = (eva: Runtime, ...payloads: Array<Json>): Promise<unknown> =>
  eva.publish(payloads.map((payload) => ({ topic: "/in/x", payload })))

const statusOf = async (eva: Runtime, name: string) =>
  (await eva.status()).subscriptions.find((each) => each.name === name)

test("a paused actor stays paused over a restart, delays nobody, and resumes in order", async () => {
  const options = { data: folder(), actors: { a: recorder(), b: recorder() } }
  const first = await start(options)
  await first.admin.pause("a")
  await send(first, ...range(1500))
  await first.close()
  const eva = await start(options)
  await until(async () => (await statusOf(eva, "b"))?.backlog === 0)
  expect(await statusOf(eva, "a")).toMatchObject({ state: "paused", backlog: 1500 })
  await eva.admin.resume("a")
  await idle(eva)
  expect(await eva.state("a")).toEqual(range(1500))
  await expect(eva.admin.pause("c")).rejects.toMatchObject({ kind: "not_found" })
})

test("a paused agent starts no turn", async () => {
  const eva = await start({ agents: { a: defineAgent({ model: "scripted/echo" }) } })
  await eva.admin.pause("a")
  const session = await eva.sessions.create({ message: "Hello" })
  expect(await statusOf(eva, "eva:turns:a")).toMatchObject({ state: "paused", backlog: 1, running: 0 })
  await eva.admin.resume("a")
  await idle(eva)
  expect(await session.summary()).toMatchObject({ turns: 1 })
})

test("a replay reaches one actor alone, and doubles nothing that is still waiting", async () => {
  const eva = await start({ actors: { a: recorder(), b: recorder() } })
  await send(eva, 1, 2, 3)
  await eva.publish({ topic: "/other" })
  await idle(eva)
  await eva.admin.pause("a")
  await send(eva, 4)
  expect(await eva.admin.replay("a", { after: 1 })).toEqual({ events: 2 })
  expect(await eva.admin.replay("a", { after: 1 })).toEqual({ events: 0 })
  await eva.admin.resume("a")
  await idle(eva)
  expect(await eva.state("a")).toEqual([1, 2, 3, 4, 2, 3])
  expect(await eva.state("b")).toEqual([1, 2, 3, 4])
})

const billing = (refused?: Json) =>
  defineActor<string, Array<Json>>({
    on: "/in/**",
    state: [],
    handle({ payload }, ctx) {
      if (payload === refused) throw fatal()
      ctx.state.push(payload)
      if (payload === 1) ctx.timer.set("remind", "1 hour")
    },
    onTimer: ({ name }, ctx) => void ctx.state.push(name),
  })

/** A store whose actor `old` has a state, a timer, a dead letter and two waiting events. */
const orphaned = async (): Promise<string> => {
  const data = folder()
  const { eva } = await startAt(0, { data, actors: { old: billing(2) } })
  await send(eva, 1, 2)
  await dead(eva)
  await eva.admin.pause("old")
  await eva.admin.pause("next", { ahead: true })
  await send(eva, 3)
  await expect(eva.admin.dropOrphan("old")).rejects.toThrow("no orphan")
  await eva.close()
  const between = await startAt(0, { data })
  await send(between.eva, 4)
  await between.eva.close()
  return data
}

test("a renamed actor goes on with the old one's state, timer, dead letter and backlog, each event once", async () => {
  const { eva, advance } = await startAt(0, { data: await orphaned(), actors: { next: billing() } })
  await send(eva, 5)
  expect(await eva.admin.renameOrphan("old", { to: "next" })).toEqual({
    events: 2,
    deadLetters: 1,
    states: 1,
    timers: 1,
  })
  await eva.admin.resume("next")
  await idle(eva)
  await eva.retryDeadLetter((await dead(eva))[0]!.id)
  await advance(3_600_000)
  expect(await eva.state("next")).toEqual([1, 3, 4, 5, 2, "remind"])
  expect(await statusOf(eva, "old")).toBeUndefined()
})

test("an heir that reads from the start passes over what the old name finished, until that is replayed", async () => {
  const data = folder()
  const first = await start({ data, actors: { old: recorder({ from: "start" }) } })
  await send(first, 1, 2)
  await idle(first)
  await first.admin.pause("old")
  await first.admin.pause("next", { ahead: true })
  await send(first, 3)
  await first.close()

  const options = { data, actors: { next: recorder({ from: "start" }) } }
  const second = await start(options)
  await second.admin.renameOrphan("old", { to: "next" })
  await second.close()
  const eva = await start(options)
  await eva.admin.resume("next")
  await idle(eva)
  expect(await eva.state("next")).toEqual([1, 2, 3])
  await eva.admin.replay("next", { after: 0 })
  await idle(eva)
  expect(await eva.state("next")).toEqual([1, 2, 3, 1, 2, 3])
})

test("a rename overwrites no state unasked", async () => {
  const { eva } = await startAt(0, { data: await orphaned(), actors: { next: billing() } })
  await eva.admin.resume("next")
  await send(eva, 5)
  await until(async () => (await statusOf(eva, "next"))?.backlog === 0)
  await expect(eva.admin.renameOrphan("old", { to: "next" })).rejects.toThrow("--prefer")
  await eva.admin.renameOrphan("old", { to: "next", prefer: "new" })
  await idle(eva)
  expect(await eva.state("next")).toEqual([5, 3, 4])
})

test("a dropped orphan leaves nothing for a later actor of its name", async () => {
  const data = await orphaned()
  const first = await startAt(0, { data })
  expect(await first.eva.admin.dropOrphan("old")).toEqual({ events: 2, deadLetters: 1, states: 1, timers: 1 })
  await first.eva.close()
  const { eva } = await startAt(0, { data, actors: { old: billing() } })
  expect(await eva.status()).toMatchObject({
    timers: 0,
    subscriptions: [{ state: "active", backlog: 0, deadLetters: 0 }],
  })
  expect(await eva.state("old")).toEqual([])
})

test("an event that is half handled at a rename keeps its invocations and its idempotency keys", async () => {
  const [data, keys] = [folder(), new Array<string>()]
  const callee = defineActor({ state: 0, handle: (_, ctx) => ++ctx.state })
  const payer = defineActor({
    on: "/pay",
    async handle(_, ctx) {
      const count = await ctx.invoke({ target: { agent: "callee" } })
      await ctx.step("pay", ({ idempotencyKey }) => (keys.push(idempotencyKey) === 1 ? Promise.reject(fatal()) : null))
      ctx.emit("/paid", count)
    },
  })
  const before = await start({ data, actors: { callee, old: payer } })
  await before.publish({ topic: "/pay" })
  await dead(before)
  await before.close()
  const eva = await start({ data, actors: { callee, renamed: payer } })
  await eva.admin.renameOrphan("old", { to: "renamed" })
  await eva.retryDeadLetter((await dead(eva))[0]!.id)
  await idle(eva)
  expect([await payloads(eva, "/paid"), keys]).toEqual([[1], [keys[0], keys[0]]])
})
