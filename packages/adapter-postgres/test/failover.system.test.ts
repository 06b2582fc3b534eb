import { createClient } from "@evabus/client"
import type { Eva } from "@evabus/core"
import { layerPostgres } from "@evabus/adapter-postgres"
import { Database } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { afterAll, beforeAll, expect, test } from "vitest"
import { keys, launchPair, PATIENTLY } from "../../adapter-cluster/test/Nodes.ts"
import { counter, Project } from "../../cli/test/Project.ts"
import { sharedHead } from "../../eventbus/src/write/Head.ts"
import { idle, range, recorder, start, until } from "../../runtime/test/helpers.ts"
import { type Postgres, startPostgres } from "./Server.ts"

let server: Postgres
beforeAll(async () => void (server = await startPostgres()), 120_000)
afterAll(() => server[Symbol.asyncDispose](), 120_000)

/** Publishes as a sender should: again and again, with one ID, until there is a receipt. */
const send = (eva: Eva, event: { topic: string; payload: number; key?: string }): Promise<void> => {
  const id = crypto.randomUUID()
  return expect.poll(() => eva.publish({ ...event, id }), PATIENTLY).toHaveProperty("seq")
}

test("after a fail-over that loses events, an embedded runtime starts afresh and handles the next ones", async () => {
  const eva = await start({ database: await server.database(), actors: { all: recorder() } })
  const client = createClient(await eva.listen({ port: 0 }))
  await send(eva, { topic: "/in", payload: 0 })
  await idle(eva)
  const failOver = await server.replicate()
  for (const payload of [1, 2, 3]) await send(eva, { topic: "/in", payload })
  await idle(eva)
  await failOver()
  for (const payload of [4, 5, 6]) await send(eva, { topic: "/in", payload })
  await expect.poll(() => eva.state("all"), PATIENTLY).toEqual([0, 4, 5, 6])
  expect(await client.state("all")).toEqual([0, 4, 5, 6])
  expect((await eva.inspect.history()).items).toHaveLength(4)
  expect(await eva.memory.list()).toEqual({ items: [] })
  await eva.close()
  await eva.closed
})

test("where the lost commits held only outcomes, eva serve says so and handles the events again, unasked", async () => {
  const [project, token] = [new Project({ "actors/counter.ts": counter.replace(/ctx\.emit.*/u, "") }), "test-token"]
  const daemon = await project.serve({ env: { EVA_TOKEN: token, EVA_DATABASE_URL: await server.database() } })
  const eva = createClient({ url: daemon.url, token })
  await eva.admin.pause("counter")
  await send(eva, { topic: "/count", payload: 5 })
  const failOver = await server.replicate()
  await eva.admin.resume("counter")
  await expect.poll(() => eva.state("counter"), PATIENTLY).toEqual({ total: 5 })
  await failOver()
  await expect.poll(() => daemon.output.stderr, PATIENTLY).toMatch(/has lost commits.*has started afresh/su)
  expect(await eva.state("counter")).toEqual({ total: 0 })
  await eva.admin.resume("counter")
  await expect.poll(() => eva.state("counter"), PATIENTLY).toEqual({ total: 5 })
})

test("a node that only read the lost commits notices, though another has written past them", async () => {
  const database = await server.database()
  await (await start({ database })).close()
  const work = Effect.gen(function* () {
    const store = yield* Database
    const commit = (head: ReturnType<typeof sharedHead>) =>
      store
        .transaction(Effect.flatMap(head.lock(0), (seq) => head.move(seq + 1, 0)))
        .pipe(Effect.eventually, Effect.andThen(Effect.sync(() => head.moved())))
    const [reader, writer, unharmed] = [sharedHead(store), sharedHead(store), sharedHead(store)]
    yield* commit(writer)
    yield* unharmed.read(0)
    const failOver = yield* Effect.promise(() => server.replicate())
    yield* commit(writer)
    yield* reader.read(0)
    yield* Effect.promise(failOver)
    for (const _ of range(5)) yield* commit(unharmed)
    for (const head of [reader, writer]) {
      const error = yield* Effect.flip(Effect.retry(head.read(0), { while: ({ retryable }) => retryable }))
      expect(error.message).toContain("has lost commits")
    }
    expect(yield* unharmed.read(0)).toBe(6)
  })
  await Effect.runPromise(Effect.provide(work, layerPostgres(database)))
})

test("in a cluster every node starts afresh, also one that was frozen while the other wrote past the old head", async () => {
  const [a, b] = await launchPair({ "actors/counter.ts": counter }, await server.database())
  const round = (eva: Eva, payload: number) =>
    Promise.all(keys.map((key) => send(eva, { topic: "/count", key, payload })))
  const totals = (eva: Eva, total: number) =>
    expect
      .poll(() => Promise.all(keys.map((key) => eva.state("counter", key))), PATIENTLY)
      .toEqual(keys.map(() => ({ total })))
  await round(a.eva, 1)
  await totals(a.eva, 1)
  const failOver = await server.replicate()
  await round(a.eva, 10)
  await totals(b.eva, 11)
  b.child.kill("SIGSTOP")
  await failOver()
  for (const _ of range(3)) await round(a.eva, 100)
  b.child.kill("SIGCONT")
  await until(() => [a, b].every(({ output }) => /has lost commits.*has started afresh/su.test(output.stderr)))
  await round(b.eva, 1000)
  await totals(b.eva, 1301)
})
