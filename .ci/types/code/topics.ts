// `publish`, `events` and `replyTo` take typed topics.
import type { Receipt } from "evabus"
import { typeOf } from "../Exact.ts"
import { Charged, eva, Pinged, Placed } from "./shop.ts"

const params = { shop: "north" }

typeOf(await eva.publish({ topic: Placed, params, payload: { cents: 1 } })).is<Receipt>()
typeOf(await eva.publish([{ topic: Pinged, payload: { at: 1 } }, { topic: "/plain" }])).is<ReadonlyArray<Receipt>>()
await eva.publish([1, 2].map((at) => ({ topic: Pinged, payload: { at } })))
// error: Type 'string' is not assignable to type 'number'
await eva.publish({ topic: Placed, params, payload: { cents: "1" } })
// error: Type 'string' is not assignable to type 'number'
await eva.publish([{ topic: "/plain" }, { topic: Pinged, payload: { at: "1" } }])
// error: Property 'params' is missing
await eva.publish({ topic: Placed, payload: { cents: 1 } })
// error: Property 'payload' is missing
await eva.publish({ topic: Pinged })
// error: Did you mean to write 'payload'?
await eva.publish({ topic: "/plain", paylod: 1 })
// error: must start with
await eva.publish({ topic: "plain" })

for await (const event of eva.events({ pattern: Placed, params })) {
  typeOf(event.payload).is<{ cents: number; note: string }>()
  typeOf(event.params.shop).is<string>()
}
// error: 'store' does not exist
eva.events({ pattern: Placed, params: { store: "north" } })

await eva.invoke({ target: { agent: "billing" }, input: { cents: 1 }, replyTo: Charged })
// error: TopicForResponseOf<{ total: number; }>
await eva.invoke({ target: { agent: "billing" }, input: { cents: 1 }, replyTo: Pinged })
// error: TopicForResponseOf<string>
await eva.invoke({ target: { agent: "support" }, input: "Hello", replyTo: Charged })
for await (const { payload } of eva.events({ pattern: Charged })) {
  if (payload.status === "completed") typeOf(payload.output).is<{ total: number }>()
}
