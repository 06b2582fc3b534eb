import type { Eva, Receipt, Status } from "@evabus/core"
import { hashKey } from "@evabus/scheduler"
import { checkLog } from "@evabus/testing"
import { readFileSync } from "node:fs"
import { join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { expect, test, vi } from "vitest"
import { startPostgres } from "../../adapter-postgres/test/Server.ts"
import { Project } from "../../cli/test/Project.ts"
import { range } from "../../runtime/test/helpers.ts"
import { launch, type Node, PATIENTLY } from "./Nodes.ts"
import { startProxy } from "./Proxy.ts"

const KEYS = 24

const counter = (release: number): string => `import { defineActor } from "evabus"
  export default defineActor({
    on: "/count",
    state: { count: 0 },
    handle(event, ctx) {
      ctx.emit("/counted", { n: event.payload, count: ctx.state.count++, release: ${release} })
      if (event.payload % 10 === 0) ctx.emit("/later", event.payload, { delay: 50 })
    },
  })`

const tool = (approval: string): string => `import { appendFileSync } from "node:fs"
  import { setTimeout } from "node:timers/promises"
  import { always, defineTool, never } from "evabus"
  export default defineTool({
    description: "Acts on the world",
    inputSchema: { type: "object" },
    approval: ${approval}(),
    async execute({ job }) {
      appendFileSync("effects", job + "\\n")
      return setTimeout(job.startsWith("stuck") && process.argv.includes("a:7101") ? 600_000 : 300, "done")
    },
  })`

const files = {
  effects: "",
  "actors/counter.ts": counter(1),
  "agents/desk/instructions.md": "Work.",
  "agents/desk/agent.ts": `import { defineAgent, scriptedModel } from "evabus"
    export default defineAgent({
      on: "/job",
      reply: "/answered",
      message: (event) => event.payload,
      model: scriptedModel(({ lastText, toolResults }) =>
        toolResults[0] ? "Over." : { toolCalls: [{ name: lastText === "refund" ? "refund" : "act", input: { job: lastText } }] }),
    })`,
  "agents/desk/tools/act.ts": tool("never"),
  "agents/desk/tools/refund.ts": tool("always"),
}

test("three nodes keep every promise through joins, kills, a freeze, a cut, a database crash and a deploy", async () => {
  await using postgres = await startPostgres()
  const database = await postgres.database()
  const proxy = await startProxy(postgres.port)
  const project = new Project(files)
  const readEffects = (): Array<string> => readFileSync(join(project.dir, "effects"), "utf8").trim().split("\n")
  /** Those that senders use. */
  const nodes = new Set<Node>()

  const enlist = async (name: string, url = database): Promise<Node> => {
    const node = await launch(project, name, url)
    nodes.add(node)
    return node
  }
  let turn = 0
  /** As behind a load balancer: each try goes to the next node. */
  const anywhere = async <A>(call: (eva: Eva) => Promise<A>): Promise<A> => {
    for (let began = Date.now(), patience = 2000; ; patience += 100, await sleep(20)) {
      const silence = sleep(patience).then(() => Promise.reject(new Error("No answer.")))
      try {
        return await Promise.race([call([...nodes][turn++ % nodes.size]!.eva), silence])
      } catch (error) {
        if (Date.now() - began > PATIENTLY.timeout) throw error
      }
    }
  }
  const status = (): Promise<Status> => anywhere((eva) => eva.status())
  /** Waits until just the nodes in use share all partitions, and each key's work has gone on. */
  const settled = async (): Promise<void> => {
    await vi.waitFor(async () => {
      const { nodes: placed = [], unplaced } = await status()
      expect(unplaced).toEqual([])
      const owners = placed
        .filter(({ partitions }) => partitions.length >= Math.floor(16 / nodes.size))
        .map(({ address }) => address)
      expect(owners).toEqual([...nodes].map(({ address }) => address).toSorted())
    }, PATIENTLY)
    await caughtUp()
  }
  const caughtUp = async (): Promise<void> => {
    const goals = sent.map((count) => count + 1)
    for (const [key, goal] of goals.entries())
      await expect
        .poll(() => anywhere((eva) => eva.state("counter", `k${key}`)), PATIENTLY)
        .toSatisfy((state: { count: number }) => state.count >= goal)
  }

  const [first, b] = await Promise.all([
    enlist("a"),
    enlist("b", database.replace(`${postgres.port}`, `${proxy.port}`)),
  ])
  let a = first
  const sent = range(KEYS).map(() => 0)
  const receipts: Array<Receipt> = []
  let jobs = 0
  let isOver = false
  const load = Promise.all([
    ...range(KEYS).map(async (key) => {
      for (; !isOver; sent[key]!++, await sleep(100)) {
        const event = { topic: "/count", key: `k${key}`, id: `${key}-${sent[key]}`, payload: sent[key]! }
        receipts.push(await anywhere((eva) => eva.publish(event)))
      }
    }),
    (async () => {
      for (; !isOver; jobs++, await sleep(60)) {
        const event = { topic: "/job", key: `s${jobs % 100}`, id: `job-${jobs}`, payload: `job-${jobs}` }
        receipts.push(await anywhere((eva) => eva.publish(event)))
      }
    })(),
  ])
  load.catch(() => {})
  try {
    await settled()
    let c = await enlist("c")
    await settled()

    // The node that is about to die gets a parked approval, and a tool that will not end.
    const doomed = (await status()).nodes!.find(({ address }) => address === a.address)!.partitions
    const untilOneIsDoomed = async (message: (n: number) => string): Promise<Array<string>> => {
      const ids: Array<string> = []
      do ids.push((await a.eva.sessions.create({ message: message(ids.length) })).id)
      while (!doomed.includes(hashKey(ids.at(-1)!) % 16))
      return ids
    }
    const refunds = await untilOneIsDoomed(() => "refund")
    const stuck = await untilOneIsDoomed((n) => `stuck-${n}`)
    await expect.poll(readEffects, PATIENTLY).toContain(`stuck-${stuck.length - 1}`)
    await expect.poll(async () => (await c.eva.approvals.list()).items, PATIENTLY).toHaveLength(refunds.length)
    const asked = (await c.eva.approvals.list()).items

    a.child.kill("SIGKILL")
    nodes.delete(a)
    const key = range(1000)
      .map(String)
      .find((each) => doomed.includes(hashKey(each) % 16))
    // The promise is 5 s. The wait is counted in rounds of 100 ms and a commit on each node, which stretch with the load.
    const takeOver = { rounds: 0, isDone: false }
    const invoked = c.eva
      .invoke({ target: { agent: "counter" }, key, input: -1 })
      .finally(() => (takeOver.isDone = true))
    for (; !takeOver.isDone; takeOver.rounds++)
      await Promise.all([...nodes].map(({ eva }) => eva.publish({ topic: "/round" }))).then(() => sleep(100))
    await invoked
    expect(takeOver.rounds).toBeLessThan(100)
    for (const { sessionId, requestId } of asked)
      await anywhere((eva) => eva.approvals.answer({ sessionId, requestId, decision: "allow" }))
    a = await enlist("a")
    await settled()

    for (const [node, strike, mend] of [
      [c, () => c.child.kill("SIGSTOP"), () => c.child.kill("SIGCONT")],
      [b, () => proxy.cut(), () => proxy.mend()],
    ] as const) {
      strike()
      nodes.delete(node)
      await settled()
      mend()
      nodes.add(node)
      // Until then it may still report its old partitions.
      await expect.poll(() => node.output.stderr, PATIENTLY).toMatch(/taken over .* Joining the cluster again/u)
      await settled()
    }

    await postgres.restart()
    await settled()

    project.write("actors/counter.ts", counter(2))
    project.write(
      "actors/late.ts",
      `import { defineActor } from "evabus"
      export default defineActor({ on: "/count", from: "start", state: 0, handle: (_, ctx) => void ctx.state++ })`,
    )
    for (const node of [a, b, c]) {
      nodes.delete(node)
      node.child.kill("SIGTERM")
      expect((await node.ended).code).toBe(0)
      c = await enlist(node.address[0]!)
      await settled()
    }
    isOver = true
    await load

    // Whether a tool that was cut off had its effect is for a person to say.
    await vi.waitFor(async () => {
      for (const { sessionId, requestId } of (await c.eva.approvals.list()).items)
        await c.eva.approvals.answer({ sessionId, requestId, decision: "deny" })
      const { subscriptions, timers, unplaced, head } = await c.eva.status()
      expect([subscriptions.filter(({ backlog }) => backlog > 0), timers, unplaced]).toEqual([[], 0, []])
      expect((await c.eva.status()).head).toBe(head)
    }, PATIENTLY)

    const log = await Array.fromAsync(c.eva.events({ follow: false }))
    const payloads = (topic: string, key: string): Array<unknown> =>
      log.filter((event) => event.topic === topic && event.key === key).map(({ payload }) => payload)
    expect(checkLog(log, { receipts, finished: true })).toEqual([])
    expect((await c.eva.deadLetters()).items).toEqual([])
    for (const [key, count] of sent.entries()) {
      const counted = payloads("/counted", `k${key}`)
      expect(counted).toMatchObject(range(count).map((n) => ({ n, count: n })))
      expect(counted.at(-1)).toMatchObject({ release: 2 })
      expect(
        payloads("/later", `k${key}`)
          .map(Number)
          .toSorted((x, y) => x - y),
      ).toEqual(range(count).filter((n) => n % 10 === 0))
      expect(await c.eva.state("late", `k${key}`)).toBe(count)
    }
    expect(log.filter(({ topic }) => topic === "/answered")).toHaveLength(jobs)
    const unknown = log.filter(({ topic, key }) => topic.endsWith("/input.requested") && key === stuck.at(-1))
    expect(unknown).toMatchObject([{ payload: { outcomeUnknown: true } }])
    const effects = readEffects()
    const acts = effects.filter((job) => job !== "refund")
    expect(effects.length - acts.length).toBe(refunds.length)
    expect(new Set(acts).size).toBe(acts.length)
    expect(acts.length).toBeGreaterThan(jobs / 2)
  } finally {
    isOver = true
  }
})
