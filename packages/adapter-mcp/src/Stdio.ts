import { makeLineCheck } from "@evabus/core"
import { type JSONRPCMessage, ReadBuffer, serializeMessage, type Transport } from "@modelcontextprotocol/client"
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process"
import { once } from "node:events"
import { setTimeout as sleep } from "node:timers/promises"

/** How long a server has to leave after its input ends, and again after each signal. */
const GRACE_MILLIS = 500
const POLL_MILLIS = 10
const KEPT_STDERR_CHARACTERS = 2000

export interface Command {
  readonly command: string
  readonly args?: ReadonlyArray<string> | undefined
  /** Beside `PATH` and `HOME`. */
  readonly env?: Readonly<Record<string, string>> | undefined
  readonly cwd?: string | undefined
}

/** Whether the group still had a process to signal. */
const signalGroup = (leader: number, signal: NodeJS.Signals | 0): boolean => {
  try {
    return process.kill(-leader, signal)
  } catch {
    return false
  }
}

/** The groups to end if this process exits without closing them. */
const groups = new Set<number>()
process.on("exit", () => groups.forEach((leader) => signalGroup(leader, "SIGKILL")))

/**
 * A server in a process group of its own. The SDK's transport ends only the process that it started, which under `npx`
 * or a script is not the server, and it passes on more of our environment.
 */
export class StdioTransport implements Transport {
  onclose: Transport["onclose"]
  onerror: Transport["onerror"]
  onmessage: Transport["onmessage"]
  /** The end of what it wrote to standard error. With `pid`, this also tells the SDK that the transport is stdio. */
  stderr = ""
  pid: number | undefined
  /** How it ended, if it did so by itself. */
  ending: string | undefined
  readonly #command: Command
  #child: ChildProcessWithoutNullStreams | undefined
  #closing: Promise<void> | undefined

  constructor(command: Command) {
    this.#command = command
  }

  get isOpen(): boolean {
    return !this.#closing
  }

  async start(): Promise<void> {
    const { command, args = [], env, cwd } = this.#command
    const { PATH, HOME } = process.env
    const child = (this.#child = spawn(command, args, { cwd, env: { PATH, HOME, ...env }, detached: true }))
    this.pid = child.pid
    if (this.pid) groups.add(this.pid)

    const buffer = new ReadBuffer()
    const check = makeLineCheck("A message")
    child.stdout.on("data", (chunk: Buffer) => {
      try {
        check(chunk.toString("latin1"))
        buffer.append(chunk)
      } catch {
        this.ending = "sent a message that is too large"
        child.stdout.destroy()
        return void this.close()
      }
      while (this.#deliver(buffer));
    })
    child.stderr.setEncoding("utf8").on("data", (text: string) => {
      this.stderr = (this.stderr + text).slice(-KEPT_STDERR_CHARACTERS)
    })
    child.stdin.on("error", () => void this.close())
    child.on("exit", (code, signal) => {
      if (this.isOpen || code) this.ending ??= `exited with ${signal ?? `code ${code}`}`
      void this.close()
    })
    await once(child, "spawn")
  }

  async send(message: JSONRPCMessage): Promise<void> {
    this.#child?.stdin.write(serializeMessage(message))
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#stop())
  }

  /** Whether there may be more. A line that is no message, such as a stray log, spoils only itself. */
  #deliver(buffer: ReadBuffer): boolean {
    try {
      const message = buffer.readMessage()
      if (!message) return false
      this.onmessage?.(message)
    } catch (cause) {
      this.onerror?.(new Error("The server wrote a line that is not a message.", { cause }))
    }
    return true
  }

  async #stop(): Promise<void> {
    const { pid } = this
    this.#child?.stdin.end()
    if (pid) {
      for (const signal of [0, "SIGTERM", "SIGKILL"] as const) {
        if (!signalGroup(pid, signal)) break
        for (let waited = 0; waited < GRACE_MILLIS && signalGroup(pid, 0); waited += POLL_MILLIS)
          await sleep(POLL_MILLIS)
      }
      groups.delete(pid)
    }
    // Its last words may still be in the pipes.
    await sleep(POLL_MILLIS)
    this.#child?.stdout.destroy()
    this.#child?.stderr.destroy()
    this.onclose?.()
  }
}
