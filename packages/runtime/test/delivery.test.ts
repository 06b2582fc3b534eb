import * as Effect from "effect/Effect"
import { expect, test } from "vitest"
import { defineActor, type Runtime } from "../src/index.ts"
import {
  aborted,
  dead,
  fatal,
  folder,
  idle,
  logged,
  payloads,
  query,
  range,
  recorder,
  sleep,
  start,
  startAt,
  startOnStore,
  until,
} from "./helpers.ts"

const send = (eva: Runtime, ...values: Array<unknown>) =>
  eva.publish(values.map((payload) => ({ topic: "/in", payload })))

test("a failing key waits on disk and in order, while the others go on", async () => {
  let broken = true
  const actor = defineActor({
    on: "/in",
    state: { count: 0, last: -1 },
    retry: { attempts: 1e6, delay: 20, maxDelay: 20 },
    handle({ payload }, ctx) {
      if (payload === 0 && broken) throw new Error("down")
      if (Number(payload) <= ctx.state.last) throw fatal("out of order")
      ctx.state = { count: ctx.state.count + 1, last: Number(payload) }
    },
  })
  const { eva, sql } = await startOnStore({ actors: { actor } })
  for (const page of range(6)) {
    await eva.publish(range(4000).map((n) => ({ topic: "/in", key: `k${n % 4}`, payload: page * 4000 + n })))
  }
  await until(async () => (await eva.status()).subscriptions[0]!.backlog === 6000)
  expect(await sql("SELECT key, count(*) FROM pending GROUP BY key")).toEqual([["k0", 6000]])
  expect(await eva.state("actor", "k0")).toEqual({ count: 0, last: -1 })
  broken = false
  await idle(eva)
  for (const n of range(4)) expect(await eva.state("actor", `k${n}`)).toEqual({ count: 6000, last: 23_996 + n })
})

test("a handler that is slow or blocks the event loop starts once, and delays only its key", async () => {
  const gate = Promise.withResolvers<void>()
  let starts = 0
  const actor = recorder({}, ({ payload }) => {
    if (payload !== "slow") return undefined
    starts++
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100)
    return gate.promise
  })
  const eva = await start({ actors: { actor } })
  await send(eva, "slow", ...range(3000))
  await eva.publish({ topic: "/in", key: "other", payload: "quick" })
  await until(async () => (await eva.state("actor", "other")).length === 1)
  gate.resolve()
  await idle(eva)
  expect([starts, await eva.state("actor")]).toEqual([1, ["slow", ...range(3000)]])
})

test("a time-out aborts the attempt, and its late result is refused", async () => {
  const actor = defineActor({
    on: "/in",
    state: 0,
    timeout: 20,
    retry: { delay: 0 },
    async handle(_, ctx) {
      if (ctx.attempt === 1) await aborted(ctx.signal)
      ctx.emit("/out", (ctx.state += ctx.attempt))
    },
  })
  const { eva, advance } = await startAt(0, { actors: { actor } })
  await send(eva, null)
  await advance(20)
  expect([await eva.state("actor"), await payloads(eva, "/out")]).toEqual([2, [2]])
})

test("concurrency bounds what runs at once, and ordered: false frees one key", async () => {
  let running = 0
  let most = 0
  const actor = defineActor({
    on: "/in",
    ordered: false,
    concurrency: 3,
    async handle() {
      most = Math.max(most, ++running)
      await sleep(2)
      running--
    },
  })
  const eva = await start({ actors: { actor } })
  await send(eva, ...range(20))
  await idle(eva)
  expect(most).toBe(3)
})

test("a rate allows so many starts in any span", async () => {
  const { eva, advance } = await startAt(0, { actors: { actor: recorder({ rate: { limit: 2, per: "1 second" } }) } })
  await send(eva, ...range(5))
  const handled = []
  for (const millis of [0, 999, 1, 1000])
    handled.push(await advance(millis).then(async () => (await eva.state("actor")).length))
  expect(handled).toEqual([2, 2, 4, 5])
})

test("a throw discards the outcome and backs off, keeping its count and its wait across a restart", async () => {
  const attempts: Array<number> = []
  const actor = defineActor({
    on: "/in",
    state: 0,
    retry: { attempts: 3, delay: "1 second" },
    handle(_, ctx) {
      attempts.push(ctx.attempt)
      ctx.emit("/out", ++ctx.state)
      ctx.timer.set("never", "1 hour")
      throw new Error("down")
    },
  })
  const options = { data: folder(), actors: { actor } }
  const before = await startAt(0, options)
  await send(before.eva, null)
  await before.advance(999)
  expect(attempts).toEqual([1])
  await before.advance(251)
  await before.eva.close()

  const { eva, advance } = await startAt(2900, options)
  expect(attempts).toEqual([1, 2])
  await advance(1000)
  expect(await dead(eva)).toMatchObject([{ attempts: 3, error: { message: "down" } }])
  expect([await eva.state("actor"), await logged(eva, "/out"), (await eva.status()).timers]).toEqual([0, [], 0])
})

test.each([
  ["skip", "retry", [2], [2, 1]],
  ["skip", "drop", [2], [2]],
  ["hold", "retry", [], [1, 2]],
  ["hold", "drop", [], [2]],
] as const)("onDead: %s, then a restart and a %s", async (onDead, decision, meanwhile, finally_) => {
  const data = folder()
  const failing = recorder({ onDead }, ({ payload }) => payload === 1 && Promise.reject(fatal()))
  const before = await start({ data, actors: { actor: failing, bystander: recorder() } })
  await send(before, 1, 2)
  const { id } = (await dead(before))[0]!
  await before.close()

  const eva = await start({ data, actors: { actor: recorder({ onDead }), bystander: recorder() } })
  expect(await eva.state("actor")).toEqual(meanwhile)
  const decide = () => (decision === "retry" ? eva.retryDeadLetter(id) : eva.dropDeadLetter(id))
  expect(await Promise.allSettled([decide(), decide()])).toMatchObject([
    { status: "fulfilled" },
    { reason: { kind: "not_found" } },
  ])
  await idle(eva)
  expect([await eva.state("actor"), await eva.state("bystander")]).toEqual([finally_, [1, 2]])
  expect(await eva.deadLetters()).toEqual({ items: [] })
})

test("a retry that waits for its held key to be loaded fails when the runtime closes", async () => {
  const options = { data: folder(), actors: { actor: recorder({ onDead: "hold" }, () => Promise.reject(fatal())) } }
  const before = await start(options)
  await send(before, 1)
  const { id } = (await dead(before))[0]!
  await before.close()

  const { eva } = await startOnStore({ ...options, limits: { drain: 0 } }, (store) => ({
    ...store,
    rows: (sql, parameters) => (sql.startsWith("SELECT seq, retry") ? Effect.never : store.rows(sql, parameters)),
  }))
  const retried = eva.retryDeadLetter(id).catch((error: unknown) => error)
  await eva.publish({ topic: "/later" })
  await eva.close()
  expect(await retried).toMatchObject({ kind: "unavailable" })
})

test("dead letters come in pages, by actor", async () => {
  const failing = recorder({}, () => Promise.reject(fatal()))
  const eva = await start({ actors: { a: failing, b: failing } })
  await send(eva, 1, 2, 3)
  await dead(eva, 6)
  const first = await eva.deadLetters({ agent: "b", limit: 2 })
  const rest = await eva.deadLetters({ agent: "b", after: first.next })
  expect([...first.items, ...rest.items].map(({ id }) => id)).toEqual(["b:1", "b:2", "b:3"])
  expect(rest.next).toBeUndefined()
})

test("state is migrated by a newer version, and refused by an older one", async () => {
  const data = folder()
  const one = defineActor({ on: "/in", state: 0, handle: (_, ctx) => ctx.state++ })
  const two = defineActor({
    on: "/in",
    state: { count: 0, from: 0 },
    version: 2,
    migrate: (count, from) => ({ count, from }),
    handle: (_, ctx) => ctx.state.count++,
  })
  for (const actor of [one, two, two, one]) {
    const eva = await start({ data, actors: { actor } })
    await send(eva, null)
    await eva.close()
  }
  const eva = await start({ data, actors: { actor: two } })
  expect(await eva.state("actor")).toEqual({ count: 3, from: 1 })
  expect(await dead(eva)).toMatchObject([{ error: { kind: "conflict" } }])
})

test("a handler may be an Effect, which can fail and is interrupted by a time-out", async () => {
  let interrupted = false
  const actor = defineActor({
    timeout: 200,
    retry: { attempts: 1 },
    handle: ({ payload }, ctx) =>
      Effect.gen(function* () {
        if (payload === "fail") return yield* fatal("refused")
        if (payload === "hang")
          return yield* Effect.onInterrupt(Effect.never, () => Effect.sync(() => (interrupted = true)))
        return ctx.services["greeting"]
      }),
  })
  const eva = await start({ actors: { actor }, services: { greeting: "hello" } })
  const responses = await Promise.all(
    ["ok", "fail", "hang"].map((input) => eva.invoke({ target: { agent: "actor" }, input })),
  )
  expect(responses).toMatchObject([{ output: "hello" }, { error: { message: "refused" } }, { status: "timeout" }])
  expect(interrupted).toBe(true)
})

test("closing waits for running handlers, and one that it cannot wait for loses no attempt", async () => {
  const data = folder()
  const signals: Array<AbortSignal> = []
  const stubborn = defineActor({ on: "/in", handle: (_, ctx) => (signals.push(ctx.signal), aborted(ctx.signal)) })
  const before = await start({
    data,
    actors: { brief: recorder({}, () => sleep(30)), stubborn },
    limits: { drain: 300 },
  })
  await send(before, 1)
  await before.close()
  expect(signals).toMatchObject([{ aborted: true }])
  expect(query(data, "SELECT subscription FROM pending")).toEqual([{ subscription: "stubborn" }])

  const cured = defineActor({ on: "/in", handle: (_, ctx) => ctx.emit("/attempt", ctx.attempt) })
  const eva = await start({ data, actors: { brief: recorder(), stubborn: cured } })
  await idle(eva)
  expect([await eva.state("brief"), await payloads(eva, "/attempt")]).toEqual([[1], [1]])
})

test("asking for the dead letters of a mistyped name is an error, not an empty list", async () => {
  const eva = await start({ actors: { billing: recorder() } })
  expect(await eva.deadLetters({ agent: "billing" })).toEqual({ items: [] })
  await expect(eva.deadLetters({ agent: "biling" })).rejects.toThrow('Did you mean "billing"?')
})

test("a stored row that cannot be decoded delays only its own key, which goes on once the row is mended", async () => {
  const data = folder()
  const failing = recorder({ retry: { attempts: 1e6, delay: 5, maxDelay: 5 } }, () => Promise.reject(new Error("down")))
  const before = await start({ data, actors: { all: failing } })
  await before.publish(["bad", "good"].flatMap((key) => range(3).map((payload) => ({ topic: "/in", key, payload }))))
  const blocked = async () => (await before.status()).subscriptions[0]!.blocked?.map(({ key }) => key)
  await until(async () => (await blocked())?.toSorted().join() === "bad,good")
  await before.close()
  query(data, `UPDATE pending SET retry = '{"failures":"many"}' WHERE key = 'bad' AND seq = 1`)

  const { eva, sql } = await startOnStore({ data, actors: { all: recorder() } })
  await eva.publish(["bad", "good", "new"].map((key) => ({ topic: "/in", key, payload: 3 })))
  await until(async () => (await eva.status()).subscriptions[0]!.backlog === 4)
  const states = (): Promise<unknown> => Promise.all(["bad", "good", "new"].map((key) => eva.state("all", key)))
  expect(await states()).toEqual([[], range(4), [3]])

  await sql("UPDATE pending SET retry = NULL WHERE key = 'bad'")
  await idle(eva)
  expect(await states()).toEqual([range(4), range(4), [3]])
})

test.each([
  { event: "has one attempt left", retry: { failures: 1 }, runs: 2 },
  { event: "keeps killing the process", retry: { crashes: 9, isolation: "alone" }, runs: 1 },
])("an event that $event becomes a dead letter though its journal cannot be decoded", async ({ retry, runs }) => {
  const data = folder()
  let calls = 0
  const billing = defineActor({
    on: "/in",
    retry: { attempts: 2, delay: "1 hour", maxDelay: "1 hour" },
    async handle(_, ctx) {
      calls++
      await ctx.step("charge", () => 1)
      throw new Error("down")
    },
  })
  const before = await start({ data, actors: { billing } })
  await send(before, 1)
  await until(async () => (await before.status()).subscriptions[0]!.blockedKeys === 1)
  await before.close()
  query(data, `UPDATE journal_entries SET entry = '{"_tag":"Garbled"}' WHERE name = 'charge'`)
  query(data, `UPDATE pending SET retry = '${JSON.stringify(retry)}'`)

  const eva = await start({ data, actors: { billing } })
  await until(async () => calls > runs || (await eva.deadLetters()).items.length === 1)
  expect(calls).toBe(runs)
})
