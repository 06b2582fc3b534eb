import { decodeJson, EvaError, quote, storedError } from "@evabus/core"
import { outcomeUnknown } from "../journal/CutOff.ts"
import { Journal } from "../journal/Journal.ts"
import { Steps } from "../journal/Steps.ts"
import { settled } from "../run/UserCode.ts"
import { UNDO_SCOPE } from "./RunJournal.ts"
import type { RunView, Undo } from "./Views.ts"

/** How long undoing waits for a replay to reach the next step that is on record with an `undo`. */
const REPLAY_MILLIS = 2000
const MAX_SHOWN_CHARACTERS = 48

/** The `undo` functions of one attempt. The journal has their order, and only a replay of the code has the functions. */
export class Undos {
  readonly #run: RunView
  readonly #quiet: () => Promise<unknown>
  readonly #all: Array<Undo> = []
  readonly #running = new Set<Promise<unknown>>()
  readonly #replays: Array<() => void> = []
  /** By number, the names of the recorded steps that this attempt's code has not come to. */
  readonly #unclaimed = new Map<number, string>()
  #count = 0
  #onClaimed: (() => void) | undefined

  /** `quiet` waits until the run's code has got as far as it can. */
  constructor(run: RunView, quiet: () => Promise<unknown>) {
    this.#quiet = quiet
    this.#run = run
    for (const rows of run.journal.scopes.values()) {
      for (const [name, { entry }] of rows.byName) {
        if (entry._tag !== "Step" || entry.undo === undefined) continue
        this.#unclaimed.set(entry.undo, name)
        this.#count = Math.max(this.#count, entry.undo)
      }
    }
  }

  get isEmpty(): boolean {
    return this.#all.length === 0 && this.#count === 0
  }

  add(undo: Undo, step: Promise<unknown>): void {
    const { scope, name } = undo
    scope.markUndoable()
    this.#all.push(undo)
    const ended = step
      .catch(() => {})
      .then(() => {
        const { entry, result } = scope.journal.rows.byName.get(name) ?? {}
        if (entry?._tag === "Step" && entry.undo !== undefined) this.#unclaimed.delete(entry.undo)
        else if (entry?._tag === "Step" && entry.state === "done" && !this.#run.delivery.ended)
          scope.journal.write(scope.journal.rows.put(name, { ...entry, undo: ++this.#count }, result))
        this.#running.delete(ended)
        this.#onClaimed?.()
      })
    this.#running.add(ended)
  }

  beforeUndoing(replay: () => void): void {
    this.#replays.push(replay)
    this.#onClaimed?.()
  }

  /** Undoes the finished steps, latest first, and gives their numbers. It throws if one fails or needs a person. */
  async undoAll(): Promise<Set<number>> {
    const run = this.#run
    const { executor, journals, generation } = run.workflow
    await this.#collect()
    const done = this.#all.flatMap((undo) => {
      const { rows } = undo.scope.journal
      const { entry, result = null } = rows.byName.get(undo.name) ?? {}
      if (entry?._tag !== "Step") return []
      if (entry.state === "started") run.abandon(outcomeUnknown([undo.name]), [rows.remove(undo.name)], true)
      return entry.undo === undefined ? [] : [{ ...undo, number: entry.undo, result }]
    })
    run.stopIfAbandoned()
    if (this.#unclaimed.size > 0)
      run.log.warn(
        `The code no longer comes to the step ${[...this.#unclaimed.values()].map(quote).join(", ")}, so that is not undone.`,
      )

    const rows = run.journal.rowsOf(UNDO_SCOPE)
    const journal = new Journal(
      executor,
      journals,
      { ...rows.run, mayHaveRun: false, time: 0, rows, family: run.family },
      run,
    )
    const steps = new Steps(journal, generation.program.maxPayloadBytes, (name) => name)
    for (const { scope, name, idempotent, code, number, result } of done.sort((a, b) => b.number - a.number)) {
      const idempotencyKey = scope.operation(name, run.journal.timesUndone(scope.journal.rows, name), "undo")
      const step = { idempotencyKey, signal: run.signal }
      const undo = async (): Promise<void> => {
        await settled(executor, code(result === null ? undefined : decodeJson(result), step), () => step.signal)
      }
      await steps
        .run(`undo ${name.slice(0, MAX_SHOWN_CHARACTERS).toWellFormed()} (${number})`, undo, { idempotent })
        .catch((thrown: unknown) => {
          const error = storedError(thrown, executor.redact)
          throw new EvaError({ ...error, message: `The undo of ${quote(name)} failed. ${error.message}` })
        })
    }
    return new Set(done.map(({ number }) => number))
  }

  /** Waits until the steps with an `undo` have ended, and the code has come to all of those that are on record. */
  async #collect(): Promise<void> {
    const { executor } = this.#run.workflow
    for (let isStuck = false; ;) {
      for (const replay of this.#replays.splice(0)) replay()
      await Promise.all([...this.#running, this.#quiet()])
      if (this.#replays.length > 0 || this.#running.size > 0) continue
      if (this.#unclaimed.size === 0 || isStuck) return
      const { promise, resolve } = Promise.withResolvers<boolean>()
      const cancel = executor.after(REPLAY_MILLIS, () => resolve(true))
      this.#onClaimed = () => resolve(false)
      isStuck = await promise
      cancel()
    }
  }
}
