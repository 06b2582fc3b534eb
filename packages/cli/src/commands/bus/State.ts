import { withDaemon } from "../../Daemon.ts"
import { pretty } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { outputClosed, show } from "../../Output.ts"

interface Input extends Shared {
  readonly actor: string
  readonly key: string | undefined
  readonly tenant: string | undefined
  readonly watch: boolean
}

export const run = ({ dir, json, actor, key, tenant, watch }: Input): Promise<void> =>
  withDaemon(dir, async (eva) => {
    if (!watch) return show(json, await eva.state(actor, key, { tenant }), pretty)
    for await (const state of eva.watch(actor, key, { tenant, signal: outputClosed }))
      await show(json, state ?? null, pretty)
  })
