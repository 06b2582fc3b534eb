import { join } from "node:path"
import { moveStore } from "@evabus/runtime"
import { count } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { progress, remark, show } from "../../Output.ts"

export const run = async ({ dir, json, to }: Shared & { readonly to: string }): Promise<void> => {
  const tell = progress()
  const tables = await moveStore({
    data: join(dir, ".eva"),
    to,
    onProgress({ table, rows, of }) {
      const say = rows < of ? tell : remark
      say(`${table}: ${rows.toLocaleString("en")} of ${count(of, "row")}`)
    },
  })
  const total = tables.reduce((sum, { rows }) => sum + rows, 0)
  await show(json, { tables: Object.fromEntries(tables.map(({ table, rows }) => [table, rows])) }, () => [
    `Moved ${count(total, "row")} in ${count(tables.length, "table")}, and read each one back.`,
    "Set EVA_DATABASE_URL to that URL, then run eva serve. Keep .eva: it holds the token, keys and workspaces.",
  ])
}
