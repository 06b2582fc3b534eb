import { decodeJson, SetMap, SUBSCRIPTIONS } from "@evabus/core"
import { type Log, TICK } from "@evabus/eventbus"
import type { MailboxId } from "../delivery/Mailbox.ts"

const [ONE_WAIT, ALL_WAITS] = ["wait", "waits"]
/** A node that has not reported for this many ticks has died, or has nothing left to report. */
const MAX_SILENT_TICKS = 8

/** One mailbox of one subscription. */
export type Instance = readonly [subscription: string, mailbox: MailboxId]

/** A caller that waits until the event `seq` has been handled in the mailbox `on`. */
export interface Wait {
  readonly on: Instance
  readonly seq: number
  /** The mailbox that the caller keeps busy meanwhile. Absent for a caller outside the runtime. */
  readonly holds?: Instance | undefined
  /** Called if the wait can never end, with the subscriptions that wait for each other. */
  onDeadlock?(cycle: ReadonlyArray<string>): void
  /** For another node's wait: that node's head at a time when the wait had not ended. */
  readonly asOf?: number
}

/** Tells the scheduler who waits for whom, so that awaited work runs first and a deadlock is found. */
export interface Waits {
  begin(wait: Wait): void
  /** Call this as soon as the answer is in the log, before any later event is acted on. */
  end(wait: Wait): void
  /** Whether a caller on any node waits for the event `seq` in this mailbox. */
  isAwaited(on: Instance, seq: number): boolean
}

/** A subscription, as the graph sees it. */
interface Waited {
  readonly subscriber: { readonly waitsOnDisk?: boolean }
  wake(): void
}

/** The actors and agents around a cycle, from the one that `first` waits for and back to it. */
const namesOf = (cycle: ReadonlyArray<Wait>, first: Wait): Array<string> => {
  const from = cycle.indexOf(first)
  return [...cycle.slice(from), ...cycle.slice(0, from + 1)].map(({ on: [subscription] }) =>
    subscription.replace(SUBSCRIPTIONS.turns, ""),
  )
}

/** The turn of a session with a key holds that key of its agent's inbox. */
const inboxOf = (subscription: string): string | false =>
  subscription.startsWith(SUBSCRIPTIONS.turns) && subscription.slice(SUBSCRIPTIONS.turns.length)

/** Sets of waits by mailbox. */
class Index {
  readonly #all = new Map<string, SetMap<MailboxId, Wait>>()

  of(subscription: string): SetMap<MailboxId, Wait> {
    let mailboxes = this.#all.get(subscription)
    if (!mailboxes) this.#all.set(subscription, (mailboxes = new SetMap()))
    return mailboxes
  }

  add([subscription, mailbox]: Instance, wait: Wait): void {
    this.of(subscription).add(mailbox, wait)
  }

  remove([subscription, mailbox]: Instance, wait: Wait): void {
    this.of(subscription).remove(mailbox, wait)
  }
}

/**
 * The waits of all nodes. Nothing here is stored: a handler that runs again after a crash waits again, and each node
 * repeats its waits to the others at every tick.
 */
export class WaitGraph implements Waits {
  /** By subscription, the function that is told when a wait on one of its mailboxes begins or ends. */
  readonly listeners = new Map<string, (wait: Wait) => void>()
  readonly #log: Pick<Log, "peers" | "writer">
  readonly #awaited = new Index()
  readonly #holding = new Index()
  /** By the mailbox that they hold, the waits that lead to a workflow, directly or through other handlers. */
  readonly #long = new Index()
  readonly #subscriptions: Pick<ReadonlyMap<string, Waited>, "get">
  readonly #own = new Set<Wait>()
  readonly #foreign = new Map<string, { readonly waits: Array<Wait>; silentTicks: number }>()

  constructor(log: Pick<Log, "peers" | "writer">, subscriptions: Pick<ReadonlyMap<string, Waited>, "get">) {
    this.#subscriptions = subscriptions
    this.#log = log
    log.peers.hear(ONE_WAIT, (text, node) => this.#hear(node, [decodeJson<Wait>(text)]))
    log.peers.hear(ALL_WAITS, (text, node) => {
      this.#forget(node)
      this.#hear(node, decodeJson<Array<Wait>>(text))
      for (const wait of this.#own) this.#breakCycle(wait)
    })
    log.peers.hear(TICK, () => {
      for (const [node, report] of this.#foreign) if (++report.silentTicks > MAX_SILENT_TICKS) this.#forget(node)
      const asOf = log.writer.head
      if (this.#own.size > 0)
        log.peers.tell(ALL_WAITS, JSON.stringify(Array.from(this.#own, (wait) => ({ ...wait, asOf }))))
    })
  }

  /** By mailbox, the waits for events that a subscription has not finished. The map stays current. */
  on(subscription: string): ReadonlyMap<MailboxId, ReadonlySet<Wait>> {
    return this.#awaited.of(subscription)
  }

  /** How many of a subscription's handlers wait for a workflow. What a run on disk needs is not in this graph. */
  countLong(subscription: string): number {
    const inbox = inboxOf(subscription)
    return this.#long.of(subscription).size + (inbox ? this.#long.of(inbox).size : 0)
  }

  /** The mailboxes that those handlers hold. */
  long(subscription: string): Array<MailboxId> {
    const inbox = inboxOf(subscription)
    return [...this.#long.of(subscription).keys(), ...(inbox ? this.#long.of(inbox).keys() : [])]
  }

  isAwaited([subscription, mailbox]: Instance, seq: number): boolean {
    return [...(this.on(subscription).get(mailbox) ?? [])].some((wait) => wait.seq === seq)
  }

  begin(wait: Wait): void {
    this.#add(wait)
    this.#own.add(wait)
    if (this.#log.peers.self) this.#log.peers.tell(ONE_WAIT, JSON.stringify({ ...wait, asOf: 0 }))
    this.#breakCycle(wait)
  }

  end(wait: Wait): void {
    this.#own.delete(wait)
    if (wait.holds) this.#holding.remove(wait.holds, wait)
    if (wait.holds) this.#long.remove(wait.holds, wait)
    this.#awaited.remove(wait.on, wait)
    this.listeners.get(wait.on[0])?.(wait)
  }

  /** Stops favouring a mailbox for an event that it has finished, though the answer is not synced yet. */
  finished(subscription: string, mailbox: MailboxId, seq: number): void {
    for (const wait of this.on(subscription).get(mailbox) ?? []) {
      // Events finish in the order that they were asked for, so the search is short.
      if (wait.seq === seq) return this.#awaited.remove(wait.on, wait)
    }
  }

  #add(wait: Wait): void {
    this.#awaited.add(wait.on, wait)
    if (wait.holds) this.#holding.add(wait.holds, wait)
    const [name, mailbox] = wait.on
    if (this.#subscriptions.get(name)?.subscriber.waitsOnDisk || this.#long.of(name).has(mailbox)) this.#markLong(wait)
    this.listeners.get(name)?.(wait)
  }

  #markLong(wait: Wait): void {
    if (!wait.holds) return
    const [name, mailbox] = wait.holds
    const wasLong = this.#long.of(name).has(mailbox)
    this.#long.add(wait.holds, wait)
    if (wasLong) return
    for (const each of [name, SUBSCRIPTIONS.turns + name]) this.#subscriptions.get(each)?.wake()
    for (const caller of this.on(name).get(mailbox) ?? []) this.#markLong(caller)
  }

  #hear(node: string, waits: ReadonlyArray<Wait>): void {
    const report = this.#foreign.get(node) ?? { waits: [], silentTicks: 0 }
    this.#foreign.set(node, report)
    for (const wait of waits) {
      report.waits.push(wait)
      this.#add(wait)
    }
  }

  #forget(node: string): void {
    for (const wait of this.#foreign.get(node)?.waits ?? []) this.end(wait)
    this.#foreign.delete(node)
  }

  /**
   * Fails the newest wait of a cycle through `start`, if that wait is this node's. Every node picks the same one. A
   * report that is older than the newest wait proves nothing, since its wait may have ended first.
   */
  #breakCycle(start: Wait): void {
    const cycle = start.holds && this.#pathTo(start.holds, start, new Set())
    if (!cycle) return
    const newest = cycle.reduce((a, b) => (a.seq > b.seq ? a : b))
    if (!this.#own.has(newest) || cycle.some(({ asOf = Infinity }) => asOf < newest.seq)) return
    this.end(newest)
    newest.onDeadlock?.(namesOf(cycle, newest))
  }

  /** The waits that lead from `wait` to `goal`, starting with `wait`. */
  #pathTo(goal: Instance, wait: Wait, seen: Set<unknown>): Array<Wait> | undefined {
    const [subscription, mailbox] = wait.on
    if (subscription === goal[0] && mailbox === goal[1]) return [wait]
    const onward = this.#holding.of(subscription).get(mailbox)
    if (!onward || seen.has(onward)) return undefined
    seen.add(onward)
    for (const next of onward) {
      const path = this.#pathTo(goal, next, seen)
      if (path) return [wait, ...path]
    }
    return undefined
  }
}
