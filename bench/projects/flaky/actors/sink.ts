import { type Actor, defineActor, EvaError } from "evabus"

/** Counts each key's orders, and fails on any that is out of order or comes twice. */
export const ordersActor = (isBroken: boolean): Actor<{ count: number }> =>
  defineActor({
    on: "/orders",
    state: { count: 0 },
    handle({ payload }, ctx) {
      if (isBroken || payload !== ctx.state.count)
        throw new EvaError({ kind: "invalid_argument", message: `Order ${JSON.stringify(payload)} was refused.` })
      ctx.state.count++
    },
  })

const orders: Actor<{ count: number }> = ordersActor(false)
export default orders
