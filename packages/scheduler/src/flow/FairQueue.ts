/** What can be in a `List`. It is in at most one. */
interface Linked<A> {
  list: List<A> | undefined
  before: A | undefined
  after: A | undefined
}

/** A first-in, first-out list from which a member can also be removed in constant time. */
class List<A> {
  length = 0
  first: A | undefined
  last: A | undefined
}

const unlink = <A extends Linked<A>>(member: A): void => {
  const { list, before, after } = member
  if (!list) return
  if (before) before.after = after
  else list.first = after
  if (after) after.before = before
  else list.last = before
  member.list = member.before = member.after = undefined
  list.length--
}

const append = <A extends Linked<A>>(list: List<A>, member: A): void => {
  unlink(member)
  member.list = list
  member.before = list.last
  if (list.last) list.last.after = member
  else list.first = member
  list.last = member
  list.length++
}

/** A set of the flags below: those that an item has, or those that it must have to go next. */
export type Flags = number
/** A caller waits for the item, so it may take a lent place. */
export const AWAITED = 1
/** The item is no new start, so it does not wait for a rate. */
export const UNRATED = 2
/** No item has this flag. */
export const CLOSED = 4

const COMBINATIONS: ReadonlyArray<Flags> = [0, AWAITED, UNRATED, AWAITED | UNRATED]

/** Where priorities differ, one turn in this many goes to the item that has waited longest. */
export const AGING_TURNS = 8
/** How many tenants that had nothing queued may go in a row before one that has. */
export const MAX_NEWCOMERS_IN_A_ROW = 4

/** An item of a `FairQueue`. It is in at most one, and only the queue writes these fields. */
export class Queued implements Linked<Queued> {
  list: Level | undefined
  before: Queued | undefined
  after: Queued | undefined
  ticket = 0

  get isQueued(): boolean {
    return this.list !== undefined
  }

  dequeue(): void {
    const level = this.list
    if (!level) return
    unlink<Queued>(this)
    level.subqueue.onRemoval(level)
  }

  /** Moves a queued item ahead of the others that have its tenant, flags and priority. */
  moveToFront(): void {
    const level = this.list!
    const first = level.first!
    if (first === this) return
    unlink<Queued>(this)
    this.list = level
    this.after = first
    this.ticket = first.ticket
    level.first = first.before = this
    level.length++
  }
}

/** One tenant's items with the same flags and priority. */
class Level extends List<Queued> {
  readonly subqueue: Subqueue
  readonly flags: Flags
  readonly priority: number

  constructor(subqueue: Subqueue, flags: Flags, priority: number) {
    super()
    this.subqueue = subqueue
    this.flags = flags
    this.priority = priority
  }
}

/** A tenant's position in one `Round`. */
interface Slot extends Linked<Slot> {
  readonly subqueue: Subqueue
}

/** One tenant's items. */
class Subqueue {
  readonly queue: { length: number; forget(subqueue: Subqueue): void }
  readonly tenant: string
  length = 0
  /** By flags, its levels from the highest priority down. Only a sole one may be empty, which saves making it anew. */
  readonly levels: Array<Array<Level>> = [[], [], [], []]
  /** By required flags, its position among the tenants. */
  readonly slots: Array<Slot | undefined> = [undefined, undefined, undefined, undefined]
  /** Awaited work and other work take turns, so that neither can starve the other. */
  lastWasAwaited = false
  /** By flags, the turns so far that had a choice of priorities. */
  readonly contested = [0, 0, 0, 0]

  constructor(queue: Subqueue["queue"], tenant: string) {
    this.queue = queue
    this.tenant = tenant
  }

  level(flags: Flags, priority: number): Level {
    const levels = this.levels[flags]!
    if (levels.length === 1 && levels[0]!.priority === priority) return levels[0]!
    if (levels.length === 1 && levels[0]!.length === 0) levels.pop()
    let index = 0
    while (index < levels.length && levels[index]!.priority > priority) index++
    if (levels[index]?.priority === priority) return levels[index]!
    const level = new Level(this, flags, priority)
    levels.splice(index, 0, level)
    return level
  }

  onRemoval(level: Level): void {
    this.length--
    this.queue.length--
    if (level.length > 0) return
    const levels = this.levels[level.flags]!
    if (levels.length > 1) levels.splice(levels.indexOf(level), 1)
    // A subqueue that has a slot keeps it until its turn, or a tenant with one key would be a newcomer after each event.
    if (this.length === 0 && !this.slots[0]?.list) this.queue.forget(this)
  }

  pick(required: Flags): Queued | undefined {
    if (required >= CLOSED) return undefined
    const plain = this.levels[0]!
    if (required === 0 && plain.length === 1 && plain[0]!.length === this.length) return plain[0]!.first
    const unrated = this.#first(AWAITED | UNRATED) ?? (required & AWAITED ? undefined : this.#first(UNRATED))
    if (unrated || required & UNRATED) return unrated
    if (required & AWAITED) return this.#first(AWAITED)
    return this.lastWasAwaited ? (this.#first(0) ?? this.#first(AWAITED)) : (this.#first(AWAITED) ?? this.#first(0))
  }

  #first(flags: Flags): Queued | undefined {
    const levels = this.levels[flags]!
    if (levels.length === 0) return undefined
    if (levels.length === 1 || (this.contested[flags]! + 1) % AGING_TURNS > 0) return levels[0]!.first
    return levels.map(({ first }) => first!).reduce((a, b) => (a.ticket < b.ticket ? a : b))
  }
}

/** The order in which tenants get their turns. As in FQ-CoDel, one that had nothing queued goes before those that have. */
interface Round {
  readonly newcomers: List<Slot>
  readonly others: List<Slot>
}

/**
 * Items of many tenants. Tenants take turns. Within a tenant's turn, unrated items come first, awaited items alternate with
 * the rest, and then the highest priority and the longest wait decide. No operation's cost depends on the number of tenants.
 */
export class FairQueue<A extends Queued> {
  length = 0
  readonly #subqueues = new Map<string, Subqueue>()
  /** By required flags, the tenants that may have such an item. */
  readonly #rounds = COMBINATIONS.map((): Round => ({ newcomers: new List(), others: new List() }))
  readonly #requiredOf: (tenant: string) => Flags
  #newcomersInARow = 0
  #tickets = 0

  /** `requiredOf` gives the flags that a tenant's next item must have. Call `reopen` when they may have become fewer. */
  constructor(requiredOf: (tenant: string) => Flags) {
    this.#requiredOf = requiredOf
  }

  /** An item that is already queued with the same tenant, priority and flags keeps its position. */
  push(item: A, tenant: string, priority: number, flags: Flags): void {
    const present = item.list
    if (present?.subqueue.queue === this && present.subqueue.tenant === tenant)
      if (present.flags === flags && present.priority === priority) return
    if (present) item.dequeue()
    const known = this.#subqueues.get(tenant)
    const subqueue = known ?? new Subqueue(this, tenant)
    if (!known) this.#subqueues.set(tenant, subqueue)
    item.ticket = this.#tickets++
    append<Queued>(subqueue.level(flags, priority), item)
    subqueue.length++
    this.length++
    if (flags > 0 || !subqueue.slots[0]?.list) this.#giveSlots(subqueue, flags, known ? "others" : "newcomers")
  }

  /** The item that should go next, of those that have the `required` flags. */
  peek(required: Flags): A | undefined {
    if (required >= CLOSED || this.length === 0) return undefined
    const { newcomers, others } = this.#rounds[required]!
    for (;;) {
      const slot =
        this.#newcomersInARow < MAX_NEWCOMERS_IN_A_ROW
          ? (newcomers.first ?? others.first)
          : (others.first ?? newcomers.first)
      if (!slot) return undefined
      const { subqueue } = slot
      const item = subqueue.length === 0 ? undefined : subqueue.pick(required | this.#requiredOf(subqueue.tenant))
      // Only `push` adds items, and it takes an `A`.
      if (item) return item as A
      if (subqueue.length === 0) this.forget(subqueue)
      else unlink(slot)
    }
  }

  /** Removes what `peek` gave, and ends its tenant's turn. */
  take(item: A): void {
    const { subqueue, flags } = item.list!
    if (flags <= AWAITED) subqueue.lastWasAwaited = flags === AWAITED
    if (subqueue.levels[flags]!.length > 1) subqueue.contested[flags]!++
    // A sole tenant that has had a turn has nobody to make way for.
    if (this.#subqueues.size > 1 || subqueue.slots[0]?.list !== this.#rounds[0]!.others) this.#endTurn(subqueue)
    else this.#newcomersInARow = 0
    item.dequeue()
  }

  #endTurn(subqueue: Subqueue): void {
    let wasNewcomer = false
    for (let required = 0; required < subqueue.slots.length; required++) {
      const slot = subqueue.slots[required]
      if (!slot?.list) continue
      const { newcomers, others } = this.#rounds[required]!
      wasNewcomer ||= slot.list === newcomers
      if (others.last !== slot) append(others, slot)
    }
    this.#newcomersInARow = wasNewcomer ? this.#newcomersInARow + 1 : 0
  }

  /** Gives turns again to a tenant whose items were passed over, or without `tenant`, to all. */
  reopen(tenant?: string): void {
    if (this.length === 0) return
    if (tenant === undefined) return this.#subqueues.forEach((subqueue) => this.reopen(subqueue.tenant))
    const subqueue = this.#subqueues.get(tenant)
    if (subqueue)
      for (const flags of COMBINATIONS)
        if (subqueue.levels[flags]![0]?.first) this.#giveSlots(subqueue, flags, "others")
  }

  /** How many items a tenant has, of at least the priority `least`. */
  lengthOf(tenant: string, least = -Infinity): number {
    const subqueue = this.#subqueues.get(tenant)
    if (!subqueue || least === -Infinity) return subqueue?.length ?? 0
    let length = 0
    for (const levels of subqueue.levels)
      for (const level of levels) if (level.priority >= least) length += level.length
    return length
  }

  highestOf(tenant: string): number {
    let highest = -Infinity
    for (const [level] of this.#subqueues.get(tenant)?.levels ?? [])
      if (level?.first) highest = Math.max(highest, level.priority)
    return highest
  }

  /** Drops a subqueue that is empty. */
  forget(subqueue: Subqueue): void {
    for (const slot of subqueue.slots) if (slot) unlink(slot)
    this.#subqueues.delete(subqueue.tenant)
  }

  #giveSlots(subqueue: Subqueue, flags: Flags, among: keyof Round): void {
    for (let required = 0; required <= flags; required++) {
      if ((flags & required) !== required) continue
      const slot = (subqueue.slots[required] ??= { subqueue, list: undefined, before: undefined, after: undefined })
      if (!slot.list) append(this.#rounds[required]![among], slot)
    }
  }
}
