import { createClient } from "@evabus/client"
import type { Eva } from "@evabus/core"
import { createRuntime, defineActor, defineWorkflow } from "@evabus/runtime"
import { expect, onTestFinished, test, vi } from "vitest"
import { startPostgres } from "../../adapter-postgres/test/Server.ts"
import { folder } from "../../runtime/test/helpers.ts"
import { keys, launchPair, PATIENTLY } from "./Nodes.ts"

/** Every value that each of `keys` has had, until the test ends. */
const watchAll = (eva: Pick<Eva, "watch">, name: string): Array<Array<unknown>> =>
  keys.map((key) => {
    const [values, stop] = [[] as Array<unknown>, new AbortController()]
    onTestFinished(() => stop.abort())
    const read = async (): Promise<void> => {
      for await (const value of eva.watch(name, key, { signal: stop.signal })) values.push(value)
    }
    read().catch((error: unknown) => values.push(error))
    return values
  })

const reach = (all: Array<Array<unknown>>, last: unknown): Promise<void> =>
  expect.poll(() => all.map((values) => values.at(-1)), PATIENTLY).toEqual(keys.map(() => last))

const each = (topic: string) => keys.map((key) => ({ topic, key }))

test("a watcher is told of the states and runs that another node changes", async () => {
  await using postgres = await startPostgres()
  // Without intervals nothing reads again by itself, so only the nodes' messages can bring the news.
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] })
  const shared = {
    database: await postgres.database(),
    data: folder(),
    actors: {
      counter: defineActor({
        on: "/count",
        state: 0,
        handle: (_, ctx) => {
          ctx.state++
        },
      }),
    },
    workflows: {
      flow: defineWorkflow({
        on: "/go",
        run: (_, ctx) => ctx.waitFor("paid", "/paid").then(() => 1),
        view: ({ status }) => status,
      }),
    },
  }
  await using a = await createRuntime({ ...shared, cluster: "a:7101" })
  await using b = await createRuntime({ ...shared, cluster: "b:7101" }).finally(() => vi.useRealTimers())
  await expect
    .poll(async () => (await a.status()).nodes?.map((node) => node.partitions.length), PATIENTLY)
    .toEqual([8, 8])

  const [counts, runs] = [watchAll(a, "counter"), watchAll(a.as({ id: "ann" }), "flow")]
  for (let count = 1; count <= 5; count++) {
    await b.publish(each("/count"))
    await reach(counts, count)
  }
  await b.publish(each("/go"))
  await reach(runs, "waiting")
  await b.publish(each("/paid"))
  await reach(runs, "completed")
})

test("behind a balancer that takes the nodes in turn, watchers reach the latest state through a kill -9", async () => {
  await using postgres = await startPostgres()
  const counter = `import { defineActor } from "evabus"
    export default defineActor({ on: "/count", state: 0, handle: (_, ctx) => { ctx.state++ } })`
  const nodes = await launchPair({ "actors/counter.ts": counter }, await postgres.database())
  let turn = 0
  const client = createClient({
    url: "http://balancer.invalid",
    token: "test-token",
    fetch: async (request) => {
      const { method, headers, signal } = request
      return fetch(nodes[++turn % 2]!.url + new URL(request.url).pathname, {
        method,
        headers,
        signal,
        body: await request.text(),
      })
    },
  })
  onTestFinished(() => client.close())

  const first = watchAll(client, "counter")
  await nodes[0].eva.publish(each("/count"))
  await reach(first, 1)
  const second = watchAll(client, "counter")
  await reach(second, 1)
  expect(turn).toBe(2)

  const [serving, other] = nodes
  for (let round = 0; round < 20; round++) {
    await other.eva.publish(each("/count"))
    if (round === 10) serving.child.kill("SIGKILL")
  }
  for (const all of [first, second]) {
    await reach(all, 21)
    for (const values of all) expect(values).toEqual([...new Set(values)].sort((x, y) => Number(x) - Number(y)))
  }
})
