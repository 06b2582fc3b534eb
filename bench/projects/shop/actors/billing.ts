import { defineActor } from "evabus"

export default defineActor({
  on: "/orders/placed",
  state: { orders: 0 },
  handle({ payload }, ctx) {
    if (++ctx.state.orders === 1) ctx.emit("/reminders/due", null, { delay: "30 days" })
    ctx.emit("/billed", payload)
  },
})
