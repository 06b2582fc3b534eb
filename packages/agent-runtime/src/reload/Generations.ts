import type { EvaError, GenerationId } from "@evabus/core"
import { EventLog, retryStorage } from "@evabus/eventbus"
import { Executor, type Plan, Scheduler, type SchedulerServices } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Scope from "effect/Scope"
import type { Generation, OpenRoutes } from "../define/ActorDefinition.ts"
import { GenerationRanges } from "./GenerationRanges.ts"

/** A program whose actors are open. */
interface Candidate {
  readonly generation: Generation["Service"]
  readonly plan: Plan
  /** Lets its actors publish. */
  readonly announce: Effect.Effect<unknown>
}

/** A generation that has just taken over. */
export interface Promotion {
  readonly generationId: GenerationId
  /** Waits until nothing runs on the one before it. */
  readonly relieved: Effect.Effect<unknown>
}

/** The programs that run on one scheduler, one after another. */
export class Generations extends Context.Service<
  Generations,
  Pick<Generation["Service"], "share" | "stamp"> & {
    readonly served: OpenRoutes["Service"]["served"]
    /** Absent until the first program is open. */
    current(this: void): Generation["Service"] | undefined
    /** Names the scope whose closing drains every generation's work. By default it is the first program's. */
    drainWith(scope: Scope.Scope): void
    /** Starts the first program at once. A later one waits for `promote`. */
    propose(candidate: Candidate): Effect.Effect<void, EvaError, Scope.Scope>
    /**
     * Gives all new work to the program that was proposed last, and calls `atSwitch` in that instant. It `begins` a
     * generation, or `joins` the one that another node has begun.
     */
    promote(role: "begins" | "joins", atSwitch: () => void): Effect.Effect<Promotion, EvaError>
  }
>()("evabus/Generations") {}

export const makeGenerations: Effect.Effect<Generations["Service"], never, SchedulerServices> = Effect.gen(
  function* () {
    const [scheduler, log] = [yield* Scheduler, yield* EventLog]
    const ranges = new GenerationRanges(log, yield* Executor)
    const shared = new Map<string, { readonly value: unknown; users: number }>()
    let current: Generation["Service"] | undefined
    let waiting: Candidate | undefined
    let drainScope: Scope.Scope | undefined

    return {
      served: {},
      current: () => current,
      drainWith: (scope) => void (drainScope = scope),
      share: <A>(key: string, make: () => A, release?: (value: A) => void) =>
        Effect.acquireRelease(
          Effect.sync(() => {
            const held = shared.get(key) ?? { value: make(), users: 0 }
            shared.set(key, held)
            held.users++
            // A key is used by one piece of code, which gives it one type.
            return held.value as A
          }),
          (value) =>
            Effect.sync(() => {
              if (--shared.get(key)!.users > 0) return
              shared.delete(key)
              release?.(value)
            }),
        ),
      stamp(event) {
        const generationId = ranges.of(event.seq)
        // Set in place: this runs for every event, and each is a copy already.
        const stamped: { seq: number; generationId?: GenerationId } = event
        if (generationId) stamped.generationId = generationId
        return event
      },
      propose: Effect.fnUntraced(function* (candidate) {
        if (current) return void (waiting = candidate)
        yield* ranges.load
        ranges.begin()
        current = candidate.generation
        yield* Scope.provide(scheduler.start(candidate.plan), drainScope ?? (yield* Effect.scope))
        yield* candidate.announce
      }),
      promote: Effect.fnUntraced(function* (role, atSwitch) {
        const { generation, plan, announce } = waiting!
        waiting = undefined
        yield* retryStorage(ranges.load)
        const relieved = yield* scheduler.replan(plan, () => {
          if (role === "begins") ranges.begin()
          current = generation
          atSwitch()
        })
        yield* announce
        yield* log.synced
        return { generationId: ranges.latest, relieved }
      }),
    }
  },
)

/** Stands for whatever `current` gives at each use, for a holder that outlives a generation. */
export const lateBound = <S extends object>(current: () => S): S =>
  new Proxy(current(), {
    get(_, name) {
      const service = current()
      const member: unknown = Reflect.get(service, name)
      return typeof member === "function" ? member.bind(service) : member
    },
  })
