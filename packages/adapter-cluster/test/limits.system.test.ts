import { readdirSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { expect, test } from "vitest"
import { startPostgres } from "../../adapter-postgres/test/Server.ts"
import { folder, range } from "../../runtime/test/helpers.ts"
import { drained, keys, launchPair, type Node, PATIENTLY } from "./Nodes.ts"

const timed = (options: string, first = ""): string => `import { defineActor } from "evabus"
  export default defineActor({
    ${options},
    async handle(event, ctx) {
      ${first}
      const began = Date.now()
      await new Promise((resolve) => setTimeout(resolve, 30))
      ctx.emit("/done" + event.topic, { began, ended: Date.now() })
    },
  })`

const files = {
  "eva.yaml": `workers: { resize: { on: /resize, concurrency: 2, rate: { limit: 3, per: 1 hour } } }`,
  "actors/one.ts": timed(
    `on: "/one", concurrency: 1`,
    `if (event.topic !== "/one") return
     await ctx.invoke({ target: { agent: "one" }, key: "asked " + event.key })`,
  ),
  "actors/each.ts": timed(`on: "/each", concurrency: { limit: 3, perTenant: 2 }`),
  "actors/rated.ts": timed(`on: "/rated", rate: { limit: 3, per: "1 hour", by: "tenant" }`),
}

interface Span {
  readonly tenant: string | undefined
  readonly began: number
  readonly ended: number
}

const spans = async ({ eva }: Node, topic: string): Promise<Array<Span>> =>
  (await Array.fromAsync(eva.events({ pattern: `/done${topic}`, follow: false }))).map(({ tenant, payload }) => ({
    tenant,
    // Only the actors above publish there.
    ...(payload as Omit<Span, "tenant">),
  }))

const mostAtOnce = (all: ReadonlyArray<Span>): number =>
  Math.max(...all.map(({ began: time }) => all.filter(({ began, ended }) => began <= time && time < ended).length))

test("concurrency and rate hold across two nodes, with lent places, and after one is killed", async () => {
  await using postgres = await startPostgres()
  const [a, b] = await launchPair(files, await postgres.database())
  const events = (topic: string) => ["x", "y"].flatMap((tenant) => keys.map((key) => ({ topic, key, tenant })))
  await a.eva.publish([...events("/one"), ...events("/each")])
  await drained(a)
  const [one, each] = [await spans(a, "/one"), await spans(a, "/each")]
  expect([one.length, mostAtOnce(one), each.length]).toEqual([32, 1, 32])
  expect(mostAtOnce(each)).toBeLessThanOrEqual(3)
  for (const own of Map.groupBy(each, ({ tenant }) => tenant).values()) expect(mostAtOnce(own)).toBeLessThanOrEqual(2)

  await a.eva.publish(events("/resize"))
  const pull = (max: number, waitMs: number) => a.eva.pull("resize", { max, waitMs, leaseMs: 600_000 })
  const leases = [...(await pull(1, 60_000)), ...(await pull(5, 60_000)), ...(await pull(5, 1000))]
  expect(leases).toHaveLength(2)
  for (const { lease } of leases) await a.eva.ack("resize", { lease })
  expect([...(await pull(5, 60_000)), ...(await pull(5, 1000))]).toHaveLength(1)

  await a.eva.publish(events("/rated"))
  const rated = async (): Promise<unknown> => (await b.eva.status()).subscriptions.find(({ name }) => name === "rated")
  await expect.poll(rated, PATIENTLY).toMatchObject({ backlog: 26, waitingFor: { rate: 26 } })
  await a.eva.publish(range(3).flatMap(() => events("/each")))
  a.child.kill("SIGKILL")
  await expect.poll(async () => (await spans(b, "/each")).length, PATIENTLY).toBe(128)
  await expect.poll(rated, PATIENTLY).toMatchObject({ backlog: 26, waitingFor: { rate: 26 } })
  expect(await spans(b, "/rated")).toHaveLength(6)
})

test("under a limit that two nodes share, another tenant's event gets the next place, whichever node has its key", async () => {
  await using postgres = await startPostgres()
  const [started, released] = [folder(), folder()]
  const gated = `import { existsSync, writeFileSync } from "node:fs"
    import { defineActor } from "evabus"
    export default defineActor({
      on: "/gated",
      concurrency: 2,
      async handle({ tenant, seq }) {
        writeFileSync(${JSON.stringify(started)} + "/" + tenant + seq, "")
        while (!existsSync(${JSON.stringify(released)} + "/" + tenant + seq)) await new Promise((go) => setTimeout(go, 20))
      },
    })`
  const [a] = await launchPair({ "actors/gated.ts": gated }, await postgres.database())
  const running = (): Array<string> => readdirSync(started).filter((name) => !readdirSync(released).includes(name))
  const release = async (name: string): Promise<void> => {
    writeFileSync(join(released, name), "")
    await expect.poll(running, PATIENTLY).toHaveLength(2)
  }
  await a.eva.publish(range(6000).map((n) => ({ topic: "/gated", key: `k${n}`, tenant: "busy" })))
  await expect.poll(running, PATIENTLY).toHaveLength(2)
  for (const [index, key] of keys.filter((_, each) => each % 3 === 0).entries()) {
    const { seq } = await a.eva.publish({ topic: "/gated", key, tenant: `quiet${index}` })
    // Each answer takes every node through a commit, and making way for a tenant takes three.
    for (const _ of range(6)) await a.eva.status()
    await release(running()[0]!)
    expect(running()).toContain(`quiet${index}${seq}`)
    await release(`quiet${index}${seq}`)
  }
})
