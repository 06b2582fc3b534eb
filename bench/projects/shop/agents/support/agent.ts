import { defineAgent, scriptedModel } from "evabus"

export default defineAgent({
  on: "/tickets/opened",
  model: scriptedModel([{ toolCalls: [{ name: "refund", input: {} }] }, "Your refund is on its way."]),
})
