import type { EvaError, GenerationId } from "@evabus/core"
import { retryStorage } from "@evabus/eventbus"
import type { Dispatch, Plan, Scheduler } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Scope from "effect/Scope"
import { Invocations } from "../invoke/Invocations.ts"
import type { KernelService } from "../Kernel.ts"
import { GenerationRanges } from "./GenerationRanges.ts"

/** A program whose actors are open. */
interface Candidate {
  readonly kernel: KernelService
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

/** The programs that run on one scheduler, one after another, and all that must outlive each of them. */
export class Generations {
  /** Where the runtime provides one, a second program on the same scheduler waits to be promoted. */
  static readonly Key: Context.Service<Generations, Generations> = Context.Service<Generations>("evabus/Generations")

  readonly served: KernelService["served"] = {}
  current: KernelService | undefined

  readonly #scope: Scope.Scope
  readonly #shared = new Map<string, { readonly value: unknown; users: number }>()
  #ranges: GenerationRanges | undefined
  #dispatch: Dispatch | undefined
  #invocations: Invocations | undefined
  #candidate: Candidate | undefined

  /** Closing `scope` drains every generation's work. */
  constructor(scope: Scope.Scope) {
    this.#scope = scope
  }

  readonly dispatch = (): Dispatch => this.#dispatch!

  readonly share: KernelService["share"] = <A>(key: string, make: () => A, release?: (value: A) => void) =>
    Effect.acquireRelease(
      Effect.sync(() => {
        const held = this.#shared.get(key) ?? { value: make(), users: 0 }
        this.#shared.set(key, held)
        held.users++
        // A key is used by one piece of code, which gives it one type.
        return held.value as A
      }),
      (value) =>
        Effect.sync(() => {
          if (--this.#shared.get(key)!.users > 0) return
          this.#shared.delete(key)
          release?.(value)
        }),
    )

  readonly stamp: KernelService["stamp"] = (event) => {
    const generationId = this.#ranges?.of(event.seq)
    // Set in place: this runs for every event, and each is a copy already.
    const stamped: { seq: number; generationId?: GenerationId } = event
    if (generationId) stamped.generationId = generationId
    return event
  }

  invocations(first: Omit<KernelService, "invocations">): Invocations {
    return (this.#invocations ??= new Invocations(first))
  }

  /** Starts the first program at once. A later one waits for `promote`. */
  propose(scheduler: Scheduler["Service"], candidate: Candidate): Effect.Effect<void, EvaError> {
    if (this.current) return Effect.sync(() => void (this.#candidate = candidate))
    return Effect.gen({ self: this }, function* () {
      this.#ranges = new GenerationRanges(scheduler.host)
      yield* this.#ranges.load
      this.#ranges.begin()
      this.#crown(candidate.kernel)
      this.#dispatch = yield* scheduler.open(candidate.plan)
      yield* Scope.provide(this.#dispatch.start, this.#scope)
      yield* candidate.announce
    })
  }

  /**
   * Gives all new work to the program that was proposed last, and calls `atSwitch` in that instant. It `begins` a
   * generation, or `joins` the one that another node has begun.
   */
  promote(role: "begins" | "joins", atSwitch: () => void): Effect.Effect<Promotion, EvaError> {
    return Effect.gen({ self: this }, function* () {
      const { kernel, plan, announce } = this.#candidate!
      this.#candidate = undefined
      const ranges = this.#ranges!
      yield* retryStorage(ranges.load)
      const relieved = yield* this.dispatch().replan(plan, () => {
        if (role === "begins") ranges.begin()
        this.#crown(kernel)
        atSwitch()
      })
      yield* announce
      yield* kernel.host.log.synced
      return { generationId: ranges.latest, relieved }
    })
  }

  #crown(kernel: KernelService): void {
    this.current = kernel
    kernel.invocations.follow(kernel)
  }
}

/** Stands for whatever `current` gives at each use, for a holder that outlives a generation. */
export const lateBound = <S extends object>(current: () => S): S =>
  new Proxy(current(), {
    get(_, name) {
      const service = current()
      const member: unknown = Reflect.get(service, name)
      return typeof member === "function" ? member.bind(service) : member
    },
  })
