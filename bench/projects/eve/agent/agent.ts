import { createOpenAICompatible } from "@ai-sdk/openai-compatible"
import { defineAgent } from "eve"

const local = createOpenAICompatible({
  name: "local",
  baseURL: process.env["BENCH_MODEL_URL"] ?? "",
  includeUsage: true,
})

// As with the other contenders, the model is offered one tool, and no session is long enough to be compacted.
export default defineAgent({ model: local("bench"), modelContextWindowTokens: 1_000_000, defaultTools: false })
