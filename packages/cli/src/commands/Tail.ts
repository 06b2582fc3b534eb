import type { Event, EventQuery } from "@evabus/core"
import { withDaemon } from "../Daemon.ts"
import { address, instant } from "../Format.ts"
import type { Shared } from "../Input.ts"
import { outputClosed, show } from "../Output.ts"

const describe = (event: Event): string =>
  [event.seq, instant(event.time), event.id, address(event), JSON.stringify(event.payload)].join("  ")

export const run = ({ dir, json, pattern, tenant, after, follow }: EventQuery & Shared): Promise<void> =>
  withDaemon(dir, async (eva) => {
    for await (const event of eva.events({ pattern, tenant, after, follow, signal: outputClosed })) {
      await show(json, event, describe)
    }
  })
