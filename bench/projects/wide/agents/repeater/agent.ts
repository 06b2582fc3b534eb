import { defineAgent, scriptedModel } from "evabus"

export default defineAgent({
  model: scriptedModel(({ lastText }) => lastText, { prices: { input: 0, output: 0 } }),
  limits: { tokensPerSession: 1e9 },
})
