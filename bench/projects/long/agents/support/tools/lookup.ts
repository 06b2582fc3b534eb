import { defineTool } from "evabus"
import { z } from "zod"

export default defineTool({
  description: "Looks up an order.",
  inputSchema: z.object({ order: z.number() }),
  execute: ({ order }) => ({ status: `shipped-${order}-today` }),
})
