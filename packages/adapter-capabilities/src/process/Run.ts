import { notRun } from "@evabus/agent-runtime"
import { EvaError, type Redact } from "@evabus/core"
import { spawn } from "node:child_process"
import { once } from "node:events"

const SHOWN_STDERR_CHARACTERS = 2000
/** More is kept than shown, so that a secret is redacted before a cut can halve it. */
const KEPT_STDERR_CHARACTERS = 16_384

export interface Run {
  readonly command: string
  readonly args: ReadonlyArray<string>
  readonly cwd: string
  readonly env: NodeJS.ProcessEnv
  readonly stdin: string
  readonly maxOutputBytes: number
  readonly signal: AbortSignal
  readonly redact: Redact
}

export const providerFault = (message: string): EvaError => new EvaError({ kind: "internal", message, retryable: true })

/** Ends a process group if this process dies, even by kill -9, which closes the watcher's input. Gives what calls that off. */
const watchGroup = (pid: number): (() => void) => {
  const script = 'read -r _ || kill -s KILL -- "-$0"'
  const watcher = spawn("/bin/sh", ["-c", script, String(pid)], { stdio: ["pipe", "ignore", "ignore"], detached: true })
  // Without a shell, the program runs unwatched.
  watcher.on("error", () => {})
  return () => void watcher.stdin?.on("error", () => {}).end("\n")
}

/** Runs a program in a process group of its own, which ends with it, and gives its standard output. */
export const run = async ({ command, args, cwd, env, stdin, maxOutputBytes, signal, redact }: Run): Promise<string> => {
  signal.throwIfAborted()
  const child = spawn(command, args, { cwd, env, detached: true })
  const { pid } = child
  if (pid === undefined) {
    const [error] = await once(child, "error")
    throw notRun(`${command} could not be started (${EvaError.from(error).message}). Check it, and its cwd.`)
  }
  const endGroup = (): void => {
    try {
      process.kill(-pid, "SIGKILL")
    } catch {
      // Nothing was left of it.
    }
  }
  const stop = (): void => {
    endGroup()
    for (const pipe of child.stdio) pipe?.destroy()
  }

  const chunks: Array<Buffer> = []
  let bytes = 0
  let stderr = ""
  child.stdout.on("data", (chunk: Buffer) => ((bytes += chunk.length) > maxOutputBytes ? stop() : chunks.push(chunk)))
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    stderr = (stderr + text).slice(-KEPT_STDERR_CHARACTERS)
  })
  // A program need not read its input.
  child.stdin.on("error", () => {}).end(stdin)
  // What it left running would hold the pipes open.
  child.once("exit", endGroup).once("exit", watchGroup(pid))
  signal.addEventListener("abort", stop)
  await once(child, "close").finally(() => signal.removeEventListener("abort", stop))

  if (bytes > maxOutputBytes) throw providerFault(`Its output is larger than the limit of ${maxOutputBytes} bytes.`)
  if (child.exitCode === 0) return new TextDecoder().decode(Buffer.concat(chunks))
  const ending = child.signalCode ?? `code ${child.exitCode}`
  const message =
    `${command} exited with ${ending}. ${redact(stderr).slice(-SHOWN_STDERR_CHARACTERS).toWellFormed()}`.trim()
  throw new EvaError({ ...providerFault(message).toJSON(), providerCode: String(child.signalCode ?? child.exitCode) })
}
