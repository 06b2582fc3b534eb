import { defineAgent } from "evabus"

export default defineAgent({ limits: { tokensPerSession: 1e12 } })
