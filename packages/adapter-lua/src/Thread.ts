import { startWorker } from "@evabus/agent-runtime"
import { decodeJson, EvaError, unavailable } from "@evabus/core"
import type { Worker } from "node:worker_threads"
import { program } from "./lua-worker.program.ts"
import type { Command, Reply, ReplyPort, Script } from "./Protocol.ts"

export const startScript = (script: Script, replyPort?: ReplyPort): Worker =>
  startWorker(program, {
    workerData: { ...script, replyPort },
    transferList: replyPort && [replyPort.port],
    env: {},
  })

export const overran = ({ file, limits }: Script): EvaError =>
  new EvaError({
    kind: "timeout",
    retryable: false,
    message: `${file}: It ran longer than its limit of ${limits.timeMillis} ms.`,
  })

interface Pending {
  readonly command: Command
  readonly resolve: (reply: Reply) => void
  readonly reject: (error: EvaError) => void
}

/** One script's worker, started on first use. A command that overruns ends it, and those behind go to a new one. */
export class Thread {
  readonly #script: Script
  readonly #pending: Array<Pending> = []
  #worker: Worker | undefined
  #isReady = false
  /** How many of the pending commands the worker has. */
  #posted = 0
  #watchdog: NodeJS.Timeout | undefined

  constructor(script: Script) {
    this.#script = script
  }

  send(command: Command): Promise<Reply> {
    return new Promise((resolve, reject) => {
      if (this.#pending.push({ command, resolve, reject }) === this.#posted + 1) queueMicrotask(() => this.#flush())
    })
  }

  /** Frees a run that waits, unless its worker has ended already. */
  drop(id: number): void {
    if (this.#worker) this.send({ do: "drop", id }).catch(() => {})
  }

  async close(): Promise<void> {
    const error = unavailable("The runtime is stopping.")
    for (const { reject } of this.#pending.splice(0)) reject(error)
    await this.#end()
  }

  #flush(): void {
    if (this.#pending.length === this.#posted) return
    const worker = (this.#worker ??= this.#start())
    if (!this.#isReady) return
    worker.postMessage(JSON.stringify(this.#pending.slice(this.#posted).map(({ command }) => command)))
    if (this.#posted === 0) this.#watch()
    this.#posted = this.#pending.length
  }

  #start(): Worker {
    const worker = startScript(this.#script)
    worker.on("message", (text: string) => {
      if (worker !== this.#worker) return
      if (!this.#isReady) {
        this.#isReady = true
        // From here on, the watchdog is what keeps the process alive for a reply.
        worker.unref()
        return this.#flush()
      }
      this.#posted--
      this.#pending.shift()!.resolve(decodeJson<Reply>(text))
      if (this.#posted > 0) this.#watchdog?.refresh()
      else clearTimeout(this.#watchdog)
    })
    worker.on("error", (error) => {
      const message = `${this.#script.file}: Lua stopped. ${EvaError.from(error).message}`
      if (worker === this.#worker) this.#blame(new EvaError({ kind: "internal", message, retryable: true }))
    })
    return worker
  }

  #watch(): void {
    this.#watchdog = setTimeout(() => {
      const [running] = this.#pending
      // If the main thread was the one that stalled, the reply is already waiting, and is read before an immediate
      // runs.
      setImmediate(() => {
        if (running === this.#pending[0]) this.#blame(overran(this.#script))
      })
    }, this.#script.limits.timeMillis)
  }

  #blame(error: EvaError): void {
    this.#pending.shift()?.reject(error)
    void this.#end()
    this.#flush()
  }

  async #end(): Promise<void> {
    const worker = this.#worker
    clearTimeout(this.#watchdog)
    this.#worker = undefined
    this.#isReady = false
    this.#posted = 0
    await worker?.terminate()
  }
}
