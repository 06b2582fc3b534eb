// `invoke` and `state` know the names, inputs and outputs of what the runtime was given.
import type { Eva, InvokeResponse, Json, Runtime } from "evabus"
import { createClient } from "evabus/client"
import { createTestRuntime } from "evabus/testing"
import { z } from "zod"
import { typeOf } from "../Exact.ts"
import { billing, eva, Placed } from "./shop.ts"

const input = { cents: 1 }

typeOf(await eva.invoke({ target: { agent: "billing" }, input })).is<InvokeResponse<{ total: number }>>()
typeOf(await eva.invoke({ target: { agent: "fulfil" }, input })).is<InvokeResponse<{ parcel: string }>>()
typeOf(await eva.invoke({ target: { agent: "counter" } })).is<InvokeResponse<null>>()
typeOf(await eva.invoke({ target: { capability: "text.count" }, input: { text: "" } })).is<InvokeResponse<number>>()
typeOf(await eva.state("billing", "ann")).is<{ total: number; owner: string }>()
// error: Did you mean '"billing"'?
await eva.invoke({ target: { agent: "biling" }, input })
// error: "text.count"
await eva.invoke({ target: { capability: "text.cont" }, input: { text: "" } })
// error: Type 'string' is not assignable to type 'number'
await eva.invoke({ target: { agent: "billing" }, input: { cents: "1" } })
// error: Type 'string' is not assignable to type 'number'
await eva.invoke({ target: { topic: Placed, params: { shop: "north" } }, input: { cents: "1" } })
// error: Property 'input' is missing
await eva.invoke({ target: { agent: "billing" } })
// error: "billing" | "counter"
await eva.state("biling")

// A name that is known only at run time gives JSON.
declare const name: string
typeOf(await eva.state(name)).is<Json>()
typeOf(await eva.invoke({ target: { agent: name }, input: 1 })).is<InvokeResponse>()

// So does a part of an agent.
typeOf(await eva.state("support.reminders", "ann")).is<Json>()
await eva.sessions.create({ agent: "support.scout" })

// `outputSchema` types an agent's answer.
typeOf(await eva.invoke({ target: { agent: "triage" }, input: "Help" })).is<InvokeResponse<{ urgent: boolean }>>()
typeOf(await eva.invoke({ target: { agent: "support" }, input: "Help" })).is<InvokeResponse<string>>()
const session = await eva.sessions.create({ agent: "triage" })
typeOf((await session.send("Help")).output).is<{ urgent: boolean } | undefined>()
typeOf((await session.send("Help", { outputSchema: z.object({ n: z.int() }) })).output).is<{ n: number } | undefined>()
// error: Type '"billing"' is not assignable
await eva.sessions.create({ agent: "billing" })

// A client, a user's runtime and the test kit have the same types.
export const client = createClient<typeof eva>({ url: "", token: "" })
export const mine = eva.as({ id: "ann" })
export const kit = await createTestRuntime({ actors: { billing } })
typeOf(await client.invoke({ target: { agent: "billing" }, input })).is<InvokeResponse<{ total: number }>>()
typeOf(await mine.invoke({ target: { agent: "triage" }, input: "" })).is<InvokeResponse<{ urgent: boolean }>>()
typeOf((await kit.state("billing")).total).is<number>()
// error: Did you mean '"billing"'?
await client.invoke({ target: { agent: "biling" }, input })
// error: Did you mean '"support"'?
await mine.sessions.create({ agent: "suport" })
// error: "billing"
await kit.state("counter")

// An actor that is given only sometimes is known too.
await (await createTestRuntime({ actors: { ...(name === "" && { billing }) } })).state("billing")

// Code that takes any runtime takes a typed one.
export const anyRuntime: Runtime = eva
export const anyEva: Array<Eva> = [eva, client]
// So does code that names its actors.
export const withBilling: Runtime<{ billing: typeof billing }> = eva
