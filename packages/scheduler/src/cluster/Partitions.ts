import { conflict, type EvaError, isEvaError, keyOfInstance, tenantOfInstance } from "@evabus/core"
import { expectRows, inCommit, type Log, type Participant, type Write, writing } from "@evabus/eventbus"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Fnv1a from "effect/encoding/Fnv1a"

/** Stored cursors depend on this hash, so it never changes. Without a tenant it is that of the key as users know it. */
export const hashKey = (instance: string): number => {
  const key = tenantOfInstance(instance) === undefined ? keyOfInstance(instance) : instance
  const hash = Fnv1a.hash32(key)
  // The low bits alone mix poorly, and they are the ones that a remainder keeps.
  return (hash ^ (hash >>> 16)) >>> 0
}

const fenced = conflict("Another process has taken over this one's partitions.")

/** Which partitions this process works on. As a participant, it lets no commit through once another has taken one. */
export class Partitions implements Participant {
  readonly count: number
  /** Marks the stored partitions that are this process's. No other process ever has the same. */
  readonly epoch: number
  /** The partitions whose events this process handles and whose timers it fires. */
  readonly owned = new Set<number>()
  /** Called synchronously when `owned` changes. */
  onChange = (): unknown => undefined
  /** The owned partitions that are being handed over. Nothing starts in them. */
  readonly leaving = new Set<number>()
  /** Every event up to this `seq` has woken the runs that wait for it on disk. Each commit stores it. */
  checked = 0

  readonly #log: Log
  #checkedAtSeal = 0
  #marked = 0
  #serial = 0
  #running = 1

  private constructor(log: Log, count: number, epoch: number) {
    this.#log = log
    this.count = count
    this.epoch = epoch
  }

  /** Takes a new epoch. The process owns no partition yet. */
  static open(log: Log): Effect.Effect<Partitions, EvaError> {
    const sql = "UPDATE epochs SET latest = latest + 1 RETURNING latest, (SELECT count(*) FROM partitions)"
    const next = log.database.transaction(log.database.rows<[number, number]>(sql))
    return Effect.map(next, ([row]) => new Partitions(log, row![1], row![0]))
  }

  /** The part of all keys that is this process's, from 0 to 1. */
  get share(): number {
    return this.owned.size / this.count
  }

  /** With `epoch`, a name for a row that no other process can choose. */
  nextSerial(): number {
    return this.#serial++
  }

  owns(key: string): boolean {
    return this.owned.has(this.of(key))
  }

  of(key: string): number {
    return hashKey(key) % this.count
  }

  isLeaving(key: string): boolean {
    return this.leaving.size > 0 && this.leaving.has(this.of(key))
  }

  beforeCommit(): void {
    this.#checkedAtSeal = this.checked
  }

  fence(routed: number): Effect.Effect<unknown, EvaError> {
    const sql = "UPDATE partitions SET routed = ?, checked = ?, running = ? WHERE epoch = ? RETURNING 1"
    const values = [routed, this.#checkedAtSeal, this.#running, this.epoch]
    return expectRows(this.#log.database, { least: this.#marked, error: fenced }, sql, values)
  }

  /**
   * Fences out the last owner of `numbers`, and returns those that it did not give up cleanly. Every subscription gets
   * a cursor in each, so that `routed` may move on before this process has caught up, and past actors that it lacks.
   * Their redeliveries become pending, and the pauses that the last owner held end. `writes` go in the same commit.
   */
  claim(numbers: ReadonlyArray<number>, writes: ReadonlyArray<Write>): Effect.Effect<ReadonlyArray<number>, EvaError> {
    const { database } = this.#log
    const these = `number IN (${numbers.join()})`
    let crashed: ReadonlyArray<[number]> = []
    const claim = Effect.gen({ self: this }, function* () {
      crashed = yield* database.rows<[number]>(`SELECT number FROM partitions WHERE ${these} AND running = 1`)
      const [least] = yield* database.rows<[number]>(`SELECT min(checked) FROM partitions WHERE ${these}`)
      this.checked = Math.min(this.checked, least![0])
      yield* database.rows(`DELETE FROM pauses WHERE epoch IN (SELECT epoch FROM partitions WHERE ${these})`)
      yield* database.rows(`UPDATE partitions SET epoch = ?, running = 1 WHERE ${these}`, [this.epoch])
      yield* database.rows(
        `INSERT INTO cursors SELECT name, number, routed FROM subscriptions, partitions WHERE ${these} ON CONFLICT DO NOTHING`,
      )
      const redelivered = `FROM redeliveries WHERE ${these}`
      yield* database.rows(
        `INSERT INTO pending (subscription, key, seq, retry) SELECT subscription, key, seq, retry ${redelivered}
         ON CONFLICT DO NOTHING`,
      )
      yield* database.rows(`DELETE ${redelivered}`)
    })
    return Effect.map(this.#mark([inCommit(claim), ...writes], numbers.length), () => crashed.flat())
  }

  /** Begins to work on partitions that it has claimed. */
  own(numbers: ReadonlyArray<number>): void {
    for (const number of numbers) this.owned.add(number)
    this.onChange()
  }

  /** Gives up `numbers` in good order, in one commit with `writes`. */
  release(numbers: ReadonlyArray<number>, writes: ReadonlyArray<Write>): Effect.Effect<void, EvaError> {
    for (const number of numbers) for (const set of [this.owned, this.leaving]) set.delete(number)
    this.onChange()
    const sql = `UPDATE partitions SET epoch = 0, running = 0 WHERE number IN (${numbers.join()})`
    return this.#mark([...writes, inCommit(Effect.asVoid(this.#log.database.rows(sql)))], -numbers.length)
  }

  /** Makes the next commit say that this process stopped in good order. */
  recordCleanStop(): void {
    this.#running = 0
    this.#log.writer.record()
  }

  /** Records `writes` synchronously, and has the very next fence expect `change` more partitions. */
  #mark(writes: ReadonlyArray<Write>, change: number): Effect.Effect<void, EvaError> {
    const stored = Deferred.makeUnsafe<void, EvaError>()
    this.#log.writer.record(writing(writes), (outcome) => {
      this.#marked += change
      Deferred.doneUnsafe(stored, isEvaError(outcome) ? Effect.fail(outcome) : Effect.void)
    })
    return Deferred.await(stored)
  }
}
