import { type EvaError, SetMap, TOPICS } from "@evabus/core"
import { type Commit, type Draft, type Entry, KeyValue, retryStorage } from "@evabus/eventbus"
import { Executor, Timers } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { ARMED_TIMERS } from "../Tables.ts"

/** A delay this long starts the count of hops afresh, since what waits for it is no runaway loop. */
const FRESH_START_MILLIS = 1000

/** The timer's name, if this event is a timer coming back. */
export const timerName = ({ topic, target }: Entry): string | undefined =>
  target && topic.startsWith(TOPICS.timer) ? topic.slice(TOPICS.timer.length) : undefined

const timerId = (actor: string, name: string, instance: string): string => `${actor} ${name} ${instance}`

/** A timer's event while it is being handled. */
export interface Firing {
  /** False if the timer was set again or cancelled after this event was published. */
  readonly isCurrent: Effect.Effect<boolean, EvaError>
  /** Marks the timer as spent, unless it has been set again meanwhile. */
  spend(commit: Commit): void
  end(): void
}

/** An event that is to be published at `due`. */
export interface Delayed {
  readonly due: number
  readonly event: Draft
}

/**
 * Delayed events, and the timers of `ctx.timer`. A timer that has fired may still wait in its mailbox, so each setting
 * has a token, which its event carries in `note`. Only the event with the stored token is handled.
 */
export class ActorTimers extends Context.Service<
  ActorTimers,
  {
    after(millis: number, event: Draft): Delayed
    delay(commit: Commit, id: string, delayed: Delayed): void
    /** Sets a timer, or without `next`, cancels it. */
    change(commit: Commit, timer: [actor: string, name: string, instance: string], token: string, next?: Delayed): void
    /** Undefined for an event that is not a timer's. */
    firing(actor: string, entry: Entry, instance: string): Firing | undefined
  }
>()("evabus/ActorTimers") {
  static readonly layer: Layer.Layer<ActorTimers, never, Timers | KeyValue | Executor> = Layer.effect(
    ActorTimers,
    Effect.gen(function* () {
      const [timers, keyValue, { now }] = [yield* Timers, yield* KeyValue, yield* Executor]
      // Where order is off, another handler of the key can change a timer while its event is being handled.
      const handling = new SetMap<string, Entry>()
      return {
        after: (millis, event) => ({
          due: now() + millis,
          event: millis >= FRESH_START_MILLIS ? { ...event, hops: 0 } : event,
        }),
        delay: (commit, id, { due, event }) => timers.set(commit, id, due, event),
        change(commit, timer, token, next) {
          const id = timerId(...timer)
          handling.delete(id)
          if (next) timers.set(commit, id, next.due, { ...next.event, note: token }, timer[2])
          else timers.cancel(commit, id)
          commit.write({ namespace: ARMED_TIMERS, id, value: next ? token : null })
        },
        firing(actor, entry, instance) {
          const name = timerName(entry)
          if (name === undefined) return undefined
          const id = timerId(actor, name, instance)
          const isUnchanged = (): boolean => handling.get(id)?.has(entry) === true
          const stored = retryStorage(keyValue.read(ARMED_TIMERS, [id], "latest"))
          return {
            isCurrent: Effect.map(stored, ([token]) => token === entry.note && isUnchanged()),
            spend: (commit) => commit.write(isUnchanged() ? { namespace: ARMED_TIMERS, id, value: null } : []),
            end: handling.add(id, entry),
          }
        },
      }
    }),
  )
}
