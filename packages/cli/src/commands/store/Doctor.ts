import { type Checkup, EvaError } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { hasDaemon } from "../../Folder.ts"
import { count, table } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"

export const run = async ({ dir, json, deep }: Shared & { readonly deep: boolean }): Promise<void> => {
  const checks: ReadonlyArray<Checkup> = hasDaemon(dir)
    ? await withDaemon(dir, async (eva) => (await eva.admin.doctor({ deep })).checks)
    : await (await import("@evabus/runtime")).examineProject(dir, deep)
  await show(json, { checks }, () =>
    table(checks.map(({ status, name, detail }) => [status, name, detail.replaceAll("\n", " ")])),
  )
  const failed = checks.filter(({ status }) => status === "failed").length
  if (failed > 0) throw new EvaError({ kind: "internal", message: `${count(failed, "check")} failed.` })
}
