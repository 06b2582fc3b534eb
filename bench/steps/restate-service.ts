// The process that Restate calls: the handler of projects/counter, as a virtual object.
import { createServer } from "node:http2"
import { createEndpointHandler, object, type ObjectContext } from "@restatedev/restate-sdk"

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

// Not the SDK's `serve`, which listens on every interface. Over HTTP/2, one stream carries all of an invocation's steps.
createServer(createEndpointHandler({ services: [counter] })).listen(Number(process.argv[2]), "127.0.0.1")
