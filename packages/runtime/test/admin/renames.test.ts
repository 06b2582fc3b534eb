import { expect, test } from "vitest"
import { type AnyActor, defineActor, defineAgent, defineHook, type Runtime } from "../../src/index.ts"
import { dead, fatal, folder, idle, start } from "../helpers.ts"

const sum = defineActor({ on: "/in", state: 0, handle: ({ payload }, ctx) => void (ctx.state += Number(payload)) })
const stateless = defineActor({ on: "/in", handle() {} })

/** A store on which "billing" has counted 1, and the way to restart it with a `sum` under each of `names`. */
const billed = async (): Promise<(...names: Array<string>) => Promise<Runtime>> => {
  const data = folder()
  let eva: Runtime | undefined
  const restart = async (...names: Array<string>): Promise<Runtime> => {
    await eva?.close()
    const actors = Object.fromEntries(names.map((name) => [name, name === "plain" ? stateless : sum]))
    return (eva = await start({ data, actors }))
  }
  await (await restart("billing")).invoke({ target: { agent: "billing" }, input: 1 })
  return restart
}

const paused = async (eva: Runtime): Promise<Record<string, unknown>> =>
  Object.fromEntries(
    (await eva.status()).subscriptions.flatMap(({ name, state, renamedFrom }) =>
      state === "paused" ? [[name, renamedFrom]] : [],
    ),
  )

test("a renamed actor starts paused, stays so across restarts, and goes on with its state after the rename", async () => {
  const restart = await billed()
  await (await restart("invoices")).publish({ topic: "/in", payload: 10 })
  const eva = await restart("invoices")
  expect(await paused(eva)).toEqual({ invoices: ["billing"] })
  expect(await eva.state("invoices")).toBe(0)
  await eva.admin.renameOrphan("billing", { to: "invoices" })
  await idle(eva)
  expect(await eva.state("invoices")).toBe(11)
  expect(await paused(await restart("invoices"))).toEqual({})
  expect(await paused(await restart("billing"))).toEqual({ billing: ["invoices"] })
})

test("one that is resumed instead is not paused again, nor is an actor that a later load adds", async () => {
  const restart = await billed()
  await (await restart("invoices")).admin.resume("invoices")
  expect(await paused(await restart("invoices", "other"))).toEqual({})
})

test("an actor that gets its old name back runs at once, and counts each event once", async () => {
  const restart = await billed()
  await (await restart("invoices")).publish({ topic: "/in", payload: 10 })
  const back = await restart("billing")
  await expect.poll(() => back.state("billing")).toBe(11)

  const eva = await restart("invoices")
  expect(await paused(eva)).toEqual({ invoices: ["billing"] })
  await eva.admin.renameOrphan("billing", { to: "invoices" })
  await idle(eva)
  expect(await eva.state("invoices")).toBe(11)
})

test("an actor that is renamed again while it waits is still paused for the first name's state", async () => {
  const restart = await billed()
  await restart("invoices")
  expect(await paused(await restart("bills"))).toEqual({ bills: ["billing"] })
})

test("the new actor runs once the old one is back beside it", async () => {
  const restart = await billed()
  await restart("invoices")
  expect(await paused(await restart("invoices", "billing"))).toEqual({})
})

test("nothing is paused where the new actor declares no state, or the lost one has none", async () => {
  const restart = await billed()
  expect(await paused(await restart("plain", "billing", "unused"))).toEqual({})
  expect(await paused(await restart("billing", "fresh"))).toEqual({})
  expect(await paused(await restart("fresh", "plain"))).toEqual({})
})

test("a rename leaves a pause that the operator made", async () => {
  const restart = await billed()
  await (await restart("billing")).admin.pause("invoices", { ahead: true })
  const eva = await restart("invoices")
  await eva.admin.renameOrphan("billing", { to: "invoices" })
  expect(await paused(eva)).toStrictEqual({ invoices: undefined })
})

test("a renamed hook that has state starts paused too", async () => {
  const data = folder()
  const count = defineHook({ on: "user.message", state: 0, handle: (_, ctx) => void (ctx.state += 1) })
  const startWith = (name: string): Promise<Runtime> =>
    start({ data, agents: { a: defineAgent({ model: "scripted/echo", hooks: { [name]: count } }) } })
  const before = await startWith("old")
  const session = await before.sessions.create({ message: "One" })
  await idle(before)
  await before.close()

  const eva = await startWith("new")
  await eva.sessions.open(session.id).send("Two")
  expect(await paused(eva)).toEqual({ "a:hook:new": ["a:hook:old"] })
  await eva.admin.renameOrphan("a:hook:old", { to: "a:hook:new" })
  await idle(eva)
  expect(await eva.state("a:hook:new", session.id)).toBe(2)
})

const fail = (): Promise<never> => Promise.reject(fatal())

/** A runtime whose orphan "old" has made `letters` of two events. The first was replayed to "new", which failed too. */
const failedTwice = async (failing: AnyActor, letters: number): Promise<Runtime> => {
  const data = folder()
  const before = await start({ data, actors: { old: failing } })
  await before.publish([{ topic: "/in" }, { topic: "/in" }])
  await dead(before, letters)
  await before.close()
  const eva = await start({ data, actors: { new: defineActor({ on: "/in", handle: fail }) } })
  await eva.admin.replay("new", { after: 0, through: 1 })
  await dead(eva, letters + 1)
  return eva
}

test("a rename keeps the new actor's own dead letter of an event that was replayed to it", async () => {
  const eva = await failedTwice(defineActor({ on: "/in", handle: fail }), 2)
  expect(await eva.admin.renameOrphan("old", { to: "new" })).toMatchObject({ deadLetters: 1 })
  expect((await dead(eva)).map(({ id }) => id)).toEqual(["new:1", "new:2"])
})

test("a rename that would lose the rest of a batch is refused, until the replayed event is settled", async () => {
  const eva = await failedTwice(defineActor({ on: "/in", batch: { size: 2, wait: "1 hour" }, handleBatch: fail }), 1)
  await expect(eva.admin.renameOrphan("old", { to: "new" })).rejects.toMatchObject({ kind: "conflict" })
  await eva.dropDeadLetter("new:1")
  await eva.admin.renameOrphan("old", { to: "new" })
  expect(await dead(eva)).toMatchObject([{ id: "new:1", batch: [1, 2] }])
})
