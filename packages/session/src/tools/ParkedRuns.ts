import { SetMap } from "@evabus/core"
import type { Live } from "../run/Live.ts"

const MAX_RUNS = 1024
/** A run keeps its session's state in memory. */
const MAX_CHARACTERS = 16_000_000

export interface ParkedRun {
  readonly sessionId: string
  readonly callId: string
  readonly waitId: string | undefined
  /** Such a run leaves memory first, since losing it costs nobody a question. */
  readonly isRepeatable: boolean
  cancel(): void
  forget(): void
}

/** One agent's runs of tools that wait for workflows, as many as fit. They use one generation's code, and end with it. */
export class ParkedRuns {
  /** Oldest first, each with its size. */
  readonly #all = new Map<ParkedRun, number>()
  readonly #bySession = new SetMap<string, ParkedRun>()
  #characters = 0

  add(run: ParkedRun, characters: number): void {
    this.#all.set(run, characters)
    this.#bySession.add(run.sessionId, run)
    this.#characters += characters
    while (this.#all.size > MAX_RUNS || this.#characters > MAX_CHARACTERS) {
      const oldest = this.#all.keys().find(({ isRepeatable }) => isRepeatable) ?? this.#all.keys().next().value!
      this.#remove(oldest).forget()
    }
  }

  /** Removes and gives the run that made this call's latest wait, if that is here. */
  take(live: Live, callId: string): ParkedRun | undefined {
    this.sweep(live)
    const run = [...(this.#bySession.get(live.id) ?? [])].find((each) => each.callId === callId)
    return run && this.#remove(run)
  }

  /** Ends those of a session's runs that it no longer waits for. */
  sweep({ id, state }: Live): void {
    for (const run of this.#bySession.get(id) ?? []) {
      const call = state.turn?.calls.find(({ callId }) => callId === run.callId)
      if (!call || call.phase === "done") this.#remove(run).cancel()
      // Another node has had the session in the meantime.
      else if (call.parked?.id !== run.waitId) this.#remove(run).forget()
    }
  }

  clear(): void {
    for (const run of this.#all.keys()) this.#remove(run).forget()
  }

  #remove(run: ParkedRun): ParkedRun {
    this.#characters -= this.#all.get(run)!
    this.#all.delete(run)
    this.#bySession.remove(run.sessionId, run)
    return run
  }
}
