import { type EvaError, SetMap } from "@evabus/core"
import { type Draft, type Entry, type Log, retryStorage, type Write } from "@evabus/eventbus"
import type { Timers } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { ARMED_TIMERS } from "../Tables.ts"

export const TIMER_TOPIC = "/eva/timer/"

/** The timer's name, if this event is a timer coming back. */
export const timerName = ({ topic, target }: Entry): string | undefined =>
  target && topic.startsWith(TIMER_TOPIC) ? topic.slice(TIMER_TOPIC.length) : undefined

export const timerId = (actor: string, name: string, key: string): string => `${actor} ${name} ${key}`

/** A timer's event while it is being handled. */
export interface Firing {
  /** False if the timer was set again or cancelled after this event was published. */
  readonly isCurrent: Effect.Effect<boolean, EvaError>
  /** The writes that mark the timer as spent, unless it has been set again meanwhile. */
  spend(): Array<Write>
  end(): void
}

/**
 * The timers of `ctx.timer`. A timer that has fired may still wait in its mailbox, so each setting has a token, which
 * its event carries in `note`. Only the event with the stored token is handled.
 */
export class NamedTimers {
  readonly #log: Log
  readonly #timers: Timers
  /** Where order is off, another handler of the key can change a timer while its event is being handled. */
  readonly #firing = new SetMap<string, Entry>()

  constructor(log: Log, timers: Timers) {
    this.#log = log
    this.#timers = timers
  }

  /** The writes that set a timer, or without `next`, cancel it. */
  change(
    id: string,
    next: { readonly due: number; readonly event: Draft & { readonly note: string } } | undefined,
  ): Array<Write> {
    this.#firing.delete(id)
    return [
      next ? this.#timers.set(id, next.due, next.event) : this.#timers.cancel(id),
      { namespace: ARMED_TIMERS, id, value: next?.event.note ?? null },
    ]
  }

  firing(id: string, entry: Entry): Firing {
    const isUnchanged = (): boolean => this.#firing.get(id)?.has(entry) === true
    return {
      isCurrent: Effect.map(
        retryStorage(this.#log.keyValue.read(ARMED_TIMERS, [id], "latest")),
        ([token]) => token === entry.note && isUnchanged(),
      ),
      spend: () => (isUnchanged() ? [{ namespace: ARMED_TIMERS, id, value: null }] : []),
      end: this.#firing.add(id, entry),
    }
  }
}
