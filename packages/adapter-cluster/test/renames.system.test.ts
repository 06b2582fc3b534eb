import { renameSync } from "node:fs"
import { join } from "node:path"
import { expect, test } from "vitest"
import { startPostgres } from "../../adapter-postgres/test/Server.ts"
import { actor } from "../../cli/test/Project.ts"
import { drained, keys, launchPair } from "./Nodes.ts"

test("a renamed actor starts paused on every node, and the rename resumes it on all", async () => {
  await using server = await startPostgres()
  const file = actor(`{ on: "/in", state: [], handle: (event, ctx) => void ctx.state.push(event.payload) }`)
  const nodes = await launchPair({ "actors/billing.ts": file }, await server.database())
  const [a, b] = nodes
  const send = (payload: number): Promise<unknown> => a.eva.publish(keys.map((key) => ({ topic: "/in", key, payload })))
  await send(1)
  await drained(a)
  for (const { project } of nodes)
    renameSync(join(project.dir, "actors/billing.ts"), join(project.dir, "actors/invoices.ts"))
  await a.eva.reload()
  await send(2)
  for (const { eva } of nodes) {
    expect((await eva.status()).subscriptions).toContainEqual(
      expect.objectContaining({ name: "invoices", state: "paused", renamedFrom: ["billing"], backlog: keys.length }),
    )
  }
  await b.eva.admin.renameOrphan("billing", { to: "invoices" })
  await drained(a)
  expect(await Promise.all(keys.map((key) => a.eva.state("invoices", key)))).toEqual(keys.map(() => [1, 2]))
})
