import { createHash } from "node:crypto"
import { expect } from "vitest"
import { defineActor, defineAgent, defineWorkflow, type Model, type WorkflowContext } from "../src/index.ts"
import { start } from "./helpers.ts"

// Inputs that would make keys or numbers too large for PostgreSQL. A store that rejects a commit stops the runtime.

type Store = { readonly database?: string }

/** Text that does not compress. */
const noise = (seed: number, characters: number): string =>
  createHash("shake256", { outputLength: characters }).update(`${seed}`).digest("base64url").slice(0, characters)

const runOnce = async (store: Store, run: (ctx: WorkflowContext) => unknown) => {
  const actors = { echo: defineActor({ on: "/echo/*", handle: ({ payload }) => payload }) }
  const workflows = { flow: defineWorkflow({ retry: { attempts: 2, delay: 0 }, run: (_, ctx) => run(ctx) }) }
  return (await start({ ...store, actors, workflows })).invoke({ target: { agent: "flow" } })
}

const replyWith = (usage: object, more: Partial<Model> = {}): Model => ({
  id: "test/model",
  contextWindowTokens: 100_000,
  generate: async () => ({
    content: [{ type: "text", text: "Hello." }],
    finish: "stop",
    usage: { input: 1, output: 1, ...usage },
  }),
  ...more,
})

const ask = async (store: Store, model: Model) => {
  const agents = { helper: defineAgent({ model, instructions: "Help.", retry: { attempts: 1 } }) }
  return (await start({ ...store, agents })).invoke({ target: { agent: "helper" }, input: "Hi" })
}

const failure = (text: string) => ({ status: "failed", error: { message: expect.stringContaining(text) } })

export const OUTSIZED: Record<string, (store: Store) => Promise<void>> = {
  async "steps and invocations with long names, nested deep in maps and steps, keep their results on a retry"(store) {
    let runs = 0
    const steps = (ctx: WorkflowContext, depth: number): Promise<unknown> =>
      ctx.step(noise(depth, 500), async () => {
        if (depth === 0) return ++runs
        const result = await steps(ctx, depth - 1)
        if (depth === 1 && ctx.attempt === 1) throw new Error("down")
        return result
      })
    const maps = async (ctx: WorkflowContext, depth: number): Promise<unknown> => {
      if (depth > 0) return (await ctx.map(noise(depth, 500), [0], (_, own) => maps(own, depth - 1)))[0]
      const target = { topic: `/echo/${noise(0, 1000)}` }
      return [await ctx.invoke({ target, key: noise(1, 512), input: "echoed" }), await steps(ctx, 6)]
    }
    expect(await runOnce(store, (ctx) => maps(ctx, 6))).toMatchObject({ output: ["echoed", 1] })
  },

  async "a wait whose fields have very long names is refused"(store) {
    const wait = (ctx: WorkflowContext) => ctx.waitFor("it", "/it", { where: { [noise(0, 3500)]: 1 } })
    expect(await runOnce(store, wait)).toMatchObject(failure("The list of the fields in where"))
  },

  async "a reply with an impossible cost or count of tokens fails its turn"(store) {
    expect(await ask(store, replyWith({ usd: 1e10 }))).toMatchObject(failure("usage.usd"))
    expect(await ask({}, replyWith({ output: 2 ** 52 }))).toMatchObject(failure("usage.output"))
  },

  async "a price that is no number fails the turn"(store) {
    const prices = () => ({ input: Number.NaN, output: 1 })
    expect(await ask(store, replyWith({}, { prices }))).toMatchObject(failure("prices.input"))
  },

  async "a model with a very long ID is refused"(store) {
    await expect(ask(store, replyWith({}, { id: noise(0, 3000) }))).rejects.toThrow("longer than 256 bytes")
  },
}
