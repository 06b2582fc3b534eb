import { defineActor, EvaError, type StepContext, type WorkflowContext } from "evabus"
import { describe, expect, test } from "vitest"
import { PAUSES, setUp } from "./kit.ts"

const fatal = new EvaError({ kind: "invalid_argument", message: "no" })

/** Steps that note when they run and when they are undone. */
const ledger = () => {
  const [did, keys]: [Array<string>, Array<string>] = [[], []]
  const note = (text: string, { idempotencyKey }: StepContext) => (did.push(text), keys.push(idempotencyKey), text)
  const book = (ctx: WorkflowContext, name: string) =>
    ctx.step(name, (step) => note(name, step), { undo: (result, step) => note(`undo ${result}`, step) })
  return { did, keys, book }
}

describe.each(PAUSES)("after waiting %s", (_, pause) => {
  test("a run that fails is undone in reverse, and its retry redoes those steps under new keys", async () => {
    const { did, keys, book } = ledger()
    let isFixed = false
    const { eva, go, send, get } = await setUp(async (_, ctx) => {
      await book(ctx, "a")
      await ctx.step("plain", () => did.push("plain"))
      await book(ctx, "b")
      await ctx.waitFor("n", "/n")
      if (!isFixed) throw fatal
    })
    const id = await go()
    await pause(eva)
    await send("/n")
    expect(did).toEqual(["a", "plain", "b", "undo b", "undo a"])
    expect(await get(id)).toMatchObject({ status: "failed", error: { message: "no" } })
    await eva.retryDeadLetter(id)
    await eva.settle()
    isFixed = true
    await eva.retryDeadLetter(id)
    await eva.settle()
    expect(did.slice(5)).toEqual(["a", "b", "undo b", "undo a", "a", "b"])
    expect(new Set(keys).size).toBe(keys.length)
    expect((await eva.runs.list()).items).toMatchObject([{ id, status: "completed" }])
  })

  test("a cancelled run hears of it at its wait, cleans up and is undone", async () => {
    const { did, book } = ledger()
    const { eva, go, get } = await setUp(async (_, ctx) => {
      await book(ctx, "a")
      try {
        await ctx.sleep("long", "1 day")
      } finally {
        await ctx.step("clean", () => did.push("clean"))
      }
    })
    const id = await go()
    await pause(eva)
    await eva.runs.cancel(id)
    await eva.settle()
    expect(did).toEqual(["a", "clean", "undo a"])
    expect((await get(id)).status).toBe("cancelled")
    expect([await eva.dead(), (await eva.status()).timers]).toEqual([[], 0])
  })

  test("cancelling a run cancels the runs that it awaits, and theirs", async () => {
    const { did, book } = ledger()
    const { eva, go } = await setUp(async ({ payload }, ctx) => {
      await book(ctx, `level ${Number(payload)}`)
      await (payload === 2
        ? ctx.waitFor("never", "/never")
        : ctx.invoke({ target: { agent: "flow" }, input: Number(payload) + 1 }))
    })
    const id = await go(0)
    await pause(eva)
    await eva.runs.cancel(id)
    await eva.settle()
    expect(did.slice(3).sort()).toEqual(["undo level 0", "undo level 1", "undo level 2"])
    expect((await eva.runs.list({ status: "cancelled" })).items).toHaveLength(3)
  })

  test("the steps of a map's items are undone with the run's own", async () => {
    const { did, book } = ledger()
    const { eva, go } = await setUp(async (_, ctx) => {
      await book(ctx, "first")
      await ctx.map("outer", ["a", "b"], (name, item) => item.map("inner", [1], (n, inner) => book(inner, name + n)), {
        concurrency: 1,
      })
      await book(ctx, "last")
      await ctx.waitFor("n", "/n")
    })
    const id = await go()
    await pause(eva)
    await eva.runs.cancel(id)
    await eva.settle()
    expect(did.slice(4)).toEqual(["undo last", "undo b1", "undo a1", "undo first"])
  })

  test.each([
    ["allow", ["start 1", "start 2", "start 3", "end 1", "end 2", "end 3"], ["completed", "completed", "completed"]],
    ["queue", ["start 1", "end 1", "start 2", "end 2", "start 3", "end 3"], ["completed", "completed", "completed"]],
    ["skip", ["start 1", "end 1"], ["completed", "skipped", "skipped"]],
    [
      "replace",
      ["start 1", "undo start 1", "start 2", "undo start 2", "start 3", "end 3"],
      ["cancelled", "cancelled", "completed"],
    ],
  ] as const)("overlap %s", async (overlap, expected, statuses) => {
    const { did, book } = ledger()
    const { eva, go, get } = await setUp(
      async ({ payload }, ctx) => {
        await book(ctx, `start ${Number(payload)}`)
        await ctx.sleep("work", "1 hour")
        await ctx.step("end", () => did.push(`end ${Number(payload)}`))
      },
      { overlap },
    )
    const ids = []
    for (const n of [1, 2, 3]) {
      ids.push(await go(n))
      await pause(eva)
      await eva.advance(1)
    }
    await eva.advance("4 hours")
    expect(did).toEqual(expected)
    expect(await Promise.all(ids.map(async (id) => (await get(id)).status))).toEqual(statuses)
  })
})

test("an error is retried before anything is undone, and the failed step runs again", async () => {
  const { did, book } = ledger()
  const { eva, go } = await setUp(
    async (_, ctx) => {
      await book(ctx, "a")
      await ctx.step("flaky", () => (did.push("try"), Promise.reject(new Error("down"))))
    },
    { retry: { attempts: 3 } },
  )
  await go()
  await eva.advance("1 minute")
  expect(did).toEqual(["a", "try", "try", "try", "undo a"])
  expect(await eva.dead()).toMatchObject([{ attempts: 3, error: { message: "down" } }])
})

test("an error of kind cancelled undoes the run, and leaves no dead letter", async () => {
  const { did, book } = ledger()
  const { eva, go, get } = await setUp(async (_, ctx) => {
    await book(ctx, "a")
    throw new EvaError({ kind: "cancelled", message: "Not paid in time." })
  })
  expect(await get(await go())).toMatchObject({ status: "cancelled", error: { message: "Not paid in time." } })
  expect([did, await eva.dead()]).toEqual([["a", "undo a"], []])
})

test("a step that was cut off waits for a person before anything is undone", async () => {
  const { did, book } = ledger()
  const { eva, go, get } = await setUp(
    async (_, ctx) => {
      await book(ctx, "a")
      await ctx.step("ship", () => new Promise(() => {}))
    },
    {},
    { patience: 10 },
  )
  const id = await go()
  await eva.crash()
  await eva.restart()
  await eva.settle()
  expect([did, (await get(id)).error?.context]).toEqual([["a"], { outcomeUnknown: ["ship"] }])
  await eva.runs.cancel(id)
  await eva.settle()
  expect([did, (await get(id)).status]).toEqual([["a", "undo a"], "cancelled"])
})

test("undoing goes on after a crash and after a failed undo, and never goes forward again", async () => {
  const did: Array<string> = []
  let fault: "hang" | "throw" | undefined = "hang"
  const { eva, go } = await setUp(
    async (_, ctx) => {
      const undo = () => (fault === "hang" ? new Promise(() => {}) : fault ? Promise.reject(fatal) : did.push("undo a"))
      await ctx.step("a", () => did.push("a"), { idempotent: true, undo })
      await ctx.step("b", () => did.push("b"), { undo: () => did.push("undo b") })
      await ctx.step("c", () => (did.push("c"), Promise.reject(fatal)))
    },
    {},
    { patience: 10 },
  )
  const id = await go()
  await eva.crash()
  fault = "throw"
  await eva.restart()
  await eva.settle()
  expect((await eva.dead())[0]!.error.message).toBe(`The undo of "a" failed. no`)
  fault = undefined
  await eva.retryDeadLetter(id)
  await eva.settle()
  expect(did).toEqual(["a", "b", "c", "undo b", "undo a"])
  expect((await eva.dead())[0]!.error.message).toBe("no")
})

test("a run that only has steps is cancelled at the next one, and its running step is undone", async () => {
  const { did, book } = ledger()
  const gate = Promise.withResolvers<void>()
  const { eva, go, get } = await setUp(
    async (_, ctx) => {
      await ctx.step("slow", () => gate.promise, { undo: () => did.push("undo slow") })
      await book(ctx, "next")
    },
    {},
    { patience: 10 },
  )
  const id = await go()
  expect(await eva.runs.cancel(id)).toMatchObject({ status: "running", cancelling: true })
  gate.resolve()
  await eva.settle()
  expect([did, (await get(id)).status]).toEqual([["undo slow"], "cancelled"])
})

test("a person's retry waits again where the run failed on a time-out", async () => {
  const { eva, go, send, get } = await setUp(async (_, ctx) => {
    if (!(await ctx.waitFor("n", "/n", { timeout: "1 hour" }))) throw fatal
  })
  const id = await go()
  await eva.advance("2 hours")
  await send("/n")
  await eva.retryDeadLetter(id)
  await eva.settle()
  expect((await get(id)).status).toBe("completed")
})

test("a person's retry does not try a call again whose failure the run went on from", async () => {
  const [calls, state] = [[] as Array<unknown>, { isFixed: false }]
  const callee = defineActor({
    handle: ({ payload }) => (calls.push(payload), state.isFixed ? payload : Promise.reject(fatal)),
  })
  const { eva, go, get } = await setUp(
    async (_, ctx) => [
      await ctx.invoke({ target: { agent: "callee" }, input: "card" }).catch(() => "declined"),
      await ctx.invoke({ target: { agent: "callee" }, input: "bank" }),
    ],
    {},
    { actors: { callee } },
  )
  const id = await go()
  state.isFixed = true
  await eva.retryDeadLetter(id)
  await eva.settle()
  expect([calls, (await get(id)).output]).toEqual([
    ["card", "bank", "bank"],
    ["declined", "bank"],
  ])
})
