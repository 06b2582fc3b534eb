import { createClient } from "@evabus/client"
import { createHash } from "node:crypto"
import { copyFileSync, readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { gunzipSync } from "node:zlib"
import { expect, onTestFinished, test } from "vitest"
import { defineActor, defineAgent, defineSchedule, holdStore, restoreBackup, type Runtime } from "../../src/index.ts"
import { folder, idle, logged, start, startAt } from "../helpers.ts"

const HELD = { kind: "unavailable", message: expect.stringContaining("eva release") }
const tally = defineActor({ on: "/in", state: 0, handle: (_, ctx) => ctx.state++ })

/** The data folder of a store that was restored from a backup of `eva`. */
const restoredFrom = async (eva: Runtime): Promise<string> => {
  const { path } = await eva.admin.backup({ to: join(folder(), "backup") })
  const data = folder()
  await restoreBackup({ from: path, data })
  return data
}

test("a restored store runs no handler, turn or lease, across restarts, until it is released", async () => {
  const options = {
    actors: { tally },
    agents: { desk: defineAgent({ model: "scripted/echo", on: "/in", reply: "/replies" }) },
    workers: { outside: { on: "/in" } },
  }
  const original = await start(options)
  for (const name of ["tally", "desk"]) await original.admin.pause(name)
  const { seq } = await original.publish({ topic: "/in", key: "k", payload: "Hello" })
  const data = await restoredFrom(original)
  expect(await original.admin.held()).toBeNull()

  const first = await start({ ...options, data })
  for (const name of ["tally", "desk"]) await first.admin.resume(name)
  await expect(first.admin.resume("*")).rejects.toMatchObject({ kind: "invalid_argument" })
  await first.close()

  const eva = await start({ ...options, data })
  expect(await eva.pull("outside", { waitMs: 50 })).toEqual([])
  expect(await eva.status()).toMatchObject({ held: true, head: seq })
  expect(await eva.state("tally", "k")).toBe(0)
  const { subscriptions } = (await eva.admin.held())!
  expect(subscriptions.map(({ name }) => name).toSorted()).toEqual(["desk", "outside", "tally"])
  expect(subscriptions[0]).toMatchObject({ backlog: 1, events: [{ seq, topic: "/in", key: "k" }] })
  expect((await eva.admin.doctor()).checks).toContainEqual({ name: "hold", status: "warning", detail: HELD.message })
  await expect(eva.invoke({ target: { agent: "tally" } })).rejects.toMatchObject(HELD)
  await expect(eva.admin.prune({ rules: [{ maxAge: 0 }] })).rejects.toMatchObject(HELD)

  await eva.admin.release()
  const [lease] = await eva.pull("outside", { waitMs: 10_000 })
  await eva.ack("outside", { lease: lease!.lease })
  await idle(eva)
  expect(await eva.state("tally", "k")).toBe(1)
  expect(await logged(eva, "/replies")).toHaveLength(1)
  await eva.close()
  expect(await (await start({ ...options, data })).status()).not.toHaveProperty("held")
})

test("a held store fires no timer or schedule and deletes nothing, and catches up when released", async () => {
  const options = {
    actors: { later: defineActor({ on: "/in", handle: (_, ctx) => ctx.emit("/late", null, { delay: "1 hour" }) }) },
    schedules: { daily: defineSchedule({ cron: "0 0 * * *", topic: "/daily" }) },
    retention: [{ pattern: "/in", maxAge: 1 }],
  }
  const began = Date.UTC(2030, 0, 1, 12)
  const original = await startAt(began, options)
  await original.eva.publish({ topic: "/in" })
  await idle(original.eva)
  const { eva, advance } = await startAt(began, { ...options, data: await restoredFrom(original.eva) })
  await advance(13 * 3_600_000)
  expect((await logged(eva)).map(({ topic }) => topic)).toEqual(["/in"])
  expect(await eva.admin.held()).toMatchObject({ timers: 1, schedules: ["daily"] })

  await eva.admin.release()
  await expect.poll(() => logged(eva, "/late")).toHaveLength(1)
  await expect.poll(() => logged(eva, "/daily")).toHaveLength(1)
})

test("no user's token or continuation token works while held, and one revoked then stays so", async () => {
  const options = { agents: { desk: defineAgent({ model: "scripted/echo" }) } }
  const original = await start(options)
  const grant = (id: string) => original.tokens.create({ principal: { id }, scope: { read: ["/**"] } })
  const [leaver, stayer] = [await grant("leaver"), await grant("stayer")]
  const { id: sessionId, continuationToken } = await original.sessions.create({ agent: "desk" })
  const eva = await start({ ...options, data: await restoredFrom(original) })

  const { url, token } = await eva.listen({ port: 0 })
  const operator = createClient({ url, token })
  onTestFinished(() => operator.close())
  const ask = async (bearer: string, path: string, body?: object): Promise<number> => {
    const headers = { authorization: `Bearer ${bearer}`, "content-type": "application/json" }
    return (await fetch(url + path, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) })).status
  }
  const read = (bearer: string): Promise<number> => ask(bearer, "/v1/events?follow=false")
  const send = (): Promise<number> => ask(token, `/v1/session/${sessionId}`, { continuationToken, message: "Hi" })

  expect([await read(leaver.token), await read(stayer.token), await send()]).toEqual([503, 503, 503])
  expect(await ask(stayer.token, "/v1/hold/release", {})).toBe(503)
  expect(await ask("", "/v1/health")).toBe(200)
  await expect(operator.admin.deleteSession(sessionId)).rejects.toMatchObject(HELD)
  const report = (await operator.admin.held())!
  expect(report.tokens.map(({ id }) => id).toSorted()).toEqual([leaver.id, stayer.id].toSorted())
  expect(report.sessions).toBe(1)

  await operator.tokens.revoke(leaver.id)
  await operator.admin.release()
  expect([await read(leaver.token), await read(stayer.token), await send()]).toEqual([401, 200, 202])
  expect(await operator.admin.held()).toBeNull()
})

test.each([1, 2])("a backup of format %i is held too", async (format) => {
  const [from, data] = [folder(), folder()]
  const store = gunzipSync(readFileSync(new URL(`../stores/format-${format}.db.gz`, import.meta.url)))
  writeFileSync(join(from, "eva.db"), store)
  const files = [["eva.db", createHash("sha256").update(store).digest("hex")]]
  writeFileSync(join(from, "backup.json"), JSON.stringify({ format, time: 0, head: 0, files }))
  await restoreBackup({ from, data })
  expect(await (await start({ data })).status()).toMatchObject({ held: true })
})

test("a backup's store is held when it is copied into place by hand", async () => {
  const { path } = await (await start()).admin.backup({ to: join(folder(), "backup") })
  const data = folder()
  copyFileSync(join(path, "eva.db"), join(data, "eva.db"))
  expect(await (await start({ data })).status()).toMatchObject({ held: true })
})

test("a stopped store can be held, but not one that is in use or missing", async () => {
  const data = folder()
  await expect(holdStore({ data })).rejects.toMatchObject({ kind: "not_found" })
  const eva = await start({ data })
  await expect(holdStore({ data })).rejects.toThrow("in use")
  await eva.close()
  await holdStore({ data })
  expect(await (await start({ data })).status()).toMatchObject({ held: true })
})

test("a held store does not list a schedule whose timetable has changed, since that starts from now", async () => {
  const data = folder()
  const daily = defineSchedule({ cron: "@daily", topic: "/daily" })
  await (await startAt(0, { data, schedules: { same: daily, changed: daily } })).eva.close()
  await holdStore({ data })
  const changed = defineSchedule({ cron: "@hourly", topic: "/hourly" })
  const { eva } = await startAt(2 * 86_400_000, { data, schedules: { same: daily, changed } })
  expect(await eva.admin.held()).toMatchObject({ schedules: ["same"] })
})
