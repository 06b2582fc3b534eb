import {
  decodeJson,
  encodeJson,
  type ErrorJson,
  EvaError,
  expectKeys,
  invalid,
  parseKey,
  publicError,
  quote,
} from "@evabus/core"
import type { Draft } from "@evabus/eventbus"
import type { Awaitable, StepContext, StepOptions } from "../define/Actor.ts"
import { settled } from "../run/UserCode.ts"
import { outcomeUnknown } from "./CutOff.ts"
import { type Ending, PLAIN_NAMES } from "./Entry.ts"
import { endedError, type Journal } from "./Journal.ts"
import type { RunningStep } from "./Journals.ts"
import { LazyStepContext } from "./StepContext.ts"

/** The steps that have one label. */
interface Series {
  underWay: number
  /**
   * Those that threw, and are not on record. The next of the series records them with its start. Otherwise a retry
   * could take another path through the series, and run again what has run already.
   */
  readonly failures: Array<Failure>
}

type Failure = readonly [name: string, error: unknown, ended: Ending, within: string | undefined]

type Interruptible = RunningStep["call"]

/** One call of `ctx.step`. */
interface Call extends Interruptible {
  readonly name: string
  readonly code: (step: StepContext) => Awaitable<unknown>
  readonly idempotent: boolean
  /** The `order` of the last ending that the handler had been told of. */
  readonly after: number
  readonly within: string | undefined
  /** The failures of its series that the handler has gone on from. */
  readonly passed: ReadonlyArray<Failure>
}

/** How a step's error is stored, where every failure goes on record. */
export interface FailureCodec {
  encode(this: void, thrown: unknown): string
  decode(this: void, text: string): unknown
}

/** The steps of one attempt. */
export class Steps {
  /** Events to commit with the start of the next step that runs, and so before its code does. */
  readonly withNextStart: Array<Draft> = []
  readonly #journal: Journal
  readonly #maxResultBytes: number
  readonly #idempotencyKey: (name: string) => string
  readonly #failures: FailureCodec | undefined
  /** Gives the ending that a step must have, if it has run before and was undone. */
  readonly #placeOf: ((name: string) => Ending | undefined) | undefined
  readonly #series = new Map<string, Series>()
  /** Those that have not yet settled. */
  readonly #underWay = new Set<Call>()

  constructor(
    journal: Journal,
    maxResultBytes: number,
    idempotencyKey: (name: string) => string,
    failures?: FailureCodec,
    placeOf?: (name: string) => Ending | undefined,
  ) {
    this.#placeOf = placeOf
    this.#failures = failures
    this.#journal = journal
    this.#maxResultBytes = maxResultBytes
    this.#idempotencyKey = idempotencyKey
  }

  /** `admit` is told the entry's name before anything happens, and may throw to refuse the call. */
  async run(
    given: string,
    code: Call["code"],
    options: StepOptions & Partial<Pick<Call, "signal">> = {},
    admit?: (name: string) => void,
    wasAborted?: Call["wasAborted"],
  ): Promise<unknown> {
    if (typeof given !== "string" || typeof code !== "function") throw invalid("A step takes a name and a function.")
    expectKeys("A step", options, ["idempotent", "signal"])
    const journal = this.#journal
    const [own, within] = [parseKey(given), journal.enclosingStep()]
    // An inner step's turn among other steps of its name depends on timing, so it is named after its outer step.
    const label = within === undefined || journal.rows.byName.has(PLAIN_NAMES) ? own : `${within} > ${own}`
    const series = this.#series.get(label) ?? { underWay: 0, failures: [] }
    this.#series.set(label, series)
    const caller = journal.trace(label, series.underWay > 0)
    const { signal } = options
    const passed: Array<Failure> = []
    const idempotent = options.idempotent === true
    const call = { name: label, code, signal, wasAborted, after: journal.told, idempotent, within, passed }

    // It counts as under way while it waits for its name.
    this.#underWay.add(call)
    series.underWay++
    try {
      if (journal.loading) await journal.loading
      const found = journal.nameFor(label, "Step", caller)
      call.name = typeof found === "string" ? found : await found
      admit?.(call.name)
    } catch (error) {
      this.#underWay.delete(call)
      series.underWay--
      throw error
    }
    const { name } = call
    passed.push(...series.failures.splice(0))
    try {
      await journal.keeping(this.#placeOf?.(name), this.#resolve(call))
    } catch (error) {
      const ended = journal.nextEnding()
      series.failures.push(...passed)
      await journal.turn(ended)
      // Only now can the handler go on from it. A parallel branch that went on earlier must not make it final.
      series.failures.push([name, error, ended, within])
      throw error
    } finally {
      this.#underWay.delete(call)
      series.underWay--
    }
    const { state, ended } = journal.recorded(name, "Step")!
    const { result } = journal.rows.byName.get(name)!
    await journal.turn(ended!)
    if (journal.hasRefused) throw endedError()
    if (state === "failed")
      throw this.#failures ? this.#failures.decode(result!) : new EvaError(decodeJson<ErrorJson>(result!))
    return result === null ? undefined : decodeJson(result)
  }

  /** The steps that threw and are not on record, with what they threw. */
  get unrecordedFailures(): Array<Failure> {
    return [...this.#series.values()].flatMap(({ failures }) => failures)
  }

  /** Whether each step under way waits for one of `calls`, and may be cut off and run again. */
  canBeCutOff(calls: Iterable<Pick<Call, "within">>): boolean {
    const waiting = new Set(Array.from(calls, ({ within }) => within))
    for (const name of waiting) if (name !== undefined) waiting.add(this.#journal.rows.byName.get(name)?.entry.within)
    return this.#underWay.values().every(({ name, idempotent }) => idempotent && waiting.has(name))
  }

  /** Returns once the step's end is in the journal. */
  async #resolve(call: Call): Promise<void> {
    const journal = this.#journal
    const { rows, attempt } = journal
    const { name, idempotent } = call
    const earlier = rows.running.get(name)
    // However that run ends, its row then says what to do.
    if (earlier && !(idempotent && earlier.attempt.isAborted)) await Promise.allSettled([earlier.ended])

    const recorded = journal.recorded(name, "Step")
    if (recorded?.ended) return
    // The step may have lost a race. The recorded ends are told first, so that the winner can interrupt it again.
    if (recorded && call.signal && !this.#placeOf?.(name)) await journal.turn({ order: rows.lastOrder + 0.5, time: 0 })
    if (attempt.ended || call.signal?.aborted) throw endedError()
    if (recorded && !idempotent) {
      // Undoing goes on, and the dead letter that follows names the step.
      if (attempt.isUndoing) throw endedError()
      return this.#giveUp()
    }

    const running = { ended: this.#execute(call, recorded !== undefined), attempt, call }
    rows.running.set(name, running)
    journal.store.track(rows)
    try {
      await running.ended
    } finally {
      if (rows.running.get(name) === running) rows.running.delete(name)
      journal.store.track(rows)
    }
  }

  async #execute(call: Call, startedBefore: boolean): Promise<void> {
    const { name, code, passed, within, signal } = call
    const journal = this.#journal
    const { rows, attempt, executor } = journal
    const ending = (): Ending => this.#placeOf?.(name) ?? journal.nextEnding()
    const isSuperseded = (): boolean => rows.running.get(name)?.attempt !== attempt
    const strikeOut = (): void =>
      journal.write([name, ...passed.map(([each]) => each)].map((each) => rows.remove(each)))

    await journal.store.log.submit((commit) => {
      commit.publish(this.withNextStart.splice(0))
      const [idempotent, after] = [call.idempotent || undefined, signal && call.after]
      commit.write(rows.put(name, { _tag: "Step", state: "started", within, idempotent, after }))
      for (const [each, error, ended, parent] of passed) {
        const shown = JSON.stringify(publicError(error, executor.redact))
        commit.write(rows.put(each, { _tag: "Step", state: "failed", ended, within: parent }, shown))
      }
    })
    if (attempt.ended || signal?.aborted) {
      if (!startedBefore && !isSuperseded()) strikeOut()
      throw endedError()
    }

    const stopSignal = (): AbortSignal => attempt.signal
    const context = new LazyStepContext(() => this.#idempotencyKey(name), stopSignal)
    let value: unknown
    try {
      value = await journal.inStep(name, () => settled(executor, code(context), stopSignal))
    } catch (error) {
      // A step that was aborted may have had its effect all the same, so it stays on record as started.
      if (attempt.isAborted || signal?.aborted || (!call.idempotent && call.wasAborted?.())) throw error
      // No code hears of a failure that comes after its attempt, so the next attempt tries the step again.
      if (this.#failures && !attempt.ended && !attempt.isUndoing) {
        const failed = { _tag: "Step", state: "failed", within, ended: ending() } as const
        return journal.write(rows.put(name, failed, this.#failures.encode(error)))
      }
      strikeOut()
      throw error
    }
    // A later attempt has run it again, and that run's result is the one that counts.
    if (isSuperseded()) throw endedError()
    let result: string | null
    try {
      result =
        value === undefined ? null : encodeJson(`Step ${quote(name)} ran, but its result`, value, this.#maxResultBytes)
    } catch (error) {
      ;(rows.refused ??= new Set()).add(name)
      return journal.refuse(EvaError.from(error))
    }
    // Not awaited: it shares a commit with the next step's start or with the outcome.
    journal.write(rows.put(name, { _tag: "Step", state: "done", within, ended: ending() }, result))
  }

  /** Makes the event a dead letter. The steps that were cut off are struck out, so that a retry runs them. */
  #giveUp(): never {
    const { rows } = this.#journal
    const names = Array.from(rows.byName)
      .filter(([name, { entry }]) => entry._tag === "Step" && !entry.ended && !rows.running.has(name))
      .map(([name]) => name)
    const error = outcomeUnknown(names)
    return this.#journal.refuse(
      error,
      names.map((name) => rows.remove(name)),
    )
  }
}
