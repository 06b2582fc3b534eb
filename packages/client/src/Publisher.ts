import { EvaError, type Receipt } from "@evabus/core"
import { Backoff } from "./Backoff.ts"
import { type Connection, foreign, send } from "./Transport.ts"

const MAX_BATCH_PUBLISHES = 2000
/** At three bytes a character, still far below the smallest body limit. A larger publish travels alone. */
const MAX_BATCH_CHARACTERS = 1024 * 1024
/** The memory for publishes that wait to be sent, each counted as its JSON and {@link WAITING_BYTES}. */
const MAX_QUEUE_BYTES = 128 * 1024 * 1024
const WAITING_BYTES = 512

const queueFull = (): EvaError =>
  new EvaError({
    kind: "resource_exhausted",
    message: `The publishes that wait in this client have reached the limit of ${MAX_QUEUE_BYTES} bytes, so this one was not sent. Await some before you publish more.`,
  })

export type Receipts = Receipt | ReadonlyArray<Receipt>

interface Waiting {
  readonly json: string
  readonly resolve: (receipts: Receipts) => void
  readonly reject: (error: EvaError) => void
}

/** Gathers concurrent publishes into batches. Only one is ever in flight, which is what keeps them in order. */
export class Publisher {
  readonly #connection: Connection
  #queue: Array<Waiting> = []
  #queueBytes = 0
  #draining: Promise<void> | undefined

  constructor(connection: Connection) {
    this.#connection = connection
  }

  /** Publishes an event or an array of them, given as JSON with their IDs. */
  publish(json: string): Promise<Receipts> {
    if (this.#queueBytes >= MAX_QUEUE_BYTES) return Promise.reject(queueFull())
    this.#queueBytes += json.length + WAITING_BYTES
    return new Promise((resolve, reject) => {
      this.#queue.push({ json, resolve, reject })
      this.#draining ??= this.#drain()
    })
  }

  /** Resolves once every publish has its result. */
  async flush(): Promise<void> {
    await this.#draining
  }

  async #drain(): Promise<void> {
    // Lets the rest of this tick's publishes join the first.
    await Promise.resolve()
    while (this.#queue.length > 0) await this.#deliver(this.#take())
    this.#draining = undefined
  }

  #take(): Array<Waiting> {
    let characters = 0
    const end = this.#queue.findIndex(({ json }, index) => {
      characters += json.length
      return index > 0 && (index === MAX_BATCH_PUBLISHES || characters > MAX_BATCH_CHARACTERS)
    })
    return this.#dequeue(end === -1 ? this.#queue.length : end)
  }

  #dequeue(count: number): Array<Waiting> {
    const taken = this.#queue.splice(0, count)
    for (const { json } of taken) this.#queueBytes -= json.length + WAITING_BYTES
    return taken
  }

  async #deliver(batch: ReadonlyArray<Waiting>): Promise<void> {
    const backoff = new Backoff(this.#connection.retryMillis)
    let unsettled = batch
    try {
      for (;;) {
        const setbacks = await this.#attempt(unsettled)
        if (setbacks[0] === undefined) return
        unsettled = setbacks.map(({ waiting }) => waiting)
        await backoff.after(setbacks[0].error)
      }
    } catch (thrown) {
      const error = EvaError.from(thrown)
      // After an outage those behind fail too: they would overtake these, and each batch would wait as long again.
      const behind = error.retryable ? this.#dequeue(Infinity) : []
      for (const waiting of [...unsettled, ...behind]) waiting.reject(error)
    }
  }

  /** Sends `batch` and settles what it can. Gives those that are worth another try. */
  async #attempt(batch: ReadonlyArray<Waiting>): Promise<Array<{ waiting: Waiting; error: EvaError }>> {
    const body = `[${batch.map(({ json }) => json).join(",")}]`
    const results = await send(this.#connection, "POST /v1/events/batch", { body })
    if (results.length !== batch.length) throw foreign(this.#connection, JSON.stringify(results))
    const setbacks: Array<{ waiting: Waiting; error: EvaError }> = []
    results.forEach((result, index) => {
      const waiting = batch[index]!
      if (!("error" in result)) waiting.resolve(result)
      else if (result.error.retryable) setbacks.push({ waiting, error: new EvaError(result.error) })
      else waiting.reject(new EvaError(result.error))
    })
    return setbacks
  }
}
