import { expect, test } from "vitest"
import { always, defineActor, defineAgent, defineTool, type Runtime } from "../../src/index.ts"
import { dead, fatal, folder, idle, logged, payloads, range, recorder, start, startAt, until } from "../helpers.ts"
import { calling, resting } from "../sessions/kit.ts"

const HOUR = 3_600_000
const everything = { rules: [{ maxAge: 0 }] }
const readFrom = (eva: Runtime, pattern: string, after: number) =>
  Array.fromAsync(eva.events({ pattern, after, follow: false }))

test("retention runs by itself, by pattern and age, and frees the IDs of what it deletes", async () => {
  const { eva, advance } = await startAt(0, { retention: [{ pattern: "/metrics/**", maxAge: "90 minutes" }] })
  await eva.publish([
    { topic: "/metrics/cpu", payload: "old", id: "m1" },
    { topic: "/orders", payload: "kept" },
  ])
  await advance(HOUR)
  await eva.publish({ topic: "/metrics/cpu", payload: "new" })
  await advance(HOUR / 30)
  await advance(HOUR)
  await until(async () => (await logged(eva)).length === 2)
  expect(await payloads(eva, "/**")).toEqual(["kept", "new"])
  expect(await eva.publish({ topic: "/other", id: "m1" })).toMatchObject({ duplicate: false })
})

test("reading below the floor is an error, after a restart too, and only for topics that lost something", async () => {
  const data = folder()
  const first = await start({ data })
  await first.publish([{ topic: "/b" }, ...range(10).map((n) => ({ topic: "/a", payload: String(n).repeat(1000) }))])
  const request = {
    rules: [
      { pattern: "/*", maxBytes: 100_000 },
      { pattern: "/a", maxBytes: 3500 },
    ],
  }
  expect(await first.admin.prune({ ...request, dryRun: true })).toMatchObject({ events: 7 })
  expect(await first.admin.prune(request)).toEqual({ events: 7, sessions: 0, spared: 0 })
  await first.close()
  const eva = await start({ data })
  await expect(readFrom(eva, "/**", 7)).rejects.toMatchObject({ kind: "not_found", context: { floor: 8 } })
  expect(await readFrom(eva, "/a", 8)).toHaveLength(3)
  expect(await readFrom(eva, "/b", 0)).toHaveLength(1)
  expect(await logged(eva)).toHaveLength(4)
})

test("retention spares backlogs, dead letters and open invocations", async () => {
  const failing = defineActor({ on: "/bad", handle: () => Promise.reject(fatal()) })
  const eva = await start({ actors: { slow: recorder(), failing } })
  await eva.admin.pause("slow")
  await eva.publish([
    { topic: "/noise" },
    { topic: "/bad" },
    ...range(3000).map((payload) => ({ topic: "/in/x", payload })),
  ])
  const answer = eva.invoke({ target: { agent: "slow" }, key: "k", input: 1 })
  await dead(eva)
  expect(await eva.admin.prune(everything)).toEqual({ events: 2, sessions: 0, spared: 3002 })
  await eva.admin.resume("slow")
  expect(await answer).toMatchObject({ status: "completed" })
  await idle(eva)
  expect(await eva.state("slow")).toEqual(range(3000))
  await eva.admin.prune(everything)
  expect(await logged(eva)).toMatchObject([{ topic: "/bad" }])
})

test("a handler that waits for a retry still finds its invocation's answer", async () => {
  let [calls, isFixed] = [0, false]
  const callee = defineActor({ handle: () => ++calls })
  const caller = defineActor({
    on: "/go",
    async handle(_, ctx) {
      await ctx.invoke({ target: { agent: "callee" }, input: 1 })
      if (!isFixed) throw fatal()
    },
  })
  const eva = await start({ actors: { caller, callee } })
  await eva.publish({ topic: "/go" })
  const [letter] = await dead(eva)
  await eva.admin.prune(everything)
  isFixed = true
  await eva.retryDeadLetter(letter!.id)
  await idle(eva)
  expect(calls).toBe(1)
})

test("a live session keeps its events and its unanswered input, and an ended one goes whole", async () => {
  const risky = defineTool({ description: "Risky.", approval: always(), execute: () => "done" })
  const eva = await start({
    agents: { a: defineAgent({ model: calling("risky"), tools: { risky }, on: "/in", reply: "/out" }) },
  })
  await eva.publish({ topic: "/in", key: "k" })
  const ended = await eva.sessions.create({ message: "Hello" })
  await resting(ended)
  await ended.end()
  await idle(eva)
  expect(await eva.admin.prune(everything)).toMatchObject({ sessions: 1 })
  expect((await logged(eva)).filter(({ key }) => key === ended.id)).toEqual([])
  expect((await eva.sessions.list()).items).toMatchObject([{ key: "k", status: "parked" }])
  const { sessionId, requestId } = (await eva.approvals.list()).items[0]!
  await eva.approvals.answer({ sessionId, requestId, decision: "allow" })
  await idle(eva)
  expect(await payloads(eva, "/out")).toMatchObject([{ output: "done" }])
})

test("compacting gives back the room of what was deleted", async () => {
  const eva = await start()
  await eva.publish(range(20).map(() => ({ topic: "/a", payload: "x".repeat(100_000) })))
  expect((await eva.admin.compact()).bytes).toBeGreaterThan(2_000_000)
  await eva.admin.prune(everything)
  expect((await eva.admin.compact()).bytes).toBeLessThan(500_000)
  expect(await eva.publish({ topic: "/a" })).toMatchObject({ seq: 21 })
})

test("a rule with no limit is refused at the start", async () => {
  await expect(start({ retention: [{ pattern: "/a" }] })).rejects.toThrow("retention.0: A retention rule needs maxAge")
})

test("a dry run does not weigh what an earlier rule would delete against a later rule's maxBytes", async () => {
  const eva = await start()
  await eva.publish([{ topic: "/kept" }, { topic: "/noise", payload: "x".repeat(5000) }])
  const rules = [{ pattern: "/noise", maxAge: 0 }, { maxBytes: 1000 }]
  expect(await eva.admin.prune({ rules, dryRun: true })).toEqual({ events: 1, sessions: 0, spared: 0 })
  expect(await eva.admin.prune({ rules })).toEqual({ events: 1, sessions: 0, spared: 0 })
})
