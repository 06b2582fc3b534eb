import { parseMillis } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { count } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { remark, show } from "../../Output.ts"

const NOT_OVERWRITTEN = 'The text may still be in the store\'s files. See "Deleted text" in docs/operate/retention.md.'

export const deleteSession = ({ dir, json, session }: Shared & { readonly session: string }): Promise<void> =>
  withDaemon(dir, async (eva) => {
    const deleted = await eva.admin.deleteSession(session)
    await show(json, deleted, ({ sessions, events, waiting }) => [
      `Erased ${count(sessions, "session")} and ${count(events, "event")}.`,
      ...(waiting > 0
        ? [`${count(waiting, "event")} will be erased once other subscribers have handled them. See: eva status`]
        : []),
    ])
    if (!deleted.compacted) remark(NOT_OVERWRITTEN)
  })

export const deleteTenant = ({ dir, json, tenant }: Shared & { readonly tenant: string }): Promise<void> =>
  withDaemon(dir, async (eva) => {
    const deleted = await eva.tenants.delete(tenant)
    await show(json, deleted, ({ events, states, timers, sessions, notes, tokens }) => {
      const counts = Object.entries({ event: events, state: states, timer: timers, session: sessions, note: notes })
      return `Erased ${counts.map(([what, number]) => count(number, what)).join(", ")} and ${count(tokens, "token")}.`
    })
    if (!deleted.compacted) remark(NOT_OVERWRITTEN)
  })

export const compact = ({ dir, json }: Shared): Promise<void> =>
  withDaemon(dir, async (eva) =>
    show(json, await eva.admin.compact(), ({ bytes }) => `The store has ${count(bytes, "byte")}.`),
  )

interface Pruning extends Shared {
  readonly pattern: string | undefined
  readonly maxAge: string | undefined
  readonly maxBytes: number | undefined
  readonly dryRun: boolean
}

export const prune = ({ dir, json, pattern, maxAge, maxBytes, dryRun }: Pruning): Promise<void> => {
  const rule = { pattern, maxBytes, maxAge: maxAge === undefined ? undefined : parseMillis("--max-age", maxAge) }
  const rules = Object.values(rule).some((value) => value !== undefined) ? [rule] : undefined
  return withDaemon(dir, async (eva) =>
    show(json, await eva.admin.prune({ rules, dryRun }), ({ events, sessions, spared }) => [
      `${dryRun ? "Would delete" : "Deleted"} ${count(events, "event")} and ${count(sessions, "ended session")}.`,
      ...(spared > 0 ? [`Kept ${count(spared, "event")} that unfinished work or a live session needs.`] : []),
    ]),
  )
}
