import type { Note, NoteQuery, Paged } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { instant, labels, more } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"

const describe = ({ items, next }: Paged<Note>): Array<string> => [
  ...(items.length === 0 ? ["No notes."] : []),
  ...items.flatMap(({ id, agent, slot, owner, tenant, text, savedAt, expiresAt }) => [
    `${id}  ${instant(savedAt)}  ${agent ? `${agent}/` : ""}${slot}  ${[owner, ...labels({ tenant })].join("  ")}${expiresAt ? `  until ${instant(expiresAt)}` : ""}`,
    `  ${JSON.stringify(text)}`,
  ]),
  ...more(next),
]

export const list = ({ dir, json, ...query }: NoteQuery & Shared): Promise<void> =>
  withDaemon(dir, async (eva) => show(json, await eva.memory.list(query), describe))

export const remove = ({ dir, json, ids }: Shared & { readonly ids: ReadonlyArray<string> }): Promise<void> =>
  withDaemon(dir, async (eva) => {
    for (const id of new Set(ids)) {
      await eva.memory.delete(id)
      await show(json, { id }, () => `Deleted ${id}.`)
    }
  })
