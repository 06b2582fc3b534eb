import assert from "node:assert/strict"
import {
  always,
  defineActor,
  defineAgent,
  defineHook,
  defineSchedule,
  defineTool,
  scriptedModel,
  type Session,
} from "@evabus/runtime"
import type { SimulateOptions, TestRuntime } from "@evabus/testing"

// The less common paths, in an order that the seed chooses: subagents, steering, compaction, questions, expiring
// approvals, hooks, cancellations, time-outs, rates, unordered work and schedules.

const retry = { attempts: 20 }

/** Calls the tools that the message names. */
const model = scriptedModel(
  ({ toolResults, lastText, tools }) => {
    const named = tools.filter(({ name }) => lastText.includes(`use ${name}`))
    if (toolResults.length > 0 || named.length === 0)
      return { text: "Done.", usage: { input: lastText.includes("long") ? 19_000 : 10, output: 1 } }
    const helper = { message: "use pay, use consult", background: lastText.includes("later") }
    const inputs: Record<string, typeof helper | { question: string }> = { helper, ask_question: { question: "Sure?" } }
    return { toolCalls: named.map(({ name }) => ({ name, input: inputs[name] })) }
  },
  { contextWindow: 20_000 },
)

const tools = {
  pay: defineTool({
    description: "Pays.",
    approval: always(),
    execute: (_, ctx) => ctx.services["once"](ctx.idempotencyKey),
  }),
  consult: defineTool({
    description: "Asks.",
    idempotent: true,
    execute: (_, ctx) => ctx.invoke({ target: { agent: "slow" } }),
  }),
}

const lead = defineAgent({
  retry,
  tools,
  approvals: { timeout: "1 hour" },
  subagents: { helper: defineAgent({ description: "Helps.", retry, tools }) },
  hooks: {
    audit: defineHook({ on: "turn.completed", emits: "/audited", retry, handle: (_, ctx) => ctx.emit("/audited") }),
  },
})

const actors = {
  slow: defineActor({
    ordered: false,
    concurrency: 2,
    rate: { limit: 2, per: "1 second" },
    timeout: "1 minute",
    retry,
    handle: (_, ctx) =>
      ctx.step("wait", () => ctx.services["wait"](ctx.attempt === 1 ? 90_000 : 500), { idempotent: true }),
  }),
  asker: defineActor({
    on: "/ask",
    retry,
    handle: ({ payload }, ctx) =>
      ctx.invoke({
        target: { agent: payload === true ? "lead" : "slow" },
        input: "use pay",
        replyTo: "/told",
        timeoutMs: 70_000,
      }),
  }),
}

const MESSAGES = ["use helper", "use helper later", "use pay, use consult", "use ask_question", "a long one"]
const ACTS_PER_RUN = 7

/** A call may lose a race with another, and is then refused as a conflict. */
const unlessOvertaken = (error: unknown): void =>
  assert.equal(Reflect.get(Object(error), "kind"), "conflict", String(error))

const acts = (
  eva: TestRuntime,
  session: Session,
  pick: <A>(from: ReadonlyArray<A>) => A,
): Array<() => Promise<unknown>> => {
  // Only until the message is stored, so that the next act meets a turn under way.
  const send = (): Promise<unknown> =>
    session.post(pick(MESSAGES), { turnPolicy: pick(["queue", "merge", "steer"] as const) })
  const answer = async (): Promise<void> => {
    await eva.settle()
    for (const { sessionId, requestId, kind, outcomeUnknown } of (await eva.approvals.list()).items) {
      const response =
        kind === "question"
          ? { answer: "Yes." }
          : ({ decision: outcomeUnknown ? "deny" : pick(["allow", "deny"] as const) } as const)
      await eva.approvals.answer({ sessionId, requestId, ...response }).catch(unlessOvertaken)
    }
  }
  const ask = (): Promise<unknown> =>
    eva.publish({ topic: "/ask", key: pick(["a", "b"]), payload: pick([true, false]) })
  return [
    send,
    send,
    send,
    answer,
    answer,
    ask,
    () => session.cancel(),
    () => eva.advance(pick([100, 61_000, 3_700_000])),
    () => eva.restart(),
  ]
}

export const team: SimulateOptions<typeof actors, { readonly done: Array<string> }> = {
  actors,
  model,
  agents: { lead },
  schedules: { hourly: defineSchedule({ cron: "0 * * * *", timeZone: "UTC", topic: "/hour" }) },
  services({ sleep }) {
    const done: Array<string> = []
    return { done, once: async (name: string) => done.push(name), wait: sleep }
  },
  async scenario(eva) {
    const pick = <A>(from: ReadonlyArray<A>): A => from[Math.floor(eva.random() * from.length)]!
    const session = await eva.sessions.create()
    for (let act = 0; act < ACTS_PER_RUN; act++) await pick(acts(eva, session, pick))()
    if (eva.random() < 0.3) await session.end()
  },
  async check(eva, { done }) {
    const count = async (pattern: string): Promise<number> => (await eva.published(pattern)).length
    assert.equal(new Set(done).size, done.length, "An effect happened twice.")
    assert.equal(await count("/told"), await count("/ask"), "Each invocation has one response.")
    assert.equal(
      await count("/audited"),
      await count("/eva/session/lead/turn.completed"),
      "The hook sees each turn once.",
    )
    const parked = (await eva.sessions.list({ status: "parked" })).items.filter(({ parent }) => parent).length
    const [called, completed] = await Promise.all(
      ["called", "completed"].map((type) => count(`/eva/session/lead/subagent.${type}`)),
    )
    const hasEnded = (await count("/eva/session/lead/session.completed")) > 0
    assert.ok(hasEnded ? parked === 0 : called === completed! + parked, "Each subagent reports, or waits for a person.")
    const hours = (await eva.published("/hour")).map(({ time }) => Math.floor(time / 3_600_000))
    assert.equal(new Set(hours).size, hours.length, "A schedule fired twice.")
    for (const { error } of await eva.dead()) assert.match(error.kind, /timeout|cancelled/u, error.message)
  },
}
