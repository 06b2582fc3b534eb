import { defineAgent, scriptedModel } from "evabus"

export default defineAgent({ model: scriptedModel(({ lastText }) => lastText), limits: { tokensPerSession: 1e9 } })
