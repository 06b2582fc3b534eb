import { setImmediate } from "node:timers/promises"
import { describe, expect, test } from "vitest"
import { type ActorContext, defineActor, defineWorkflow, type WorkflowContext } from "../src/index.ts"
import { start } from "./helpers.ts"

type Context = Pick<ActorContext<unknown>, "step" | "invoke" | "attempt">

const retry = { delay: 0 }
const REFUSED = { status: "failed", error: { message: expect.stringContaining("Name each for its item") } }
const till = defineActor({ handle: ({ payload }) => `receipt ${typeof payload === "string" ? payload : "none"}` })

/** Does `work`, fails once in or after it, and does it again. */
const failingOnce =
  <C extends Context>(work: (ctx: C) => Promise<unknown>) =>
  async (_: unknown, ctx: C): Promise<unknown> => {
    const result = await work(ctx)
    if (ctx.attempt === 1) throw new Error("down")
    return result
  }

const inActor = async (work: (ctx: Context) => Promise<unknown>) => {
  const eva = await start({ actors: { till, shop: defineActor({ retry, handle: failingOnce(work) }) } })
  return eva.invoke({ target: { agent: "shop" } })
}

const inWorkflow = async (work: (ctx: WorkflowContext) => Promise<unknown>) => {
  const eva = await start({ actors: { till }, workflows: { shop: defineWorkflow({ retry, run: failingOnce(work) }) } })
  return eva.invoke({ target: { agent: "shop" } })
}

/**
 * Lookups for three branches. At first they end in turn, and the last one fails. On the retry the last one ends first, and
 * the others once that branch has made its call.
 */
const lookups = ({ attempt }: Context) => {
  const gates = [0, 1, 2].map(() => Promise.withResolvers<void>())
  gates[attempt === 1 ? 0 : 2]!.resolve()
  return {
    lookUp: async (index: number) => {
      await gates[index]!.promise
      await setImmediate()
      if (attempt === 1 && index === 2) throw new Error("down")
      if (attempt > 1) gates[(index + 1) % 3]!.resolve()
    },
    done: (index: number) => gates[index + 1]?.resolve(),
  }
}

describe.each([
  ["an actor", inActor],
  ["a workflow", inWorkflow],
])("in %s", (_, perform) => {
  test.each([
    ["step", (ctx: Context, who: string) => ctx.step("charge", () => `receipt ${who}`), REFUSED],
    [
      "invocation",
      (ctx: Context, input: string) => ctx.invoke({ name: "charge", target: { agent: "till" }, input }),
      { output: ["receipt ann", "receipt bob"] },
    ],
  ])(
    "a branch with a quick lookup does not take the %s of one that only awaits calls on ctx",
    async (_, charge, end) => {
      const response = await perform((ctx) => {
        const charged = Promise.withResolvers<void>()
        const ann = async () => {
          await ctx.step("check", () => {})
          return charge(ctx, "ann").finally(charged.resolve)
        }
        const bob = async () => {
          await (ctx.attempt === 1 ? charged.promise.then(() => Promise.reject(new Error("down"))) : Promise.resolve())
          return charge(ctx, "bob")
        }
        return Promise.all([ann(), bob()])
      })
      expect(response).toMatchObject(end)
    },
  )

  test("a call straight from the handler keeps its name after it has thrown, beside a branch with that name", async () => {
    const response = await perform(async (ctx) => {
      const first = ctx.step("charge", () => (ctx.attempt === 1 ? Promise.reject(new Error("down")) : "ann"))
      const others = await Promise.all(
        ["charge", "thank"].map(async (name) => (await Promise.resolve(), ctx.step(name, () => "bob"))),
      )
      return [await first, ...others]
    })
    expect(response).toMatchObject({ output: ["ann", "bob", "bob"] })
  })

  test("a branch that is new on a retry does not take the step of one that comes in the same instant", async () => {
    const response = await perform(async (ctx) => {
      const all = await Promise.all(
        ["ann", "bob"].map(async (who) => {
          await Promise.resolve()
          if (who === "ann" && ctx.attempt === 1) return []
          return [await ctx.step("charge", () => who), ctx.attempt > 1 && (await ctx.step("charge", () => who))]
        }),
      )
      return all.flat()
    })
    expect(response).toMatchObject(REFUSED)
  })

  const people = Object.entries({ ann: "email", bob: "sms", cat: "email" })

  test("names that only looked like those of items do not give one branch the result of another", async () => {
    const response = await perform((ctx) => {
      const { lookUp, done } = lookups(ctx)
      return Promise.all(
        people.map(async ([who, channel], index) => {
          await lookUp(index)
          return ctx.step(`notify by ${channel}`, () => who).finally(() => done(index))
        }),
      )
    })
    expect(response).toMatchObject(REFUSED)
  })

  test("if each branch repeats such a name, another order makes a dead letter", async () => {
    const response = await perform((ctx) => {
      const { lookUp, done } = lookups(ctx)
      return Promise.all(
        people.map(async ([who, channel], index) => {
          await lookUp(index)
          const sent = []
          for (const _ of who === "cat" ? [1] : [1, 2]) sent.push(await ctx.step(`notify by ${channel}`, () => who))
          return (done(index), sent)
        }),
      )
    })
    expect(response).toMatchObject(REFUSED)
  })

  test("branches that are chains of then cannot race for a name either", async () => {
    const response = await perform((ctx) => {
      const { lookUp, done } = lookups(ctx)
      return Promise.all(
        people.map(([who], index) =>
          ctx
            .step(`check ${who}`, () => {})
            .then(() => lookUp(index))
            .then(() => ctx.step("charge", () => who))
            .finally(() => done(index)),
        ),
      )
    })
    expect(response).toMatchObject(REFUSED)
  })
})

test("a workflow's branch that overtakes another does not have its emit taken for the other's", async () => {
  const shop = defineWorkflow({
    retry,
    async run(_, ctx) {
      const { lookUp, done } = lookups(ctx)
      await Promise.all(
        ["ann", "bob", "cat"].map(async (who, index) => (await lookUp(index), ctx.emit("/paid", who), done(index))),
      )
    },
  })
  const eva = await start({ workflows: { shop } })
  await eva.invoke({ target: { agent: "shop" } })
  const paid = await Array.fromAsync(eva.events({ pattern: "/paid", follow: false }))
  expect(paid.map(({ payload }) => payload)).toEqual(["ann", "bob", "cat"])
})

test("the first call of a map's item is not taken for one of the item's own branches", async () => {
  const response = await inWorkflow((ctx) =>
    ctx.map(
      "orders",
      [0, 1],
      async (_, { step, attempt }) => {
        const first = step("charge", () => (attempt === 1 ? Promise.reject(new Error("down")) : "ann"))
        const bob = async () => {
          await (attempt === 1 ? first.catch(() => {}) : undefined)
          await setImmediate()
          return step("charge", () => "bob")
        }
        const [second] = await Promise.all([bob(), setImmediate()])
        return [await first, second]
      },
      { concurrency: 1 },
    ),
  )
  expect(response).toMatchObject({ output: [0, 1].map(() => ["ann", "bob"]) })
})
