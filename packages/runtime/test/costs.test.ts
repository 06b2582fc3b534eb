// On PostgreSQL each statement is a round trip, so these count statements where a benchmark would take the time.
import * as Effect from "effect/Effect"
import { expect, test } from "vitest"
import { defineActor, defineAgent, defineWorkflow, scriptedModel } from "../src/index.ts"
import { folder, idle, range, start, startOnStore, until } from "./helpers.ts"

type Options = Parameters<typeof startOnStore>[0]

/** Starts a runtime that notes each statement, with how many rows it gave. */
const startCounting = async (options: Options) => {
  const noted: Array<{ readonly sql: string; readonly rows: number }> = []
  const { eva } = await startOnStore(options, (store) => ({
    ...store,
    rows: (sql, parameters) =>
      Effect.map(store.rows<never>(sql, parameters), (rows) => (noted.push({ sql, rows: rows.length }), rows)),
  }))
  return { eva, noted, count: (text: RegExp): number => noted.filter(({ sql }) => text.test(sql)).length }
}

const RUNS = 200

/** Runs that wait on disk for a payment that names their order, in a log whose events are all out of memory. */
const waitingRuns = async () => {
  const paid: Array<unknown> = []
  const order = defineWorkflow({
    on: "/placed",
    async run({ payload }, ctx) {
      await ctx.waitFor("payment", "/paid", { key: null, where: { order: Number(payload) } })
      paid.push(payload)
    },
  })
  const options = { data: folder(), workflows: { order } }
  const before = await start(options)
  await before.publish(range(RUNS).map((payload) => ({ topic: "/placed", payload })))
  await until(async () => (await before.status()).subscriptions[0]!.waiting === RUNS)
  await before.close()
  return { ...(await startCounting(options)), paid }
}

test("runs are listed and woken with a few statements for all their rows and events", async () => {
  const { eva, count, paid } = await waitingRuns()
  const ofEvents = /FROM events\b/u
  expect((await eva.runs.list({ limit: 1000 })).items).toHaveLength(RUNS)
  expect(count(ofEvents)).toBeLessThan(RUNS / 8)

  await eva.publish(range(RUNS).map((order) => ({ topic: "/paid", payload: { order } })))
  await until(() => paid.length === RUNS)
  await idle(eva)
  expect(count(/FROM batches/u)).toBeLessThan(RUNS / 4)

  const before = count(/FROM events\b|chosen_ids/u)
  expect((await eva.runs.list({ status: "completed", limit: 1000 })).items).toHaveLength(RUNS)
  expect(count(/FROM events\b|chosen_ids/u) - before).toBeLessThan(RUNS / 4)
})

test("many waits without a key read the log once between them", async () => {
  const paid = new Map<unknown, unknown>()
  const order = defineWorkflow({
    on: "/placed",
    from: "start",
    async run({ payload }, ctx) {
      paid.set(
        payload,
        (await ctx.waitFor("payment", "/paid", { key: null, where: { order: Number(payload) } })).payload,
      )
    },
  })
  const data = folder()
  const before = await start({ data })
  await before.publish(range(RUNS).map((payload) => ({ topic: "/placed", payload })))
  await before.publish(range(RUNS).map((n) => ({ topic: "/paid", payload: { order: n } })))
  await before.close()

  const { noted } = await startCounting({ data, workflows: { order } })
  await until(() => paid.size === RUNS)
  expect(paid).toEqual(new Map(range(RUNS).map((n) => [n, { order: n }])))
  const read = noted.filter(({ sql }) => /FROM events\b/u.test(sql)).reduce((sum, { rows }) => sum + rows, 0)
  expect(read).toBeLessThan(10 * RUNS)
})

test("a key's backlog of small batches is read many batches at a time", async () => {
  const sizes: Array<number> = []
  const gate = Promise.withResolvers<void>()
  const digest = defineActor({
    on: "/in",
    batch: { size: 8, wait: "1 hour" },
    handleBatch: (events) => (sizes.push(events.length), gate.promise),
  })
  const { eva, count } = await startCounting({ data: folder(), actors: { digest } })
  await eva.publish(range(2000).map(() => ({ topic: "/in" })))
  gate.resolve()
  await until(() => sizes.length === 250)
  expect(new Set(sizes)).toEqual(new Set([8]))
  expect(count(/^SELECT seq, retry, EXISTS/u)).toBeLessThan(25)
})

test("new sessions that call the model in one commit store their prompts together", async () => {
  const agent = defineAgent({ on: "/ask", instructions: "Be brief.", model: scriptedModel(() => "Yes.") })
  const { eva, count } = await startCounting({ data: folder(), agents: { agent } })
  await eva.publish(range(64).map(() => ({ topic: "/ask" })))
  await until(async () => (await eva.usage()).total.calls === 64)
  expect(count(/INSERT INTO session_blob_uses/u)).toBeLessThan(48)
  for (const { sessionId } of (await eva.sessions.list()).items)
    expect(JSON.stringify(await eva.sessions.open(sessionId).request({}))).toContain("Be brief.")
})

test("the handlers of a large commit run while its senders' next commit syncs", async () => {
  let commits = 0
  const begunBeforeHandler: Array<number> = []
  const sink = defineActor({ on: "/burst", handle: () => void begunBeforeHandler.push(commits) })
  const { eva } = await startOnStore({ actors: { sink } }, (store) => ({
    ...store,
    transaction: (work) => Effect.suspend(() => (commits++, store.transaction(work))),
  }))
  await idle(eva)
  commits = 0
  const publish = () => eva.publish({ topic: "/burst" })
  await Promise.all(range(200).map(() => publish().then(publish)))
  await until(() => begunBeforeHandler.length === 400)
  expect(begunBeforeHandler[0]).toBe(2)
})
