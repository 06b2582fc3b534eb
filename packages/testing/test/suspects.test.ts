import { defineActor } from "@evabus/runtime"
import { createTestRuntime, type Tools } from "@evabus/testing"
import { expect, test } from "vitest"

/** Each event's payload is how long its handler takes. */
const setUp = () =>
  createTestRuntime({
    services: ({ sleep }: Tools) => ({ sleep }),
    actors: {
      worker: defineActor({
        on: "/work",
        concurrency: 4,
        retry: { attempts: 1 },
        async handle({ payload }, ctx) {
          await ctx.services["sleep"](payload)
          ctx.emit("/done", ctx.key)
        },
      }),
    },
  })

const HOUR = 3_600_000

const crash = async (eva: Awaited<ReturnType<typeof setUp>>, times: number, every: number): Promise<void> => {
  for (let count = 0; count < times; count++) {
    await eva.advance(every)
    await eva.crash()
    await eva.restart()
  }
}

test("slow handlers that were running at two deaths hold other work up for seconds, not until they end", async () => {
  await using eva = await setUp()
  await eva.publish(["a", "b", "c"].map((key) => ({ topic: "/work", key, payload: HOUR })))
  await crash(eva, 2, 0)
  await eva.publish({ topic: "/work", key: "quick", payload: 1 })
  await eva.advance("3 seconds")
  expect(await eva.published("/done")).toMatchObject([{ payload: "quick" }])
  await eva.advance(HOUR + 10_000)
  expect(await eva.published("/done")).toHaveLength(4)
})

test("a slow handler is not blamed for deaths that come while it has company", async () => {
  await using eva = await setUp()
  await eva.publish(["a", "b"].map((key) => ({ topic: "/work", key, payload: HOUR })))
  await crash(eva, 10, 120_000)
  await eva.advance(2 * HOUR)
  expect([(await eva.published("/done")).length, (await eva.deadLetters()).items]).toEqual([2, []])
})
