import { defineTopic } from "evabus"
import { z } from "zod"

// Each has the service's name as its key.
export const Alert = z.object({ service: z.string().regex(/^[\w-]{1,64}$/u), summary: z.string().max(500) })
export const Health = Alert.pick({ service: true }).extend({ version: z.string() })

export const Fired = defineTopic("/alerts/fired", Alert)
export const Healthy = defineTopic("/alerts/healthy", Health)
export const Decided = defineTopic("/incidents/decided", z.object({ run: z.string(), approved: z.boolean() }))

/** What the agent concludes: the version that runs now, and the one to go back to. */
export const Finding = z.object({ cause: z.string(), from: z.string(), to: z.string() })
