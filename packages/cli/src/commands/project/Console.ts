import { createClient } from "@evabus/client"
import { type ConsoleLink, EvaError } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { count } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { print, remark, show } from "../../Output.ts"

const terms = ({ expiresAt }: ConsoleLink): string =>
  `It signs in one browser as the operator, within ${count(Math.round((expiresAt - Date.now()) / 60_000), "minute")}.`

/** Prints a link for the daemon that has just started in this process. Failing to is no reason to stop it. */
export const invite = (url: string, token: string): Promise<void> =>
  createClient({ url, token, retryFor: 0 })
    .console.link()
    .then(
      (link) => print([`Console: ${link.url}`, `${terms(link)} "eva console" prints another.`]),
      (error: unknown) => remark(`No link to the console: ${EvaError.from(error).message}`),
    )

export const run = ({ dir, json }: Shared): Promise<void> =>
  withDaemon(dir, async (eva) => {
    const link = await eva.console.link()
    await show(json, link, ({ url }) => url)
    if (!json) remark(terms(link))
  })
