import { execFileSync } from "node:child_process"
import * as Fs from "node:fs"
import { hash } from "node:crypto"
import { join } from "node:path"
import { expect, test } from "vitest"
import { defineActor, type Runtime } from "../src/index.ts"
import { folder, logged, query, range, start, until } from "./helpers.ts"

const PAGE_BYTES = 4096

const actors = { sum: defineActor({ on: "/in", state: 0, handle: (_, ctx) => ctx.state++ }) }
const rows = (count: number) => range(count).map((n) => ({ topic: "/in", payload: `row${n}-${"y".repeat(100)}` }))

const health = async (eva: Runtime): Promise<number> =>
  (await eva.fetch(new Request("http://localhost/v1/health"))).status

const overwrite = (path: string, change: (bytes: Buffer) => Buffer): void =>
  Fs.writeFileSync(path, change(Fs.readFileSync(path)))

/** A stopped store with a zeroed page in the backlog of the paused actor "sum". */
const withZeroedPage = async (): Promise<string> => {
  const data = folder()
  const eva = await start({ data, actors })
  await eva.admin.pause("sum")
  await eva.publish(rows(8000))
  await eva.close()
  overwrite(join(data, "eva.db"), (bytes) => {
    const page = Math.floor(bytes.indexOf("row4000-") / PAGE_BYTES)
    return bytes.fill(0, page * PAGE_BYTES, (page + 1) * PAGE_BYTES)
  })
  return data
}

const damaged = { message: expect.stringContaining("The store is damaged") }

test("a damaged page fails the health check and every write, and what is sound can still be read", async () => {
  const data = await withZeroedPage()
  const eva = await start({ data, actors })
  const waiting = eva.invoke({ target: { agent: "sum" } }).catch((error: unknown) => error)
  await eva.admin.resume("sum")
  await until(async () => (await health(eva)) === 503)
  expect(await waiting).toMatchObject(damaged)
  await expect(eva.publish({ topic: "/other" })).rejects.toMatchObject(damaged)
  await expect(eva.admin.prune({ rules: [{ maxAge: 0 }] })).rejects.toMatchObject(damaged)
  expect((await eva.admin.doctor()).checks).toContainEqual({ name: "store", status: "failed", detail: damaged.message })
  expect(await eva.state("sum")).toBeLessThan(4000)
  expect(await Array.fromAsync(eva.events({ after: 7000, follow: false }))).toHaveLength(1001)
  await eva.close()
  await eva.closed
  expect(query(data, "SELECT * FROM dead_letters")).toEqual([])
})

test("a backup of a damaged store fails and leaves nothing, and the health check fails from then on", async () => {
  const [data, parent] = [await withZeroedPage(), folder()]
  const eva = await start({ data, actors })
  await expect(eva.admin.backup({ to: join(parent, "backup") })).rejects.toMatchObject(damaged)
  expect(Fs.readdirSync(parent)).toEqual([])
  expect(await health(eva)).toBe(503)
})

/** A store as kill -9 leaves it, with commits in its file and more in its WAL. */
const killed = async (events = 2000): Promise<string> => {
  const [live, data] = [folder(), folder()]
  if (events > 0) {
    const first = await start({ data: live })
    await first.publish(rows(events))
    await first.close()
  }
  const eva = await start({ data: live })
  for (const event of rows(20)) await eva.publish(event)
  execFileSync("cp", ["-r", `${live}/.`, data])
  return data
}

/** The `-shm` file is left out: it is an index of the WAL, which SQLite makes anew. */
const contents = (data: string): unknown =>
  Fs.readdirSync(data)
    .filter((name) => !name.endsWith("-shm"))
    .map((name) => [name, hash("sha256", Fs.readFileSync(join(data, name)))])

const [db, wal] = [(data: string) => join(data, "eva.db"), (data: string) => join(data, "eva.db-wal")]

test.each<[string, (data: string) => unknown, RegExp]>([
  ["empty beside its WAL", (data) => Fs.truncateSync(db(data)), /is empty/u],
  ["missing beside its WAL", (data) => Fs.rmSync(db(data)), /is missing/u],
  ["empty with no WAL", (data) => (Fs.truncateSync(db(data)), Fs.rmSync(wal(data))), /is empty/u],
  ["missing with no WAL", (data) => (Fs.rmSync(db(data)), Fs.rmSync(wal(data))), /is missing/u],
  ["cut short beside its WAL", (data) => Fs.truncateSync(db(data), 40 * PAGE_BYTES), /cut short/u],
  ["cut short with no WAL", (data) => (Fs.truncateSync(db(data), 40 * PAGE_BYTES), Fs.rmSync(wal(data))), /damaged/u],
  [
    "short of a part of a page",
    (data) => (Fs.truncateSync(db(data), Fs.statSync(db(data)).size - 9), Fs.rmSync(wal(data))),
    /cut short/u,
  ],
  [
    "beside a WAL with a zeroed page",
    (data) => overwrite(wal(data), (bytes) => bytes.fill(0, 40_960, 45_056)),
    /broken/u,
  ],
  ["beside a WAL with a zeroed header", (data) => overwrite(wal(data), (bytes) => bytes.fill(0, 0, 32)), /broken/u],
])("a store that is %s is refused untouched", async (_, harm, message) => {
  const data = await killed()
  harm(data)
  const before = contents(data)
  await expect(start({ data })).rejects.toThrow(message)
  expect(contents(data)).toEqual(before)
})

test("a young store that has lost its WAL, and with it every table, is refused", async () => {
  const data = await killed(0)
  Fs.rmSync(wal(data))
  await expect(start({ data })).rejects.toThrow(/is blank/u)
})

test("a store whose last commit was torn opens without that commit", async () => {
  const data = await killed()
  overwrite(wal(data), (bytes) => bytes.fill(1, bytes.length - 100))
  expect(await logged(await start({ data }))).toHaveLength(2019)
})

test.each<[string, (data: string) => unknown]>([
  ["an empty file", (data) => Fs.writeFileSync(db(data), "")],
  ["an empty file and an empty WAL", (data) => [db, wal].map((path) => Fs.writeFileSync(path(data), ""))],
  ["a file with no tables", (data) => query(data, "PRAGMA journal_mode = WAL")],
])("a first start that was killed, and left %s, opens", async (_, leave) => {
  const data = folder()
  leave(data)
  expect(await (await start({ data })).publish({ topic: "/in" })).toMatchObject({ seq: 1 })
})
