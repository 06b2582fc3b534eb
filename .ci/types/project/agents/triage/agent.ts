import { defineAgent } from "evabus"
import { z } from "zod"

export default defineAgent({ outputSchema: z.object({ urgent: z.boolean() }) })
