import { defineCapability } from "evabus"
import { z } from "zod"

export default defineCapability({ inputSchema: z.object({ text: z.string() }), execute: ({ text }) => text.length })
