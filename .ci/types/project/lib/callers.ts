// `createClient`, `createRuntime({ dir })` and the test kit get the project's types, with no type argument.
import { createRuntime, defineActor, defineTool, type InvokeResponse } from "evabus"
import { createClient } from "evabus/client"
import { useActorState } from "evabus/react"
import { createTestRuntime } from "evabus/testing"
import { typeOf } from "../../Exact.ts"

const client = createClient({ url: "/api" })
const request = { target: { agent: "billing.charge" }, input: { cents: 1 } } as const
typeOf(await client.invoke(request)).is<InvokeResponse<{ letters: number }>>()
typeOf(useActorState(client, "billing.charge", "ann").state).is<{ due: number } | undefined>()
typeOf(await (await createRuntime({ dir: "." })).state("ping")).is<{ calls: number }>()
typeOf(await (await createTestRuntime({ dir: "." })).state("billing.charge")).is<{ total: number }>()
// error: Did you mean '"fulfil"'?
await client.invoke({ target: { agent: "fulfill" }, input: { cents: 1 } })
// error: "plain" | "triage"
await client.sessions.create({ agent: "desk" })

defineTool({
  description: "Charges",
  execute: async (_input, ctx) => typeOf(await ctx.invoke(request)).is<{ letters: number }>(),
})

// A runtime that is given its definitions knows just those.
const other = await createRuntime({ actors: { other: defineActor({ state: { n: 0 }, handle() {} }) } })
typeOf(await other.state("other")).is<{ n: number }>()
