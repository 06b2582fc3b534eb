import { defineActor } from "@evabus/runtime"
import { simulate, type Tools } from "@evabus/testing"
import { expect, test, vi } from "vitest"

const rule = vi.hoisted(() => ({ isByOrder: false }))

// With one fingerprint for every input, calls are matched to their requests by order alone.
vi.mock("../../agent-runtime/src/invoke/Fingerprint.ts", async (original) => {
  const real = await original<typeof import("../../agent-runtime/src/invoke/Fingerprint.ts")>()
  const fingerprintOf: typeof real.fingerprintOf = (request) => (rule.isByOrder ? "" : real.fingerprintOf(request))
  return { ...real, fingerprintOf }
})

const shipping = () =>
  simulate({
    runs: 60,
    services: ({ sleep, random }: Tools) => ({ weigh: () => sleep(Math.ceil(random() * 100)) }),
    actors: {
      order: defineActor({
        on: "/order",
        handle: (_, ctx) =>
          Promise.all(
            ["hat", "shoes"].map(async (item) => {
              await ctx.services["weigh"]()
              return ctx.invoke({ target: { agent: "ship" }, input: item })
            }),
          ),
      }),
      ship: defineActor({ handle: ({ payload }) => ({ shipped: payload }) }),
    },
    scenario: (eva) => eva.publish({ topic: "/order" }),
  })

test("no crash gives a call the answer of another", async () => {
  rule.isByOrder = false
  expect(await shipping()).toMatchObject({ runs: 60 })
})

test("matching calls by their order breaks: a retry gets its own answers", async () => {
  rule.isByOrder = true
  await expect(shipping()).rejects.toThrow("Broken: a retry gets its own answers.")
})
