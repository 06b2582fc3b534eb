import type { Estate, RenameRequest, ReplayRange } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { count, table } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"

type Input<More = unknown> = Shared & More & { readonly actor: string }

export const pause = ({ dir, json, actor, ahead }: Input<{ readonly ahead: boolean }>): Promise<void> =>
  withDaemon(dir, async (eva) => {
    await eva.admin.pause(actor, { ahead })
    await show(json, { actor, paused: true }, () => `Paused ${actor}. What is running will finish.`)
  })

export const resume = ({ dir, json, actor }: Input): Promise<void> =>
  withDaemon(dir, async (eva) => {
    await eva.admin.resume(actor)
    await show(json, { actor, paused: false }, () => `Resumed ${actor}.`)
  })

export const listOrphans = ({ dir, json }: Shared): Promise<void> =>
  withDaemon(dir, async (eva) => {
    const { subscriptions } = await eva.status()
    const items = subscriptions.filter(({ name, state }) => state === "orphaned" && !name.startsWith("eva:"))
    const rows = items.map(({ name, backlog, deadLetters, patterns }) => [
      name,
      backlog,
      deadLetters,
      patterns.join(", "),
    ])
    await show(json, { items }, () =>
      rows.length === 0 ? "No orphans." : table([["NAME", "BACKLOG", "DEAD", "ON"], ...rows]),
    )
  })

const describe = ({ events, deadLetters, states, timers }: Estate): string =>
  `${count(events, "waiting event")}, ${count(deadLetters, "dead letter")}, ${count(states, "state")} and ${count(timers, "timer")}`

export const drop = ({ dir, json, actor }: Input): Promise<void> =>
  withDaemon(dir, async (eva) =>
    show(json, await eva.admin.dropOrphan(actor), (estate) => `Dropped ${actor}, with ${describe(estate)}.`),
  )

export const rename = ({ dir, json, actor, to, prefer }: Input<RenameRequest>): Promise<void> =>
  withDaemon(dir, async (eva) =>
    show(json, await eva.admin.renameOrphan(actor, { to, prefer }), (estate) => `${to} took over ${describe(estate)}.`),
  )

export const replay = ({ dir, json, actor, after, through, pattern }: Input<ReplayRange>): Promise<void> =>
  withDaemon(dir, async (eva) => {
    const queued = await eva.admin.replay(actor, { after, through, pattern })
    await show(json, queued, ({ events }) => `Queued ${count(events, "event")} for ${actor}.`)
  })
