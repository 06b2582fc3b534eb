import { type Actor, expectFunction, type RequirementsOf } from "@evabus/agent-runtime"
import {
  type DeadLetter,
  didYouMean,
  EvaError,
  invalid,
  isReserved,
  type Json,
  keyOfInstance,
  overlaps,
  parseCount,
  type PublishInput,
  quote,
  tenantOfInstance,
} from "@evabus/core"
import type { Provided } from "@evabus/runtime/ports"
import * as Arbitrary from "effect/Arbitrary"
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import { AssertionError } from "node:assert"
import { arbitraryEvent } from "./Arbitraries.ts"
import { makeHandle, type TestRuntime } from "./Handle.ts"
import { awaited } from "./Simulate.ts"
import { type Definitions, prepare, type Subject } from "./world/Subject.ts"
import { type Tools, World } from "./world/World.ts"

export interface ActorCheck<State, S> {
  /** How many lists of events to try. Defaults to 100. */
  readonly runs?: number | undefined
  readonly seed?: number | undefined
  /** In place of events that are made from the actor's `on`. */
  readonly events?: Arbitrary.Arbitrary<PublishInput> | undefined
  readonly services?: ((tools: Tools) => S) | undefined
  /** Whether a dead letter is the actor's way to refuse an event. By default none is. */
  tolerate?(this: void, letter: DeadLetter): boolean
  /** Throws, or gives false, for a state that must never be. Every instance is checked after every event. */
  invariant?(
    this: void,
    state: State,
    around: { readonly key: string; readonly eva: TestRuntime; readonly services: NoInfer<S> },
  ): unknown
}

const MAX_EVENTS_PER_RUN = 12
const TIMERS_HORIZON_MILLIS = 30 * 86_400_000

const eventsFor = ({ setup: { program } }: Subject, name: string): Arbitrary.Arbitrary<PublishInput> => {
  const interests = program.interests.get(name)
  if (!interests) throw invalid(`There is no actor ${quote(name)}.${didYouMean(name, program.interests.keys())}`)
  const heard = interests.map(({ pattern }) => pattern).filter((pattern) => !isReserved(pattern))
  const sources = heard.flatMap((pattern) => {
    const typed = program.topics.filter((topic) => overlaps(topic.pattern, pattern))
    return (typed.length > 0 ? typed : [pattern]).map((on) => arbitraryEvent<unknown>(on))
  })
  if (sources.length === 0) throw invalid(`${name} hears no topic that a test may publish to. Give events.`)
  const index = Arbitrary.schema(Schema.Int.check(Schema.isBetween({ minimum: 0, maximum: sources.length - 1 })))
  return Arbitrary.flatMap(index, (chosen) => sources[chosen]!)
}

/**
 * Feeds an actor lists of generated events. A dead letter fails the check, and so does whatever leads to one: a throw,
 * an event outside `emits`, a payload against its schema. It rejects with the shortest list that it can find.
 * Give the actor itself, or its name among the definitions in `options`.
 */
export const checkActor = async <State = Json, S extends object = object, R = never>(
  actor: Actor<State, R> | string,
  ...given: [RequirementsOf<{ actor: Actor<State, R> }>] extends [never]
    ? [options?: Definitions & ActorCheck<State, S>]
    : [options: Definitions & ActorCheck<State, S> & Provided<{ actor: Actor<State, R> }>]
): Promise<void> => {
  const options: Definitions & ActorCheck<State, S> = given[0] ?? {}
  const { runs = 100, seed = 1, events, services, tolerate, invariant, ...definitions } = options
  parseCount("runs", runs)
  for (const [option, value] of Object.entries({ services, tolerate, invariant })) expectFunction(option, value)
  const name = typeof actor === "string" ? actor : "actor"
  const others = "actors" in definitions ? definitions.actors : undefined
  // `setUp` refuses actors beside a dir.
  await using subject = await prepare(
    typeof actor === "string" ? definitions : ({ ...definitions, actors: { ...others, actor } } as Definitions),
  )

  const play = async (list: ReadonlyArray<PublishInput>): Promise<boolean> => {
    const world = new World(subject, { seed, services })
    try {
      const eva = await makeHandle(world)
      const inspect = async (horizonMillis: number): Promise<void> => {
        await world.finish(horizonMillis)
        const letter = (await eva.dead(name)).find((each) => !tolerate?.(each))
        if (letter) throw new Error(`${letter.event.topic} became a dead letter: ${letter.error.message}`)
        for (const instance of world.evidence.keys.get(name) ?? []) {
          const [key, tenant] = [keyOfInstance(instance), tenantOfInstance(instance)]
          // The actor's own handler is what wrote it.
          const state = (await eva.state(name, key, { tenant })) as State
          if ((await awaited(invariant?.(state, { key, eva, services: world.fakes }))) === false)
            throw new Error(`The invariant is false for key ${quote(key)}, whose state is ${JSON.stringify(state)}.`)
        }
      }
      for (const event of list) await eva.publish(event).then(() => inspect(0))
      await inspect(TIMERS_HORIZON_MILLIS)
      return true
    } finally {
      await world.close()
    }
  }

  const lists = Arbitrary.array(events ?? eventsFor(subject, name), { minLength: 1, maxLength: MAX_EVENTS_PER_RUN })
  const property = (list: ReadonlyArray<PublishInput>): Effect.Effect<boolean, EvaError> =>
    Effect.tryPromise({ try: () => play(list), catch: EvaError.from })
  const result = await Effect.runPromise(
    Arbitrary.checkEffect(lists, property, { runs, seed, size: MAX_EVENTS_PER_RUN }),
  )
  if (result._tag === "Passed") return
  if (result._tag !== "Falsified")
    throw invalid(
      `Events for ${name} cannot be made from its schemas. Give events. ${Arbitrary.formatCheckFailure(result)}`,
    )
  const reason = result.failure._tag === "PropertyError" ? result.failure.error.message : ""
  const shown = result.shrunkInput.map((event) => `  ${JSON.stringify(event)}`).join("\n")
  throw new AssertionError({ message: `${reason}\n\nIt takes these events (seed ${seed}):\n${shown}` })
}
