import type { KeyOverview, KeyQuery } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { brief, delivery, instant, labels, preview, section, table } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"

const list = <Item>(
  title: string,
  { items, next }: { readonly items: ReadonlyArray<Item>; readonly next?: unknown },
  row: (item: Item) => Array<string>,
): Array<string> => section(title, [...table(items.map(row)), ...(next === undefined ? [] : ["…"])])

const describe = (all: KeyOverview): Array<string> => {
  const sections = [
    ...list("State", { items: all.states }, ({ actor, state }) => [actor, JSON.stringify(state)]),
    ...list("Unfinished", { items: all.unfinished }, (status) => [`#${status.seq}`, status.topic, delivery(status)]),
    ...list("Dead letters", all.deadLetters, ({ id, time, error }) => [id, instant(time), preview(error.message)]),
    ...list("Timers", all.timers, ({ due, topic, payload }) => [instant(due), topic, brief(payload)]),
    ...list("Runs", all.runs, ({ id, status, startedAt }) => [id, status, instant(startedAt)]),
    ...list("Sessions", all.sessions, (each) => [each.sessionId, each.agent, each.status, instant(each.updatedAt)]),
    ...list("Events, newest first", all.events, (event) => [
      `#${event.seq}`,
      instant(event.time),
      event.topic,
      `from ${event.source}`,
      brief(event.payload),
    ]),
  ]
  const elsewhere = all.otherTenants.map((tenant) =>
    tenant === null ? "no --tenant" : `--tenant ${JSON.stringify(tenant)}`,
  )
  return [
    labels({ key: all.key, tenant: all.tenant }).join(" "),
    ...(sections.length > 0 ? sections : ["", "Nothing is stored for it."]),
    ...section("It also has events under", elsewhere),
  ]
}

export const run = ({ dir, json, key, ...query }: Shared & KeyQuery & { readonly key: string }): Promise<void> =>
  withDaemon(dir, async (eva) => show(json, await eva.inspect.key(key, query), describe))
