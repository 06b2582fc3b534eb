import * as Effect from "effect/Effect"
import { expect, test } from "vitest"
import { defineActor, EvaError } from "../src/index.ts"
import { fatal, folder, idle, logged, query, range, seeded, sleep, start, startOnStore, until } from "./helpers.ts"

test.each([
  [11, 1500],
  [222, 1500],
  [3333, 20],
  [44, 1],
])("slow, failing and hot keys keep order and count once, whatever stops (seed %i, %i keys)", async (seed, keys) => {
  const random = seeded(seed)
  const sent = range(9000).map((payload) => ({
    topic: "/in",
    id: `e${payload}`,
    key: random() < 0.4 ? "hot" : `k${Math.floor(random() * keys)}`,
    payload,
  }))
  const fates = sent.map(() => random())
  let holding = true
  const relay = defineActor({
    on: "/in",
    state: 0,
    concurrency: 64,
    retry: { attempts: 100, delay: 2, maxDelay: 10 },
    onDead: "hold",
    handle({ payload }, ctx) {
      const fate = fates[Number(payload)]!
      ctx.emit("/out", [payload, ctx.state++])
      if (fate < 0.001 && holding) throw fatal()
      if (fate < 0.01 && ctx.attempt < 3) throw new Error("flaky")
      if (fate > 0.995) return ctx.step("work", () => sleep(1), { idempotent: true })
      return fate > 0.98 ? sleep(2) : undefined
    },
  })
  const tally = defineActor({
    on: "/out",
    key: () => "all",
    state: 0,
    retry: { attempts: 100 },
    handle: (_, ctx) => ctx.state++,
  })
  const options = { data: folder(), actors: { relay, tally }, limits: { drain: 0 } }

  for (let next = 0; next < sent.length;) {
    // One commit of each run may fail: for a while, or for good as in a crash; having landed, or not.
    const failure = Effect.fail(new EvaError({ kind: "unavailable", message: "Broken.", retryable: random() < 0.4 }))
    const lands = random() < 0.5
    let fuse = Infinity
    const { eva } = await startOnStore(options, (store) => ({
      ...store,
      transaction: (work) =>
        Effect.suspend(() => {
          if (--fuse !== 0) return store.transaction(work)
          return lands ? Effect.andThen(store.transaction(work), failure) : failure
        }),
    }))
    fuse = Math.ceil(random() * 20)
    for (const count of range(2).map(() => Math.ceil(random() * 1500))) {
      next += (await eva.publish(sent.slice(next, next + count)).catch(() => [])).length
    }
    await sleep(random() * 150)
    await eva.close()
  }

  holding = false
  const eva = await start(options)
  await until(async () => {
    for (const { id } of (await eva.deadLetters()).items) await eva.retryDeadLetter(id)
    return (await eva.status()).subscriptions[0]!.backlog === 0
  })
  await idle(eva)
  const handled = Map.groupBy(await logged(eva, "/out"), ({ key }) => key)
  for (const [key, events] of Map.groupBy(sent, (event) => event.key)) {
    expect(handled.get(key)?.map(({ payload }) => payload)).toEqual(
      events.map(({ payload }, index) => [payload, index]),
    )
  }
  expect(await eva.state("tally", "all")).toBe(sent.length)
  await eva.close()
  expect(
    query(options.data, "SELECT seq FROM pending UNION SELECT seq FROM cursors UNION SELECT seq FROM journal_entries"),
  ).toEqual([])
})
