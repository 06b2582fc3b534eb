import type { EvaError } from "@evabus/core"
import type { Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { AWAITED } from "../flow/FairQueue.ts"
import type { Subscriber } from "../Subscriber.ts"
import type { Executor } from "../time/Executor.ts"
import type { Mailbox, MailboxId } from "./Mailbox.ts"
import type { Found, Overflow } from "./Overflow.ts"
import type { FirstRows, Keyed, PendingRows } from "./PendingRows.ts"
import { ASSURED_OPEN, MAILBOXES_PER_ROUND, type Room } from "./Room.ts"
import { WINDOW_EVENTS } from "./Window.ts"

/** What the loader needs of its subscription. */
export interface LoaderOwner {
  readonly log: Log
  readonly executor: Executor["Service"]
  readonly subscriber: Subscriber
  /** Whether it has a place free, and nothing that may take it. */
  readonly isStarved: boolean
  wake(): void
}

/** The mailboxes that it loads. */
interface Target {
  readonly room: Room
  readonly pending: PendingRows
  readonly overflow: Overflow
  readonly keyed: Keyed
  loadsFirst(id: MailboxId): boolean
  enqueue(mailbox: Mailbox): void
  refill(mailbox: Mailbox, first: FirstRows): void
  openFound(found: Found): void
}

/** Loads events from their rows in the background, for as long as the window has room for them. A round begins with a sync. */
export class Loader {
  isLoading = false
  round = 0
  readonly #owner: LoaderOwner
  readonly #target: Target

  constructor(owner: LoaderOwner, target: Target) {
    this.#owner = owner
    this.#target = target
  }

  load(): void {
    if (this.isLoading || !this.#canLoad()) return
    this.isLoading = true
    this.#owner.executor.fork(this.#run())
  }

  #canLoad(): boolean {
    return this.#next() !== undefined || this.#target.overflow.wantsScan
  }

  #next(): Mailbox | undefined {
    const { unloaded, window } = this.#target.room
    if (unloaded.length === 0) return undefined
    return unloaded.peek(window.isAtLimit && !this.#owner.isStarved ? AWAITED : 0)
  }

  #limitFor(mailbox: Mailbox): number {
    const limit = Math.min(mailbox.readAhead, this.#target.room.loadLimit)
    mailbox.readAhead *= 2
    if (!mailbox.gathered) return limit
    const { size } = this.#owner.subscriber.batch!
    return Math.max(size, limit - (limit % size))
  }

  #loadOne(mailbox: Mailbox): Effect.Effect<void, EvaError> {
    const { pending, keyed } = this.#target
    const takesBatches = this.#owner.subscriber.batch !== undefined
    const first = pending.readFirst(mailbox, this.#limitFor(mailbox), keyed, takesBatches)
    return Effect.map(first, (rows) => this.#target.refill(mailbox, rows))
  }

  readonly #loadSingles = Effect.fnUntraced({ self: this }, function* (mailboxes: ReadonlyArray<Mailbox>) {
    const ready = yield* this.#target.pending.readSingles(mailboxes)
    for (const mailbox of mailboxes) {
      const item = ready.get(mailbox.id)
      if (item) this.#target.refill(mailbox, { _tag: "Ready", items: [item], isAll: true })
    }
    // That read stops at a page's size, so the rest may be large events. The first is always loaded, to make progress.
    const left = mailboxes.filter(({ id }) => !ready.has(id))
    for (const [index, mailbox] of left.entries()) {
      if (index > 0 && this.#target.room.window.isHeavy(1)) return this.#putBack(left.slice(index))
      yield* this.#loadOne(mailbox)
    }
  })

  #putBack(mailboxes: ReadonlyArray<Mailbox>): void {
    for (const mailbox of mailboxes.toReversed()) {
      if (mailbox.gone) continue
      this.#target.enqueue(mailbox)
      mailbox.moveToFront()
    }
  }

  readonly #run = Effect.fnUntraced({ self: this }, function* () {
    const target = this.#target
    const { room, overflow } = target
    do {
      const round = ++this.round
      // Loaded whatever comes during the sync, so that a steady stream of new events cannot starve those on disk.
      const first = this.#next()
      yield* this.#owner.log.flush
      const emptied: Array<Mailbox> = []
      const singles: Array<Mailbox> = []
      for (let count = 0; count < (room.takesTurns ? MAILBOXES_PER_ROUND : WINDOW_EVENTS); count++) {
        const mailbox = count === 0 && first?.isQueued && first.inMemory === 0 ? first : this.#next()
        if (!mailbox) break
        // Only a mailbox that was emptied before the sync: the rows of its finished events are gone by now.
        if (mailbox.emptiedInRound === round && target.loadsFirst(mailbox.id)) break
        room.unloaded.take(mailbox)
        if (mailbox.emptiedInRound === round) emptied.push(mailbox)
        else if (typeof mailbox.id === "string") yield* this.#loadOne(mailbox)
        else if (singles.push(mailbox) >= room.singlesLimit) yield* this.#loadSingles(singles.splice(0))
      }
      if (singles.length > 0) yield* this.#loadSingles(singles)
      for (const mailbox of emptied) if (!mailbox.gone) target.enqueue(mailbox)
      for (let count = 0; count < MAILBOXES_PER_ROUND && overflow.wantsScan; count += ASSURED_OPEN)
        yield* overflow.scan(round, room.reach, (found) => target.openFound(found))
    } while (this.#canLoad())
    this.isLoading = false
    this.#owner.wake()
  })
}
