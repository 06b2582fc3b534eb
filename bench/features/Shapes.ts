import assert from "node:assert/strict"
import { setTimeout as sleep } from "node:timers/promises"
import type { UIMessage } from "ai"
import type { Eva } from "evabus"
import { inParallel, until } from "../harness/Measure.ts"
import type { Round, Shape } from "../wide/Shape.ts"

/** Asking takes the runtime's time, so it is not done often. */
const STATUS_POLL_MILLIS = 10
/** A waiting run leaves memory after a second. */
const UNLOAD_MILLIS = 1200
const PAGE_ITEMS = 1000
/** The `size` of the actor "batched". */
const BATCH_EVENTS = 10
const CHANGES_WATCHED = 5

type Subscription = Awaited<ReturnType<Eva["status"]>>["subscriptions"][number]

const untilStatus = (eva: Eva, holds: (subscriptions: ReadonlyArray<Subscription>) => boolean): Promise<void> =>
  until(async () => holds((await eva.status()).subscriptions), STATUS_POLL_MILLIS)

const untilWaiting = (eva: Eva, workflow: string, runs: number): Promise<void> =>
  untilStatus(eva, (all) =>
    all.some(({ name, waiting = 0, backlog }) => name === workflow && waiting === runs && backlog === 0),
  )

const settle = (eva: Eva): Promise<void> => untilStatus(eva, (all) => all.every(({ backlog }) => backlog === 0))

const unload = async ({ name }: Round): Promise<void> => (name === "real" ? sleep(UNLOAD_MILLIS) : undefined)

const everyPage = async <Item, Cursor>(
  read: (cursor: Cursor | undefined) => Promise<{ readonly items: ReadonlyArray<Item>; readonly next?: Cursor }>,
  cursor?: Cursor,
): Promise<Array<Item>> => {
  const { items, next } = await read(cursor)
  return next === undefined ? [...items] : [...items, ...(await everyPage(read, next))]
}

const textsOf = (messages: ReadonlyArray<Pick<UIMessage, "parts">>): Array<string> =>
  messages.map(({ parts }) => parts.map((part) => (part.type === "text" ? part.text : "")).join(""))

const waits = async (round: Round, workflow: string): Promise<void> => {
  const { driver, eva, size, name, counted, timed } = round
  const send = (topic: string) =>
    driver.publish(size, (n) => ({
      topic: `/${workflow}/${topic}`,
      key: `${name}${n}`,
      payload: { order: `${name}${n}` },
    }))
  await timed(() => send("placed").then(() => untilWaiting(eva, workflow, size)), "start")
  await unload(round)
  await timed(async () => {
    const runs = await everyPage((after?: string) => driver.runs({ workflow, limit: PAGE_ITEMS, after }))
    assert.equal(runs.filter(({ status }) => status === "waiting").length, size)
  }, "list")
  await timed(() => send("paid").then(() => counted(size)), "wake")
  await untilWaiting(eva, workflow, 0)
}

export const features: Record<string, Shape> = {
  waits: {
    title: "2,000 runs that wait by key",
    size: 2000,
    run: (round) => waits(round, "by-key"),
  },
  "waits-where": {
    title: "2,000 runs that wait by a field",
    size: 2000,
    run: (round) => waits(round, "by-field"),
  },
  map: {
    title: "a map of 2,000 items",
    size: 2000,
    async run({ driver, eva, size, name, timed }) {
      const numbers = Array.from({ length: size }, (_, n) => n)
      const map = async (by: string): Promise<void> => {
        const response = await driver.invoke(
          { target: { agent: "mapping" }, key: name, input: { count: size, by } },
          true,
        )
        assert.deepEqual("output" in response ? response.output : response, numbers)
      }
      await timed(() => map("step"), "steps")
      await timed(() => map("invoke"), "invocations")
      const answer = async (): Promise<void> => {
        await untilWaiting(eva, "mapping", 1)
        await driver.publish(size, (n) => ({ topic: "/number", key: `${name}${n}`, payload: n }))
      }
      await timed(() => Promise.all([map("wait"), answer()]), "waits")
    },
  },
  tenants: {
    title: "2,000 tenants with limits",
    size: 2000,
    async run({ driver, eva, size, name, counted, timed }) {
      const eventOf = (n: number) => ({
        topic: "/limited",
        tenant: `${name}${n % size}`,
        key: n < 2 * size ? "a" : "b",
      })
      await timed(() => driver.publish(4 * size, eventOf).then(() => counted(2 * size)), "four events each")
      await timed(() => driver.deleteTenant(`${name}0`), "delete one")
      const states = [0, 1].map((n) => eva.state("limited", "a", { tenant: `${name}${n}` }))
      assert.deepEqual(await Promise.all(states), [0, 2])
    },
  },
  batches: {
    title: "2,000 batches of ten",
    size: 2000,
    async run({ driver, size, name, counted, timed }) {
      const send = (batches: number, keys: number) => async () => {
        await driver.publish(BATCH_EVENTS * batches, (n) => ({ topic: "/batched", key: `${name}${n % keys}` }))
        await counted(batches)
      }
      await timed(send(size, size), "a key each")
      // A key's batches take a sync each.
      await timed(send(size / 4, 1), "a quarter, on one key")
    },
  },
  budgets: {
    title: "1,000 turns under a budget",
    size: 1000,
    config: "budgets: [{ usd: 1, by: tenant }]",
    async run({ driver, eva, size, name, counted, timed }) {
      const answered = () => counted(size).then(() => settle(eva))
      await timed(
        () => driver.publish(size, (n) => ({ topic: "/cheap", tenant: `${name}${n}` })).then(answered),
        "a tenant each",
      )

      // The dollar does not pay for the least that a call of this agent reserves.
      await timed(async () => {
        await driver.publish(size, () => ({ topic: "/dear", tenant: name }))
        await until(async () => (await eva.budgets.list({ tenant: name }))[0]?.waiting === size, STATUS_POLL_MILLIS)
      }, "one tenant's wait")
      await timed(() => driver.raise({ usd: 100_000, tenant: name }).then(answered), "raise and resume")

      await timed(async () => {
        const rows = (await driver.usageByTenant()).rows.filter(({ tenant }) => tenant?.startsWith(name))
        assert.equal(rows.length, size + 1)
        for (const { tenant, usd } of rows) assert.equal(usd, tenant === name ? size / 100 : 0.0001)
      }, "usage")
    },
  },
  search: {
    title: "2,000 sessions",
    size: 2000,
    async run({ driver, eva, size, name, counted, timed }) {
      await driver.publish(size, (n) => ({ topic: "/cheap", key: `${name}${n}`, payload: { parcel: `${name}${n}x` } }))
      await counted(size)
      await settle(eva)
      const findsOne = (search: () => Promise<Array<{ readonly key?: string | undefined }>>) => async () =>
        assert.deepEqual(
          (await search()).map(({ key }) => key),
          [`${name}0`],
        )
      const parcel = `${name}0x`
      await timed(
        findsOne(() => everyPage((after?: string) => driver.sessions({ words: parcel, after }))),
        "find one by a word",
      )
      await timed(
        findsOne(() => everyPage((before?: number) => driver.history({ where: { parcel }, before }))),
        "find an event by a field",
      )
      await timed(async () => {
        const events = await everyPage((before?: number) => driver.history({ key: `${name}0`, before }))
        assert.partialDeepStrictEqual(events.at(-1), { topic: "/cheap", payload: { parcel } })
      }, "find events by key")
    },
  },
  watching: {
    title: "2,000 watchers",
    size: 2000,
    async run({ driver, size, name, timed }) {
      const watches = Array.from({ length: size }, (_, n) =>
        driver.watch("watched", `${name}${n}`, n === 0)[Symbol.asyncIterator](),
      )
      const reach = (state: number) =>
        Promise.all(
          watches.map(async (watch) => {
            let { value } = await watch.next()
            while (value < state) ({ value } = await watch.next())
            assert.equal(value, state)
          }),
        )
      await timed(() => reach(0), "open")
      const change = () =>
        driver.publish(CHANGES_WATCHED * size, (n) => ({ topic: "/watched", key: `${name}${n % size}` }))
      await timed(() => Promise.all([change(), reach(CHANGES_WATCHED)]), "five changes each")
      await timed(() => Promise.all(watches.map(async (watch) => watch.return?.())), "close")
    },
  },
  chat: {
    title: "400 messages in one chat",
    size: 400,
    chats: true,
    async run({ driver: { chat }, size, name, timed }) {
      assert.ok(chat)
      // The runner reads this file before it installs the AI SDK.
      const { Page } = await import("./Page.ts")
      const page = new Page(name, chat)
      const texts = Array.from({ length: size }, (_, n) => `This is message ${n >> 1} of the chat.`)
      await timed(() => inParallel(1, size / 2, (n) => page.sendMessage({ text: texts[2 * n]! })), "send")
      assert.deepEqual(textsOf(page.messages), texts)
      await timed(async () => assert.deepEqual(textsOf((await chat.get(name)).messages), texts), "load")
    },
  },
}
