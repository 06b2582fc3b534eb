import { createClient } from "@evabus/client"
import { join } from "node:path"
import { DatabaseSync } from "node:sqlite"
import { expect, onTestFinished, test } from "vitest"
import { defineActor, defineAgent, type Eva, type Event, type Runtime } from "../src/index.ts"
import { folder, idle, logged, start } from "./helpers.ts"

const bill = defineActor({ on: "/orders", handle: ({ payload }, ctx) => ctx.emit("/bills", payload) })

/** Clients with the scoped tokens of two shops. */
const shops = async (eva: Runtime): Promise<[Eva, Eva]> => {
  const { url } = await eva.listen({ port: 0 })
  const shop = async (id: string): Promise<Eva> => {
    const { token } = await eva.tokens.create({
      principal: { id },
      scope: { publish: ["/**"], read: ["/**"], names: ["bill"] },
    })
    const client = createClient({ url, token })
    onTestFinished(() => client.close())
    return client
  }
  return [await shop("one"), await shop("two")]
}

const summary = (events: ReadonlyArray<Event>): Array<string> =>
  events.map(({ topic, payload }) => `${topic} ${JSON.stringify(payload)}`).toSorted()

test("senders who choose one ID each trace only their own tree, from any event in it", async () => {
  const eva = await start({ actors: { bill } })
  const [one, two] = await shops(eva)
  const senders = [one, two, eva]
  for (const [payload, sender] of senders.entries()) {
    await sender.publish([
      { topic: "/orders", id: "order", payload },
      { topic: "/paid", id: "paid", payload, causationId: "order" },
    ])
  }
  for (const [payload, sender] of senders.entries())
    await sender.publish({ topic: "/sent", payload, causationId: "paid" })
  await idle(eva)

  for (const [n, sender] of senders.entries()) {
    const tree = await sender.trace("order")
    expect(summary(tree)).toEqual([`/bills ${n}`, `/orders ${n}`, `/paid ${n}`, `/sent ${n}`])
    for (const { id, seq } of tree) {
      expect(await sender.trace(id)).toEqual(tree)
      expect(await eva.trace(`#${seq}`)).toEqual(tree)
    }
  }
})

test("a sender who copies the ID of another's event gets none of its tree", async () => {
  const eva = await start({ actors: { bill } })
  const [one] = await shops(eva)
  const { id } = await eva.publish({ topic: "/orders", payload: 0 })
  await one.publish({ topic: "/orders", id, payload: 1 })
  await idle(eva)
  expect(summary(await one.trace(id))).toEqual(["/bills 1", "/orders 1"])
  expect(summary(await eva.trace(id))).toEqual(["/bills 0", "/orders 0"])
})

test("a token cannot trace by seq an event that it may not read", async () => {
  const eva = await start()
  const { seq } = await eva.publish({ topic: "/private" })
  await eva.publish({ topic: "/public", causationId: (await logged(eva))[0]!.id })
  const { token } = await eva.tokens.create({ principal: { id: "one" }, scope: { read: ["/public"] } })
  const request = new Request(`http://localhost/v1/trace?id=%23${seq}`, {
    headers: { authorization: `Bearer ${token}` },
  })
  expect((await eva.fetch(request)).status).toBe(404)
})

test("a sender's tree holds the timers, invocations and turns that came of it", async () => {
  const asker = defineActor({
    on: "/orders",
    async handle({ payload }, ctx) {
      await ctx.invoke({ target: { agent: "desk" }, input: JSON.stringify(payload) })
      ctx.emit("/later", payload, { delay: 1 })
    },
  })
  const eva = await start({ actors: { asker }, agents: { desk: defineAgent({ model: "scripted/echo" }) } })
  for (const [payload, shop] of (await shops(eva)).entries()) await shop.publish({ topic: "/orders", id: "x", payload })
  await expect.poll(() => logged(eva, "/later")).toHaveLength(2)
  await idle(eva)
  const trees = await Promise.all((await logged(eva, "/orders")).map(({ seq }) => eva.trace(`#${seq}`)))
  expect(trees[0]!.map(({ topic }) => topic).toSorted()).toEqual(trees[1]!.map(({ topic }) => topic).toSorted())
  expect(trees.flat().toSorted((a, b) => a.seq - b.seq)).toEqual(await logged(eva))
})

test("the trees that senders began in a store of format 2 are whole after the upgrade", async () => {
  const data = folder()
  const before = await start({ data, actors: { bill } })
  for (const [payload, shop] of (await shops(before)).entries()) {
    await shop.publish({ topic: "/orders", id: "order", payload })
    await idle(before)
    const cause = (await logged(before, "/bills")).at(-1)!.id
    await shop.publish({ topic: "/paid", payload, causationId: cause })
    await shop.publish({ topic: "/sent", payload, causationId: "order", target: { agent: "bill" } })
    await idle(before)
  }
  const trees = [await before.trace("#1"), await before.trace("#6")].map(summary)
  expect(trees.map(({ length }) => length)).toEqual([5, 5])
  await before.close()
  {
    using file = new DatabaseSync(join(data, "eva.db"))
    file.exec(`UPDATE event_rows SET extra = CASE
        WHEN extra ->> 2 IS NOT NULL THEN json_remove(extra, '$[4]', '$[3]')
        WHEN extra ->> 1 IS NOT NULL THEN json_remove(extra, '$[4]', '$[3]', '$[2]')
        WHEN extra ->> 0 > 1 THEN json_array(extra ->> 0) END;
      DROP INDEX events_by_stream; DROP INDEX events_of_runs;
      DROP TABLE scrubs; DROP TABLE key_index; DROP TABLE key_index_head;
      ALTER TABLE log_head DROP COLUMN writer;
      UPDATE formats SET format = 2 WHERE owner = 'eventbus'`)
  }
  const after = await start({ data, actors: { bill } })
  expect([await after.trace("#1"), await after.trace("#6")].map(summary)).toEqual(trees)
})

test("deleting the session of one sender's event leaves the reply to another's with the same ID", async () => {
  const eva = await start({
    agents: { desk: defineAgent({ model: "scripted/echo", on: "/orders", reply: "/replies" }) },
  })
  for (const [payload, shop] of (await shops(eva)).entries()) await shop.publish({ topic: "/orders", id: "x", payload })
  await expect.poll(() => logged(eva, "/replies")).toHaveLength(2)
  await idle(eva)
  const [first] = await logged(eva, "/eva/session/desk/user.message")
  await eva.admin.deleteSession(first!.key!)
  expect(await logged(eva, "/replies")).toHaveLength(1)
})

test("one sender's loop does not spend the budget of another's tree with the same ID", async () => {
  const countDown = defineActor({
    on: "/count",
    loop: { budget: 6 },
    handle: ({ payload }, ctx) => ctx.emit(payload === 0 ? "/done" : "/count", Number(payload) - 1),
  })
  const eva = await start({ actors: { countDown } })
  for (const shop of await shops(eva)) await shop.publish({ topic: "/count", id: "x", payload: 13 })
  await expect.poll(() => logged(eva, "/done")).toHaveLength(2)
})
