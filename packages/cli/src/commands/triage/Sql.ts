import { withDaemon } from "../../Daemon.ts"
import { table } from "../../Format.ts"
import { parseTimeout, type Shared } from "../../Input.ts"
import { print } from "../../Output.ts"

interface Input extends Shared {
  readonly query: string
  readonly timeout: string | undefined
}

export const run = ({ dir, json, query, timeout }: Input): Promise<void> =>
  withDaemon(dir, async (eva) => {
    const { columns, rows } = await eva.admin.sql({ query, timeout: parseTimeout(timeout) })
    await print(
      json
        ? rows.map((row) => JSON.stringify(Object.fromEntries(columns.map((name, index) => [name, row[index]]))))
        : table([columns, ...rows.map((row) => row.map((cell) => cell ?? "NULL"))]),
    )
  })
