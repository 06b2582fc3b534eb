import { defineActor } from "@evabus/runtime"
import { createTestRuntime } from "@evabus/testing"
import { once } from "node:events"
import { expect, test } from "vitest"

test("the status names the handlers that have run longest, and for how long", async () => {
  const hang = defineActor({ on: "/in", handle: (_, ctx) => once(ctx.signal, "abort") })
  await using eva = await createTestRuntime({ actors: { hang }, patience: 100 })
  await eva.publish({ topic: "/in", key: "first", tenant: "acme" })
  await eva.advance("5 seconds")
  expect((await eva.status()).subscriptions[0]).not.toHaveProperty("slow")
  await eva.publish(Array.from({ length: 30 }, (_, index) => ({ topic: "/in", key: `k${index}` })))
  await eva.advance("15 seconds")
  const { slow } = (await eva.status()).subscriptions[0]!
  expect(slow).toHaveLength(20)
  expect(slow!.slice(0, 2)).toEqual([
    { seq: 1, key: "first", tenant: "acme", millis: 20_000 },
    { seq: 2, key: "k0", millis: 15_000 },
  ])
})
