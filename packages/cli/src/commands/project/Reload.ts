import { type Reloaded, renameNotice } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"

export const describe = ({ generationId, added, removed, paused = [] }: Reloaded): string =>
  [
    `Reloaded as generation ${generationId}.`,
    ...(added.length > 0 ? [`Added ${added.join(", ")}.`] : []),
    ...(removed.length > 0 ? [`Removed ${removed.join(", ")}; state and backlog are kept.`] : []),
    ...paused.map(({ name, renamedFrom }) => renameNotice(name, renamedFrom)),
  ].join(" ")

export const run = ({ dir, json }: Shared): Promise<void> =>
  withDaemon(dir, async (eva) => show(json, await eva.reload(), describe))
