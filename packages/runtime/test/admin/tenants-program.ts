// A program that stores every kind of thing for a tenant. Run as a script, it dies half way through deleting one.
import { setTimeout as sleep } from "node:timers/promises"
import {
  always,
  createRuntime,
  defineActor,
  defineAgent,
  defineHook,
  defineMemory,
  defineTool,
  defineWorkflow,
  EvaError,
  type Runtime,
  scriptedModel,
} from "../../src/index.ts"

const forever = (signal: AbortSignal): Promise<void> => sleep(600_000, undefined, { signal })

const failing = (onDead: "skip" | "hold") =>
  defineActor({
    on: "/bad",
    onDead,
    async handle({ payload }, ctx) {
      await ctx.step("first", () => payload)
      throw new EvaError({ kind: "invalid_argument", message: JSON.stringify(payload) })
    },
  })

export const program = {
  logLevel: "none",
  limits: { drain: 0 },
  actors: {
    keeper: defineActor({
      on: "/keep",
      state: "",
      handle({ payload }, ctx) {
        ctx.state = JSON.stringify(payload)
        ctx.timer.set("later", "1 hour", payload)
        ctx.emit("/later", payload, { delay: "1 hour" })
      },
    }),
    total: defineActor({ on: "/keep", tenants: "shared", state: 0, handle: (_, ctx) => ctx.state++ }),
    skips: failing("skip"),
    holds: failing("hold"),
    stuck: defineActor({ on: "/stuck", handle: (_, ctx) => forever(ctx.signal) }),
    gathers: defineActor({ on: "/keep", batch: { size: 9, wait: "1 hour" }, handleBatch() {} }),
    batches: defineActor({
      on: "/stuck",
      batch: { size: 2, wait: "1 hour" },
      rate: { limit: 5, per: "1 hour", by: "tenant" },
      handleBatch: (_, ctx) => forever(ctx.signal),
    }),
    pausedForAll: defineActor({ on: "/flood", tenants: "shared", key: () => "all", handle() {} }),
    paused: defineActor({ on: "/flood", handle() {} }),
  },
  workers: { packer: { on: "/bad" } },
  workflows: {
    order: defineWorkflow({
      on: "/keep",
      async run({ payload }, ctx) {
        await ctx.step("note", () => payload)
        await ctx.waitFor("paid", "/paid", { timeout: "1 day" })
      },
    }),
  },
  agents: {
    support: defineAgent({
      on: "/keep",
      message: ({ payload }) => JSON.stringify(payload),
      model: scriptedModel(({ lastText, toolResults }) => ({
        toolCalls: [toolResults.length > 0 ? { name: "refund" } : { name: "facts__save", input: { text: lastText } }],
      })),
      memory: { facts: defineMemory() },
      approvals: { timeout: "1 day" },
      tools: { refund: defineTool({ description: "Pay", approval: always(), execute: () => 1 }) },
      hooks: {
        last: defineHook({ on: "user.message", state: "", handle: ({ data }, ctx) => (ctx.state = data.text) }),
      },
    }),
  },
} as const

/** Stores things whose every key, ID and payload names `tenant`, and waits until their work is at rest. */
export const fill = async (eva: Runtime, tenant: string, flood: number): Promise<void> => {
  const about = (topic: string, key: string | number) => ({
    topic,
    tenant,
    key: `${tenant}-${key}`,
    payload: `${tenant}secret`,
  })
  for (const name of ["paused", "pausedForAll"]) await eva.admin.pause(name)
  await eva.tokens.create({ principal: { id: `${tenant}-user`, tenant } })
  await eva.publish([
    { ...about("/keep", "key"), id: `${tenant}-id` },
    ...["/keep", "/bad", "/bad", "/stuck", "/stuck"].map((topic) => about(topic, "key")),
    ...Array.from({ length: flood }, (_, index) => about("/flood", index % 3 === 0 ? "one" : index)),
  ])
  const isAtRest = async (): Promise<boolean> =>
    (await eva.approvals.list({ tenant })).items.length === 1 &&
    (await eva.deadLetters({ tenant })).items.length === 3 &&
    (await eva.runs.list({ tenant, status: "waiting" })).items.length === 2
  while (!(await isAtRest())) await sleep(10)
}

if (process.argv[1] === import.meta.filename) {
  const eva = await createRuntime({ ...program, data: process.argv[2] })
  await fill(eva, "globex", 10)
  await fill(eva, "acme", 5000)
  void eva.tenants.delete("acme")
  const floods = async (): Promise<number> =>
    (await Array.fromAsync(eva.events({ pattern: "/flood", follow: false }))).length
  while ((await floods()) === 5010) await sleep(0)
  process.kill(process.pid, "SIGKILL")
}
