import { once } from "node:events"
import { flushCompileCache } from "node:module"
import { relative } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { isEvaError } from "@evabus/core"
import type { Runtime } from "@evabus/runtime"
import { hostProject, redact } from "../../Faults.ts"
import { announce, setting, tokenFile } from "../../Folder.ts"
import { count } from "../../Format.ts"
import { tuneHeap } from "../../Heap.ts"
import type { Shared } from "../../Input.ts"
import { remark, show } from "../../Output.ts"
import { stopSignal } from "../../Signals.ts"

export interface Input extends Shared {
  readonly port: number
  readonly host: string | undefined
  readonly cluster: string | undefined
  readonly allowedHosts: ReadonlyArray<string>
}

const HTTP_PORT = 80
const REJOIN_MILLIS = 1000

/** Runs `eva` until `stopped`, and calls `onListening` with its port. */
export const serve = async (
  eva: Runtime,
  { dir, json, port, host, allowedHosts, cluster }: Input,
  stopped: Promise<unknown>,
  onListening: (port: number) => void,
): Promise<void> => {
  tuneHeap()
  let withdraw = (): void => {}
  try {
    const { url, token: secret } = await eva.listen({ port, allowedHosts, ...(host !== undefined && { host }) })
    withdraw = announce(dir, url)
    onListening(Number(new URL(url).port || HTTP_PORT))
    const { actors, schedules, ignored } = await eva.info()
    const token = setting(dir, "EVA_TOKEN") === undefined ? relative(".", tokenFile(dir)) : "EVA_TOKEN"
    const workflows = actors.filter(({ kind }) => kind === "workflow").length
    const running =
      count(actors.length - workflows, "actor") + (workflows > 0 ? `, ${count(workflows, "workflow")}` : "")
    await show(json, { url, pid: process.pid }, () => [
      `Listening on ${url}`,
      `Running ${running} and ${count(schedules.length, "schedule")}. The token is in ${token}.`,
    ])
    // A link is a credential, so it stays out of a service's log.
    if (process.stdout.isTTY && !json) await (await import("./Console.ts")).invite(url, secret)
    if (actors.length === 0) remark("Events are stored, but nothing handles them: add a file to actors/ and reload.")
    if (cluster !== undefined && token !== "EVA_TOKEN")
      remark("Set the same EVA_TOKEN on every node, so that any of them takes a request.")
    // A lib/ is meant to be passed over, so only `eva info` mentions it.
    for (const { file, reason } of ignored) if (!/(?:^|\/)lib\/?$/u.test(file)) remark(`Ignored ${file}: ${reason}`)
    // Node writes the cache on a clean exit, and a restart after a crash is the one that must be quick.
    flushCompileCache()
    await Promise.race([stopped, eva.closed])
    remark("Finishing what is under way. A second signal exits at once.")
  } finally {
    // While the folder is still locked: afterwards the file may be the next daemon's.
    withdraw()
    await eva.close()
  }
}

export const run = async (input: Input): Promise<void> => {
  const signal = stopSignal()
  const stopped = once(signal, "abort")
  let port: number | undefined
  while (!signal.aborted) {
    try {
      const eva = await hostProject({ dir: input.dir, cluster: input.cluster })
      return await serve(eva, { ...input, port: port ?? input.port }, stopped, (taken) => (port = taken))
    } catch (error) {
      // A node that was fenced out can trust nothing in its memory, so it starts afresh.
      const rejoins = input.cluster !== undefined && port !== undefined
      if (!rejoins || !isEvaError(error) || !(error.retryable || error.kind === "conflict")) throw error
      remark(`${redact(error.message)} Joining the cluster again.`)
      await Promise.race([stopped, sleep(REJOIN_MILLIS)])
    }
  }
}
