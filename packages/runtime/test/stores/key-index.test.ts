import { join } from "node:path"
import { expect, test } from "vitest"
import { restoreBackup } from "../../src/index.ts"
import { folder, query, startOnStore, until } from "../helpers.ts"
import { unpack } from "./unpack.ts"

const RUN = 65_536

test("a large old store gives whole traces before it is indexed, and its index survives a restore and shrinks with retention", async () => {
  const old = unpack(2)
  const root = "ev_1_1000"
  query(
    old,
    `WITH RECURSIVE numbers (n) AS (SELECT 1000 UNION ALL SELECT n + 1 FROM numbers WHERE n < 70000)
     INSERT INTO event_rows SELECT n, 1, iif(n % 10000 = 0, '/child', '/other'), NULL, 'operator',
       NULL, iif(n % 10000 = 0, '${root}', NULL), NULL, 'null' FROM numbers`,
  )
  query(old, "UPDATE log_head SET seq = 70000")
  const tree = [1000, 10_000, 20_000, 30_000, 40_000, 50_000, 60_000, 70_000]

  const upgraded = await startOnStore({ data: old })
  expect((await upgraded.eva.trace(root)).map(({ seq }) => seq)).toEqual(tree)
  await until(async () => JSON.stringify(await upgraded.sql("SELECT seq FROM key_index_head")) === `[[${RUN}]]`)
  const { path } = await upgraded.eva.admin.backup({ to: join(folder(), "backup") })

  const data = join(folder(), "restored")
  await restoreBackup({ from: path, data })
  const { eva, sql } = await startOnStore({ data })
  expect((await eva.trace("#30000")).map(({ seq }) => seq)).toEqual(tree)
  const size = (more: number) => sql(`SELECT sum(length(postings)) + ${more} FROM key_index`)
  const before = await size(0)
  await eva.admin.release()
  await eva.admin.prune({ rules: [{ pattern: "/child", maxAge: 0 }] })
  // Six of the children are in the stored run, with one posting of eight characters each.
  expect(await size(6 * 8)).toEqual(before)
  expect(await eva.trace(root)).toHaveLength(1)
})
