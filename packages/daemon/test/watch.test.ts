import { type Client, type ClientOptions, createClient } from "@evabus/client"
import type { Eva, Json, RunDetails } from "@evabus/core"
import { createRuntime, defineActor, defineAgent, defineWorkflow, scriptedModel } from "@evabus/runtime"
import { setTimeout } from "node:timers/promises"
import { expect, onTestFinished, test, vi } from "vitest"
import { asBearer, ask, bodyOf, folder, serve, token } from "./harness.ts"

const PATIENTLY = { timeout: 20_000 }
const range = (length: number): Array<number> => Array.from({ length }, (_, index) => index)

let views = 0
const order = defineActor({
  on: "/order",
  state: { owner: "", status: "", cost: 0 },
  handle: ({ payload }, ctx) => void Object.assign(ctx.state, payload),
  view(state, { key, principal }) {
    views++
    if (state.status === "broken") throw new Error(`It costs ${state.cost}`)
    return state.owner === principal.id ? { key, status: state.status } : undefined
  },
})
const counter = defineActor({
  on: "/count",
  state: 0,
  handle: (_, ctx) => {
    ctx.state++
  },
})
const fulfil = defineWorkflow({
  on: "/fulfil",
  retry: { attempts: 1 },
  async run({ payload }, ctx) {
    if (payload === "fail") throw new Error("Out of stock")
    await ctx.waitFor("payment", "/paid")
    await ctx.map("labels", [0, 1], (n, item) => item.waitFor("printed", `/printed/${n}`, { key: null }).then(() => n))
    return "sent"
  },
  view: (run, { principal }) => (run.key === principal.id ? run.status : undefined),
})
const program = {
  actors: { order, counter },
  workflows: { fulfil },
  agents: { support: defineAgent({ model: scriptedModel(() => "Hello.") }) },
  logLevel: "none",
} as const

const set = (eva: Pick<Eva, "invoke">, key: string, input: object, tenant?: string): Promise<unknown> =>
  eva.invoke({ target: { agent: "order" }, key, input, tenant })

/** Reads in the background, until the test ends. */
const collect = <A>(open: (signal: AbortSignal) => AsyncIterable<A>) => {
  const stop = new AbortController()
  const values: Array<A> = []
  const ended = (async () => {
    for await (const value of open(stop.signal)) values.push(value)
  })().catch((error: unknown) => error)
  onTestFinished(() => stop.abort())
  return {
    values,
    ended,
    stop: () => stop.abort(),
    reaches: (last: unknown) => expect.poll(() => values.slice(-1), PATIENTLY).toEqual([last]),
  }
}

const watching = (eva: Pick<Eva, "watch">, name: string, key?: string, tenant?: string) =>
  collect((signal) => eva.watch(name, key, { tenant, signal }))

const connect = (options: ClientOptions): Client => {
  const client = createClient(options)
  onTestFinished(() => client.close())
  return client
}

/** A client through `eva.fetch`, and its requests to `/v1/watch`. */
const counted = (fetch: (request: Request) => Promise<Response>, bearer = token) => {
  const requests: Array<Request> = []
  const client = connect({
    url: "http://app.invalid",
    token: bearer,
    fetch: (request) => (request.url.includes("/v1/watch") && requests.push(request), fetch(request)),
  })
  return { client, requests, open: () => requests.filter(({ signal }) => !signal.aborted).length }
}

test.each(["embedded", "client"])(
  "a watch gives the state now and after each change, and no repeat: %s",
  async (way) => {
    const { eva, url } = await serve(program)
    const watch = watching(way === "client" ? connect({ url, token }) : eva, "order", "a")
    await watch.reaches({ owner: "", status: "", cost: 0 })
    for (const cost of [1, 1, 2]) {
      await set(eva, "b", { cost: 9 })
      await set(eva, "a", { cost: 8 }, "acme")
      await set(eva, "a", { cost })
      await watch.reaches({ owner: "", status: "", cost })
    }
    watch.stop()
    expect(await watch.ended).toBeUndefined()
    expect(watch.values).toMatchObject([{ cost: 0 }, { cost: 1 }, { cost: 2 }])
  },
)

test("thousands of watchers of keys that keep changing each end on the latest state", async () => {
  const { eva, url } = await serve(program)
  const client = connect({ url, token })
  const watches = range(2000).map((n) => watching(n % 2 ? client : eva, "counter", `k${n}`))
  await expect.poll(() => watches.every(({ values }) => values.length === 1), PATIENTLY).toBe(true)
  for (let round = 0; round < 5; round++) await eva.publish(range(2000).map((n) => ({ topic: "/count", key: `k${n}` })))
  await expect.poll(() => watches.every(({ values }) => values.at(-1) === 5), PATIENTLY).toBe(true)
})

test("a user gets what the view returns, in their own tenant, and hears of no other change", async () => {
  const { eva } = await serve(program)
  const ann = eva.as({ id: "ann", tenant: "acme" })
  const [mine, namesake, bob] = [ann, eva.as({ id: "ann" }), eva.as({ id: "bob", tenant: "acme" })].map((user) =>
    watching(user, "order", "a"),
  )
  for (const each of [mine, namesake, bob]) await each!.reaches(undefined)
  await set(eva, "a", { owner: "ann", status: "placed", cost: 5 }, "acme")
  await mine!.reaches({ key: "a", status: "placed" })
  expect(await ann.state("order", "a")).toEqual({ key: "a", status: "placed" })
  await set(eva, "a", { cost: 6 }, "acme")
  await set(eva, "a", { owner: "bob" }, "acme")
  await bob!.reaches({ key: "a", status: "placed" })
  await mine!.reaches(undefined)
  expect(mine!.values).toEqual([undefined, { key: "a", status: "placed" }, undefined])
  expect(namesake!.values).toEqual([undefined])
  expect(await ann.state("order", "a")).toBeNull()
  expect(await watching(ann, "order", "a", "globex").ended).toMatchObject({ kind: "permission_denied" })
})

test("without a view a user sees nothing, not even whether the name exists", async () => {
  const { eva } = await serve(program)
  const ann = eva.as({ id: "ann" })
  for (const name of ["counter", "counted", "support"]) {
    const refusal = {
      kind: "permission_denied",
      message: expect.stringContaining(`no actor or workflow "${name}" with a view`),
    }
    expect(await watching(ann, name).ended).toMatchObject(refusal)
    await expect(ann.state(name)).rejects.toMatchObject(refusal)
  }
  expect(await watching(eva, "counted").ended).toMatchObject({ kind: "not_found" })
  expect(await watching(eva, "support").ended).toMatchObject({ kind: "invalid_argument" })
})

test("a scoped token watches only its names, and gets no more than a view shows", async () => {
  const { eva } = await serve(program)
  await set(eva, "a", { owner: "ann", status: "placed" })
  const granted = eva.as({ id: "ann" }, { scope: { names: ["order", "counter"] } })
  await watching(granted, "counter").reaches(0)
  await watching(granted, "order", "a").reaches({ key: "a", status: "placed" })
  expect(await granted.state("order", "a")).toEqual({ key: "a", status: "placed" })
  const other = eva.as({ id: "ann" }, { scope: { publish: ["/order"] } })
  expect(await watching(other, "order", "a").ended).toMatchObject({ kind: "permission_denied" })
})

test("a view that throws ends only its own watch, and does not tell the user why", async () => {
  const { eva } = await serve(program)
  const ann = eva.as({ id: "ann" })
  const [broken, other] = [watching(ann, "order", "a"), watching(ann, "order", "b")]
  await set(eva, "a", { status: "broken", cost: 12_345 })
  expect(JSON.stringify(await broken.ended)).toMatch(/^(?!.*12345).*The view of order failed/u)
  await set(eva, "b", { owner: "ann" })
  await other.reaches({ key: "b", status: "" })
})

test("a view without a state is refused at the start", async () => {
  const actors = { a: defineActor({ view: () => 1, handle() {} }) }
  await expect(createRuntime({ data: folder(), actors })).rejects.toThrow("view needs a state")
})

test("a run's status and progress can be watched by its ID until it ends, and by its key for good", async () => {
  // Without its interval the runtime reads nothing again by itself, so each change must be announced.
  vi.useFakeTimers({ toFake: ["setInterval"] })
  const { eva, url } = await serve(program).finally(() => vi.useRealTimers())
  const byKey = watching(eva.as({ id: "ann" }), "fulfil", "ann")
  await byKey.reaches(undefined)
  const id = `fulfil:${(await eva.publish({ topic: "/fulfil", key: "ann" })).seq}`
  const byId = collect((signal) => connect({ url, token }).runs.watch(id, { signal }))
  const has = (run: Partial<Record<keyof RunDetails, unknown>>) => byId.reaches(expect.objectContaining(run))
  const labels = (done: number) =>
    expect.arrayContaining([expect.objectContaining({ progress: { total: 2, done, failed: 0 } })])
  await has({ status: "waiting", waitingFor: [expect.objectContaining({ name: "payment" })] })
  await byKey.reaches("waiting")
  for (const stranger of [{ id: "bob" }, { id: "ann", tenant: "acme" }])
    await expect(Array.fromAsync(eva.as(stranger).runs.watch(id))).rejects.toMatchObject({ kind: "not_found" })

  await eva.publish({ topic: "/paid", key: "ann" })
  await has({ journal: labels(0) })
  await eva.publish({ topic: "/printed/0" })
  await has({ journal: labels(1) })
  await eva.publish({ topic: "/printed/1" })
  expect(await byId.ended).toBeUndefined()
  expect(byId.values.at(-1)).toMatchObject({ status: "completed", output: "sent" })
  await byKey.reaches("completed")
  expect(await Array.fromAsync(eva.as({ id: "ann" }).runs.watch(id))).toEqual(["completed"])

  const again = `fulfil:${(await eva.publish({ topic: "/fulfil", key: "ann" })).seq}`
  await byKey.reaches("waiting")
  await eva.runs.cancel(again)
  await byKey.reaches("cancelled")

  await eva.publish({ topic: "/fulfil", key: "ann", payload: "fail" })
  await byKey.reaches("failed")
  const last = `fulfil:${(await eva.publish({ topic: "/fulfil", key: "ann" })).seq}`
  await byKey.reaches("waiting")
  await eva.runs.cancel(last)
  await byKey.reaches("cancelled")
  expect(await watching(eva, "fulfil").ended).toMatchObject({ kind: "invalid_argument" })
})

test("twenty watches and twenty sessions share one request, and nothing is repeated when more join", async () => {
  const { eva } = await serve(program)
  const { client, requests, open } = counted(eva.fetch)
  const sessions = await Promise.all(range(20).map(() => eva.sessions.create()))
  await sessions[0]!.send("Hi")
  const watches = range(20).map((n) => watching(client, "counter", `k${n}`))
  const streams = sessions.map(({ id }) => collect((signal) => client.sessions.open(id).events({ signal })))
  await expect.poll(() => [...watches, ...streams].every(({ values }) => values.length > 0), PATIENTLY).toBe(true)
  expect(requests).toHaveLength(1)

  expect(await collect(() => client.sessions.open("nobody").events()).ended).toMatchObject({ kind: "not_found" })
  expect(await watching(client, "counter", "k".repeat(20_000_000)).ended).toMatchObject({ kind: "invalid_argument" })
  await Promise.all([sessions[0]!.send("Again"), eva.publish({ topic: "/count", key: "k0" })])
  await watches[0]!.reaches(1)
  await expect
    .poll(() => streams[0]!.values, PATIENTLY)
    .toEqual(await Array.fromAsync(sessions[0]!.events({ follow: false })))
  expect(watches.map(({ values }) => values)).toEqual([[0, 1], ...range(19).map(() => [0])])
  expect(open()).toBe(1)

  for (const each of [...watches, ...streams]) each.stop()
  await expect.poll(() => [open(), client.connection.state.status]).toEqual([0, "idle"])
})

test("a watch outlasts a restart that is longer than retryFor, and gets what changed meanwhile", async () => {
  const data = folder()
  const { eva, url } = await serve({ ...program, data })
  const client = connect({ url, token, retryFor: 0 })
  const statuses: Array<string> = []
  client.connection.subscribe(({ status }) => {
    if (status !== statuses.at(-1)) statuses.push(status)
  })
  const [changed, same, own] = [watching(client, "order", "a"), watching(client, "counter"), watching(eva, "counter")]
  const asUser = watching(eva.as({ id: "ann" }), "order")
  await Promise.all([same.reaches(0), own.reaches(0), asUser.reaches(undefined)])
  await eva.close()
  for (const each of [own, asUser]) expect(await each.ended).toMatchObject({ kind: "unavailable" })
  await expect
    .poll(() => client.connection.state)
    .toMatchObject({ status: "reconnecting", error: { kind: "unavailable" } })

  await using next = await createRuntime({ ...program, data, token })
  await set(next, "a", { cost: 1 })
  await next.listen({ port: Number(new URL(url).port) })
  await changed.reaches({ owner: "", status: "", cost: 1 })
  expect(same.values).toEqual([0])
  expect(statuses).toEqual(["connecting", "open", "reconnecting", "open"])
})

test("a revoked token ends every watch, and fails the connection", async () => {
  const { eva, url } = await serve(program)
  const minted = await eva.tokens.create({ principal: { id: "ann" } })
  const client = connect({ url, token: minted.token })
  const watch = watching(client, "order")
  await watch.reaches(undefined)
  await eva.tokens.revoke(minted.id)
  expect(await watch.ended).toMatchObject({ kind: "unauthenticated" })
  expect(client.connection.state).toMatchObject({ status: "failed", error: { kind: "unauthenticated" } })
})

test("heartbeats keep a connection, and one that falls silent is replaced", async () => {
  vi.useFakeTimers()
  onTestFinished(() => void vi.useRealTimers())
  const bodies: Array<ReadableStreamDefaultController<Uint8Array>> = []
  const headers = { "content-type": "application/x-ndjson" }
  const { client, open } = counted(
    async () => new Response(new ReadableStream({ start: (body) => bodies.push(body) }), { headers }),
  )
  const statuses: Array<string> = []
  client.connection.subscribe(({ status }) => statuses.push(status))
  for (let beat = 0; beat < 10; beat++) {
    await vi.advanceTimersByTimeAsync(15_000)
    bodies[0]!.enqueue(Buffer.from("\n"))
  }
  expect(bodies).toHaveLength(1)
  await vi.advanceTimersByTimeAsync(46_000)
  expect([bodies.length, open(), statuses]).toEqual([2, 1, ["connecting", "open", "reconnecting", "open"]])
})

test("the daemon reads few values for a reader that has stopped, which later gets the latest of each", async () => {
  const { eva } = await serve(program)
  const setAll = (status: string) => Promise.all(range(500).map((n) => set(eva, `k${n}`, { owner: "ann", status })))
  const body = JSON.stringify({ subscriptions: range(500).map((n) => ({ actor: "order", key: `k${n}` })) })
  const request = new Request("http://app.invalid/v1/watch", {
    method: "POST",
    body,
    headers: { "content-type": "application/json" },
  })
  views = 0
  const response = await eva.as({ id: "ann" }).fetch(request)
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader()
  let text = ""
  while (text.trim() === "") text += (await reader.read()).value
  for (const status of ["placed", "paid", "sent"]) await setAll(status)
  expect(views).toBeLessThan(250)
  while (text.split(`"sent"`).length <= 500) text += (await reader.read()).value
  await reader.cancel()
})

test("a session that is read slowly holds up no other, and misses nothing", async () => {
  const long = defineAgent({ model: scriptedModel(() => "x".repeat(100_000)), compaction: false })
  const { eva, url } = await serve({ ...program, agents: { long } })
  const sessions = await Promise.all(range(3).map(() => eva.sessions.create()))
  for (const session of sessions) for (let turn = 0; turn < 8; turn++) await session.send("More")
  const client = connect({ url, token })
  const readers = sessions.map(({ id }) => client.sessions.open(id).events()[Symbol.asyncIterator]())
  const firsts = await Promise.all(readers.map((reader) => reader.next()))

  const watch = watching(client, "counter")
  await eva.publish({ topic: "/count" })
  await watch.reaches(1)
  await setTimeout(100)
  for (const [index, reader] of readers.entries()) {
    const stored = (await Array.fromAsync(sessions[index]!.events({ follow: false }))).map(({ seq }) => seq)
    const got = [firsts[index]!.value.seq]
    while (got.length < stored.length) got.push((await reader.next()).value.seq)
    expect(got).toEqual(stored)
  }
})

test("over HTTP one watch is a GET, also as server-sent events, and bad input is named", async () => {
  const { eva, url, get } = await serve(program)
  const events = (await get("/v1/watch?actor=counter", { accept: "text/event-stream" }))
    .body!.pipeThrough(new TextDecoderStream())
    .getReader()
  await eva.publish({ topic: "/count" })
  for (let text = ""; !text.endsWith(`data: {"value":1}\n\n`);) text += (await events.read()).value
  await events.cancel()
  const statusOf = async (query: string): Promise<number> => (await get(`/v1/watch${query}`)).status
  expect(await Promise.all(["", "?actor=nobody", "?run=fulfil:1&key=a", "?run=counter:1"].map(statusOf))).toEqual([
    400, 404, 400, 404,
  ])

  const post = (subscriptions: Json, bearer = token) =>
    ask(url, "POST /v1/watch", { ...asBearer(bearer), accept: "*/*" }, { subscriptions })
  const linesOf = async (response: Response, count: number): Promise<Array<{ id: number }>> => {
    let text = ""
    for await (const part of response.body!.pipeThrough(new TextDecoderStream()))
      if ((text += part).trimStart().split("\n").length > count) break
    return text
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line))
      .sort((a, b) => a.id - b.id)
  }
  const invalid = { error: { kind: "invalid_argument" } }
  const bad: Array<Json> = [null, {}, { actor: "counter", kye: "a" }, { session: 1 }]
  expect(await linesOf(await post([...bad, { actor: "counter" }]), 5)).toMatchObject([
    ...bad.map(() => invalid),
    { value: 1 },
  ])
  expect(await bodyOf(post(range(10_001)))).toMatchObject(invalid)
  const user = await eva.tokens.create({ principal: { id: "ann" } })
  const lines = await linesOf(
    await post(
      range(1001).map(() => ({ actor: "order" })),
      user.token,
    ),
    1001,
  )
  expect(lines.slice(-2)).toMatchObject([{ id: 999, tag: "" }, { error: { kind: "resource_exhausted" } }])
})
