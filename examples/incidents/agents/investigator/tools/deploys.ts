import { defineTool } from "evabus"
import { z } from "zod"

export default defineTool({
  description: "Lists the versions that a service has had, newest first.",
  inputSchema: z.object({ service: z.string() }),
  idempotent: true,
  execute: ({ service }, ctx) => ctx.services.of(ctx.tenant).versions(service),
})
