import type { Model } from "@evabus/session"
import { unfence } from "./OutputSchema.ts"
import { withPlainNames } from "./PropertyNames.ts"
import { type Quirks, takesTemperature } from "./Quirks.ts"
import { withThinkTags } from "./ThinkTags.ts"
import { toolSchema } from "./ToolSchema.ts"

/** Applies the quirks that are the same over every API, so that an API's module only translates. */
export const adapt = (send: Model["generate"], quirks: Quirks): Model["generate"] => {
  const named = quirks.plainProperties ? withPlainNames(send) : send
  const generate = quirks.thinkTags === "never" ? named : withThinkTags(named, quirks.thinkTags === "opened")
  return async (request, call) => {
    const tools = request.tools.map((tool) => ({ ...tool, inputSchema: toolSchema(tool.inputSchema, quirks) }))
    const temperature = takesTemperature(request.reasoning, quirks) ? request.temperature : undefined
    const reply = await generate({ ...request, tools, temperature }, call)
    return request.outputSchema ? unfence(reply) : reply
  }
}
