import { createRuntime, defineActor, holdStore } from "@evabus/runtime"
import { execFileSync } from "node:child_process"
import { mkdtempDisposable } from "node:fs/promises"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { expect, test } from "vitest"
import { startPostgres } from "./Server.ts"

const sum = defineActor({ on: "/in", state: 0, handle: ({ payload }, ctx) => void (ctx.state += Number(payload)) })
const run = (program: string, args: Array<string>, input?: Buffer): Buffer => execFileSync(program, args, { input })
const keys = Array.from({ length: 40 }, (_, index) => `k${index}`)

test("a store that pg_restore made is held on every node, until any of them releases it", async () => {
  await using server = await startPostgres()
  await using data = await mkdtempDisposable(join(tmpdir(), "evabus-"))
  const [original, restored] = [await server.database(), await server.database()]
  const shared = { data: data.path, logLevel: "none", actors: { sum } } as const
  await expect(holdStore({ data: data.path, database: original })).rejects.toMatchObject({ kind: "not_found" })
  await (await createRuntime({ ...shared, database: original })).close()
  const dump = run("pg_dump", ["--schema=eva", "--format=custom", original])
  run("pg_restore", ["--dbname", restored], dump)
  {
    await using a = await createRuntime({ ...shared, database: restored, cluster: "a:1" })
    await using b = await createRuntime({ ...shared, database: restored, cluster: "b:1" })
    const shares = async (): Promise<unknown> => (await a.status()).nodes!.map(({ partitions }) => partitions.length)
    await expect.poll(shares).toEqual([8, 8])
    await a.publish(keys.map((key) => ({ topic: "/in", key, payload: 1 })))
    for (const node of [a, b])
      expect(await node.status()).toMatchObject({ held: true, subscriptions: [{ backlog: 40 }] })
    expect((await b.admin.held())!.subscriptions[0]!.events).toHaveLength(20)
    await b.admin.release()
    await expect.poll(() => Promise.all(keys.map((key) => a.state("sum", key)))).toEqual(keys.map(() => 1))
  }
  for (const database of [original, restored]) {
    await using eva = await createRuntime({ ...shared, database })
    expect(await eva.admin.held()).toBeNull()
  }
  await holdStore({ data: data.path, database: original })
  await using eva = await createRuntime({ ...shared, database: original })
  expect(await eva.status()).toMatchObject({ held: true })
})
