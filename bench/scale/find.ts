import assert from "node:assert/strict"
import { join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { createProject, type Daemon, serve } from "../harness/Daemon.ts"
import type { Job, Step } from "../harness/Job.ts"
import { median, millisOf, until } from "../harness/Measure.ts"
import { emptyDatabase } from "../postgres/Database.ts"

const FULL = { events: 1_000_000, keys: 10_000, repeats: 9 }
const QUICK = { events: 8000, keys: 200, repeats: 1 }
const EVENTS_PER_PUBLISH = 2000

type Client = Daemon["client"]

const sizeOf = (job: Job) => (job.quick ? QUICK : FULL)

const settle = (eva: Client): Promise<void> =>
  until(async () => {
    await sleep(100)
    return (await eva.status()).subscriptions.every(({ backlog }) => backlog === 0)
  })

/** Each key gets a parked session, a waiting run, a dead letter, a timer and a state. Orders fill the rest of the log. */
const fill = async (job: Job, eva: Client): Promise<void> => {
  const { events, keys } = sizeOf(job)
  const batch = Math.min(keys, EVENTS_PER_PUBLISH)
  const publish = (topic: string, from: number, keyOf = (n: number) => `customer-${n % keys}`) =>
    eva.publish(
      Array.from({ length: batch }, (_, index) => from + index).map((n) => ({
        topic,
        key: keyOf(n),
        payload: { order: n, customer: { id: n % keys }, note: `Where is parcel P${n}X? It was to come on Monday.` },
      })),
    )
  await eva.publish({ topic: "/orders/placed", key: "rare", id: "oldest", tenant: "acme" })
  for (const topic of ["/tickets/opened", "/orders/large", "/refunds/asked", "/orders/placed"]) {
    for (let from = 0; from < keys; from += batch) await publish(topic, from)
    await settle(eva)
  }
  await eva.publish({ topic: "/orders/paid", key: "customer-7" })
  for (let from = keys, head = 0; head < events; from += batch)
    head = (await publish("/orders/placed", from, (n) => (n % 7 === 0 ? "busy" : `customer-${n % keys}`))).at(-1)!.seq
  await settle(eva)
}

const some = async (page: Promise<{ readonly items: ReadonlyArray<unknown> }>): Promise<void> =>
  assert.ok((await page).items.length > 0, "The page is empty.")

/** What an operator asks, and what the console's pages ask. Each checks its answer. */
const queriesOf = async (eva: Client): Promise<Record<string, () => Promise<unknown>>> => {
  const { inspect, sessions, runs } = eva
  const seqOf = async (pattern: string): Promise<string> => {
    for await (const { seq } of eva.events({ pattern, follow: false })) return `#${seq}`
    return assert.fail(`There is no event on ${pattern}.`)
  }
  const trace = (id: string, state: string) => async () =>
    assert.ok((await inspect.explain(id))[0]!.deliveries.some((delivery) => delivery.state === state))
  const [ticket, large] = [await seqOf("/tickets/opened"), await seqOf("/orders/large")]
  const session = sessions.open((await sessions.list({ limit: 1 })).items[0]!.sessionId)
  return {
    "events of a key": () => some(inspect.history({ key: "customer-7" })),
    "events of a rare key": () => some(inspect.history({ key: "rare" })),
    "events of a busy key": () => some(inspect.history({ key: "busy" })),
    "trace of the oldest event": trace("oldest", "done"),
    "trace of a parked turn": trace(ticket, "waiting"),
    "trace of a waiting run": trace(large, "waiting"),
    "all about a key": async () => {
      const { events, timers, runs, sessions, deadLetters } = await inspect.key("customer-7")
      assert.ok([events, timers, runs, sessions, deadLetters].every(({ items }) => items.length > 0))
    },
    "all about a busy key": async () => assert.equal((await inspect.key("busy")).states.length, 1),
    overview: () => Promise.all([eva.info(), eva.status(), inspect.activity()]),
    "newest events": () => some(inspect.history({ runtime: false })),
    instances: () => some(inspect.instances("billing")),
    timers: () => some(inspect.timers()),
    "dead letters": () => some(eva.deadLetters()),
    runs: () => some(runs.list()),
    "ended runs": () => some(runs.list({ status: "completed" })),
    "one run": () => runs.get(`order:${large.slice(1)}`),
    approvals: () => some(eva.approvals.list()),
    sessions: () => some(sessions.list()),
    "sessions of a key": () => some(sessions.list({ key: "customer-7" })),
    "sessions with a common word": () => some(sessions.list({ words: "monday" })),
    "one session": () => session.state(),
    "cost and budgets": () => Promise.all([eva.usage(), eva.budgets.list()]),
    "one page of no topic": () => inspect.history({ pattern: "/none" }),
    "one page of no field": () => inspect.history({ where: { "customer.id": -1 } }),
    "one page of no word": () => sessions.list({ words: "nowhere" }),
  }
}

/** Reads every page of a search that matches nothing. */
const exhaust = async <Cursor>(
  read: (cursor?: Cursor) => Promise<{ readonly items: ReadonlyArray<unknown>; readonly next?: Cursor }>,
  cursor?: Cursor,
): Promise<void> => {
  const { items, next } = await read(cursor)
  assert.deepEqual(items, [])
  if (next !== undefined) await exhaust(read, next)
}

const searchesOf = ({ inspect, sessions }: Client): Record<string, () => Promise<void>> => ({
  "all of the log for no topic": () => exhaust<number>((before) => inspect.history({ pattern: "/none", before })),
  "all of the log for no field": () => exhaust<number>((before) => inspect.history({ where: { order: -1 }, before })),
  "all of a busy key for no source": () =>
    exhaust<number>((before) => inspect.history({ key: "busy", source: "user:none", before })),
  "all sessions for no word": () => exhaust<string>((after) => sessions.list({ words: "nowhere", after })),
})

const measure = async (job: Job, env: NodeJS.ProcessEnv): Promise<void> => {
  const dir = join(job.dir, "shop")
  createProject(job, "shop", dir)
  {
    await using filling = await serve({ ...job, profile: false }, dir, [], env)
    await fill(job, filling.client)
  }
  await using daemon = await serve(job, dir, [], env)
  const eva = daemon.client
  for (const [name, ask] of Object.entries(await queriesOf(eva))) {
    const times: Array<number> = []
    for (let repeat = 0; repeat <= sizeOf(job).repeats; repeat++) times.push(await millisOf(ask))
    job.record("firstMillis", times[0]!, `${job.contender}: ${name}`)
    job.record("medianMillis", median(times.slice(1)), `${job.contender}: ${name}`)
  }
  for (const [name, search] of Object.entries(searchesOf(eva))) {
    const other = { millis: 0, isOver: false }
    const searching = millisOf(search).finally(() => (other.isOver = true))
    const asking = until(async () => {
      other.millis = Math.max(other.millis, await millisOf(() => eva.inspect.activity()))
      return other.isOver
    })
    job.record("firstMillis", (await Promise.all([searching, asking]))[0], `${job.contender}: ${name}`)
    job.record("stallMillis", other.millis, `${job.contender}: ${name}`)
  }
}

export const sqlite: Step = (job) => measure(job, {})

export const postgres: Step = async (job) => {
  await using database = await emptyDatabase()
  await measure(job, { EVA_DATABASE_URL: database.url })
}
