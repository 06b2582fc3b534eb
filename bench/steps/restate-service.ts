// The process that Restate calls: projects/counter as a virtual object, and projects/order as a workflow.
import { createServer } from "node:http2"
import {
  createEndpointHandler,
  object,
  type ObjectContext,
  workflow,
  type WorkflowContext,
  type WorkflowSharedContext,
} from "@restatedev/restate-sdk"

const counter = object({
  name: "counter",
  handlers: {
    async add(ctx: ObjectContext, steps: number) {
      for (let step = 0; step < steps; step++) await ctx.run(`step-${step}`, () => null)
      const count = ((await ctx.get<number>("count")) ?? 0) + 1
      ctx.set("count", count)
      return count
    },
    read: async (ctx: ObjectContext) => (await ctx.get<number>("count")) ?? 0,
  },
})

const order = workflow({
  name: "order",
  handlers: {
    async run(ctx: WorkflowContext) {
      await ctx.run("reserve", () => null)
      const amount = await ctx.promise<number>("payment")
      await ctx.run("ship", () => null)
      return amount
    },
    async pay(ctx: WorkflowSharedContext, amount: number) {
      await ctx.promise<number>("payment").resolve(amount)
      return null
    },
  },
})

// Not the SDK's `serve`, which listens on every interface. Over HTTP/2, one stream carries all of an invocation's steps.
createServer(createEndpointHandler({ services: [counter, order] })).listen(Number(process.argv[2]), "127.0.0.1")
