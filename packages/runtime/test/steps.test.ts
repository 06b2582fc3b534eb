import * as Effect from "effect/Effect"
import { expect, test } from "vitest"
import { type ActorContext, defineActor, type InvokeResponse, type Runtime } from "../src/index.ts"
import { aborted, dead, fatal, idle, payloads, range, sleep, startAt } from "./helpers.ts"

/** Invokes an actor that does `work` and retries at once. A `timeout` passes once, when the first attempt has come to rest. */
const perform = async (
  work: (ctx: ActorContext<unknown>) => unknown,
  options: { timeout?: number } = {},
): Promise<{ eva: Runtime; response: InvokeResponse }> => {
  const actor = defineActor({ retry: { delay: 0 }, ...options, handle: (_, ctx) => work(ctx) })
  const { eva, advance } = await startAt(0, { actors: { actor } })
  const response = eva.invoke({ target: { agent: "actor" } })
  if (options.timeout) await advance(options.timeout)
  return { eva, response: await response }
}

test("a finished step never runs again, and one that threw does, under the same key", async () => {
  const keys: Array<string> = []
  const { response } = await perform(async ({ step, attempt }) => [
    await step("first", () => Effect.succeed(attempt)),
    await step("second", ({ idempotencyKey }) => {
      if (keys.push(idempotencyKey) < 3) throw new Error("down")
      return attempt
    }),
  ])
  expect(response).toMatchObject({ output: [1, 3] })
  expect(new Set(keys).size).toBe(1)
})

test("a name used in a loop is a new step each time", async () => {
  const ran: Array<number> = []
  const { response } = await perform(async ({ step, attempt }) => {
    const results = []
    for (const n of range(4)) {
      if (n === 2 && attempt === 1) throw new Error("down")
      results.push(await step("send", () => (ran.push(n), n)))
    }
    return results
  })
  expect([response, ran]).toMatchObject([{ output: range(4) }, range(4)])
})

test("a loop that goes on past a failed step keeps each result and key with its own item", async () => {
  const ran = new Map<string, number>()
  const { response } = await perform(async ({ step, attempt }) => {
    const results = []
    for (const n of range(3)) {
      const sent = step("send", ({ idempotencyKey }) => {
        ran.set(`${idempotencyKey}`, n)
        if (n === 0 && attempt === 1) throw new Error("bounced")
        return n * attempt
      })
      results.push(await sent.catch((error: Error) => error.message))
    }
    if (attempt === 1) throw new Error("down")
    return results
  })
  expect([response, [...ran.values()]]).toMatchObject([{ output: ["bounced", 1, 2] }, range(3)])
})

test("a step that the handler retried by itself until it worked does not run again", async () => {
  let runs = 0
  const { response } = await perform(async ({ step, attempt }) => {
    const charge = () => step("charge", () => (++runs < 5 ? Promise.reject(new Error("busy")) : runs))
    const result = await charge().catch(charge).catch(charge)
    if (attempt < 3) throw new Error("down")
    return result
  })
  expect([response, runs]).toMatchObject([{ output: 5 }, 5])
})

test("of steps side by side, only the one that failed runs again", async () => {
  const ran: Array<number> = []
  const { response } = await perform(({ step, attempt }) =>
    Promise.all(
      range(3).map((n) =>
        step("send", async () => {
          ran.push(n)
          if (n === 0 && attempt === 1) throw new Error("down")
          return sleep(30, n)
        }),
      ),
    ),
  )
  expect([response, ran]).toMatchObject([{ output: range(3) }, [0, 1, 2, 0]])
})

test("a step that fails just as a parallel branch goes on to one of its name runs again", async () => {
  const { response } = await perform(async ({ step, attempt }) => {
    const gate = Promise.withResolvers<void>()
    const flaky = async () => {
      if (attempt > 1) return "first"
      await gate.promise
      // The other branch's step ends first, in the same instant.
      for (let left = 20; left > 0; left--) await Promise.resolve()
      throw new Error("down")
    }
    const failing = step("send", flaky)
    const other = step("open", () => gate.resolve()).then(() => step("send", () => "second"))
    await Promise.allSettled([failing, other])
    return Promise.all([failing, other])
  })
  expect(response).toMatchObject({ output: ["first", "second"] })
})

test("a step that outlasts a time-out is waited for, not started again", async () => {
  const gate = Promise.withResolvers<string>()
  let runs = 0
  const { response } = await perform(
    ({ step, attempt }) => {
      if (attempt === 2) gate.resolve("late")
      return step("slow", () => (runs++, gate.promise))
    },
    { timeout: 200 },
  )
  expect([response, runs]).toMatchObject([{ output: "late" }, 1])
})

test("a step that a time-out aborts has an unknown outcome, which the handler cannot swallow", async () => {
  let runs = 0
  const { response } = await perform(
    ({ step }) =>
      step("pay", ({ signal }) => (runs++, aborted(signal).then(() => signal.throwIfAborted()))).catch(() => "fine"),
    { timeout: 200 },
  )
  expect([response, runs]).toMatchObject([{ status: "failed", error: { context: { outcomeUnknown: ["pay"] } } }, 1])
})

test("an idempotent step runs again after a time-out, and the first run's late result is refused", async () => {
  const late = Promise.withResolvers<string>()
  const { response } = await perform(
    async ({ step, attempt }) => {
      const result = await step("pay", () => (attempt === 1 ? late.promise : "second"), { idempotent: true })
      if (attempt !== 2) return result
      late.resolve("first")
      await sleep(10)
      throw new Error("down")
    },
    { timeout: 200 },
  )
  expect(response).toMatchObject({ output: "second" })
})

test("a step whose result is not JSON is a dead letter at once", async () => {
  let runs = 0
  // @ts-expect-error -- a Date is not JSON
  const { response } = await perform(({ step }) => step("when", () => (runs++, new Date())))
  expect([response, runs]).toMatchObject([{ error: { message: expect.stringMatching(/ran, but its result/u) } }, 1])
})

test("retrying a dead letter keeps its finished steps", async () => {
  let runs = 0
  let broken = true
  const { eva } = await perform(async (ctx) => {
    ctx.emit("/out", await ctx.step("once", () => ++runs))
    if (broken) throw fatal()
  })
  broken = false
  await eva.retryDeadLetter((await dead(eva))[0]!.id)
  await idle(eva)
  expect(await payloads(eva, "/out")).toEqual([1])
})

test("a step's context can be spread into a library's options", async () => {
  const { response } = await perform(({ step }) =>
    step("call", (context) => {
      const { idempotencyKey, signal } = { ...context }
      return [idempotencyKey === context.idempotencyKey && typeof idempotencyKey, signal instanceof AbortSignal]
    }),
  )
  expect(response).toMatchObject({ output: ["string", true] })
})
