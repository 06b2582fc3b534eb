import type { CommandResult } from "@evabus/session"
import type { ChildProcess } from "node:child_process"
import { once } from "node:events"
import { constants } from "node:os"
import type { Limits } from "./Backend.ts"
import { Capture, EXIT_CODES, MAX_PRODUCED_BYTES } from "./Capture.ts"

/** How long output may still come, once a command has ended, from a process that left its group. */
const LINGER_MILLIS = 1000

/** Waits for a command's process within its limits. `kill` must end all that the command started. */
export const supervise = async (
  child: ChildProcess,
  kill: () => void,
  { timeoutMillis, outputBytes }: Limits,
  signal: AbortSignal,
): Promise<CommandResult> => {
  let stopped: CommandResult["stopped"]
  const stop = (reason: typeof stopped): void => {
    stopped ??= reason
    kill()
  }
  const capture = (stream: typeof child.stdout): Capture => {
    const kept = new Capture(outputBytes)
    stream?.on("data", (chunk: Buffer) => kept.add(chunk).bytes > MAX_PRODUCED_BYTES && stop("output"))
    return kept
  }
  const [stdout, stderr] = [capture(child.stdout), capture(child.stderr)]
  let timer = setTimeout(stop, timeoutMillis, "timeout")
  signal.addEventListener("abort", kill)
  child.on("exit", () => {
    kill()
    clearTimeout(timer)
    timer = setTimeout(() => child.stdio.forEach((stream) => stream?.destroy()), LINGER_MILLIS)
  })
  try {
    await once(child, "close")
  } finally {
    clearTimeout(timer)
    signal.removeEventListener("abort", kill)
  }
  signal.throwIfAborted()
  const output = { stdout: stdout.text(), stderr: stderr.text() }
  if (stopped) return { exitCode: EXIT_CODES[stopped], ...output, stopped }
  return { exitCode: child.exitCode ?? 128 + constants.signals[child.signalCode!], ...output }
}

const COMMAND_NOT_FOUND = 127

/** Adds `advice` to the result of a command that named a program which the sandbox lacks. */
export const adviseIfMissing = (result: CommandResult, advice: string): CommandResult =>
  result.exitCode === COMMAND_NOT_FOUND ? { ...result, stderr: `${result.stderr}${advice}\n` } : result
