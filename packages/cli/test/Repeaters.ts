// Most of a command's time in a test is Node's start, so one process runs many of them, one after another.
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

export interface Command {
  /** What it has printed so far. */
  readonly output: { readonly stdout: string; readonly stderr: string }
  readonly ended: Promise<Outcome>
}

type Name = "stdout" | "stderr"

const PROGRAM = bundled(new URL("repeater.ts", import.meta.url))
const END = randomUUID()
const ENDING = new RegExp(`${END}(\\d+)\\n`, "u")

/** Collects what one command prints to a stream, and gives its exit code, or `null` if the process ends first. */
const collect = (stream: Readable, output: Record<Name, string>, name: Name): Promise<number | null> =>
  new Promise((resolve) => {
    let tail = ""
    const finish = (code: number | null): void => {
      stream.off("data", append).off("close", abandon)
      resolve(code)
    }
    const abandon = (): void => finish(null)
    const append = (chunk: string): void => {
      output[name] += chunk
      tail = tail.slice(-2 * END.length) + chunk
      const ending = ENDING.exec(tail)
      if (!ending) return
      output[name] = output[name].slice(0, ending.index - tail.length)
      finish(Number(ending[1]))
    }
    stream.setEncoding("utf8").on("data", append).on("close", abandon)
  })

/** Processes that each run one command at a time. They end with this one. */
export class Repeaters {
  readonly #idle = new Set<ChildProcess>()
  readonly #env: NodeJS.ProcessEnv

  constructor(env: NodeJS.ProcessEnv) {
    this.#env = env
  }

  /** `stop` ends the command: a daemon in good order, and any other along with its process. */
  start(invocation: Invocation): Command & { readonly stop: () => void } {
    const [child = this.#fork()] = this.#idle
    this.#idle.delete(child)
    child.send(invocation)
    const output = { stdout: "", stderr: "" }
    let hasEnded = false
    const ended = Promise.all([
      collect(child.stdout!, output, "stdout"),
      collect(child.stderr!, output, "stderr"),
    ]).then(([code]) => {
      hasEnded = true
      if (code !== null) this.#idle.add(child)
      return { code, ...output }
    })
    const stop = (): void => {
      // The process may have just exited, which `ended` then shows.
      if (!hasEnded) child.send("stop", () => {})
    }
    return { output, ended, stop }
  }

  #fork(): ChildProcess {
    const child = fork(PROGRAM, [END], { env: this.#env, execArgv: [], silent: true, serialization: "advanced" })
    return child.once("exit", () => this.#idle.delete(child))
  }
}
