import { withDaemon } from "../../Daemon.ts"
import { pretty } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"

interface Input extends Shared {
  readonly actor: string
  readonly key: string | undefined
  readonly tenant: string | undefined
}

export const run = ({ dir, json, actor, key, tenant }: Input): Promise<void> =>
  withDaemon(dir, async (eva) => show(json, await eva.state(actor, key, { tenant }), pretty))
