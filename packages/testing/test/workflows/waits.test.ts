import * as Effect from "effect/Effect"
import { defineActor, defineTopic, defineWorkflow } from "evabus"
import { describe, expect, expectTypeOf, test } from "vitest"
import { z } from "zod"
import { PAUSES, setUp } from "./kit.ts"

describe.each(PAUSES)("a run that waits %s", (_, pause) => {
  test("takes its key's event, and runs each step once", async () => {
    const ran: Array<string> = []
    const { eva, go, send, get, payloads } = await setUp(async (_, ctx) => {
      await ctx.step("before", () => ran.push("before"))
      ctx.emit("/asked", Math.random())
      const paid = await ctx.waitFor("payment", "/paid")
      await ctx.step("after", () => ran.push("after"))
      return paid.payload
    })
    const id = await go()
    await pause(eva)
    expect(await get(id)).toMatchObject({
      status: "waiting",
      waitingFor: [{ name: "payment", topic: "/paid", key: "k" }],
    })
    await send("/paid", "theirs", "other")
    await send("/paid", "mine")
    expect(await get(id)).toMatchObject({ status: "completed", output: "mine" })
    expect(ran).toEqual(["before", "after"])
    expect(await payloads("/asked")).toHaveLength(1)
  })

  test("takes events that came before its waits, each once and in turn", async () => {
    const { eva, go, send, get } = await setUp(async (_, ctx) => {
      await ctx.sleep("first", "1 hour")
      const seen = []
      while (seen.length < 4) seen.push((await ctx.waitFor("next", "/n")).payload)
      return seen
    })
    await send("/n", "before the run")
    const id = await go()
    for (const n of [1, 2]) await send("/n", n)
    await eva.advance("1 hour")
    for (const n of [3, 4, 5]) {
      await pause(eva)
      await send("/n", n)
    }
    expect((await get(id)).output).toEqual([1, 2, 3, 4])
  })

  test("times out with null, and leaves a late event to the next wait", async () => {
    const { eva, go, send, get } = await setUp(async (_, ctx) => [
      await ctx.waitFor("short", "/n", { timeout: "1 minute" }),
      (await ctx.waitFor("long", "/n", { timeout: "1 day" }))?.payload,
    ])
    const id = await go()
    await pause(eva)
    await eva.advance("1 minute")
    await pause(eva)
    await send("/n", "late")
    expect((await get(id)).output).toEqual([null, "late"])
    await eva.settle()
    expect((await eva.status()).timers).toBe(0)
  })

  test("takes nothing with a wait that lost a race", async () => {
    const { eva, go, send, get } = await setUp(async (_, ctx) => {
      const seen = []
      for (let round = 0; round < 3; round++) {
        seen.push(
          await Promise.race([
            ctx.waitFor("a", "/a").then((e) => e.payload),
            ctx.waitFor("b", "/b").then((e) => e.payload),
          ]),
        )
        await ctx.sleep("rest", "1 hour")
      }
      return seen
    })
    const id = await go()
    for (const [topic, payload] of [
      ["/a", "a1"],
      ["/b", "b1"],
      ["/a", "a2"],
    ] as const) {
      await pause(eva)
      await send(topic, payload)
    }
    await eva.advance("4 hours")
    expect((await get(id)).output).toEqual(["a1", "b1", "a2"])
  })

  test("goes on with a wait that lost a race and is awaited again", async () => {
    const { eva, go, send, get, payloads } = await setUp(async (_, ctx) => {
      const approval = ctx.waitFor("approval", "/ok")
      if (!(await Promise.race([approval, ctx.sleep("patience", "1 day")]))) ctx.emit("/reminder")
      return (await approval).payload
    })
    const id = await go()
    await eva.advance("25 hours")
    await pause(eva)
    await send("/ok", "yes")
    expect((await get(id)).output).toBe("yes")
    expect(await payloads("/reminder")).toHaveLength(1)
  })

  test("gives each of several waits its own event", async () => {
    const { eva, go, send, get } = await setUp(async (_, ctx) => {
      const all = await Promise.all([
        ctx.waitFor("vote", "/vote"),
        ctx.waitFor("vote", "/vote"),
        ctx.waitFor("chair", "/chair"),
      ])
      return [...all, await ctx.waitFor("vote", "/vote")].map(({ payload }) => payload)
    })
    const id = await go()
    for (const [topic, payload] of [
      ["/vote", 1],
      ["/chair", 2],
      ["/vote", 3],
      ["/vote", 4],
    ] as const) {
      await pause(eva)
      await send(topic, payload)
    }
    expect((await get(id)).output).toEqual([1, 3, 2, 4])
  })

  test("matches another key, any key, fields and parameters", async () => {
    const Shipped = defineTopic("/shops/{shop}/shipped", z.object({ order: z.number() }))
    const { eva, go, send, get } = await setUp(async (_, ctx) => {
      const all = await Promise.all([
        ctx.waitFor("theirs", "/n", { key: "other" }),
        ctx.waitFor("any", "/m/**", { key: null, where: { id: { a: 1, b: [2] } } }),
        ctx.waitFor("typed", Shipped, { key: null, params: { shop: "b" }, where: { order: 7 } }),
      ])
      return all.map(({ key }) => key)
    })
    const id = await go()
    await pause(eva)
    await send("/n", 0)
    await send("/m", { id: { a: 1 } }, "wrong")
    await send("/shops/a/shipped", { order: 7 }, "wrong")
    await send("/shops/b/shipped", { order: "7" }, "wrong")
    await send("/m/x", { id: { b: [2], a: 1 }, more: true }, "second")
    await pause(eva)
    await send("/shops/b/shipped", { order: 7 }, "third")
    await pause(eva)
    await send("/n", 0, "other")
    expect((await get(id)).output).toEqual(["other", "second", "third"])
  })

  test("awaits another workflow with no deadline", async () => {
    const { eva, go, get } = await setUp(async ({ payload }, ctx) =>
      payload === "child"
        ? (await ctx.sleep("long", "30 days"), "grown")
        : ctx.invoke({ target: { agent: "flow" }, input: "child" }),
    )
    const id = await go()
    await pause(eva)
    expect((await get(id)).waitingFor).toMatchObject([{ kind: "invocation" }])
    await eva.advance("31 days")
    expect((await get(id)).output).toBe("grown")
  })

  test("is settled by the log if it is paused while several things happen", async () => {
    const { eva, go, send, get } = await setUp(async (_, ctx) => [
      await Promise.race([
        ctx.sleep("hour", "1 hour").then(() => "slept"),
        ctx.waitFor("a", "/a").then(() => "a"),
        ctx.waitFor("b", "/b").then(() => "b"),
      ]),
    ])
    const [early, late] = [await go(null, "early"), await go(null, "late")]
    await pause(eva)
    await eva.admin.pause("flow")
    await send("/b", null, "early")
    await send("/a", null, "early")
    await eva.advance("2 hours")
    await send("/a", null, "late")
    expect((await get(early)).status).not.toBe("completed")
    await eva.admin.resume("flow")
    await eva.settle()
    expect([(await get(early)).output, (await get(late)).output]).toEqual([["b"], ["slept"]])
  })

  test("does not run a step again whose error it caught", async () => {
    let tries = 0
    const { eva, go, send, get } = await setUp(async (_, ctx) => {
      const charge = () => Promise.reject(Object.assign(new RangeError(`declined ${++tries}`), { code: "E_CARD" }))
      const error = await ctx.step("card", charge).catch((thrown: Error & { code: string }) => thrown)
      await ctx.waitFor("bank", "/bank")
      return [error.name, error.code, error.message]
    })
    const id = await go()
    await pause(eva)
    await send("/bank")
    expect((await get(id)).output).toEqual(["RangeError", "E_CARD", "declined 1"])
  })

  test("works as an Effect, whose own time-outs are durable", async () => {
    const { eva, go, send, get } = await setUp((_, { effect }) =>
      Effect.gen(function* () {
        const failed = yield* effect
          .step("fail", Effect.fail({ _tag: "Declined" as const }))
          .pipe(Effect.catchTag("Declined", () => Effect.succeed("caught")))
        const first = yield* Effect.timeoutOption(effect.waitFor("first", "/n"), "1 hour")
        yield* effect.sleep("rest", "1 hour")
        const doubled = yield* effect.map("double", [1, 2], (n, item) =>
          item.effect.step("double", Effect.succeed(n * 2)),
        )
        return [failed, first._tag, (yield* effect.waitFor("second", "/n")).payload, doubled]
      }),
    )
    const id = await go()
    await pause(eva)
    await eva.advance("90 minutes")
    await send("/n", "kept")
    await pause(eva)
    await eva.advance("1 hour")
    expect((await get(id)).output).toEqual(["caught", "None", "kept", [2, 4]])
  })

  test("restarts with an empty journal, and takes no event twice", async () => {
    const { eva, go, send, get } = await setUp(async ({ payload }, ctx) => {
      const seen = [...(payload as Array<unknown>), (await ctx.waitFor("next", "/n")).payload]
      return seen.length < 3 ? ctx.restart(seen) : [seen, (await ctx.waitFor("early", "/early")).payload]
    })
    const id = await go([])
    await send("/early", "kept")
    for (const n of [1, 2, 3]) {
      await pause(eva)
      await send("/n", n)
    }
    expect(await get(id)).toMatchObject({ output: [[1, 2, 3], "kept"], journal: [{ name: "next" }, { name: "early" }] })
  })
})

test("a waiting run holds no place, and is not in the backlog", async () => {
  const { eva, go, send, payloads } = await setUp(
    async (_, ctx) => ctx.emit("/done", (await ctx.waitFor("n", "/n")).key),
    { concurrency: 1 },
  )
  for (const key of ["a", "b", "c"]) await go(null, key)
  const status = async () => (await eva.status()).subscriptions.find(({ name }) => name === "flow")
  expect(await status()).toMatchObject({ backlog: 0, running: 0, waiting: 3 })
  await eva.advance("1 minute")
  expect(await status()).toMatchObject({ backlog: 0, running: 0, waiting: 3 })
  for (const key of ["c", "a"]) await send("/n", null, key)
  expect(await payloads("/done")).toEqual(["c", "a"])
})

test("a wake does not wait for the rate, which limits new runs", async () => {
  const { eva, go, send, get } = await setUp((_, ctx) => ctx.waitFor("n", "/n"), { rate: { limit: 1, per: "1 hour" } })
  const [first, second] = [await go(null, "a"), await go(null, "b")]
  await eva.advance("1 minute")
  await send("/n", null, "a")
  expect([(await get(first)).status, (await get(second)).status]).toEqual(["completed", "queued"])
})

test("a time-out of zero takes an event that is there already", async () => {
  const { eva, get } = await setUp(async (_, ctx) =>
    [await ctx.waitFor("n", "/n", { timeout: 0 }), await ctx.waitFor("n", "/n", { timeout: 0 })].map(
      (e) => e && e.payload,
    ),
  )
  const [receipt] = await eva.publish([{ topic: "/go" }, { topic: "/n", payload: 1 }])
  await eva.settle()
  expect((await get(`flow:${receipt!.seq}`)).output).toEqual([1, null])
})

test("a loop of waits replays a number of entries that grows only with its length", async () => {
  let calls = 0
  const { eva, go, get } = await setUp(async (_, ctx) => {
    for (let round = 0; round < 1200; round++) {
      calls++
      await ctx.sleep("round", "1 hour")
    }
  })
  const id = await go()
  await eva.advance("1201 hours")
  expect((await get(id)).status).toBe("completed")
  // The first 256 rounds are each replayed whole, which is 33,000 calls. All 1,200 would be 720,000.
  expect(calls).toBeLessThan(40_000)
})

test("code that awaits something outside the journal, beside a wait, still goes on", async () => {
  const gate = Promise.withResolvers<void>()
  const { eva, go, payloads } = await setUp((_, ctx) =>
    Promise.all([ctx.waitFor("n", "/n"), gate.promise.then(() => ctx.emit("/late"))]),
  )
  await go()
  await eva.advance("1 minute")
  gate.resolve()
  await eva.settle()
  expect(await payloads("/late")).toHaveLength(1)
})

test("a long run has all its attempts again after each wait", async () => {
  const tried = new Set<number>()
  const flaky = (n: number) => (tried.has(n) ? n : (tried.add(n), Promise.reject(new Error("flaky"))))
  const { eva, go, get } = await setUp(
    async (_, ctx) => {
      for (let n = 0; n < 4; n++) {
        await ctx.step("flaky", () => flaky(n))
        await ctx.sleep("day", "1 day")
      }
    },
    { retry: { attempts: 2 } },
  )
  const id = await go()
  await eva.advance("5 days")
  expect((await get(id)).status).toBe("completed")
})

test.each([
  ["a wait inside a step", (ctx) => ctx.step("s", () => ctx.sleep("nap", 1)), /ctx\.sleep was called inside a step/u],
  [
    "an invocation inside a step",
    (ctx) => ctx.step("s", () => ctx.invoke({ target: { agent: "flow" } })),
    /inside a step/u,
  ],
  [
    "one name for two kinds",
    async (ctx) => (await ctx.step("x", () => 1), ctx.sleep("x", 1)),
    /"x" is used for both a sleep and a step/u,
  ],
  [
    "a where without a value",
    (ctx) => ctx.waitFor("w", "/n", { where: { id: undefined as never } }),
    /where\.id is undefined/u,
  ],
  ["an unknown option", (ctx) => ctx.waitFor("w", "/n", { timout: 1 } as never), /timout.*timeout/u],
  ["an invalid date", (ctx) => ctx.sleep("s", new Date(Number.NaN)), /invalid Date/u],
  ["a missing name", (ctx) => ctx.sleep(1000 as never, 1000), /takes a name first/u],
  [
    "a map past the journal's limit",
    (ctx) =>
      ctx.map(
        "m",
        Array.from({ length: 100_001 }, () => 0),
        () => 0,
      ),
    /at most 100000 entries.*ctx\.restart/u,
  ],
] satisfies Array<[string, (ctx: Parameters<Parameters<typeof setUp>[0]>[1]) => unknown, RegExp]>)(
  "%s is a dead letter that says so",
  async (_, misuse, message) => {
    const { eva, go } = await setUp((_, ctx) => misuse(ctx))
    await go()
    expect(await eva.dead()).toMatchObject([{ attempts: 1, error: { message: expect.stringMatching(message) } }])
  },
)

test("waitsFor has its typed topics checked as they are published, and refuses a wait for any other", async () => {
  const Paid = defineTopic("/paid", z.number())
  const { eva, go } = await setUp((_, ctx) => ctx.waitFor("other", "/other"), { waitsFor: Paid })
  await expect(eva.publish({ topic: "/paid", payload: "much" })).rejects.toMatchObject({ kind: "invalid_argument" })
  await go()
  expect((await eva.dead())[0]!.error.message).toBe(`flow may not wait for "/other". Add it to its waitsFor.`)
})

test("waitFor in an actor says to use a workflow", async () => {
  const actor = defineActor({ on: "/in", handle: (_, ctx) => Reflect.get(ctx, "waitFor")("w", "/n") })
  const { eva, send } = await setUp(() => {}, {}, { actors: { actor } })
  await send("/in")
  expect((await eva.dead())[0]!.error.message).toMatch(/Use a workflow/u)
})

test("a typed topic types what a wait gives, and a time-out adds null", () => {
  const Paid = defineTopic("/shops/{shop}/paid", z.object({ amount: z.number() }))
  const flow = defineWorkflow({
    on: Paid,
    async run(event, ctx) {
      expectTypeOf(event.params.shop).toEqualTypeOf<string>()
      expectTypeOf((await ctx.waitFor("a", Paid)).payload.amount).toEqualTypeOf<number>()
      expectTypeOf((await ctx.waitFor("b", Paid, { timeout: "1 day" }))?.payload.amount).toEqualTypeOf<
        number | undefined
      >()
      expectTypeOf(await ctx.map("m", [1], async (n) => String(n))).toEqualTypeOf<Array<string>>()
      await ctx.step("s", async () => ({ id: 1 }), { undo: (hold) => expectTypeOf(hold.id).toEqualTypeOf<number>() })
      // @ts-expect-error -- the payload has no such field
      await ctx.waitFor("c", Paid, { where: { amont: 1 } })
    },
  })
  expect(flow._tag).toBe("Workflow")
})
