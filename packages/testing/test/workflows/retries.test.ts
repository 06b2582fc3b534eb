import { defineActor, EvaError } from "evabus"
import * as Effect from "effect/Effect"
import { expect, test } from "vitest"
import { setUp } from "./kit.ts"

const broken = new EvaError({ kind: "invalid_argument", message: "Broken." })
const never = (): Promise<never> => new Promise(() => {})

test.each(["step", "map"])(
  "a %s that is redone keeps its place, so parallel branches keep their own results",
  async (kind) => {
    let isBroken = true
    const { eva, go, get } = await setUp(async (_, ctx) => {
      const book = () => ctx.step("book", () => null, { undo() {} })
      const first = async () => {
        await (kind === "step" ? book() : ctx.map("bookings", [1], book))
        return ctx.step("note", () => "first")
      }
      const second = async () => {
        await ctx.sleep("later", 100)
        return ctx.step("note", () => "second")
      }
      const notes = await Promise.all([first(), second()])
      if (isBroken) throw broken
      return notes
    })
    const id = await go()
    await eva.advance(100)
    isBroken = false
    await eva.retryDeadLetter(id)
    await eva.settle()
    expect((await get(id)).output).toEqual(["first", "second"])
  },
)

test("an Effect's step that is cut off while it is redone waits for a person", async () => {
  let runs = 0
  const { eva, go } = await setUp(
    (_, ctx) => {
      const book = Effect.suspend(() => (++runs === 1 ? Effect.void : Effect.never))
      return Effect.andThen(ctx.effect.step("book", book, { undo() {} }), Effect.fail(broken))
    },
    {},
    { patience: 10 },
  )
  await eva.retryDeadLetter(await go())
  await eva.settle()
  await eva.crash()
  await eva.restart()
  await eva.advance("5 seconds")
  expect((await eva.dead()).map(({ error }) => error.context)).toEqual([{ outcomeUnknown: ["book"] }])
})

test("retried runs of a queue take turns with each other, and with a later run that has begun", async () => {
  let isBroken = true
  const { eva, go, send, payloads } = await setUp(
    async ({ payload }, ctx) => {
      if (isBroken) throw broken
      ctx.emit("/began", payload)
      await ctx.waitFor("turn", "/end", { where: { run: payload } })
    },
    { overlap: "queue" },
  )
  const failed = [await go("a"), await go("b")]
  isBroken = false
  await go("c")
  for (const id of failed.toReversed()) await eva.retryDeadLetter(id)
  await eva.settle()
  expect(await payloads("/began")).toEqual(["c"])
  await send("/end", { run: "c" })
  expect(await payloads("/began")).toEqual(["c", "a"])
  await send("/end", { run: "a" })
  expect(await payloads("/began")).toEqual(["c", "a", "b"])
})

test("cancelling a dead letter ends it, though its code would fail again, and retries nothing that it invoked", async () => {
  let runs = 0
  const callee = defineActor({ handle: () => Promise.reject((runs++, broken)) })
  const { eva, go, get } = await setUp(
    (_, ctx) => ctx.invoke({ target: { agent: "callee" } }),
    {},
    { actors: { callee } },
  )
  const id = await go()
  await eva.runs.cancel(id)
  await eva.settle()
  expect([(await get(id)).status, runs]).toEqual(["cancelled", 1])
})

test("a run that is cancelled while its failure is being undone leaves no dead letter", async () => {
  const undone = Promise.withResolvers<void>()
  const { eva, go, get } = await setUp(
    async (_, ctx) => {
      await ctx.step("book", () => null, { undo: () => undone.promise })
      throw broken
    },
    {},
    { patience: 10 },
  )
  const id = await go()
  await eva.runs.cancel(id)
  undone.resolve()
  await eva.settle()
  expect([(await get(id)).status, await eva.dead()]).toEqual(["cancelled", []])
})

test("a cancelled run whose clean-up fails is a dead letter", async () => {
  const { eva, go, get } = await setUp((_, ctx) =>
    ctx.sleep("long", "1 day").catch(() => ctx.step("clean up", () => Promise.reject(broken))),
  )
  const id = await go()
  await eva.runs.cancel(id)
  await eva.settle()
  expect(await get(id)).toMatchObject({ status: "failed", error: { message: "Broken." } })
})

test("a cancelled run does not begin again an idempotent step that a crash cut off", async () => {
  let runs = 0
  const { eva, go, get } = await setUp(
    (_, ctx) => ctx.step("slow", () => (runs++, never()), { idempotent: true }),
    {},
    { patience: 10 },
  )
  const id = await go()
  await eva.runs.cancel(id)
  await eva.crash()
  await eva.restart()
  await eva.advance("5 seconds")
  expect([(await get(id)).status, runs]).toEqual(["cancelled", 1])
})

test("the retry of an undone run emits what its redone steps changed, and nothing that is the same", async () => {
  let bookings = 0
  const { eva, go, payloads } = await setUp(async (_, ctx) => {
    ctx.emit("/said", `began at attempt ${bookings}`)
    const book = () => (ctx.emit("/said", `booking ${++bookings}`), bookings)
    const booking = await ctx.step("book", book, { undo() {} })
    await ctx.step("log", () => null)
    ctx.emit("/said", `booked ${booking}`)
    ctx.emit("/said", "logged")
    await ctx.sleep("nap", "1 minute")
    if (booking === 1) throw broken
    await ctx.sleep("replay", "1 minute")
  })
  const id = await go()
  await eva.advance("1 hour")
  await eva.retryDeadLetter(id)
  await eva.advance("1 hour")
  expect(await payloads("/said")).toEqual([
    "began at attempt 0",
    "booking 1",
    "booked 1",
    "logged",
    "booking 2",
    "booked 2",
  ])
  await eva.verify()
})

test("a step that was aborted because its run failed is run by the retry, and its error is not kept", async () => {
  let isBroken = true
  const { eva, go, get } = await setUp(async (_, ctx) => {
    await ctx.step("book", () => null, { undo() {} })
    const fetched = ctx.step("fetch", ({ signal }) =>
      isBroken
        ? new Promise((_resolve, reject) => signal.addEventListener("abort", () => reject(signal.reason)))
        : "fetched",
    )
    await ctx.step("check", () => (isBroken ? Promise.reject(broken) : null))
    return fetched.catch(() => "given up")
  })
  const id = await go()
  isBroken = false
  await eva.retryDeadLetter(id)
  await eva.settle()
  expect((await get(id)).output).toBe("fetched")
})

test("an invocation that an Effect interrupts because a step beside it failed is made again by the retry", async () => {
  let runs = 0
  const callee = defineActor({ handle: () => Effect.as(Effect.sleep(50), "answer") })
  const flaky = Effect.andThen(Effect.sleep(10), () =>
    ++runs === 1 ? Effect.fail("Not yet.") : Effect.succeed("done"),
  )
  const { eva, go, get } = await setUp(
    (_, { effect }) =>
      Effect.all([effect.invoke({ target: { agent: "callee" } }), effect.step("flaky", flaky)], { concurrency: 2 }),
    {},
    { actors: { callee } },
  )
  const id = await go()
  await eva.advance("1 minute")
  expect(await get(id)).toMatchObject({ status: "completed", output: ["answer", "done"] })
})

test("an invocation that an Effect's time-out interrupts is not made again by a retry", async () => {
  const callee = defineActor({ handle: () => Effect.sleep(50) })
  const { eva, go, get, payloads } = await setUp(
    (_, { effect }) => Effect.timeout(effect.invoke({ target: { agent: "callee" } }), 10),
    {},
    { actors: { callee } },
  )
  const id = await go()
  await eva.advance("1 hour")
  expect([(await get(id)).status, (await payloads("/eva/invoke/callee")).length]).toEqual(["failed", 1])
})
