import { type Eva, EvaError } from "@evabus/core"
import { type Readable, Writable } from "node:stream"
import { finished } from "node:stream/promises"
import { setTimeout as sleep } from "node:timers/promises"
import { withDaemon } from "./Daemon.ts"
import { hostProject } from "./Faults.ts"
import { announce, hasDaemon } from "./Folder.ts"
import { outputClosed } from "./Output.ts"
import { stopSignal } from "./Signals.ts"

/** How long to wait for another process that holds the data folder, and is just starting or stopping. */
const HANDOVER_MILLIS = 10_000
const RETRY_MILLIS = 100

export interface Streams {
  readonly input: Readable
  readonly output: Writable
  readonly signal: AbortSignal
}

/** Takes standard output for a protocol. What the project's code prints there goes to standard error from now on. */
const claimOutput = (): Writable => {
  const write = process.stdout.write.bind(process.stdout)
  process.stdout.write = process.stderr.write.bind(process.stderr)
  return new Writable({ write: (chunk: Buffer, _, done) => void write(chunk, () => done()) })
}

/** Runs the project here. It also listens on loopback, or no other command could reach the store that it holds. */
const embed = async (dir: string, use: (eva: Eva) => Promise<void>, deadline: number): Promise<void> => {
  if (hasDaemon(dir)) return withDaemon(dir, use)
  const eva = await hostProject({ dir }).catch((error: unknown) => {
    if (EvaError.from(error).kind !== "conflict" || performance.now() > deadline) throw error
  })
  if (!eva) return sleep(RETRY_MILLIS).then(() => embed(dir, use, deadline))
  let withdraw: (() => void) | undefined
  try {
    withdraw = announce(dir, (await eva.listen({ port: 0 })).url)
    await Promise.race([use(eva), eva.closed])
  } finally {
    withdraw?.()
    await eva.close()
  }
}

/** Speaks a protocol on standard input and output: for the daemon of `dir`, or else for a runtime in this process. */
export const overStdio = async (dir: string, serve: (eva: Eva, streams: Streams) => Promise<void>): Promise<void> => {
  const streams = { input: process.stdin, output: claimOutput(), signal: AbortSignal.any([stopSignal(), outputClosed]) }
  await embed(dir, (eva) => serve(eva, streams), performance.now() + HANDOVER_MILLIS)
  await finished(streams.output.end()).catch(() => {})
}
