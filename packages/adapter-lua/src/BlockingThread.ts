import { decodeJson, unavailable } from "@evabus/core"
import { MessageChannel, receiveMessageOnPort, type Worker } from "node:worker_threads"
import type { Command, Reply, ReplyPort, Script } from "./Protocol.ts"
import { overran, startScript } from "./Thread.ts"

const START_TIMEOUT_MILLIS = 30_000

/**
 * A worker whose replies are waited for on the spot, since the runtime calls `key`, `priority` and `migrate` synchronously. It is
 * not the handlers' worker, where a command could lie behind a long event.
 */
export class BlockingThread {
  readonly #script: Script
  #line: (ReplyPort & { readonly worker: Worker }) | undefined

  constructor(script: Script) {
    this.#script = script
  }

  send(command: Command): Reply {
    const line = this.#line ?? this.#start()
    line.port.postMessage(JSON.stringify([command]))
    const reply = this.#receive(line, this.#script.limits.timeMillis)
    if (reply === undefined) throw overran(this.#script)
    return decodeJson<Reply>(reply)
  }

  async close(): Promise<void> {
    const worker = this.#line?.worker
    this.#line = undefined
    await worker?.terminate()
  }

  #start(): ReplyPort {
    const { port1, port2 } = new MessageChannel()
    const hasReply = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT))
    // A worker that fails sends no reply, which is how its failure is noticed.
    const worker = startScript(this.#script, { port: port2, hasReply }).on("error", () => {})
    worker.unref()
    const line = (this.#line = { worker, port: port1, hasReply })
    if (this.#receive(line, START_TIMEOUT_MILLIS) !== undefined) return line
    throw unavailable(`${this.#script.file}: Lua did not start.`)
  }

  /** Undefined if no reply came in time. The worker is then ended. */
  #receive({ port, hasReply }: ReplyPort, timeoutMillis: number): string | undefined {
    const deadline = performance.now() + timeoutMillis
    // The notice of the last reply can come late, and end this wait early.
    while (Atomics.exchange(hasReply, 0, 0) === 0) {
      if (Atomics.wait(hasReply, 0, 0, deadline - performance.now()) === "timed-out") return void this.close()
    }
    return receiveMessageOnPort(port)?.message
  }
}
