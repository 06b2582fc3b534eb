import { type BulkAction, defineActor, defineAgent, defineWorkflow, EvaError, scriptedModel } from "@evabus/runtime"
import * as Effect from "effect/Effect"
import { expect, test } from "vitest"
import { createTestRuntime, type TestRuntime } from "../src/index.ts"

/** An actor that fails until it is mended, and then takes `millis` for the first event of each key. */
const mendable = (millis = 0) => {
  const [handled, health] = [new Array<unknown>(), { isMended: false }]
  const actor = defineActor({
    on: "/go",
    handle: ({ payload, key }) =>
      Effect.gen(function* () {
        if (!health.isMended)
          throw new EvaError({
            kind: "not_found",
            message: Number(payload) % 10 === 0 ? "No card" : `Order ${Number(payload)} of ${key} timed out`,
          })
        if (millis > 0 && Number(payload) < 2) yield* Effect.sleep(millis)
        handled.push(payload)
      }),
  })
  return { actor, handled, health }
}

const numbers = (count: number): Array<number> => Array.from({ length: count }, (_, index) => index)

const fill = async (eva: TestRuntime, count: number, tenant?: string): Promise<void> => {
  await eva.publish(
    numbers(count).map((payload) => ({ topic: "/go", key: payload % 2 ? "odd" : "even", tenant, payload })),
  )
  await eva.settle()
}

const finish = async (eva: TestRuntime, { id }: BulkAction): Promise<BulkAction> => {
  await eva.advance("1 minute")
  return eva.bulk.get(id)
}

test("dead letters are grouped by actor and error, and a filter chooses among them", async () => {
  await using eva = await createTestRuntime({ actors: { a: mendable().actor, b: mendable().actor } })
  await fill(eva, 20)
  await eva.advance("1 second")
  const since = eva.now()
  await fill(eva, 10, "acme")
  await expect(eva.deadLetterGroups({ since, until: since - 1 })).rejects.toThrow("since must not be after until.")

  const { items, total } = await eva.deadLetterGroups({ agent: "a" })
  expect([total, items]).toMatchObject([
    30,
    [
      { count: 27, pattern: "Order * of * timed out", sample: "a:2" },
      { count: 3, pattern: "No card" },
    ],
  ])
  const { group } = items[1]!
  for (const [filter, count] of [
    [{}, 60],
    [{ group }, 6],
    [{ tenant: "acme", key: "odd" }, 10],
    [{ since }, 20],
    [{ until: since - 1, agent: "b" }, 20],
  ] as const) {
    expect(await eva.bulk.count({ action: "drop", filter })).toMatchObject({ count })
    expect((await eva.deadLetters(filter)).items).toHaveLength(count)
  }
  const dropping = await eva.bulk.start({ action: "drop", filter: { group, tenant: "acme" } })
  expect(await finish(eva, dropping)).toMatchObject({ status: "done", total: 2, done: 2 })
  expect(await eva.dead()).toHaveLength(58)

  for (const filter of [{ agent: "c" }, { agnet: "a" }, { group: "x" }, { since: -1 }, { key: 1 }, null])
    await expect(eva.bulk.start({ action: "drop", filter: filter as never })).rejects.toBeInstanceOf(EvaError)
  expect(await eva.bulk.list()).toHaveLength(1)
})

test("a bulk retry takes only what was counted, and each letter once though it fails again", async () => {
  await using eva = await createTestRuntime({ actors: { a: mendable().actor } })
  await fill(eva, 200)
  const { asOf } = await eva.bulk.count({ action: "retry" })
  await fill(eva, 5)
  expect(await finish(eva, await eva.bulk.start({ action: "retry", asOf }))).toMatchObject({
    status: "done",
    total: 200,
    done: 200,
  })
  expect(await eva.published("/eva/dead/a")).toHaveLength(405)
})

test("a bulk retry goes on after a crash and keeps each key's order, and a stop leaves the rest", async () => {
  const { actor, handled, health } = mendable(100)
  await using eva = await createTestRuntime({ actors: { a: actor } })
  await fill(eva, 900)
  health.isMended = true

  const first = await eva.bulk.start({ action: "retry" })
  await eva.settle()
  await eva.crash()
  await eva.restart()
  expect(await eva.bulk.get(first.id)).toMatchObject({ status: "running", total: 900 })
  expect(await finish(eva, first)).toMatchObject({ status: "done", done: 900 })
  for (const parity of [0, 1])
    expect(handled.filter((each) => Number(each) % 2 === parity)).toEqual(
      numbers(900).filter((each) => each % 2 === parity),
    )

  health.isMended = false
  await fill(eva, 700)
  health.isMended = true
  const second = await eva.bulk.start({ action: "retry" })
  await eva.settle()
  const { done } = await eva.bulk.stop(second.id)
  expect(done).toBeLessThan(700)
  await eva.restart()
  expect(await finish(eva, second)).toMatchObject({ status: "stopped", done })
  expect(await eva.dead()).toHaveLength(700 - done)
})

test("letters whose outcome is unknown are taken only by name, and then alone", async () => {
  const a = defineActor({
    on: "/go",
    handle: ({ payload }, ctx) =>
      payload === 0
        ? ctx.step("send", () => new Promise(() => {}))
        : Promise.reject(new EvaError({ kind: "not_found", message: "No" })),
  })
  await using eva = await createTestRuntime({ actors: { a }, patience: 1 })
  await fill(eva, 2)
  await eva.crash()
  await eva.restart()
  await eva.advance("1 minute")
  const { group } = (await eva.deadLetterGroups()).items.find(({ outcomeUnknown }) => outcomeUnknown)!

  expect(await eva.bulk.count({ action: "retry" })).toMatchObject({ count: 1, outcomeUnknown: 1 })
  expect(await finish(eva, await eva.bulk.start({ action: "drop", filter: { group } }))).toMatchObject({ done: 0 })
  await finish(eva, await eva.bulk.start({ action: "drop", filter: { outcomeUnknown: true } }))
  expect(await eva.dead()).toMatchObject([{ id: "a:2" }])
})

test("a letter of a thousand steps that were cut off is left out too, though its error has no room for their names", async () => {
  const a = defineActor({
    on: "/go",
    handle: (_, ctx) =>
      Promise.all(numbers(1000).map((n) => ctx.step(`mail the customer ${n}`, () => new Promise(() => {})))),
  })
  await using eva = await createTestRuntime({ actors: { a }, patience: 1 })
  await fill(eva, 1)
  await eva.crash()
  await eva.restart()
  await eva.advance("1 minute")
  expect(await eva.bulk.count({ action: "retry" })).toMatchObject({ count: 0, outcomeUnknown: 1 })
})

test("a last attempt that times out in a step has an unknown outcome, unless the step is idempotent", async () => {
  const sent: Array<unknown> = []
  const a = defineActor({
    on: "/go",
    timeout: "1 second",
    retry: { attempts: 1 },
    handle: ({ payload }, ctx) =>
      ctx.step("send", () => (sent.push(payload) > 2 ? Effect.void : Effect.never), { idempotent: payload === 1 }),
  })
  await using eva = await createTestRuntime({ actors: { a }, patience: 100 })
  await fill(eva, 2)
  await eva.advance("1 minute")
  expect(await finish(eva, await eva.bulk.start({ action: "drop" }))).toMatchObject({ done: 1 })
  expect(await eva.dead()).toMatchObject([{ id: "a:1", outcomeUnknown: true, error: { kind: "timeout" } }])

  await eva.retryDeadLetter("a:1")
  await eva.advance("1 minute")
  expect([sent, await eva.dead()]).toEqual([[0, 1, 0], []])
})

test("a step that returns after its time-out became a dead letter does not run again at the retry", async () => {
  const late = Promise.withResolvers<string>()
  let runs = 0
  const a = defineActor({
    on: "/go",
    timeout: "1 second",
    retry: { attempts: 1 },
    handle: (_, ctx) => ctx.step("send", () => (runs++, late.promise)),
  })
  await using eva = await createTestRuntime({ actors: { a }, patience: 1 })
  await fill(eva, 1)
  await eva.advance("1 minute")
  expect(await eva.dead()).toMatchObject([{ outcomeUnknown: true }])
  late.resolve("sent")
  await eva.retryDeadLetter("a:1")
  await eva.advance("1 minute")
  expect([runs, await eva.deadLetter("a:1")]).toMatchObject([1, { status: "cleared" }])
})

test("a step that an Effect interrupts in the last attempt has an unknown outcome", async () => {
  const a = defineActor({
    on: "/go",
    retry: { attempts: 1 },
    handle: (_, { effect }) => Effect.timeout(effect.step("slow", Effect.never), 1000),
  })
  await using eva = await createTestRuntime({ actors: { a } })
  await fill(eva, 1)
  await eva.advance("1 minute")
  expect(await eva.dead()).toMatchObject([{ outcomeUnknown: true }])
})

test("a bulk cancel undoes the matching runs, and leaves the others", async () => {
  const undone: Array<unknown> = []
  const flow = defineWorkflow({
    on: "/go",
    async run({ payload }, ctx) {
      await ctx.step("hold", () => payload, { undo: (held) => void undone.push(held) })
      await ctx.waitFor("never", "/never")
    },
  })
  await using eva = await createTestRuntime({ workflows: { flow } })
  await fill(eva, 6)
  await fill(eva, 2, "acme")
  await eva.advance("1 minute")
  const action = await eva.bulk.start({ action: "cancel", filter: { workflow: "flow", key: "odd" } })
  expect(await finish(eva, action)).toMatchObject({ status: "done", total: 3, done: 3 })
  expect(new Set(undone)).toEqual(new Set([1, 3, 5]))
  expect(await eva.bulk.count({ action: "cancel" })).toMatchObject({ count: 5 })
})

test("a dead letter says what has come of its retry", async () => {
  const { actor, health } = mendable(1000)
  const model = scriptedModel(() =>
    health.isMended ? "Done" : Promise.reject(new EvaError({ kind: "unauthenticated", message: "No" })),
  )
  await using eva = await createTestRuntime({ actors: { a: actor }, agents: { b: defineAgent({ on: "/go", model }) } })
  await fill(eva, 1)
  const retried = async (id: string): Promise<string> => {
    await eva.retryDeadLetter(id)
    await eva.settle()
    return (await eva.deadLetter(id)).status
  }
  expect([await retried("a:1"), await retried("b:1")]).toEqual(["dead", "dead"])
  health.isMended = true
  expect([await retried("a:1"), await retried("b:1")]).toEqual(["retrying", "cleared"])
  await eva.advance("1 second")
  expect(await eva.deadLetter("a:1")).toEqual({ id: "a:1", status: "cleared" })
})
