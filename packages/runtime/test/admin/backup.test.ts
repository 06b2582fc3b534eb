import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs"
import { join } from "node:path"
import { expect, test } from "vitest"
import { defineActor, type Receipt, restoreBackup, verifyBackup } from "../../src/index.ts"
import { folder, idle, logged, range, start, until } from "../helpers.ts"

const tally = defineActor({ on: "/in", state: 0, handle: (_, ctx) => ctx.state++ })

test("a backup taken under load restores every receipt given before it, and each event counts once", async () => {
  const eva = await start({ actors: { tally } })
  const receipts: Array<Receipt> = []
  const done = new AbortController()
  const senders = range(16).map(async () => {
    while (!done.signal.aborted) receipts.push(await eva.publish({ topic: "/in", payload: "x".repeat(2000) }))
  })
  await until(() => receipts.length > 3000)
  const before = receipts.map(({ id }) => id)
  const { path, head } = await eva.admin.backup({ to: join(folder(), "monday") })
  const during = receipts.length - before.length
  done.abort()
  await Promise.all(senders)
  expect(during).toBeGreaterThan(0)

  const data = folder()
  await restoreBackup({ from: path, data })
  const restored = await start({ actors: { tally }, data })
  const ids = new Set((await logged(restored)).map(({ id }) => id))
  expect(before.filter((id) => !ids.has(id))).toEqual([])
  await restored.admin.release()
  await idle(restored)
  expect(await restored.state("tally")).toBe(head)
})

test("a backup holds the workspaces and the key, follows no link, and leaves the store locked", async () => {
  const data = folder()
  const eva = await start({ data })
  mkdirSync(join(data, "workspaces/a"), { recursive: true })
  writeFileSync(join(data, "workspaces/a/notes.md"), "kept")
  symlinkSync("../../eva.db", join(data, "workspaces/a/link"))
  writeFileSync(join(data, "secret.key"), "key")
  const { path } = await eva.admin.backup({ to: join(folder(), "b") })
  await expect(start({ data })).rejects.toThrow("in use")

  const target = join(folder(), ".eva")
  await restoreBackup({ from: path, data: target })
  expect(readFileSync(join(target, "workspaces/a/notes.md"), "utf8")).toBe("kept")
  expect(readFileSync(join(target, "secret.key"), "utf8")).toBe("key")
  expect(readlinkSync(join(target, "workspaces/a/link"))).toBe("../../eva.db")
})

test("a restore overwrites no store unasked, none in use, and keeps the one that it replaces", async () => {
  const data = folder()
  const eva = await start({ data })
  const { path: from } = await eva.admin.backup({ to: join(folder(), "b") })
  await eva.publish({ topic: "/later" })
  await expect(eva.admin.backup({ to: from })).rejects.toThrow("exists")
  await expect(restoreBackup({ from, data })).rejects.toThrow("--replace")
  await expect(restoreBackup({ from, data, replace: true })).rejects.toThrow("in use")
  await eva.close()
  const { replaced } = await restoreBackup({ from, data, replace: true })
  expect(await logged(await start({ data }))).toEqual([])
  expect(await logged(await start({ data: replaced! }))).toMatchObject([{ topic: "/later" }])
})

test("a damaged backup is refused before anything is written", async () => {
  const { path: from } = await (await start()).admin.backup({ to: join(folder(), "b") })
  await verifyBackup(from)
  expect(readdirSync(from).toSorted()).toEqual([".gitignore", "backup.json", "eva.db"])
  writeFileSync(join(from, "eva.db"), readFileSync(join(from, "eva.db")).fill(7, 5000, 5001))
  const data = join(folder(), ".eva")
  await expect(restoreBackup({ from, data })).rejects.toThrow('"eva.db" differs')
  rmSync(join(from, "eva.db"))
  await expect(restoreBackup({ from, data })).rejects.toThrow('"eva.db" is missing')
  expect(existsSync(data)).toBe(false)
})
