import { type EvaError, Event, invalid, type Json, type Recording } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import { type Definitions, prepare } from "../world/Subject.ts"
import { prepareIsolation } from "./Isolation.ts"
import { isSameError, Replay, type Replayed } from "./Replay.ts"

type WithoutStubs<Options> = Options extends unknown ? Omit<Options, "models" | "tools"> : never

export type ReproduceOptions = WithoutStubs<Definitions> & {
  /** Fakes for `ctx.services`. With `dir`, they are laid over the project's. */
  readonly services?: object | undefined
  /**
   * The steps and tools whose recorded errors came from outside, so that their calls to the outside throw those. The
   * actor's own name stands for its code that is in no step.
   */
  readonly failsOutside?: ReadonlyArray<string> | undefined
}

/** What the code did, now that it no longer fails. */
export interface Reproduced {
  /** Set if it got past the failure and then needed something that is not on record. */
  readonly stoppedAt: string | undefined
  readonly published: Array<Event>
  /** For an actor that has one. */
  readonly state: Json | undefined
}

const hasEvents = Schema.is(
  Schema.Struct({ format: Schema.Literal(1), actor: Schema.String, events: Schema.NonEmptyArray(Event) }),
)

/** Isolation covers the whole process, so replays take turns. */
let latest: Promise<unknown> = Promise.resolve()

const replay = (
  given: unknown,
  { services, failsOutside = [], ...definitions }: ReproduceOptions,
): Promise<Replayed> => {
  const run = async (): Promise<Replayed> => {
    if (!hasEvents(given))
      throw invalid('This is not a recording. Make one with "eva repro", or with eva.recording(id).')
    if (!Array.isArray(failsOutside) || !failsOutside.every(Predicate.isString))
      throw invalid("failsOutside must be a list of names of steps and tools.")
    if ("models" in definitions || "tools" in definitions)
      throw invalid("reproduce takes no models or tools, since the recording stands in for those.")
    await prepareIsolation()
    // The rest was written by `eva.recording`, and the journal's entries are checked as they are stored.
    return new Replay(given as unknown as Recording, await prepare(definitions), services, failsOutside).run()
  }
  return (latest = latest.then(run, run))
}

/**
 * Runs a dead letter's event through today's code, with its state and its recorded steps, invocations and model replies,
 * and with no outside effect. It rejects with the error that the code fails with.
 */
export const reproduce = async (recording: object, options: ReproduceOptions): Promise<Reproduced> => {
  const { error, stoppedAt, published, state } = await replay(recording, options)
  if (!error) return { stoppedAt, published, state }
  // A test runner then points at the line that threw.
  throw error.cause === undefined ? error : Object.assign(error, { stack: error.cause })
}

/** Tries a recording until it finds the `failsOutside` under which the code fails as it did. `error` is how it fails. */
export const findOutsideFailures = async (
  recording: Recording,
  options: ReproduceOptions,
): Promise<{
  readonly failsOutside: Array<string>
  readonly isSame: boolean
  readonly error: EvaError | undefined
}> => {
  let first: Replayed | undefined
  for (const failsOutside: Array<string> = []; ;) {
    const { error, candidates } = await replay(recording, { ...options, failsOutside }).then(
      (each) => ((first ??= each), each),
    )
    if (error && isSameError(error, recording.error)) return { failsOutside, isSame: true, error }
    if (candidates[0] === undefined) return { failsOutside: [], isSame: false, error: first!.error }
    failsOutside.push(candidates[0])
  }
}
