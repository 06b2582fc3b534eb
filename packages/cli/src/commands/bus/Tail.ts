import type { EventQuery } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { eventLine } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { outputClosed, show } from "../../Output.ts"

export const run = ({ dir, json, pattern, tenant, after, follow }: EventQuery & Shared): Promise<void> =>
  withDaemon(dir, async (eva) => {
    for await (const event of eva.events({ pattern, tenant, after, follow, signal: outputClosed })) {
      await show(json, event, eventLine)
    }
  })
