// Nearly all of a short command's time is Node's start, so one process runs many of them, one after another.
import { type ChildProcess, fork } from "node:child_process"
import { randomUUID } from "node:crypto"
import type { Readable } from "node:stream"
import { bundled } from "../../../build/TestPrograms.ts"

export interface Invocation {
  readonly args: ReadonlyArray<string>
  readonly dir: string
  readonly input: string | Uint8Array
}

export interface Outcome {
  readonly code: number | null
  readonly stdout: string
  readonly stderr: string
}

const PROGRAM = bundled(new URL("repeater.ts", import.meta.url))
const END = randomUUID()
const ENDING = new RegExp(`${END}(\\d+)\\n$`, "u")

const idle: Array<ChildProcess> = []

/** What one command prints to `stream`. There is no code if the process ends first. */
const readOutput = (stream: Readable): Promise<{ text: string; code: number | null }> =>
  new Promise((resolve) => {
    let [text, tail] = ["", ""]
    const finish = (): void => {
      stream.off("data", append).off("close", finish)
      const ending = ENDING.exec(tail)
      resolve(ending ? { text: text.slice(0, -ending[0].length), code: Number(ending[1]) } : { text, code: null })
    }
    const append = (chunk: string): void => {
      text += chunk
      tail = (tail + chunk).slice(-2 * END.length)
      if (ENDING.test(tail)) finish()
    }
    stream.setEncoding("utf8").on("data", append).on("close", finish)
  })

/** Runs a command in a process that may have run others, with `env` if it is new. `signal` kills that process. */
export const runInRepeater = async (
  invocation: Invocation,
  env: NodeJS.ProcessEnv,
  signal: AbortSignal,
): Promise<Outcome> => {
  const child = idle.pop() ?? fork(PROGRAM, [END], { env, execArgv: [], silent: true, serialization: "advanced" })
  const kill = (): void => void child.kill("SIGKILL")
  signal.addEventListener("abort", kill)
  child.send(invocation)
  const [stdout, stderr] = await Promise.all([readOutput(child.stdout!), readOutput(child.stderr!)])
  signal.removeEventListener("abort", kill)
  if (stdout.code !== null && !child.killed) idle.push(child)
  return { code: stdout.code, stdout: stdout.text, stderr: stderr.text }
}
