import type { Info } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { instant, table } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"

const describe = ({ items }: { items: Info["schedules"] }): string | Array<string> =>
  items.length === 0
    ? "No schedules."
    : table([
        ["NAME", "NEXT", "CRON", "TIME ZONE", "TOPIC"],
        ...items.map(({ name, next, cron, timeZone, topic }) => [name, instant(next), cron, timeZone, topic]),
      ])

export const list = ({ dir, json }: Shared): Promise<void> =>
  withDaemon(dir, async (eva) => show(json, { items: await eva.schedules.list() }, describe))

export const fire = ({ dir, json, name }: Shared & { readonly name: string }): Promise<void> =>
  withDaemon(dir, async (eva) =>
    show(json, await eva.schedules.run(name), ({ id }) => `Fired ${name}. To follow it: eva trace ${id}`),
  )
