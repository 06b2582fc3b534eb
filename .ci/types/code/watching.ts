// The operator watches a state, and a user watches its view.
import { defineActor, type Json, type RunDetails } from "evabus"
import { createClient } from "evabus/client"
import { useActorState } from "evabus/react"
import { typeOf } from "../Exact.ts"
import { eva } from "./shop.ts"

type State = { total: number; owner: string }
type View = { due: number } | undefined

const mine = eva.as({ id: "ann" })
typeOf(eva.watch("billing", "o1")).is<AsyncIterable<State>>()
typeOf(eva.watch("fulfil", "o1")).is<AsyncIterable<RunDetails | null>>()
typeOf(mine.watch("billing", "o1")).is<AsyncIterable<View>>()
typeOf(mine.watch("fulfil", "o1")).is<AsyncIterable<{ isDone: boolean } | undefined>>()
typeOf(eva.as({ id: "ann" }, { scope: { names: ["counter"] } }).watch("counter")).is<AsyncIterable<{ count: number }>>()
// error: "billing" | "counter"
eva.watch("biling")
// error: A user cannot watch counter, which has no view
mine.watch("counter")
// error: Argument of type 'number' is not assignable to parameter of type 'string'
mine.watch("billing", 1)

const page = createClient<typeof eva>({ url: "/api" })
typeOf(useActorState(page, "billing", "o1").state).is<View>()
// error: "billing" | "counter"
useActorState(page, "biling", "o1")
// error: Property 'owner' does not exist
void useActorState(page, "billing", "o1").state?.owner

// A token may be anybody's, unless the caller says whose.
const withToken = { url: "", token: "" }
typeOf(createClient<typeof eva>(withToken).watch("billing")).is<AsyncIterable<State | View>>()
typeOf(createClient<typeof eva>(withToken).watch("counter")).is<AsyncIterable<{ count: number }>>()
typeOf(createClient<typeof eva, "operator">(withToken).watch("billing")).is<AsyncIterable<State>>()
typeOf(useActorState(createClient<typeof eva, "user">(withToken), "billing").state).is<View>()

// Without definitions it is JSON, or the type that the caller states.
const untyped = createClient({ url: "/api" })
typeOf(useActorState(untyped, "any").state).is<Json | undefined>()
typeOf(useActorState<{ n: number }>(untyped, "any").state).is<{ n: number } | undefined>()
typeOf(useActorState<{ n: number }>(page, "billing").state).is<{ n: number } | undefined>()

defineActor({
  state: { at: 0 },
  // error: NotJson<"a Date">
  view: (state) => ({ at: new Date(state.at) }),
  handle() {},
})
