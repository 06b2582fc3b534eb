import { defineActor, defineAgent, defineWorkflow, EvaError, scriptedModel } from "evabus"
import { describe, expect, onTestFinished, test } from "vitest"
import { createTestRuntime, type TestRuntime, type TestRuntimeOptions } from "../src/index.ts"

type Definitions = Pick<Extract<TestRuntimeOptions, { actors?: unknown }>, "actors" | "workflows" | "agents">

const setUp = async (definitions: Definitions) => {
  const eva = await createTestRuntime({ logLevel: "none", ...definitions })
  onTestFinished(() => eva.close())
  const send = async (payloads: ReadonlyArray<unknown>, more: { key?: string; tenant?: string } = {}) => {
    await eva.publish(payloads.map((payload) => ({ topic: "/in", payload, key: "k", ...more })))
    await eva.settle()
  }
  return { eva, send }
}

const waitingFor = async (eva: TestRuntime, name: string): Promise<unknown> =>
  (await eva.status()).subscriptions.find((each) => each.name === name)!.waitingFor

const payloadsOf = (events: ReadonlyArray<{ payload: unknown }>): Array<unknown> => events.map(({ payload }) => payload)

describe("a batch", () => {
  test("goes when it is full, after a pause, or after its first event, for each tenant's key, also through a restart", async () => {
    const seen: Array<unknown> = []
    const batch = { size: 4, wait: "10 seconds", quiet: "6 seconds" } as const
    const sink = defineActor({ on: "/in", batch, handleBatch: (events) => void seen.push(payloadsOf(events)) })
    const { eva, send } = await setUp({ actors: { sink } })
    await send([1, 2, 3, 4, 5])
    await send(["other"], { tenant: "acme" })
    expect([seen.splice(0), await waitingFor(eva, "sink")]).toEqual([[[1, 2, 3, 4]], { batch: 2 }])
    await eva.advance("5 seconds")
    await send([6])
    await eva.restart()
    await eva.advance("4 seconds")
    expect(seen.splice(0)).toEqual([["other"]])
    await send([7])
    await eva.advance("1 second")
    expect([seen, await waitingFor(eva, "sink")]).toEqual([[[5, 6, 7]], undefined])
    await eva.verify()
  })

  test.each(["skip", "hold"] as const)(
    "that fails stays the same through a crash, and its dead letter retries all of it, with onDead %s",
    async (onDead) => {
      const seen: Array<unknown> = []
      let isBroken = true
      const sink = defineActor({
        on: "/in",
        onDead,
        state: 0,
        batch: { size: 10, wait: "1 second" },
        retry: { attempts: 2, delay: "1 minute" },
        handleBatch(events, ctx) {
          seen.push(payloadsOf(events))
          ctx.state += events.length
          if (isBroken && events[0]!.payload === 1) throw new Error("No.")
        },
      })
      const { eva, send } = await setUp({ actors: { sink } })
      await send([1, 2])
      await eva.advance("1 second")
      await send([3])
      expect(await waitingFor(eva, "sink")).toEqual({ retry: 2 })
      await eva.crash()
      await eva.restart()
      await eva.advance("2 minutes")
      const [letter] = await eva.dead()
      expect(letter).toMatchObject({ event: { payload: 1 }, batch: [1, 2] })
      isBroken = false
      await eva.retryDeadLetter(letter!.id)
      await eva.advance("1 minute")
      expect(seen).toEqual([[1, 2], [1, 2], ...(onDead === "hold" ? [[1, 2], [3]] : [[3], [1, 2]])])
      expect(await eva.state("sink", "k")).toBe(3)
    },
  )

  test("never holds an invocation or a timer, and goes at once when one comes behind it", async () => {
    const seen: Array<unknown> = []
    const sink = defineActor({
      on: "/in",
      batch: { wait: "1 hour" },
      handleBatch: (events) => void seen.push(payloadsOf(events)),
      handle: (_, ctx) => (ctx.timer.set("later", "1 second"), seen.length),
      onTimer: ({ name }) => void seen.push(name),
    })
    const { eva, send } = await setUp({ actors: { sink } })
    await send([1, 2])
    expect(await eva.invoke({ target: { agent: "sink" }, key: "k" })).toMatchObject({ output: 1 })
    await send([3])
    await eva.advance("1 second")
    expect(seen).toEqual([[1, 2], [3], "later"])
  })

  test("is one run of a workflow, which keeps its events while it waits on disk and does not wait for them", async () => {
    const flow = defineWorkflow({
      on: "/in",
      batch: { size: 2, wait: "1 hour" },
      concurrency: { limit: 1, perTenant: 1 },
      async runBatch(events, ctx) {
        if (events[0]!.payload === "asked") return "answered"
        await ctx.sleep("nap", "1 minute")
        const next = await ctx.waitFor("next", "/in", { timeout: "1 minute" })
        return [payloadsOf(events), next?.payload ?? null]
      },
    })
    const { eva, send } = await setUp({ workflows: { flow } })
    await send([1, 2, 3, 4], { key: "a" })
    await eva.advance("30 seconds")
    await eva.crash()
    await eva.restart()
    expect(await eva.invoke({ target: { agent: "flow" }, input: "asked" })).toMatchObject({ output: "answered" })
    await eva.advance("5 minutes")
    expect((await eva.runs.get("flow:1")).output).toEqual([[1, 2], 3])
    expect((await eva.runs.get("flow:3")).output).toEqual([[3, 4], null])
    expect((await eva.runs.list({})).items).toHaveLength(3)
    await eva.verify()
  })

  test("is one message to an agent", async () => {
    const model = scriptedModel(() => "Noted.")
    const message = ({ payload }: { payload: unknown }): string => `Alert ${String(payload)}.`
    const { eva, send } = await setUp({
      agents: { triage: defineAgent({ model, on: "/in", message, batch: { quiet: "5 seconds" } }) },
    })
    await send([1, 2, 3])
    await eva.advance("5 seconds")
    expect(payloadsOf(await eva.published("/eva/session/triage/user.message"))).toMatchObject([
      { text: "Alert 1.\n\nAlert 2.\n\nAlert 3." },
    ])
    await eva.verify()
  })
})

describe.each(["restart", "crash"] as const)("through a %s", (stop) => {
  test.each([
    [undefined, 2],
    ["tenant", 4],
    ["key", 8],
  ] as const)("a rate by %s holds", async (by, allowed) => {
    let starts = 0
    const sink = defineActor({ on: "/in", rate: { limit: 2, per: "1 minute", by }, handle: () => ++starts })
    const { eva, send } = await setUp({ actors: { sink } })
    for (const tenant of ["a", "b"]) for (const key of ["x", "y"]) await send([1, 2, 3, 4], { tenant, key })
    await eva.status()
    if (stop === "crash") await eva.crash()
    await eva.restart()
    await eva.advance("59 seconds")
    expect([starts, await waitingFor(eva, "sink")]).toEqual([allowed, { rate: 16 - allowed }])
    await eva.advance("1 second")
    expect(starts).toBe(2 * allowed)
  })
})

test("a workflow's rate by key starts that key's runs in order, and holds up no other key", async () => {
  const seen: Array<unknown> = []
  const flow = defineWorkflow({
    on: "/in",
    rate: { limit: 2, per: "1 minute", by: "key" },
    run: ({ payload }) => seen.push(payload),
  })
  const { eva, send } = await setUp({ workflows: { flow } })
  await send([1, 2, 3, 4, 5])
  await send(["other"], { key: "other" })
  await eva.advance("1 minute")
  expect(seen).toEqual([1, 2, "other", 3, 4])
  await eva.advance("1 minute")
  expect(seen).toHaveLength(6)
})

test("an urgent event goes first, after those ahead of it on its key, and a priority that throws loses no event", async () => {
  const seen: Array<unknown> = []
  const sink = defineActor({
    on: "/in",
    concurrency: 1,
    priority({ payload }) {
      if (payload === "odd") throw new Error("No.")
      return payload === "urgent" ? 1 : 0
    },
    handle: ({ payload }) => void seen.push(payload),
  })
  const { eva } = await setUp({ actors: { sink } })
  const events = { odd: "a", b: "b", before: "c", urgent: "c", after: "c" }
  await eva.publish(Object.entries(events).map(([payload, key]) => ({ topic: "/in", key, payload })))
  await eva.settle()
  expect(seen).toEqual(["before", "urgent", "odd", "b", "after"])
})

test("an agent's urgent event gets the next turn", async () => {
  const agent = defineAgent({
    model: scriptedModel(() => "Noted."),
    on: "/in",
    rate: { limit: 1, per: "1 minute" },
    priority: ({ payload }) => (payload === "urgent" ? 1 : 0),
  })
  const { eva, send } = await setUp({ agents: { triage: agent } })
  for (const key of ["a", "b", "c", "urgent"]) await send([key], { key })
  await eva.advance("1 minute")
  const [messages, ends] = await Promise.all(
    ["user.message", "turn.completed"].map((type) => eva.published(`/eva/session/triage/${type}`)),
  )
  expect(ends!.map(({ key }) => key)).toEqual([messages![0]!.key, messages![3]!.key])
})

test("handlers that await their own actor under a tenant's limit of one all finish", async () => {
  const sink = defineActor({
    on: "/in",
    concurrency: { limit: 2, perTenant: 1 },
    state: 0,
    async handle({ topic }, ctx) {
      if (topic === "/in") await ctx.invoke({ target: { agent: "sink" }, key: "counter" })
      else ctx.state++
    },
  })
  const { eva } = await setUp({ actors: { sink } })
  await eva.publish(Array.from({ length: 30 }, (_, n) => ({ topic: "/in", key: `k${n}`, tenant: `t${n % 3}` })))
  await eva.settle()
  expect((await eva.status()).subscriptions).toMatchObject([{ backlog: 0, deadLetters: 0 }])
  expect(await eva.published("/eva/invoke/**")).toHaveLength(30)
})

test("status shows a turn that waits for its provider", async () => {
  const model = scriptedModel(() => {
    throw new EvaError({ kind: "unavailable", message: "Down.", context: { retryAfterMs: 60_000 } })
  })
  const { eva, send } = await setUp({ agents: { triage: defineAgent({ model, on: "/in" }) } })
  await send([1, 2])
  expect([await waitingFor(eva, "eva:turns:triage"), await waitingFor(eva, "triage")]).toEqual([
    { provider: 1 },
    { key: 1 },
  ])
})

test.each([
  [{ batch: { size: 5 }, handle() {} }, "With batch, the events go to handleBatch"],
  [{ handleBatch() {} }, "handleBatch needs the option batch"],
  [{ batch: { size: 10_001 }, handleBatch() {} }, "batch.size must be at most 10000"],
  [{ concurrency: { perTenant: 0 }, handle() {} }, "concurrency.perTenant must be a whole number"],
  [{ rate: { limit: 1, per: 1, by: "user" as "key" }, handle() {} }, `rate.by must be "tenant" or "key"`],
])("a flow option that cannot work is refused at load: %j", async (options, message) => {
  await expect(setUp({ actors: { sink: defineActor(options) } })).rejects.toThrow(message)
})
