import type { TopicsLiteral } from "@evabus/agent-runtime"
import * as Schema from "effect/Schema"
import { expect, expectTypeOf, test } from "vitest"
import { z } from "zod"
import {
  defineActor,
  defineAgent,
  defineSchedule,
  defineTool,
  defineTopic,
  type Event,
  type InvokeResponse,
  type Json,
  type Receipt,
  type Tool,
} from "../src/index.ts"
import { dead, idle, logged, payloads, start } from "./helpers.ts"

const Placed = defineTopic("/orders/{shop}/placed", z.object({ cents: z.int() }))
const Refunded = defineTopic("/refunds", Schema.Struct({ reason: Schema.String }))

test("the billing example compiles and runs", async () => {
  const billing = defineActor({
    on: Placed,
    emits: "/billing/**",
    state: { total: 0 },
    retry: { attempts: 5, delay: "1 second" },
    async handle(event, ctx) {
      ctx.state.total += event.payload.cents
      const charge = await ctx.step("charge", ({ idempotencyKey }) => ctx.services.pay(idempotencyKey), {
        idempotent: true,
      })
      ctx.emit("/billing/charged", charge)
      ctx.timer.set("remind", "1 day")
      return ctx.invoke({ target: { agent: "support" }, input: charge })
    },
  })
  const support = defineActor({ handle: ({ payload }) => ({ thanked: payload }) })
  const eva = await start({ actors: { billing, support }, services: { pay: () => "paid" } })
  const response = await eva.invoke({ target: { topic: "/orders/north/placed" }, input: { cents: 250 }, key: "ann" })
  expect([response, await payloads(eva, "/billing/*")]).toMatchObject([{ output: { thanked: "paid" } }, ["paid"]])
  const state = await eva.state("billing", "ann")
  expectTypeOf(state).toEqualTypeOf<{ total: number }>()
  expect(state).toEqual({ total: 250 })
})

test("a handler on several topics narrows by event.type and by Topic.is", async () => {
  const actor = defineActor({
    on: [Placed, Refunded, "/notes/*"],
    handle(event, ctx) {
      if (event.type === "/orders/{shop}/placed") ctx.emit("/out", [event.params.shop, event.payload.cents])
      else if (Refunded.is(event)) ctx.emit("/out", event.payload.reason)
      else {
        expectTypeOf(event.payload).toEqualTypeOf<Json>()
        ctx.emit(Placed, { cents: 2 }, { params: { shop: event.type.slice(1, 6) } })
      }
    },
  })
  const eva = await start({ actors: { actor } })
  await eva.publish([{ topic: "/refunds", payload: { reason: "late" } }, { topic: "/notes/a" }])
  await idle(eva)
  expect(await payloads(eva, "/out")).toEqual(["late", ["notes", 2]])
})

test.each([
  ["Zod", z.object({ n: z.number() })],
  ["Effect Schema", Schema.Struct({ n: Schema.Finite })],
  ["JSON Schema", { type: "object", properties: { n: { type: "number" } }, required: ["n"] }],
])("%s is checked at publish, invoke and emit", async (_, schema) => {
  const typed = defineActor({ on: defineTopic("/typed", schema), handle: ({ payload }) => payload })
  const sloppy = defineActor({ on: "/in", handle: ({ payload }, ctx) => ctx.emit("/typed", payload) })
  const eva = await start({ actors: { typed, sloppy } })
  const misfit = { kind: "invalid_argument", message: expect.stringMatching(/does not fit its schema\. n: /u) }
  await expect(eva.publish({ topic: "/typed", payload: { n: "1" } })).rejects.toMatchObject(misfit)
  await expect(eva.invoke({ target: { agent: "typed" }, input: { n: "1" } })).rejects.toMatchObject(misfit)
  await eva.publish({ topic: "/in", payload: { n: "1" } })
  expect([await dead(eva), await logged(eva, "/typed")]).toMatchObject([[{ error: misfit }], []])
  expect(await eva.invoke({ target: { topic: "/typed" }, input: { n: 1 } })).toMatchObject({ output: { n: 1 } })
})

test("bad literals, payloads and options do not compile, and are all reported when they run anyway", async () => {
  const actor = defineActor({
    // @ts-expect-error -- "**" may only come last
    on: "/a/**/b",
    handle(_, ctx) {
      // @ts-expect-error -- a topic has no wildcard
      ctx.emit("/a/*")
      // @ts-expect-error -- cents is a number
      ctx.emit(Placed, { cents: "1" }, { params: { shop: "north" } })
      // @ts-expect-error -- shop is missing
      ctx.emit(Placed, { cents: 1 })
    },
  })
  // @ts-expect-error -- no such option
  const typo = defineActor({ retyr: {}, handle() {} })
  // @ts-expect-error -- a topic starts with a slash
  const tick = defineSchedule({ cron: "@daily", topic: "tick" })
  // @ts-expect-error -- an empty segment
  expect(() => defineTopic("/a//b", z.null())).toThrow(/empty segment/u)
  await expect(start({ actors: { actor, typo }, schedules: { tick } })).rejects.toThrow(
    /actors\.actor\.on: [^]*Did you mean "retry"[^]*schedules\.tick: /u,
  )
})

test("a bad pattern in a list is blamed alone, with its reason", () => {
  expectTypeOf<TopicsLiteral<readonly ["/a", "b"]>[1]>().toEqualTypeOf<'Not a pattern: "b" must start with "/"'>()
  defineActor({
    on: [
      "/a",
      // @ts-expect-error -- no leading slash
      "orders/*",
      Placed,
    ],
    emits: [
      Refunded,
      // @ts-expect-error -- "*" is a whole segment
      "/billing*",
    ],
    handle() {},
  })
  defineAgent({
    // @ts-expect-error -- no leading slash
    on: ["support/**"],
    // @ts-expect-error -- an empty segment
    emits: "/a//b",
    // @ts-expect-error -- a topic has no wildcard
    reply: "/answers/*",
  })
})

test("patterns that are known only at run time compile", () => {
  const names = ["a", "b"].map((name) => `/${name}`)
  defineActor({ on: names, emits: [...names, Placed], handle: ({ type }) => expectTypeOf(type).toBeString() })
  defineAgent({ on: names, emits: names[0], reply: names[1] })
})

test("an output that does not fit outputSchema is blamed on execute", () => {
  defineTool({
    description: "Counts",
    outputSchema: z.object({ n: z.int() }),
    // @ts-expect-error -- n is a number
    execute: () => ({ n: "1" }),
  })
  const tool = defineTool({ description: "Counts", execute: async () => ({ n: 1 }), toModelOutput: ({ n }) => n })
  expectTypeOf(tool).toEqualTypeOf<Tool<object, { n: number }>>()
})

test("what evabus gives out may be kept as JSON", () => {
  expectTypeOf<Event | Receipt | InvokeResponse>().toExtend<Json>()
})
