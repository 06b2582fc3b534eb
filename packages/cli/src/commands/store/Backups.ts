import { join, resolve } from "node:path"
import { type BackupReport, EvaError, invalid } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { setting } from "../../Folder.ts"
import { count } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"

const describe = ({ head, files, bytes }: BackupReport): string =>
  `up to seq ${head}, in ${count(files, "file")} and ${count(bytes, "byte")}`

export const backup = ({ dir, json, to }: Shared & { readonly to: string }): Promise<void> =>
  withDaemon(dir, async (eva) =>
    show(json, await eva.admin.backup({ to: resolve(to) }), (made) => `Backed up to ${made.path}: ${describe(made)}.`),
  )

interface Restoring extends Shared {
  readonly from: string
  readonly replace: boolean
  readonly check: boolean
}

export const restore = async ({ dir, json, from, replace, check }: Restoring): Promise<void> => {
  if (check && replace) throw invalid("Give --check or --replace, not both.")
  const { restoreBackup, verifyBackup } = await import("@evabus/admin")
  if (check) return show(json, await verifyBackup(from), (found) => `The backup is sound: ${describe(found)}.`)
  if (setting(dir, "EVA_DATABASE_URL") !== undefined) {
    const message = "EVA_DATABASE_URL is set, so the store is in PostgreSQL. Restore that with pg_restore."
    throw new EvaError({ kind: "unsupported", message })
  }
  await show(json, await restoreBackup({ from, data: join(dir, ".eva"), replace }), (restored) => [
    `Verified and restored: ${describe(restored)}.`,
    ...(restored.replaced ? [`The store that was there is in ${restored.replaced}.`] : []),
    `It is held: no work runs and no user's token works. Start the daemon, then run "eva release".`,
  ])
}
