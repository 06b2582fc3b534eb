import { startWorker, type WorkerProgram } from "@evabus/agent-runtime"
import { EvaError } from "@evabus/core"
import type { NetworkRules } from "@evabus/policy"
import { guardedFetch } from "@evabus/toolbox"
import { on } from "node:events"
import type { Worker } from "node:worker_threads"
import type { Backend } from "./Backend.ts"
import { EXIT_CODES } from "./Capture.ts"
import type { Settings } from "./Definition.ts"
import type { Answer, Jobs, Relay } from "./sandbox-worker.ts"

const MAX_IDLE_WORKERS = 4
const IDLE_MILLIS = 60_000

/** An installed just-bash has every command. The built-in copy lacks those that need native code or further files. */
const chooseProgram = async (): Promise<WorkerProgram> => {
  try {
    // The names are values, so that no bundler follows them. A bundle resolves at most the first.
    const [, worker] = ["just-bash", "#evabus/sandbox-worker"].map((name) => import.meta.resolve(name))
    return new URL(worker!)
  } catch {
    return (await import("./sandbox-worker.program.ts")).program
  }
}

type Output<Name extends keyof Jobs> = Awaited<ReturnType<Jobs[Name]>>

const answerRelay = async (network: NetworkRules, { request, port }: Relay, signal: AbortSignal): Promise<void> =>
  port.postMessage(
    await guardedFetch(network, request, { signal }).then(
      (value) => ({ value }),
      (error: unknown) => ({ error: EvaError.from(error).message }),
    ),
  )

/** Threads that each do one job at a time. A thread whose job passes a limit, or is cancelled, is ended. */
export class Workers {
  readonly #idle = new Map<Worker, NodeJS.Timeout>()
  readonly #settings: Settings
  #program: Promise<WorkerProgram> | undefined

  constructor(settings: Settings) {
    this.#settings = settings
  }

  async run<Name extends keyof Jobs>(
    name: Name,
    input: Parameters<Jobs[Name]>[0],
    timeoutMillis: number,
    cancel: AbortSignal,
  ): Promise<Output<Name>> {
    const worker = this.#take(await (this.#program ??= chooseProgram()))
    const done = new AbortController()
    const timer = setTimeout(() => done.abort(), timeoutMillis)
    const signal = AbortSignal.any([cancel, done.signal])
    let answer: Answer<Output<Name>> | undefined
    try {
      worker.postMessage([name, input])
      for await (const [message] of on(worker, "message", { signal, close: ["exit"] })) {
        if ("request" in message) void answerRelay(this.#settings.policy.network, message, signal)
        else if ((answer = message)) break
      }
    } catch (error) {
      await worker.terminate()
      cancel.throwIfAborted()
      if (signal.aborted) throw new EvaError({ kind: "timeout", message: `It took longer than ${timeoutMillis} ms.` })
      if (!(error instanceof Error && "code" in error && error.code === "ERR_WORKER_OUT_OF_MEMORY")) throw error
      throw new EvaError({ kind: "resource_exhausted", message: "It ran out of memory." })
    } finally {
      clearTimeout(timer)
      done.abort()
    }
    if (!answer) throw new Error("The sandbox's worker ended without an answer.")
    this.#rest(worker)
    if ("error" in answer) throw new Error(answer.error)
    return answer.value
  }

  async close(): Promise<void> {
    await Promise.all([...this.#idle.keys()].map((worker) => this.#wake(worker).terminate()))
  }

  #take(program: WorkerProgram): Worker {
    const [idle] = this.#idle.keys()
    if (idle) return this.#wake(idle)
    const resourceLimits = { maxOldGenerationSizeMb: this.#settings.limits.memoryBytes / 1024 / 1024 }
    const worker = startWorker(program, { env: {}, resourceLimits })
    // A job that is under way gets the error through its own listener.
    return worker.on("error", () => this.#wake(worker))
  }

  #wake(worker: Worker): Worker {
    clearTimeout(this.#idle.get(worker))
    this.#idle.delete(worker)
    return worker
  }

  #rest(worker: Worker): void {
    const retire = (): void => void this.#wake(worker).terminate()
    if (this.#idle.size < MAX_IDLE_WORKERS) this.#idle.set(worker, setTimeout(retire, IDLE_MILLIS))
    else retire()
  }
}

export const justBash = ({ policy: { network } }: Settings, workers: Workers): Backend => ({
  isolated: true,
  async run(command, signal) {
    const online = Boolean(network.allow?.length || network.allowPrivate?.length)
    try {
      return await workers.run("bash", { ...command, online }, command.timeoutMillis, signal)
    } catch (error) {
      const { kind, message } = EvaError.from(error)
      if (signal.aborted || (kind !== "timeout" && kind !== "resource_exhausted")) throw error
      const stopped = kind === "timeout" ? kind : "memory"
      return { exitCode: EXIT_CODES[stopped], stdout: "", stderr: message, stopped }
    }
  },
})
