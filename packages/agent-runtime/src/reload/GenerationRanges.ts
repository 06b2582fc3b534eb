import { type EvaError, GenerationId } from "@evabus/core"
import { type Log, TICK, writing } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { generations } from "../Tables.ts"

const idOf = (number: number): GenerationId => GenerationId.make(`g${number}`)

/** Each generation's share of the log. The numbers are the store's, whichever node has begun one. */
export class GenerationRanges {
  readonly #log: Log
  /** Each has the events past `after`, up to the next one's. */
  readonly #all: Array<readonly [after: number, id: GenerationId]> = []
  #latest = 0

  constructor(log: Log, { fork }: Executor["Service"]) {
    this.#log = log
    log.peers.hear(TICK, () => fork(this.load))
  }

  get latest(): GenerationId {
    return idOf(this.#latest)
  }

  /** Takes in those that are stored, and newer than any that it knows. */
  readonly load: Effect.Effect<void, EvaError> = Effect.gen({ self: this }, function* () {
    const sql = "SELECT seq, number FROM generations WHERE number > ? ORDER BY number"
    for (const [after, number] of yield* this.#log.database.rows<[number, number]>(sql, [this.#latest]))
      if (number > this.#latest) this.#add(after, number)
  })

  /** Begins the next, in this instant. */
  begin(): void {
    const after = this.#add(this.#log.writer.head, this.#latest + 1)
    this.#log.writer.record(writing(generations.put([after], [this.#latest])))
  }

  of(seq: number): GenerationId | undefined {
    let [low, high] = [0, this.#all.length]
    while (low < high) {
      const middle = (low + high) >>> 1
      if (this.#all[middle]![0] < seq) low = middle + 1
      else high = middle
    }
    return this.#all[low - 1]?.[1]
  }

  /** A node that lags may name a place before the last one's start. This gives the place that counts. */
  #add(head: number, number: number): number {
    const after = Math.max(head, this.#all.at(-1)?.[0] ?? 0)
    this.#all.push([after, idOf((this.#latest = number))])
    return after
  }
}
