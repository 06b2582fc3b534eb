import { type AddedSchedule, EvaError, type Info, quote } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { instant, table } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"

interface Listed {
  readonly items: Info["schedules"]
  readonly added: ReadonlyArray<AddedSchedule>
}

const describe = ({ items, added }: Listed): string | Array<string> => {
  const defined = table([
    ["NAME", "NEXT", "CRON", "TIME ZONE", "TOPIC"],
    ...items.map(({ name, next, cron, timeZone, topic }) => [name, instant(next), cron, timeZone, topic]),
  ])
  if (added.length === 0) return items.length === 0 ? "No schedules." : defined
  const made = table([
    ["ID", "NEXT", "CRON", "TIME ZONE", "AGENT", "TENANT", "USER", "MESSAGE"],
    ...added.map(({ id, next, cron = "once", timeZone = "", agent, tenant = "", user, message }) => [
      id,
      instant(next),
      cron,
      timeZone,
      agent,
      tenant,
      user,
      message,
    ]),
  ])
  return items.length === 0 ? made : [...defined, "", ...made]
}

interface Filter extends Shared {
  readonly user: string | undefined
  readonly tenant: string | undefined
}

export const list = ({ dir, json, user, tenant }: Filter): Promise<void> =>
  withDaemon(dir, async ({ schedules }) => {
    const items = (user ?? tenant) === undefined ? await schedules.list() : []
    await show(json, { items, added: await schedules.added({ user, tenant }) }, describe)
  })

export const remove = ({ dir, json, id }: Shared & { readonly id: string }): Promise<void> =>
  withDaemon(dir, async ({ schedules }) => {
    const found = (await schedules.added()).find((each) => each.id === id)
    if (!found)
      throw new EvaError({
        kind: "not_found",
        message: `No schedule that was made at run time has the ID ${quote(id)}.`,
      })
    await schedules.remove(found)
    await show(json, found, ({ user }) => `Removed the schedule ${id} of ${quote(user)}.`)
  })

export const fire = ({ dir, json, name }: Shared & { readonly name: string }): Promise<void> =>
  withDaemon(dir, async (eva) =>
    show(json, await eva.schedules.run(name), ({ id }) => `Fired ${name}. To follow it: eva trace ${id}`),
  )
