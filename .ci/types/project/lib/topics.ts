import { defineTopic } from "evabus"
import { z } from "zod"

export const Placed = defineTopic("/orders/placed", z.object({ cents: z.int() }))
