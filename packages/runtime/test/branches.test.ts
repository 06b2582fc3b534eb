import * as Effect from "effect/Effect"
import { describe, expect, onTestFinished, test, vi } from "vitest"
import { type ActorContext, defineActor, defineWorkflow } from "../src/index.ts"
import { dead, idle, range, sleep, start } from "./helpers.ts"

type Context = Pick<ActorContext<unknown>, "step" | "invoke" | "attempt"> & {
  readonly effect: { step(name: string, work: Effect.Effect<void>): Effect.Effect<void, unknown> }
}

const PEOPLE = ["ann", "bob"]
const RECEIPTS = { status: "completed", output: ["receipt ann", "receipt bob"] }
const REFUSED = { status: "failed", error: { message: expect.stringContaining("Name each for its item") } }

/** Runs `branch` for each person. One lookup ends after the other's branch: bob's at first, and ann's on the retry. */
const inTurn = <A>({ attempt }: Context, branch: (who: string) => Promise<A>): Array<Promise<A>> => {
  const late = Promise.withResolvers<void>()
  return PEOPLE.map(async (who) => {
    await ((who === "ann") === (attempt === 1) ? sleep(1) : late.promise.then(() => sleep(1)))
    try {
      return await branch(who)
    } finally {
      late.resolve()
    }
  })
}

/** Runs `branch` for each person. Ann's lookup ends first at first, and bob's on the retry. */
const overtaking = <A>({ attempt }: Context, branch: (who: string) => Promise<A>): Array<Promise<A>> => {
  const late = Promise.withResolvers<void>()
  return PEOPLE.map(async (who) => {
    await ((who === "ann") === (attempt === 1) ? sleep(1) : late.promise.then(() => sleep(1)))
    if (attempt > 1) late.resolve()
    const result = await branch(who)
    late.resolve()
    return result
  })
}

describe.each(["an actor", "a workflow"])("in %s", (kind) => {
  /** Does `work`, fails once in or after it, and does it again. */
  const perform = async (work: (ctx: Context, charge: (who: string, name?: string) => Promise<string>) => unknown) => {
    const charged: Array<string> = []
    const run = async (_: unknown, ctx: Context) => {
      const result = await work(ctx, (who, name = "charge") =>
        ctx.step(name, () => (charged.push(who), `receipt ${who}`)),
      )
      if (ctx.attempt === 1) throw new Error("down")
      return result
    }
    const retry = { delay: 0 }
    let tickets = 0
    const till = defineActor({
      handle: ({ payload }) => `receipt ${typeof payload === "string" ? payload : ++tickets}`,
    })
    const eva = await start(
      kind === "an actor"
        ? { actors: { till, shop: defineActor({ retry, handle: run }) } }
        : { actors: { till }, workflows: { shop: defineWorkflow({ retry, run }) } },
    )
    return { eva, charged, response: await eva.invoke({ target: { agent: "shop" } }) }
  }

  test.each([
    ["all", (all: Array<Promise<string>>) => Promise.all(all)],
    [
      "allSettled",
      async (all: Array<Promise<string>>) =>
        (await Promise.allSettled(all)).map((each) => each.status === "fulfilled" && each.value),
    ],
  ])("steps of one name in Promise.%s keep their results when the branches come in another order", async (_, join) => {
    const { response, charged } = await perform((ctx, charge) => join(inTurn(ctx, charge)))
    expect([response, charged]).toMatchObject([RECEIPTS, PEOPLE])
  })

  test("a branch that had not reached its step does not get the result of one that had", async () => {
    const { response, charged } = await perform((ctx, charge) =>
      Promise.all(
        overtaking(ctx, (who) =>
          who === "bob" && ctx.attempt === 1 ? Promise.reject(new Error("down")) : charge(who),
        ),
      ),
    )
    expect([response, charged]).toMatchObject([RECEIPTS, PEOPLE])
  })

  test("a step that threw keeps its idempotency key when another branch overtakes it", async () => {
    const provider = new Map<string, string>()
    const { response } = await perform((ctx) =>
      Promise.all(
        overtaking(ctx, (who) =>
          ctx.step("charge", ({ idempotencyKey }) => {
            if (!provider.has(idempotencyKey)) provider.set(idempotencyKey, `receipt ${who}`)
            if (ctx.attempt === 1) throw new Error("The answer was lost.")
            return provider.get(idempotencyKey)
          }),
        ),
      ),
    )
    expect([response, provider.size]).toMatchObject([RECEIPTS, 2])
  })

  test("a step keeps its result if another step stands between it and the lookup", async () => {
    const { response, charged } = await perform((ctx, charge) =>
      Promise.all(inTurn(ctx, async (who) => (await ctx.step(`check ${who}`, () => {}), charge(who)))),
    )
    expect([response, charged]).toMatchObject([RECEIPTS, PEOPLE])
  })

  test("a helper that makes several steps does not pass for one that names them for their items", async () => {
    const { response } = await perform((ctx, charge) =>
      Promise.all(
        overtaking(ctx, async (who) => {
          if (who === "bob" && ctx.attempt === 1) throw new Error("down")
          const receipts = []
          for (const name of ["reserve", "charge"]) receipts.push((await sleep(1), await charge(who, name)))
          return receipts.join()
        }),
      ),
    )
    expect(response).toMatchObject({ output: PEOPLE.map((who) => `receipt ${who},receipt ${who}`) })
  })

  test("calls straight from the handler or straight after another call read no stack trace", async () => {
    const capture = vi.spyOn(Error, "captureStackTrace")
    onTestFinished(() => capture.mockRestore())
    const reads = () => capture.mock.calls.filter(([, above]) => above?.name === "readOrigin").length
    await perform(async (ctx, charge) => {
      await Promise.all(PEOPLE.map(async (who) => [await charge(who), await charge(who)]))
      await ctx.invoke({ target: { agent: "till" } })
      await Effect.runPromise(Effect.andThen(ctx.effect.step("a", Effect.void), ctx.effect.step("b", Effect.void)))
    })
    expect(reads()).toBe(0)
    await perform((_, charge) => sleep(1).then(() => charge("ann")))
    expect(reads()).toBe(2)
  })

  test("a program's own stack settings change nothing, and are left as they were", async () => {
    // oxlint-disable-next-line typescript/unbound-method -- it is only put back
    const { prepareStackTrace, stackTraceLimit } = Error
    onTestFinished(() => void Object.assign(Error, { prepareStackTrace, stackTraceLimit }))
    Object.assign(Error, { prepareStackTrace: () => "mine", stackTraceLimit: 0 })
    const { response } = await perform((ctx, charge) => Promise.all(inTurn(ctx, charge)))
    expect([response, new Error("any").stack, Error.stackTraceLimit]).toMatchObject([RECEIPTS, "mine", 0])
  })

  test("a loop that awaits other things between its steps goes on where it was, also within a branch", async () => {
    const { response, charged } = await perform((ctx, charge) => {
      const loop = async (name: string) => {
        const receipts = []
        for (const who of PEOPLE.slice(0, ctx.attempt)) receipts.push((await sleep(1), await charge(who, name)))
        return receipts
      }
      return loop("alone").then((first) => Promise.all([Promise.resolve(first), loop("within")]))
    })
    expect(response).toMatchObject({ output: [RECEIPTS.output, RECEIPTS.output] })
    expect(charged).toEqual(["ann", "ann", "bob", "bob"])
  })

  test("steps that are named for their items keep their results in whichever branch they come", async () => {
    const { response, charged } = await perform(async (ctx, charge) => {
      const people = ctx.attempt === 1 ? PEOPLE : PEOPLE.toReversed()
      const all = await Promise.all(people.map(async (who) => (await sleep(1), charge(who, `charge ${who}`))))
      return all.toReversed()
    })
    expect([response, charged.toSorted()]).toMatchObject([RECEIPTS, PEOPLE])
  })

  test("branches that each repeat a name become a dead letter in another order, which a person can overrule", async () => {
    const { eva, response, charged } = await perform((ctx, charge) =>
      Promise.all(inTurn(ctx, async (who) => [await charge(who), await charge(who)])),
    )
    expect(response).toMatchObject(REFUSED)
    await eva.retryDeadLetter((await dead(eva))[0]!.id)
    await idle(eva)
    expect([(await eva.deadLetters()).items, charged]).toEqual([[], ["ann", "ann", "bob", "bob"]])
  })

  test("lookups that no longer await make a dead letter, since their branches cannot be told apart", async () => {
    const { response, charged } = await perform((ctx, charge) =>
      Promise.all(ctx.attempt === 1 ? inTurn(ctx, charge) : PEOPLE.toReversed().map((who) => charge(who))),
    )
    expect([response, charged]).toMatchObject([REFUSED, PEOPLE])
  })

  test("a step with a name of its own keeps its result when its lookup no longer awaits", async () => {
    const { response, charged } = await perform((ctx, charge) =>
      Promise.all([ctx.attempt === 1 ? sleep(1).then(() => charge("ann")) : charge("ann"), sleep(1, 0)]),
    )
    expect([response, charged]).toMatchObject([{ output: ["receipt ann", 0] }, ["ann"]])
  })

  test("invocations of one name keep their answers when their inputs and their order change", async () => {
    const { response } = await perform((ctx) =>
      Promise.all(
        overtaking(ctx, (who) => {
          if (who === "bob" && ctx.attempt === 1) throw new Error("down")
          const input = who === "ann" && ctx.attempt > 1 ? "changed" : who
          return ctx.invoke({ name: "charge", target: { agent: "till" }, input })
        }),
      ),
    )
    expect(response).toMatchObject(RECEIPTS)
  })

  test("equal invocations keep their answers when the branches come in another order", async () => {
    const { response } = await perform((ctx) =>
      Promise.all(inTurn(ctx, () => ctx.invoke({ target: { agent: "till" } }))),
    )
    expect(response).toMatchObject({ output: range(2).map((n) => `receipt ${n + 1}`) })
  })
})

test("waits, sleeps and maps of one name keep their own results when the branches come in another order", async () => {
  const shop = defineWorkflow({
    retry: { delay: 0 },
    async run(_, ctx) {
      const all = await Promise.all(
        inTurn(ctx, async (who) => {
          ctx.emit(`/paid/${who}`, who)
          const paid = await ctx.waitFor("paid", `/paid/${who}`)
          await ctx.sleep("rest", 1)
          const labels = await ctx.map("label", [who], async (item) => (await sleep(1), ctx.step("print", () => item)))
          return [paid?.payload, ...labels]
        }),
      )
      if (ctx.attempt === 1) throw new Error("down")
      return all
    },
  })
  const eva = await start({ workflows: { shop } })
  expect(await eva.invoke({ target: { agent: "shop" } })).toMatchObject({ output: PEOPLE.map((who) => [who, who]) })
})
