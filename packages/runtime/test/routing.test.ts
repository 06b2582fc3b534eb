import { expect, test } from "vitest"
import { defineActor } from "../src/index.ts"
import { dead, fatal, folder, idle, logged, range, recorder, start, until } from "./helpers.ts"

test("every matching subscription gets an event once, and a target overrides topics", async () => {
  const actors = {
    wide: recorder({ on: "/**" }),
    twice: defineActor({ on: ["/in/*", "/in/a"], state: 0, handle: (_, ctx) => ctx.state++ }),
    other: recorder({ on: "/other" }),
  }
  const eva = await start({ actors })
  await eva.publish([
    { topic: "/in/a", payload: 1 },
    { topic: "/in/a/b", payload: 2 },
    { topic: "/in/a", payload: 3, target: { agent: "other" } },
  ])
  await idle(eva)
  expect([await eva.state("wide"), await eva.state("twice"), await eva.state("other")]).toEqual([[1, 2], 1, [3]])
})

test("the runtime's topics reach only those that name them", async () => {
  const bad = recorder({}, () => Promise.reject(fatal()))
  const eva = await start({ actors: { bad, wide: recorder({ on: "/**" }), mourner: recorder({ on: "/eva/dead/*" }) } })
  await eva.publish({ topic: "/in", key: "k", payload: 1 })
  await idle(eva)
  expect(await eva.state("wide", "k")).toEqual([1])
  expect(await eva.state("mourner", "k")).toMatchObject([{ id: "bad:1", attempts: 1, event: { payload: 1 } }])
})

test("a route fans out to all, or gives each key to one of those that compete", async () => {
  const routes = [
    { pattern: "/all", to: ["a", "b"] },
    { pattern: "/jobs", to: ["a", "b"], mode: "compete" },
  ] as const
  const eva = await start({ actors: { a: recorder(), b: recorder() }, routes })
  await eva.publish([
    { topic: "/all", payload: 0 },
    ...range(40).map((n) => ({ topic: "/jobs", key: `k${n % 20}`, payload: n })),
  ])
  await idle(eva)
  expect([await eva.state("a"), await eva.state("b")]).toEqual([[0], [0]])
  const owners = new Set()
  for (const n of range(20)) {
    const [a, b] = [await eva.state("a", `k${n}`), await eva.state("b", `k${n}`)]
    expect(a.length > 0 ? [a, b] : [b, a]).toEqual([[n, n + 20], []])
    owners.add(a.length)
  }
  expect(owners.size).toBe(2)
})

test("a new subscription begins at the log's end, unless it asks for the start", async () => {
  const data = folder()
  const before = await start({ data })
  await before.publish({ topic: "/in", payload: "old" })
  await before.close()
  const eva = await start({ data, actors: { late: recorder(), replay: recorder({ from: "start" }) } })
  await eva.publish({ topic: "/in", payload: "new" })
  await idle(eva)
  expect([await eva.state("late"), await eva.state("replay")]).toEqual([["new"], ["old", "new"]])
})

test("a removed actor keeps its state and backlog, and a changed pattern applies only from its deploy", async () => {
  const data = folder()
  const both = (age: string) => ["/a", "/b"].map((topic) => ({ topic, payload: `${age} ${topic}` }))
  const first = await start({ data, actors: { actor: recorder({ on: "/a" }) } })
  await first.publish(both("first"))
  await first.close()

  const second = await start({ data })
  await second.publish(both("second"))
  expect((await second.status()).subscriptions).toMatchObject([{ name: "actor", state: "orphaned", backlog: 1 }])
  await second.close()

  const third = await start({ data, actors: { actor: recorder({ on: "/b" }) } })
  await third.publish(both("third"))
  await idle(third)
  expect(await third.state("actor")).toEqual(["first /a", "second /a", "third /b"])
})

test("key chooses the instance, what is emitted inherits it, and an event that breaks it is a dead letter", async () => {
  const actor = defineActor({
    on: "/in",
    key: ({ payload }) => (payload as string).toUpperCase(),
    retry: { attempts: 1 },
    handle: (_, ctx) => ctx.emit("/out"),
  })
  const eva = await start({ actors: { actor } })
  await eva.publish([
    { topic: "/in", payload: 7 },
    { topic: "/in", key: "ignored", payload: "ann" },
  ])
  await idle(eva)
  expect(await logged(eva, "/out")).toMatchObject([{ key: "ANN", source: "actor:actor" }])
  expect(await dead(eva)).toMatchObject([{ event: { payload: 7 } }])
})

test("a trace holds the whole causal tree, from any event of it", async () => {
  const relay = defineActor({ on: "/in", handle: (_, ctx) => ctx.emit("/out") })
  const eva = await start({ actors: { relay } })
  await eva.publish([{ topic: "/in", id: "root" }, { topic: "/in" }])
  await idle(eva)
  const [child] = await logged(eva, "/out")
  const { id } = await eva.publish({ topic: "/later", causationId: child!.id })
  expect(await eva.trace(id)).toMatchObject([
    { id: "root", hops: 0 },
    { topic: "/out", hops: 1, causationId: "root", correlationId: "root" },
    { topic: "/later", hops: 2, causationId: child!.id, correlationId: "root" },
  ])
})

test("emits is enforced, and draws the wiring", async () => {
  const a = defineActor({ on: "/a", emits: ["/b", "/void"], handle: (_, ctx) => ctx.emit("/elsewhere") })
  const eva = await start({ actors: { a, b: defineActor({ on: "/b", emits: "/a", handle() {} }) } })
  await eva.publish({ topic: "/a" })
  expect(await dead(eva)).toMatchObject([{ attempts: 1, error: { kind: "permission_denied" } }])
  expect(await eva.info()).toMatchObject({ cycles: [["a", "b"]], unheard: [{ from: "a", pattern: "/void" }] })
})

test("an edge of the wiring holds only the topics that are both emitted and heard", async () => {
  const shop = defineActor({ on: "/in", emits: "/orders/*/**", handle() {} })
  const eva = await start({ actors: { shop, tax: defineActor({ on: ["/*/eu/paid", "/orders/uk/**"], handle() {} }) } })
  expect((await eva.info()).edges.map(({ via }) => via)).toEqual(["/orders/eu/paid", "/orders/uk/**"])
})

const players = (copies: number, loop = {}) => ({
  a: defineActor({ on: "/ping", loop, handle: (_, ctx) => range(copies).forEach(() => ctx.emit("/pong")) }),
  b: defineActor({ on: "/pong", loop, handle: (_, ctx) => range(copies).forEach(() => ctx.emit("/ping")) }),
})

test("a cycle stops at 64 hops, also across a restart, and is named", async () => {
  const data = folder()
  const before = await start({ data, actors: players(1), limits: { drain: 0 } })
  await before.publish({ topic: "/ping" })
  await until(async () => (await before.status()).head > 5)
  await before.close()
  const eva = await start({ data, actors: players(1) })
  const letters = await dead(eva)
  expect(letters).toMatchObject([{ event: { hops: 65 }, error: { kind: "resource_exhausted" } }])
  expect(letters[0]!.error.message).toContain("actor:a (/pong) -> actor:b (/ping) -> actor:a (/pong)")
  expect((await eva.status()).head).toBe(67)
})

test("a cycle that branches stops at its budget, and is announced once by each actor", async () => {
  const eva = await start({ actors: players(2, { budget: 100 }) })
  await eva.publish({ topic: "/ping" })
  await idle(eva)
  expect((await eva.status()).head).toBeLessThan(2 ** 10 + 2 * 2 * 100 + 2)
  expect((await dead(eva))[0]!.error.message).toContain("loop.budget")
  expect((await logged(eva, "/eva/dead/*")).length).toBeLessThanOrEqual(2)
})

test("wide, shallow fan-out is no loop", async () => {
  const split = defineActor({ on: "/job", handle: (_, ctx) => range(12_000).forEach(() => ctx.emit("/part")) })
  const count = defineActor({ on: "/part", state: 0, handle: (_, ctx) => ctx.state++ })
  const eva = await start({ actors: { split, count } })
  await eva.publish({ topic: "/job" })
  await idle(eva)
  expect(await eva.state("count")).toBe(12_000)
})
