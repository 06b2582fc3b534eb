import {
  defineActor,
  defineAgent,
  defineChannel,
  none,
  POST,
  defineSandbox,
  defineSchedule,
  type Runtime,
  scriptedModel,
} from "@evabus/runtime"
import { checkLog } from "@evabus/testing"
import { afterAll, beforeAll, expect, test } from "vitest"
import { type Postgres, startPostgres } from "../../adapter-postgres/test/Server.ts"
import {
  dead,
  fatal,
  folder,
  logged,
  payloads,
  range,
  recorder,
  sleep,
  start,
  until,
} from "../../runtime/test/helpers.ts"
import { keys } from "./Nodes.ts"

let server: Postgres
beforeAll(async () => void (server = await startPostgres()), 120_000)
afterAll(() => server[Symbol.asyncDispose]())

type Options = NonNullable<Parameters<typeof start>[0]>

/** Waits until `count` nodes have even shares of the partitions. */
const shared = (eva: Runtime, count: number): Promise<void> =>
  until(
    async () =>
      (await eva.status()).nodes!.filter(({ partitions }) => partitions.length === 16 / count).length === count,
  )

const pair = async (options: Options): Promise<[Runtime, Runtime]> => {
  const database = await server.database()
  const nodes = await Promise.all([
    start({ ...options, database, cluster: "a:1" }),
    start({ ...options, database, cluster: "b:1" }),
  ])
  await shared(nodes[0], 2)
  return nodes
}

const drained = (eva: Runtime): Promise<void> =>
  until(async () => {
    const { subscriptions, unplaced, timers } = await eva.status()
    return subscriptions.every(({ backlog }) => backlog === 0) && unplaced!.length + timers === 0
  })

test("an ID sent to both nodes is stored once, and a follower on either sees every event in order", async () => {
  const [a, b] = await pair({ actors: { all: recorder() } })
  const follow = async (eva: Runtime): Promise<Array<number>> => {
    const seqs = []
    for await (const { seq } of eva.events({ after: 0 })) if (seqs.push(seq) === 160) break
    return seqs
  }
  const followers = Promise.all([a, b].map(follow))
  for (const n of range(10)) {
    const events = keys.map((key) => ({ topic: "/in", key, id: `${key}-${n}`, payload: n }))
    const [first, second] = await Promise.all([a.publish(events), b.publish(events)])
    expect(first.map(({ seq, duplicate }) => [seq, !duplicate])).toEqual(
      second.map(({ seq, duplicate }) => [seq, duplicate]),
    )
  }
  expect(await followers).toEqual([a, b].map(() => range(160).map((n) => n + 1)))
  await drained(b)
  for (const key of keys) expect(await a.state("all", key)).toEqual(range(10))
})

test("dead letters of any key are counted, retried and dropped through one node", async () => {
  let broken = true
  const picky = recorder({ onDead: "hold" }, ({ payload }) => {
    if (broken && payload === 0) throw fatal()
  })
  const [a, b] = await pair({ actors: { picky } })
  await a.publish(keys.flatMap((key) => range(2).map((payload) => ({ topic: "/in", key, payload }))))
  const letters = await dead(b, 16)
  expect((await a.status()).subscriptions).toMatchObject([{ backlog: 32, blockedKeys: 16, deadLetters: 16 }])
  broken = false
  const isKept = (key: string): boolean => keys.indexOf(key) % 3 > 0
  for (const { id, event } of letters) await (isKept(event.key!) ? a.retryDeadLetter(id) : a.dropDeadLetter(id))
  await expect(b.retryDeadLetter(letters[0]!.id)).rejects.toMatchObject({ kind: "not_found" })
  await drained(a)
  for (const key of keys) expect(await b.state("picky", key)).toEqual(isKept(key) ? [0, 1] : [1])
})

test("a worker pulls every key's events through one node, and acks them through the other", async () => {
  const [a, b] = await pair({ workers: { outside: { on: "/in" } } })
  const large = "x".repeat(50_000)
  await b.publish(keys.map((key) => ({ topic: "/in", key, payload: large })))
  for (let done = 0; done < keys.length;) {
    for (const { lease, event } of await a.pull("outside", { max: 5, waitMs: 1000, leaseMs: 600_000 })) {
      expect(event.payload).toBe(large)
      await b.ack("outside", { lease, publish: [{ topic: "/out", payload: event.key! }] })
      await expect(a.ack("outside", { lease })).rejects.toMatchObject({ kind: "conflict" })
      done++
    }
  }
  expect(new Set(await payloads(a, "/out"))).toEqual(new Set(keys))
})

test("a timer fires once and never after its cancel, and each run of a schedule is stored once", async () => {
  const alarm = defineActor({
    on: "/set",
    handle(_, ctx) {
      ctx.timer.set("kept", 200)
      ctx.timer.set("cancelled", "1 hour")
      for (const key of keys) ctx.emit("/delayed", `${ctx.key} to ${key}`, { key, delay: 100 })
    },
    onTimer: ({ name }, ctx) => (ctx.timer.cancel("cancelled"), ctx.emit("/rang", `${name} ${ctx.key}`)),
  })
  const [a, b] = await pair({
    actors: { alarm },
    schedules: { beat: defineSchedule({ cron: "* * * * * *", topic: "/beat" }) },
  })
  await a.publish(keys.map((key) => ({ topic: "/set", key })))
  await until(async () => (await logged(b, "/beat")).length >= 3 && (await logged(b, "/rang")).length >= 16)
  await drained(b)
  expect((await payloads(a, "/rang")).map(String).toSorted()).toEqual(keys.map((key) => `kept ${key}`).toSorted())
  const delayed = await payloads(a, "/delayed")
  expect([delayed.length, new Set(delayed).size]).toEqual([256, 256])
  const beats = (await logged(a, "/beat")).map(({ id }) => id)
  expect(new Set(beats).size).toBe(beats.length)
})

test("a node that joins gets a key only once its step has ended, and the keys that stay are not disturbed", async () => {
  const gate = Promise.withResolvers<void>()
  const starts: Array<string> = []
  const slow = defineActor({
    on: "/in",
    state: 0,
    async handle(_, ctx) {
      await ctx.step("wait", () => (starts.push(ctx.key!), gate.promise))
      ctx.state++
    },
  })
  const options = { database: await server.database(), actors: { slow }, limits: { drain: "1 minute" } } as const
  const a = await start({ ...options, cluster: "a:1" })
  await a.publish([...keys, ...keys].map((key) => ({ topic: "/in", key })))
  await until(() => starts.length === 16)
  const b = await start({ ...options, cluster: "b:1" })
  await until(async () => (await a.status()).nodes!.length === 2)
  await sleep(1500)
  expect((await b.status()).nodes).toMatchObject([{ partitions: range(16) }, { partitions: [] }])
  gate.resolve()
  await shared(b, 2)
  await drained(b)
  expect(starts.toSorted()).toEqual([...keys, ...keys].toSorted())
  for (const key of keys) expect(await b.state("slow", key)).toBe(2)
})

test("a session that comes back to a node goes on from what another node did with it", async () => {
  const agents = { talker: defineAgent({ model: scriptedModel(({ messages }) => `${messages.length}`) }) }
  const options = { database: await server.database(), agents }
  const a = await start({ ...options, cluster: "a:1" })
  const round = (): Promise<unknown> =>
    Promise.all(keys.map((key) => a.invoke({ target: { agent: "talker" }, key, input: "hi" })))
  const answers = (output: string): Array<object> => keys.map(() => ({ output }))
  expect(await round()).toMatchObject(answers("1"))
  const b = await start({ ...options, cluster: "b:1" })
  await shared(a, 2)
  expect(await round()).toMatchObject(answers("3"))
  await b.close()
  expect(await round()).toMatchObject(answers("5"))
  await drained(a)
  expect(checkLog(await logged(a), { finished: true })).toEqual([])
})

test("a node that does not see the cluster's workspaces is refused, as is a bad address", async () => {
  const agents = { coder: defineAgent({ model: "scripted/echo", sandbox: defineSandbox() }) }
  const options = { database: await server.database(), data: folder(), agents }
  await start({ ...options, cluster: "a:1" })
  await start({ ...options, cluster: "b:1" })
  await expect(start({ ...options, data: folder(), cluster: "c:1" })).rejects.toThrow(/one shared \.eva\/workspaces/u)
  await expect(start({ ...options, cluster: "7101" })).rejects.toThrow(/HOST:PORT/u)
})

test("messages to a new thread of a channel, on both nodes at once, make one session", async () => {
  const chat = defineChannel({
    auth: none(),
    routes: [POST("/chat", async (request, { from }) => (await from(await request.text()).send("hi"), new Response()))],
  })
  const nodes = await pair({ agents: { talker: defineAgent({ model: "scripted/echo", channels: { chat } }) } })
  const post = (eva: Runtime, body: string): Promise<Response> =>
    eva.fetch(new Request("http://localhost/chat", { method: "POST", body }))
  const responses = await Promise.all(keys.flatMap((key) => [...nodes, ...nodes].map((eva) => post(eva, key))))
  expect(responses.filter(({ ok }) => !ok)).toEqual([])
  expect((await nodes[0].sessions.list()).items).toHaveLength(keys.length)
})

test("retention on one node spares the other's unfinished work, and the other learns of the floor", async () => {
  const gate = Promise.withResolvers<void>()
  const [a, b] = await pair({ actors: { slow: recorder({}, () => gate.promise) } })
  await a.publish(keys.flatMap((key) => [{ topic: "/noise" }, { topic: "/in", key, payload: key }]))
  expect(await a.admin.prune({ rules: [{ maxAge: 0 }] })).toEqual({ events: 16, sessions: 0, spared: 16 })
  await until(() =>
    Array.fromAsync(b.events({ after: 1, follow: false })).then(
      () => false,
      ({ kind }) => kind === "not_found",
    ),
  )
  expect(await logged(b)).toHaveLength(16)
  gate.resolve()
  await drained(b)
  expect(await b.admin.prune({ rules: [{ maxAge: 0 }] })).toMatchObject({ events: 16 })
  for (const key of keys) expect(await a.state("slow", key)).toEqual([key])
})

test("a burst of nested invocations across two nodes finishes at a concurrency of 1", async () => {
  // Each call goes to the next partition's key, so many cross between the nodes.
  const next = (key: string | undefined): string => keys[(keys.indexOf(key!) + 1) % keys.length]!
  const calling = (agent: string) =>
    defineActor({
      concurrency: 1,
      handle: ({ key, payload }, ctx) => ctx.invoke({ target: { agent }, key: next(key), input: payload }),
    })
  const front = defineActor({
    on: "/in",
    concurrency: 1,
    handle: async ({ key, payload }, ctx) =>
      ctx.emit("/done", await ctx.invoke({ target: { agent: "middle" }, key: next(key), input: payload })),
  })
  const leaf = defineActor({ concurrency: 1, handle: ({ payload }) => payload })
  const [a, b] = await pair({ actors: { front, middle: calling("leaf"), leaf } })

  const burst = range(128).map((n) => ({ key: keys[n % keys.length]!, n }))
  await a.publish(burst.map(({ key, n }) => ({ topic: "/in", key, payload: n })))
  const answers = await Promise.all(
    burst.map(({ key, n }) => (n < 64 ? a : b).invoke({ target: { agent: "middle" }, key, input: n })),
  )
  expect(answers).toMatchObject(burst.map(({ n }) => ({ output: n })))
  await drained(b)
  expect((await payloads(b, "/done")).map(Number).toSorted((x, y) => x - y)).toEqual(range(128))
  expect((await b.deadLetters()).items).toEqual([])
})

test("of two keys on different nodes that invoke each other, one fails and the other finishes", async () => {
  const both = Promise.withResolvers<void>()
  let arrived = 0
  const peer = defineActor({
    on: "/go",
    async handle({ topic, payload }, ctx) {
      if (topic !== "/go") return
      if (++arrived >= 2) both.resolve()
      await both.promise
      ctx.emit("/done", await ctx.invoke({ target: { agent: "peer" }, key: payload as string }))
    },
  })
  const [a, b] = await pair({ actors: { peer } })
  const [one, other] = (await a.status()).nodes!.map(({ partitions }) => keys[partitions[0]!]!)
  await a.publish([
    { topic: "/go", key: one, payload: other },
    { topic: "/go", key: other, payload: one },
  ])
  await dead(a)
  await drained(b)
  expect((await b.deadLetters()).items).toMatchObject([
    { error: { kind: "conflict", message: expect.stringMatching(/wait for itself/u) } },
  ])
  expect(await payloads(b, "/done")).toEqual([null])
})
