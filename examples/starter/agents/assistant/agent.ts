import { defineAgent } from "evabus"
import { model } from "../../lib/model.ts"
import { Added } from "../../lib/topics.ts"

export default defineAgent({
  model,
  emits: Added,
  // Without this line it also gets a sandbox, files, the web and subagents. See node_modules/evabus/docs/agents/tools.md.
  defaultTools: false,
})
