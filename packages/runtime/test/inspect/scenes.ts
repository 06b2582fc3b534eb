// What finding and explaining promise on every store. `eva` is the runtime that is asked, and `other` one that shares its store.
import { setTimeout as sleep } from "node:timers/promises"
import { allPages, type DeliveryStatus, type HistoryQuery, type SessionQuery } from "@evabus/core"
import { expect } from "vitest"
import {
  always,
  defineActor,
  defineAgent,
  defineTool,
  defineWorkflow,
  type Event,
  type Runtime,
  scriptedModel,
} from "../../src/index.ts"
import { fatal, logged, range, seeded } from "../helpers.ts"

export const PATIENTLY = { timeout: 50_000, interval: 20 }

const forever = (signal: AbortSignal): Promise<void> => sleep(600_000, undefined, { signal })
const refuse = (): never => {
  throw fatal("The card has expired")
}

export const program = {
  logLevel: "none",
  limits: { drain: 0 },
  actors: {
    silent: defineActor({ on: "/order", handle() {} }),
    billing: defineActor({
      on: "/order",
      state: 0,
      handle(_, ctx) {
        ctx.state++
        ctx.emit("/billed")
        ctx.emit("/soon", null, { delay: "55 seconds" })
        ctx.timer.set("remind", "1 hour")
      },
    }),
    stuck: defineActor({ on: "/order", handle: (_, ctx) => forever(ctx.signal) }),
    flaky: defineActor({
      on: "/order",
      retry: { attempts: 5, delay: "1 hour", maxDelay: "1 hour" },
      handle: () => Promise.reject(new Error("The bank is down")),
    }),
    picky: defineActor({ on: "/order", handle: refuse }),
    holds: defineActor({ on: "/order", onDead: "hold", handle: refuse }),
    gathers: defineActor({ on: "/order", batch: { size: 9, wait: "1 hour" }, handleBatch() {} }),
    sleeper: defineActor({ on: "/billed", handle() {} }),
    narrow: defineActor({ on: "/narrow", key: () => "one", handle: (_, ctx) => forever(ctx.signal) }),
  },
  workers: { packer: { on: "/billed" } },
  workflows: {
    brief: defineWorkflow({ on: "/brief", run: () => null }),
    shipping: defineWorkflow({ on: "/order", run: (_, ctx) => ctx.waitFor("payment", "/paid") }),
  },
  agents: {
    support: defineAgent({
      on: "/order",
      model: scriptedModel(() => ({ toolCalls: [{ name: "refund", input: {} }] })),
      tools: { refund: defineTool({ description: "Pays back", approval: always(), execute: () => 1 }) },
    }),
    chat: defineAgent({ model: scriptedModel(() => "Très bien.") }),
  },
} as const

/** By subscriber, where it is with the event of this topic in the trace of `id`. */
export const statuses = async (
  eva: Pick<Runtime, "inspect">,
  id: string,
  topic?: string,
): Promise<Record<string, DeliveryStatus>> => {
  const events = await eva.inspect.explain(id)
  const event = events.find((each) => (topic ?? each.topic) === each.topic)
  return Object.fromEntries((event?.deliveries ?? []).map((status) => [status.subscriber, status]))
}

const states = async (eva: Runtime, id: string, topic?: string): Promise<Record<string, string>> =>
  Object.fromEntries(
    Object.values(await statuses(eva, id, topic)).map(({ subscriber, state, reason, behind }) => [
      subscriber,
      [state, reason, behind].filter(Boolean).join(" "),
    ]),
  )

export const explainsEachSubscriber = async (eva: Runtime, other: Runtime, key: string): Promise<void> => {
  await other.admin.pause("sleeper")
  const [first, second] = await other.publish([
    { topic: "/order", key },
    { topic: "/order", key },
  ])
  const always = { silent: "done", billing: "done", picky: "dead", gathers: "waiting batch" }
  const behind = `waiting key ${first!.seq}`
  await expect
    .poll(() => states(eva, first!.id), PATIENTLY)
    .toEqual({
      ...always,
      stuck: "running",
      flaky: "retrying",
      holds: "dead",
      shipping: "waiting workflow",
      support: "waiting input",
    })
  await expect
    .poll(() => states(eva, second!.id), PATIENTLY)
    .toMatchObject({
      ...always,
      stuck: behind,
      flaky: behind,
      holds: behind,
      support: expect.stringMatching(/^waiting key/u),
    })
  await expect
    .poll(() => states(eva, first!.id, "/billed"), PATIENTLY)
    .toEqual({ sleeper: "waiting paused", packer: "waiting worker" })

  const [session] = (await eva.sessions.list({ key })).items
  expect(await statuses(eva, first!.id)).toMatchObject({
    stuck: { millis: expect.any(Number) },
    flaky: { failures: 1, error: { message: "The bank is down" }, until: expect.toSatisfy((at) => at > Date.now()) },
    picky: { deadLetter: `picky:${first!.seq}`, error: { message: "The card has expired" } },
    shipping: { run: { id: `shipping:${first!.seq}`, waitingFor: [{ name: "payment" }] } },
    support: { sessionId: session!.sessionId },
  })

  await other.dropDeadLetter(`picky:${first!.seq}`)
  await other.publish({ topic: "/paid", key })
  await other.admin.resume("sleeper")
  await expect.poll(() => states(eva, first!.id), PATIENTLY).toMatchObject({ picky: "ended", shipping: "done" })
  await expect.poll(() => states(eva, first!.id, "/billed"), PATIENTLY).toMatchObject({ sleeper: "done" })
}

export const showsOneKey = async (eva: Runtime, other: Runtime): Promise<void> => {
  const key = '100% "k"\\'
  const tenants = [undefined, "acme", "globex"]
  const receipts = await other.publish(tenants.map((tenant) => ({ topic: "/order", key, tenant })))
  await other.publish({ topic: "/order", key: `${key}2` })
  for (const [index, tenant] of tenants.entries()) {
    const { seq } = receipts[index]!
    const overview = async () => {
      const all = await eva.inspect.key(key, { tenant })
      return {
        states: all.states,
        otherTenants: new Set(all.otherTenants),
        unfinished: all.unfinished.filter((each) => each.seq === seq).map(({ subscriber }) => subscriber),
        eventsOf: new Set(all.events.items.map((event) => event.tenant)),
        timers: all.timers.items.length,
        runs: all.runs.items.map(({ id }) => id),
        sessions: all.sessions.items.map((session) => [session.tenant, session.status]),
        deadLetters: all.deadLetters.items.map(({ id }) => id),
      }
    }
    await expect.poll(overview, PATIENTLY).toEqual({
      states: [{ actor: "billing", state: 1 }],
      otherTenants: new Set(tenants.filter((each) => each !== tenant).map((each) => each ?? null)),
      unfinished: ["flaky", "gathers", "shipping", "stuck", "support"],
      eventsOf: new Set([tenant]),
      timers: 2,
      runs: [`shipping:${seq}`],
      sessions: [[tenant, "parked"]],
      deadLetters: [`holds:${seq}`, `picky:${seq}`],
    })
  }
}

export const listsRunsOfABusyKey = async (eva: Runtime, other: Runtime): Promise<void> => {
  const begin = async (key: string): Promise<string> => `brief:${(await other.publish({ topic: "/brief", key })).seq}`
  const ended = async (key?: string): Promise<Array<string>> =>
    (await Array.fromAsync(allPages((after) => eva.runs.list({ key, status: "completed", after, limit: 1 })))).map(
      ({ id }) => id,
    )
  const [first, another] = [await begin("busy"), await begin("calm")]
  await expect.poll(() => ended(), PATIENTLY).toHaveLength(2)
  for (const _ of range(2)) await other.publish(range(5000).map(() => ({ topic: "/noise", key: "busy" })))
  const last = await begin("busy")
  await expect.poll(() => ended("busy"), PATIENTLY).toEqual([last, first])
  expect(await ended("calm")).toEqual([another])
}

export const findAll = async (eva: Pick<Runtime, "inspect">, query: HistoryQuery): Promise<Array<number>> => {
  const { items, next } = await eva.inspect.history(query)
  return [...items.map(({ seq }) => seq), ...(next === undefined ? [] : await findAll(eva, { ...query, before: next }))]
}

export const findsWhatAPlainFilterFinds = async (eva: Runtime, other: Runtime): Promise<void> => {
  const random = seeded(19)
  const pick = <A>(choices: ReadonlyArray<A>): A => choices[Math.floor(random() * choices.length)]!
  const sometimes = <A>(choices: ReadonlyArray<A>): A | undefined => (random() < 0.4 ? pick(choices) : undefined)
  const [keys, tenants] = [
    ["busy", "busy", "busy", "a_%", "键"],
    ["acme", "a%"],
  ]
  const values = [42, "42", 4, null, true, "100%", 'a"\\b', "É😀", { a: 1, b: [2] }]
  for (const _ of range(5))
    await other.publish(
      range(500).map((n) => ({
        topic: pick(["/in/a", "/in/a/b", "/in_a", "/out"]),
        key: n % 9 === 0 ? undefined : pick(keys),
        tenant: sometimes(tenants),
        payload: { id: pick(values), of: { id: pick(values) }, padding: "x".repeat(n === 7 ? 5000 : 0) },
      })),
    )
  const log = (await logged(eva)).toReversed()
  const times = log.map(({ time }) => time)
  const topics: Record<string, RegExp> = { "/in/*": /^\/in\/\w+$/u, "/in/**": /^\/in(?:\/|$)/u, "/out": /^\/out$/u }
  let found = 0
  for (const _ of range(60)) {
    const [pattern, key, tenant] = [sometimes(Object.keys(topics)), sometimes(keys), sometimes(tenants)]
    const [since, until] = [pick(times), pick(times)].sort((a, b) => a - b).map((time) => sometimes([time]))
    const [source, path, value] = [
      sometimes([log[0]!.source, log[0]!.source, "user:x"]),
      sometimes(["id", "of.id"]),
      pick(values),
    ]
    const fieldOf = ({ payload }: Event): unknown =>
      path!.split(".").reduce<unknown>((at, field) => Reflect.get(Object(at), field), payload)
    const wanted = log.filter(
      (event) =>
        (!pattern || topics[pattern]!.test(event.topic)) &&
        (key ?? event.key) === event.key &&
        (tenant ?? event.tenant) === event.tenant &&
        (source ?? event.source) === event.source &&
        event.time >= (since ?? 0) &&
        event.time <= (until ?? Infinity) &&
        (!path || JSON.stringify(fieldOf(event)) === JSON.stringify(value)),
    )
    const where = path === undefined ? undefined : { [path]: value }
    const query = { pattern, key, tenant, source, since, until, where, limit: pick([90, 1000]) }
    expect(await findAll(eva, query), JSON.stringify(query)).toEqual(wanted.map(({ seq }) => seq))
    found += wanted.length
  }
  expect(found).toBeGreaterThan(5000)
}

export const findsSessions = async (eva: Runtime, other: Runtime): Promise<void> => {
  const texts = ["Wo ist meine GRÖSSERE Tasse?", "我的订单在哪里", "Где мой ЗАКАЗ 4711?", "Order 4711, 100% lost"]
  const sessions = []
  for (const [index, text] of texts.entries()) {
    const session = await other.sessions.create({ agent: "chat", tenant: index === 3 ? "acme" : undefined })
    await session.send(text)
    await sleep(2)
    sessions.push(session)
  }
  const ids = sessions.map(({ id }) => id)
  const find = async (query: SessionQuery): Promise<Array<number>> =>
    (await Array.fromAsync(allPages((after) => eva.sessions.list({ ...query, agent: "chat", after, limit: 1 })))).map(
      ({ sessionId }) => ids.indexOf(sessionId),
    )
  expect(await find({})).toEqual([3, 2, 1, 0])
  await sessions[1]!.send("thanks")
  expect(await find({ owner: "operator" })).toEqual([1, 3, 2, 0])
  expect(await find({ owner: "ada" })).toEqual([])
  const searches = ["größere", "订单", "заказ 4711", "4711", "0%", "TRES", "thanks 订单", "4711 tasse", "text"]
  expect(await Promise.all(searches.map((words) => find({ words })))).toEqual([
    [0],
    [1],
    [2],
    [3, 2],
    [3],
    [1, 3, 2, 0],
    [1],
    [],
    [],
  ])
  expect((await eva.sessions.list({ words: "4711", tenant: "acme" })).items).toMatchObject([{ excerpt: texts[3] }])

  await other.admin.deleteSession(ids[2]!)
  expect(await find({ words: "4711" })).toEqual([3])
  await other.tenants.delete("acme")
  expect(await find({ words: "4711" })).toEqual([])
}
