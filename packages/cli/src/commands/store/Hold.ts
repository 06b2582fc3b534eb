import { join } from "node:path"
import { type HoldReport, ownerOf } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { setting } from "../../Folder.ts"
import { count, instant, table } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"

export const hold = async ({ dir, json }: Shared): Promise<void> => {
  const { holdStore } = await import("@evabus/runtime")
  await holdStore({ data: join(dir, ".eva"), database: setting(dir, "EVA_DATABASE_URL") })
  await show(json, { held: true }, () => `The store is held. Start the daemon, then run "eva release".`)
}

const indented = (lines: ReadonlyArray<string>): Array<string> => lines.map((line) => `  ${line}`)

const describeWork = ({ subscriptions, timers, schedules, approvals }: HoldReport): Array<string> => [
  ...subscriptions.flatMap(({ name, backlog, waiting = 0, deadLetters, events }) => [
    `${ownerOf(name)}: ${count(backlog, "unfinished event")}${waiting > 0 ? `, ${count(waiting, "waiting run")}` : ""}${deadLetters > 0 ? ` and ${count(deadLetters, "dead letter")}` : ""}`,
    ...indented(
      table(events.map(({ seq, id, topic, key }) => [seq, id, topic, key ? `key=${JSON.stringify(key)}` : ""])),
    ),
    ...(backlog + waiting > events.length ? [`  and ${count(backlog + waiting - events.length, "later event")}`] : []),
  ]),
  ...(timers > 0 ? [count(timers, "timer")] : []),
  ...schedules.map((name) => `The missed runs of the schedule ${name}`),
  ...(approvals > 0 ? [`${count(approvals, "request")} for a person's answer`] : []),
]

const describeTokens = ({ tokens, sessions }: HoldReport): Array<string> => [
  ...table(tokens.map(({ id, user, createdAt }) => [id, user, `made ${instant(createdAt)}`])),
  ...(sessions > 0 ? [`The continuation tokens of ${count(sessions, "session")}`] : []),
]

const section = (heading: string, lines: ReadonlyArray<string>): Array<string> => [
  heading,
  ...indented(lines.length > 0 ? lines : ["None."]),
  "",
]

export const release = ({ dir, json, yes }: Shared & { readonly yes: boolean }): Promise<void> =>
  withDaemon(dir, async (eva) => {
    const held = await eva.admin.held()
    if (held && yes) await eva.admin.release()
    await show(json, { held, released: held !== null && yes }, () =>
      held === null
        ? "The store is not held."
        : [
            ...section("Work that runs twice if it was done after the backup:", describeWork(held)),
            ...section("Tokens that come back, even if they were revoked after the backup:", describeTokens(held)),
            yes
              ? "Released."
              : `The store is still held. Use "eva token revoke" and "eva pause" as needed, then run "eva release --yes".`,
          ],
    )
  })
