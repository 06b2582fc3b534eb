import type { Entry } from "@evabus/eventbus"
import { AWAITED, FairQueue, type Queued } from "../flow/FairQueue.ts"
import type { Mailbox } from "./Mailbox.ts"
import { Window, WINDOW_EVENTS } from "./Window.ts"

const LOADED_EVENTS_PER_MAILBOX = 256
const SINGLES_PER_LOAD = 64
/** What a mailbox may keep in memory even when slow keys have filled the window. */
const ASSURED_EVENTS_PER_MAILBOX = 16
/** The mailboxes that a tenant may have open even when others have used up the room. */
export const ASSURED_OPEN = 16
/** How many of those may be ready to start. */
const ASSURED_READY = 4
/** How many mailboxes are loaded, or opened from the overflow, before any that has run out meanwhile. */
export const MAILBOXES_PER_ROUND = 256
/** Past this many keys with unfinished work, a subscription opens no more mailboxes until some finish. */
const MAX_MAILBOXES = 100_000

/** Decides what a subscription keeps in memory, and so what stays in the log or in rows. */
export class Room {
  /** Set from the first event with a tenant on. */
  hasTenants = false
  /**
   * Whether only an event itself tells if it should start out of the log's order. All are then taken from the log at once,
   * since one that should go first may lie behind any number of others.
   */
  takesAll = false
  readonly window: Window = new Window()
  /** The mailboxes whose next event must be loaded. */
  readonly unloaded: FairQueue<Mailbox> = new FairQueue((tenant) => (this.#shouldLoad(tenant) ? 0 : AWAITED))

  /** The mailboxes whose next event is in memory. */
  readonly #ready: FairQueue<Queued>
  readonly #hasOverflow: (tenant: string) => boolean
  #open = 0
  /** How many of the open mailboxes each tenant has, apart from "", and all of them together. */
  readonly #opened = new Map<string, number>()
  #tenanted = 0
  #wasAtLimit = false

  constructor(ready: FairQueue<Queued>, hasOverflow: (tenant: string) => boolean) {
    this.#ready = ready
    this.#hasOverflow = hasOverflow
  }

  /** Whether events may start out of the log's order, so that each tenant needs some room of its own. */
  get takesTurns(): boolean {
    return this.hasTenants || this.takesAll
  }

  /** Whether the subscription has enough to do, so that further events should stay in the log. */
  get isSaturated(): boolean {
    if (this.takesAll) return false
    return (this.window.isFull(1) && this.#ready.length > 0) || this.unloaded.length >= WINDOW_EVENTS || this.isAtLimit
  }

  get isAtLimit(): boolean {
    return this.#open >= MAX_MAILBOXES
  }

  /** How many rows of the overflow one scan reads. */
  get reach(): number {
    return this.#open < 4 * WINDOW_EVENTS ? MAILBOXES_PER_ROUND : ASSURED_OPEN
  }

  /** Whether nothing of a tenant's waits for a place, or to be loaded. */
  isIdle(tenant: string): boolean {
    return this.#ready.lengthOf(tenant) + this.unloaded.lengthOf(tenant) === 0 && !this.#hasOverflow(tenant)
  }

  /** Whether a tenant has so much to do that its next keys should wait in the overflow. */
  isCrowded(tenant: string): boolean {
    const { window } = this
    const unloaded = this.unloaded.lengthOf(tenant)
    if (unloaded >= WINDOW_EVENTS || this.#hasNoRoom(tenant)) return true
    const assured = window.isHeavy(4) || window.isAtLimit ? 1 : ASSURED_READY
    // With mailboxes to load, it stops before the loader does, so that new events cannot starve those.
    return window.isFull(unloaded > 0 ? 2 : 4) && unloaded + this.#ready.lengthOf(tenant) >= assured
  }

  /** Whether more mailboxes should be opened from the overflow, for a tenant's events of the priority `least`. */
  wantsMailboxes(tenant: string, least: number): boolean {
    const queued = this.#ready.lengthOf(tenant, least) + this.unloaded.lengthOf(tenant, least)
    return queued * 2 < this.reach && !this.#hasNoRoom(tenant)
  }

  /** Whether a mailbox's next event must be a row alone. */
  overflows({ inMemory, hasRows }: Mailbox, entry: Entry, batchSize: number): boolean {
    const { window } = this
    if (hasRows || inMemory >= Math.max(WINDOW_EVENTS, batchSize)) return true
    return window.isFull(2) && (inMemory >= ASSURED_EVENTS_PER_MAILBOX || !Window.fits(entry) || window.isAtLimit)
  }

  /** The most events to load for one mailbox. */
  get loadLimit(): number {
    const { window } = this
    if (!window.isFull(1)) return LOADED_EVENTS_PER_MAILBOX
    return this.takesTurns && !window.isHeavy(1) && !window.isAtLimit ? ASSURED_EVENTS_PER_MAILBOX : 1
  }

  /** How many mailboxes that are one event each to load at once. */
  get singlesLimit(): number {
    return this.window.isHeavy(1) || this.window.isFull(3) ? 1 : SINGLES_PER_LOAD
  }

  /** Counts a mailbox that is opened or closed. */
  countOpen(tenant: string, change: 1 | -1): void {
    this.#open += change
    if (tenant === "") return
    const count = (this.#opened.get(tenant) ?? 0) + change
    if (count === 0) this.#opened.delete(tenant)
    else this.#opened.set(tenant, count)
    this.#tenanted += change
  }

  /** True once, when a tenant was refused for the limit on mailboxes and there is room for all again. */
  hasEased(): boolean {
    if (!this.#wasAtLimit || this.#open >= MAX_MAILBOXES - WINDOW_EVENTS) return false
    this.#wasAtLimit = false
    return true
  }

  /** In a full window, a tenant gets only enough to take its next turns. */
  #shouldLoad(tenant: string): boolean {
    const { window } = this
    if (!window.isFull(3)) return true
    const assured = this.takesTurns && !window.isHeavy(3) && !window.isAtLimit ? ASSURED_READY : 1
    return this.#ready.lengthOf(tenant, this.unloaded.highestOf(tenant)) < assured
  }

  #hasNoRoom(tenant: string): boolean {
    if (!this.isAtLimit) return false
    this.#wasAtLimit = true
    return (tenant === "" ? this.#open - this.#tenanted : (this.#opened.get(tenant) ?? 0)) >= ASSURED_OPEN
  }
}
