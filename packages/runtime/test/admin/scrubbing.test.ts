import { readFileSync } from "node:fs"
import { join } from "node:path"
import * as Effect from "effect/Effect"
import { expect, test } from "vitest"
import { defineActor } from "../../src/index.ts"
import { holders } from "../files.ts"
import { dead, fatal, folder, idle, query, range, recorder, seeded, start, startOnStore, until } from "../helpers.ts"

const SECRET = "zebra-4711"

test("retention leaves no copy of a deleted event in a large store, while commits go on", async () => {
  const data = folder()
  const chance = seeded(3)
  const eva = await start({ data })
  for (const _ of range(10)) await eva.publish(range(8).map(() => ({ topic: "/big", payload: "x".repeat(500_000) })))
  const event = () => {
    const group = Math.floor(chance() * 8)
    const payload = `<group ${group}>`.repeat(1 + chance() * 40)
    return { topic: `/g/${group}`, id: `${Math.floor(chance() * 1e9)}-group-${group}-id`, payload }
  }
  for (const _ of range(40)) await eva.publish(range(100).map(event))

  const done = new AbortController()
  const publishing = (async () => {
    let count = 0
    for (; !done.signal.aborted; count++)
      await eva.publish({ topic: "/live", id: `${Math.floor(chance() * 1e9)}-live` })
    return count
  })()
  for (const group of range(6)) {
    await eva.admin.prune({ rules: [{ pattern: `/g/${group}`, maxAge: 0 }] })
    expect([holders(data, `<group ${group}>`), holders(data, `-group-${group}-id`)]).toEqual([[], []])
  }
  done.abort()
  expect(await publishing).toBeGreaterThan(40)
  await eva.close()
  expect(query(data, "PRAGMA integrity_check")).toEqual([{ integrity_check: "ok" }])
  expect(readFileSync(join(data, "eva.db")).includes("<group 7>")).toBe(true)
})

test("a scrub that was cut off is made after the next start", async () => {
  const data = folder()
  const { eva } = await startOnStore({ data }, (store) => ({ ...store, scrub: Effect.fail(fatal()) }))
  await eva.publish({ topic: "/a", id: SECRET })
  await eva.admin.prune({ rules: [{ maxAge: 0 }] })
  expect(holders(data, SECRET)).not.toEqual([])
  await eva.close()
  expect(query(data, "SELECT 1 FROM scrubs WHERE requested > done")).toHaveLength(1)
  const after = await startOnStore({ data })
  await until(async () => JSON.stringify(await after.sql("SELECT requested - done FROM scrubs")) === "[[0]]")
  expect(holders(data, SECRET)).toEqual([])
})

test("dropping a dead letter leaves no copy of its steps' results", async () => {
  const data = folder()
  const failing = defineActor({
    on: "/in",
    async handle(_, ctx) {
      await ctx.step("read", () => SECRET)
      throw fatal()
    },
  })
  const eva = await start({ data, actors: { failing } })
  await eva.publish({ topic: "/in" })
  const [letter] = await dead(eva)
  expect(holders(data, SECRET)).not.toEqual([])
  await eva.dropDeadLetter(letter!.id)
  expect(holders(data, SECRET)).toEqual([])
})

test("dropping an orphan leaves no copy of its state", async () => {
  const data = folder()
  const keeper = defineActor({ on: "/in", state: "", handle: (_, ctx) => void (ctx.state = SECRET) })
  const before = await start({ data, actors: { keeper } })
  await before.publish({ topic: "/in" })
  await idle(before)
  await before.close()
  const eva = await start({ data, actors: { other: recorder() } })
  await eva.admin.dropOrphan("keeper")
  expect(holders(data, SECRET)).toEqual([])
})
