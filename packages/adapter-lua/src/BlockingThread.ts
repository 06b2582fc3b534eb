import { decodeJson, EvaError } from "@evabus/core"
import { MessageChannel, receiveMessageOnPort, type Worker } from "node:worker_threads"
import type { Bell, Order, Reply, Script } from "./Protocol.ts"
import { overran, startWorker } from "./Thread.ts"

const START_TIMEOUT_MILLIS = 30_000

/**
 * A worker whose replies are waited for on the spot, since the runtime calls `key` and `migrate` synchronously. It is
 * not the handlers' worker, where an order could lie behind a long event.
 */
export class BlockingThread {
  readonly #script: Script
  #line: (Bell & { readonly worker: Worker }) | undefined

  constructor(script: Script) {
    this.#script = script
  }

  send(order: Order): Reply {
    const line = this.#line ?? this.#start()
    line.port.postMessage(JSON.stringify([order]))
    const reply = this.#receive(line, this.#script.limits.timeMillis)
    if (reply === undefined) throw overran(this.#script)
    return decodeJson<Reply>(reply)
  }

  async close(): Promise<void> {
    const worker = this.#line?.worker
    this.#line = undefined
    await worker?.terminate()
  }

  #start(): Bell {
    const { port1, port2 } = new MessageChannel()
    const rung = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT))
    // One that fails sends no reply, which is how its failure is noticed.
    const worker = startWorker(this.#script, { port: port2, rung }).on("error", () => {})
    worker.unref()
    const line = (this.#line = { worker, port: port1, rung })
    if (this.#receive(line, START_TIMEOUT_MILLIS) !== undefined) return line
    throw new EvaError({ kind: "unavailable", message: `${this.#script.file}: Lua did not start.` })
  }

  /** Undefined if none came in time. The worker is then ended. */
  #receive({ port, rung }: Bell, timeoutMillis: number): string | undefined {
    const deadline = performance.now() + timeoutMillis
    // The notice of the last reply can come late, and end this wait early.
    while (Atomics.exchange(rung, 0, 0) === 0) {
      if (Atomics.wait(rung, 0, 0, deadline - performance.now()) === "timed-out") return void this.close()
    }
    return receiveMessageOnPort(port)?.message
  }
}
