import { scriptedModel } from "evabus"

/** Not a language model: it always blames the newest deploy, so that the example runs without a key. */
export const script = scriptedModel(
  ({ lastText, toolResults }) => {
    const service = /"service":"([\w-]+)"/u.exec(lastText)?.[1] ?? ""
    if (toolResults.length === 0) return { toolCalls: [{ name: "deploys", input: { service } }] }
    const [from, to] = JSON.stringify(toolResults).match(/\bv\d+\b/gu) ?? []
    return JSON.stringify({ cause: "[scripted] The errors began with the last deploy.", from, to })
  },
  { prices: { input: 3, output: 15 } },
)
