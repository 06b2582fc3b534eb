import { type EvaError, GenerationId } from "@evabus/core"
import { EventLog, type Log, retryStorage, TICK, writing } from "@evabus/eventbus"
import { Executor, type Plan, Scheduler, type SchedulerServices } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Scope from "effect/Scope"
import { type ClosedTenants, makeClosedTenants } from "../bus/ClosedTenants.ts"
import type { Generation, OpenRoutes } from "../define/ActorDefinition.ts"
import { generations } from "../Tables.ts"

const idOf = (number: number): GenerationId => GenerationId.make(`g${number}`)

/** Which range of the log belongs to which generation. All nodes of a cluster share one numbering, through the store. */
class GenerationRanges {
  readonly #log: Log
  /** A generation has the events whose `seq` is past its `after`, up to the `after` of the next. */
  readonly #all: Array<readonly [after: number, id: GenerationId]> = []
  #latest = 0

  constructor(log: Log, { fork }: Executor["Service"]) {
    this.#log = log
    log.peers.hear(TICK, () => fork(this.load))
  }

  get latest(): GenerationId {
    return idOf(this.#latest)
  }

  /** Reads the stored generations that are newer than the latest in memory. */
  readonly load: Effect.Effect<void, EvaError> = Effect.gen({ self: this }, function* () {
    const sql = "SELECT seq, number FROM generations WHERE number > ? ORDER BY number"
    for (const [after, number] of yield* this.#log.database.rows<[number, number]>(sql, [this.#latest]))
      if (number > this.#latest) this.#add(after, number)
  })

  /** Begins the next generation at the present head of the log. */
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

  /** Gives the new range's start. A lagging node's `head` can be before the previous range's start, which is then used. */
  #add(head: number, number: number): number {
    const after = Math.max(head, this.#all.at(-1)?.[0] ?? 0)
    this.#all.push([after, idOf((this.#latest = number))])
    return after
  }
}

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
  /** Waits until no handler of the previous generation is running. */
  readonly relieved: Effect.Effect<unknown>
}

/** The programs that run on one scheduler, one after another. */
export class Generations extends Context.Service<
  Generations,
  Pick<Generation["Service"], "share" | "stamp"> & {
    readonly served: OpenRoutes["Service"]["served"]
    readonly closedTenants: ClosedTenants
    /** Absent until the first program is open. */
    current(this: void): Generation["Service"] | undefined
    /** Names the scope whose closing drains every generation's work. By default it is the first program's. */
    drainWith(scope: Scope.Scope): void
    /** Starts the first program at once. A later one waits for `promote`. */
    propose(candidate: Candidate): Effect.Effect<void, EvaError, Scope.Scope>
    /**
     * Gives all new work to the program that was proposed last, and calls `atSwitch` synchronously with the switch. It `begins` a
     * generation, or `joins` the one that another node has begun.
     */
    promote(role: "begins" | "joins", atSwitch: () => void): Effect.Effect<Promotion, EvaError>
  }
>()("evabus/Generations") {}

export const makeGenerations: Effect.Effect<Generations["Service"], EvaError, SchedulerServices> = Effect.gen(
  function* () {
    const [scheduler, log] = [yield* Scheduler, yield* EventLog]
    const ranges = new GenerationRanges(log, yield* Executor)
    const shared = new Map<string, { readonly value: unknown; users: number }>()
    let current: Generation["Service"] | undefined
    let waiting: Candidate | undefined
    let drainScope: Scope.Scope | undefined

    return {
      served: {},
      closedTenants: yield* makeClosedTenants,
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

/** A proxy that forwards each use to what `current` gives then, for code that keeps a service across reloads. */
export const lateBound = <S extends object>(current: () => S): S =>
  new Proxy(current(), {
    get(_, name) {
      const service = current()
      const member: unknown = Reflect.get(service, name)
      return typeof member === "function" ? member.bind(service) : member
    },
  })
