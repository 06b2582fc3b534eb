import { allPages } from "@evabus/core"
import { writeFileSync, mkdirSync } from "node:fs"
import { join } from "node:path"
import { expect, onTestFinished, test } from "vitest"
import { createRuntime, defineWorkflow, restoreBackup, type Runtime, type RunStatus } from "../../src/index.ts"
import { fatal, folder, logged, query, range, start, until, victim } from "../helpers.ts"

const ran: Array<string> = []

const flow = defineWorkflow({
  on: "/go",
  waitsFor: ["/gate", "/early"],
  async run({ payload }, ctx) {
    if (payload === "fail") throw fatal()
    const key = await ctx.step("first", ({ idempotencyKey }) => (ran.push(idempotencyKey), idempotencyKey))
    await ctx.waitFor("gate", "/gate", { timeout: "1 day" })
    return [key, (await ctx.waitFor("early", "/early")).payload]
  },
})

const reaches = (eva: Runtime, id: string, status: RunStatus) =>
  until(async () => (await eva.runs.get(id)).status === status)

/** A store that is closed, with one run that waits on disk and has an event in store for later. */
const waiting = async () => {
  const data = folder()
  const eva = await start({ data, workflows: { flow } })
  const [first] = await eva.publish([
    { topic: "/go", key: "k" },
    { topic: "/early", key: "k", payload: "kept" },
  ])
  await reaches(eva, `flow:${first!.seq}`, "waiting")
  await eva.close()
  return { data, seq: first!.seq, output: [ran.at(-1), "kept"], steps: ran.length }
}

const finish = async (eva: Runtime, id: string) => {
  await eva.publish({ topic: "/gate", key: "k" })
  await reaches(eva, id, "completed")
  return (await eva.runs.get(id)).output
}

const leftovers = (data: string) =>
  ["suspended", "wakes", "journal_entries", "timers", "pending"].flatMap((table) =>
    query(data, `SELECT * FROM ${table}`),
  )

test("a run that waits on disk goes on after a rename, and leaves no rows behind", async () => {
  const { data, seq, output, steps } = await waiting()
  const eva = await start({ data, workflows: { renamed: flow } })
  expect((await eva.runs.list({ workflow: "flow" })).items).toMatchObject([{ status: "waiting" }])
  await eva.admin.renameOrphan("flow", { to: "renamed" })
  await reaches(eva, `renamed:${seq}`, "waiting")
  expect([await finish(eva, `renamed:${seq}`), ran.length]).toEqual([output, steps])
  await eva.close()
  expect(leftovers(data)).toEqual([])
})

test("a run whose workflow was away when its event came goes on when that is back", async () => {
  const { data, seq, output } = await waiting()
  const without = await start({ data })
  await without.publish({ topic: "/gate", key: "k" })
  await without.admin.prune({ rules: [{ maxAge: 0 }] })
  await without.close()
  const eva = await start({ data, workflows: { flow } })
  await reaches(eva, `flow:${seq}`, "completed")
  expect((await eva.runs.get(`flow:${seq}`)).output).toEqual(output)
})

test("dropping a removed workflow deletes its waiting runs", async () => {
  const { data } = await waiting()
  const eva = await start({ data })
  expect(await eva.admin.dropOrphan("flow")).toMatchObject({ events: 1 })
  await eva.close()
  expect(leftovers(data)).toEqual([])
})

test("a backup holds waiting runs", async () => {
  const { data, seq, output, steps } = await waiting()
  const { path } = await (await start({ data, workflows: { flow } })).admin.backup({ to: join(folder(), "copy") })
  const copy = folder()
  await restoreBackup({ from: path, data: copy })
  const eva = await start({ data: copy, workflows: { flow } })
  await eva.admin.release()
  expect([await finish(eva, `flow:${seq}`), ran.length]).toEqual([output, steps])
})

test("retention keeps what a waiting run may need, and takes the run once it has ended", async () => {
  const { data, seq, output } = await waiting()
  const eva = await start({ data, workflows: { flow } })
  await eva.publish({ topic: "/unrelated", key: "k" })
  const prune = () => eva.admin.prune({ rules: [{ maxAge: 0 }] })
  await prune()
  expect((await logged(eva)).map(({ topic, key }) => `${topic} ${key}`)).toEqual(["/go k", "/early k"])
  expect(await finish(eva, `flow:${seq}`)).toEqual(output)
  await prune()
  expect([await logged(eva), (await eva.runs.list()).items]).toEqual([[], []])
})

test("without waitsFor, retention keeps every event since a live run began", async () => {
  const votes = defineWorkflow({
    on: "/go",
    async run(_, ctx) {
      await ctx.waitFor("gate", "/gate")
      return (await ctx.waitFor("vote", "/vote", { key: null })).key
    },
  })
  const eva = await start({ workflows: { votes } })
  await eva.publish([
    { topic: "/go", key: "k" },
    { topic: "/vote", key: "a" },
    { topic: "/vote", key: "b" },
  ])
  await reaches(eva, "votes:1", "waiting")
  await eva.admin.prune({ rules: [{ maxAge: 0 }] })
  expect(await finish(eva, "votes:1")).toBe("a")
})

test("a replay of its event runs a cancelled run again", async () => {
  const { data, seq } = await waiting()
  const eva = await start({ data, workflows: { flow } })
  await eva.runs.cancel(`flow:${seq}`)
  await reaches(eva, `flow:${seq}`, "cancelled")
  await eva.admin.replay("flow", { after: seq - 1, through: seq })
  await reaches(eva, `flow:${seq}`, "waiting")
  await finish(eva, `flow:${seq}`)
  expect((await eva.runs.list()).items).toMatchObject([{ status: "completed" }])
})

test("runs are listed once each, by workflow, key and status, a page at a time", async () => {
  const eva = await start({ workflows: { flow, twin: flow } })
  await eva.publish(range(6).map((n) => ({ topic: "/go", key: `k${n}`, payload: n < 2 ? "fail" : null })))
  await eva.publish(["/gate", "/early"].flatMap((topic) => ["k2", "k3"].map((key) => ({ topic, key }))))
  const ids = async (filter: object = {}) =>
    (await Array.fromAsync(allPages((after) => eva.runs.list({ ...filter, after, limit: 1 })))).map(({ id }) => id)
  await until(
    async () => (await ids({ status: "completed" })).length === 4 && (await ids({ status: "waiting" })).length === 4,
  )
  await eva.dropDeadLetter("flow:1")

  expect((await ids()).toSorted()).toEqual(["flow", "twin"].flatMap((name) => range(6).map((n) => `${name}:${n + 1}`)))
  expect(await ids({ status: "waiting" })).toEqual(["twin:6", "flow:6", "twin:5", "flow:5"])
  expect(await ids({ status: "failed", workflow: "flow" })).toEqual(["flow:2", "flow:1"])
  expect(await ids({ key: "k2", workflow: "twin" })).toEqual(["twin:3"])
  await expect(eva.runs.list({ workflow: "flwo" })).rejects.toThrow(/Did you mean "flow"/u)
  await expect(eva.runs.list({ after: "nonsense" })).rejects.toMatchObject({ kind: "invalid_argument" })
  for (const id of ["flow:7", "flow:999", "nonsense"])
    await expect(eva.runs.get(id)).rejects.toMatchObject({ kind: "not_found" })
})

test("a run behind a long backlog can be shown and cancelled before it begins", async () => {
  const eva = await start({ workflows: { flow } })
  await eva.admin.pause("flow")
  const steps = ran.length
  const receipts = await eva.publish(range(1500).map((n) => ({ topic: "/go", key: `k${n}` })))
  const id = `flow:${receipts.at(-1)!.seq}`
  expect(await eva.runs.cancel(id)).toMatchObject({ status: "queued", cancelling: true })
  await eva.admin.resume("flow")
  await until(async () => (await eva.status()).subscriptions[0]!.backlog === 0)
  expect([(await eva.runs.get(id)).status, ran.length - steps]).toEqual(["cancelled", 1499])
})

test("a map of 20,000 items goes on after kill -9, and runs again only those that were under way", async () => {
  const data = folder()
  const { said, ended } = victim("map", data)
  expect(await ended).toBe("SIGKILL")
  const again: Array<number> = []
  const run = defineWorkflow({
    on: "/go",
    run: (_, ctx) =>
      ctx.map("all", range(20_000), (n, item) => item.step("work", () => (again.push(n), n), { idempotent: true })),
  })
  const eva = await start({ data, workflows: { flow: run } })
  await until(async () => (await logged(eva, "/eva/run/**")).length > 0)
  expect((await eva.runs.get("flow:1")).output).toEqual(range(20_000))
  expect(new Set([...said.map(Number), ...again]).size).toBe(20_000)
  expect(said.length + again.length).toBeLessThanOrEqual(20_000 + 2 * 16)
})

test("a deploy pins no run: it goes on with the new code, and repeats nothing", async () => {
  const dir = folder()
  const write = (body: string) =>
    writeFileSync(
      join(dir, "workflows/flow.ts"),
      `import { defineWorkflow } from "evabus"\nexport default defineWorkflow({ on: "/go", async run(_, ctx) { const step = (name) => ctx.step(name, () => ctx.services.note(name)); ${body} } })`,
    )
  mkdirSync(join(dir, "workflows"))
  write(
    `await step("kept"); await step("removed"); ctx.emit("/out", 1); await ctx.waitFor("gate", "/gate"); return "old"`,
  )
  const noted: Array<string> = []
  const eva = await createRuntime({ dir, logLevel: "none", services: { note: (name: string) => noted.push(name) } })
  onTestFinished(() => eva.close())
  await eva.publish([
    { topic: "/go", key: "k" },
    { topic: "/go", key: "later" },
  ])
  await until(async () => (await eva.runs.list({ status: "waiting" })).items.length === 2)

  write(
    `await step("kept"); await step("added"); ctx.emit("/out", 1); await ctx.waitFor("gate", "/gate"); return "new"`,
  )
  await eva.reload()
  expect(await finish(eva, "flow:1")).toBe("new")
  expect([noted.toSorted(), (await logged(eva, "/out")).length]).toEqual([
    ["added", "kept", "kept", "removed", "removed"],
    2,
  ])

  write(`await ctx.sleep("kept", 1)`)
  await eva.reload()
  await eva.publish({ topic: "/gate", key: "later" })
  await reaches(eva, "flow:2", "failed")
  expect((await eva.runs.get("flow:2")).error?.message).toMatch(/"kept" is on record as a step/u)
})
