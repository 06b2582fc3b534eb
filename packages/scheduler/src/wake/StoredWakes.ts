import { decodeJson, type EvaError } from "@evabus/core"
import { bulk, type Commit, type Entry, type Log, type Participant, retryStorage } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type * as Semaphore from "effect/Semaphore"
import type { Partitions } from "../cluster/Partitions.ts"
import { decodeRetryState, type RetryState } from "../delivery/Retry.ts"
import { pending, suspended, wakes } from "../Tables.ts"
import type { Executor } from "../time/Executor.ts"
import { type Condition, pastShape, shapeIn, Shapes, shortToken, tokenOf } from "./Conditions.ts"

type Row = [token: string, subscription: string, seq: number, key: string, retry: string, since: number, tokens: string]

const selectWaiting = bulk<Row>(
  1,
  (
    tokens,
  ) => `SELECT token, wakes.subscription, wakes.seq, wakes.key, retry, since, tokens FROM wakes CROSS JOIN suspended
    WHERE token IN (${tokens}) AND suspended.subscription = wakes.subscription AND suspended.key = wakes.key AND suspended.seq = wakes.seq`,
)

/** Up to this many shapes are kept though no run may wait for them any more. */
const SPARE_SHAPES = 64

/** What `StoredWakes` needs of the dispatcher. */
interface Owner {
  readonly partitions: Partitions
  readonly loadLock: Semaphore.Semaphore
  /** Puts a woken event in its mailbox. False if its subscription is not at work here, and will read its row later. */
  enqueue(subscription: string, key: string, seq: number, retry: RetryState): boolean
}

/**
 * Wakes the runs that wait on disk. Each has a row of `suspended`, and one of `wakes` for each of its conditions. Only
 * their shapes are in memory. This follows the log, and looks up the tokens of the events that fit a shape. `partitions.checked` is how far
 * it has come, so after a crash it goes on from there.
 */
export class StoredWakes implements Participant {
  /** Whether events are being looked up right now. */
  isChecking = false
  readonly #log: Log
  readonly #fork: Executor["Service"]["fork"]
  readonly #owner: Owner
  #shapes = new Shapes()
  /** Takes the place of `#shapes` once the table has been read into it. */
  #nextShapes: Shapes | undefined
  /** Rows are deleted in many places and by other nodes, so past this many shapes the table is read again. */
  #maxShapes = SPARE_SHAPES
  /** Whether rows have changed since the table was last read. */
  #hasChanged = false
  #isAdopting = false

  constructor(log: Log, { fork }: Executor["Service"], owner: Owner) {
    this.#log = log
    this.#fork = fork
    this.#owner = owner
    owner.partitions.checked = log.writer.head
  }

  /** Has the next event that meets one of `conditions` wake a run. */
  add(
    commit: Commit,
    [subscription, key, seq]: readonly [string, string, number],
    retry: RetryState,
    conditions: ReadonlyArray<Condition>,
  ): void {
    const tokens = [...new Set(conditions.map((each) => shortToken(tokenOf(each))))]
    for (const token of tokens) {
      this.#shapes.add(shapeIn(token))
      this.#nextShapes?.add(shapeIn(token))
      commit.write(wakes.put([token, subscription, seq], [key]))
    }
    this.#hasChanged = true
    commit.write(
      suspended.put([subscription, key, seq], [JSON.stringify(retry), this.#log.writer.head, JSON.stringify(tokens)]),
    )
  }

  /** Runs `take`, which claims partitions, and then checks the events that their last owner had not. Hold `loadLock`. */
  readonly adopt: (take: Effect.Effect<void, EvaError>) => Effect.Effect<void, EvaError> = Effect.fnUntraced(
    { self: this },
    function* (take) {
      this.#isAdopting = true
      yield* take
      yield* this.#readShapes()
      this.#isAdopting = false
      if (this.#shapes.size === 0) this.#owner.partitions.checked = this.#log.writer.head
      else this.#check()
    },
  )

  afterCommit(entries: ReadonlyArray<Entry>): void {
    if (this.isChecking || this.#isAdopting) return
    const shapes = this.#shapes
    if (shapes.size > this.#maxShapes || (shapes.size > 0 && entries.some((entry) => shapes.mayMatch(entry))))
      this.#check()
    else this.#owner.partitions.checked = this.#log.writer.head
  }

  /** Keeps just the shapes that have rows, with one statement for each. Hold `loadLock`. */
  readonly #readShapes = Effect.fnUntraced({ self: this }, function* (): Effect.fn.Return<void, EvaError> {
    const shapes = (this.#nextShapes = new Shapes())
    if (this.#shapes.size > 0) yield* this.#log.synced
    const next = "SELECT token FROM wakes WHERE token > ? ORDER BY token LIMIT 1"
    for (let after = ""; ;) {
      const [row] = yield* retryStorage(this.#log.database.rows<[string]>(next, [after]))
      if (!row) break
      shapes.add(shapeIn(row[0]))
      after = pastShape(shapeIn(row[0]))
    }
    this.#shapes = shapes
    this.#nextShapes = undefined
    this.#maxShapes = 2 * shapes.size + SPARE_SHAPES
  })

  #check(): void {
    if (this.isChecking) return
    this.isChecking = true
    this.#fork(this.#checkAll())
  }

  readonly #checkAll = Effect.fnUntraced({ self: this }, function* (): Effect.fn.Return<void, EvaError> {
    const { partitions, loadLock } = this.#owner
    // The yield also lets the commit that called for this be announced to the end.
    while ((yield* Effect.yieldNow, partitions.checked < this.#log.writer.head)) {
      if (this.#shapes.size > this.#maxShapes) yield* loadLock.withPermit(this.#readShapes())
      yield* loadLock.withPermit(retryStorage(this.#checkPage()))
    }
    this.isChecking = false
  })

  readonly #checkPage = Effect.fnUntraced({ self: this }, function* (): Effect.fn.Return<void, EvaError> {
    const [log, shapes, { partitions }] = [this.#log, this.#shapes, this.#owner]
    const { entries, through } = yield* log.reader.page(partitions.checked, {
      where: (entry) => shapes.mayMatch(entry),
    })
    const found = entries.flatMap((entry) =>
      shapes.tokensOf(entry).map((token) => [shortToken(token), entry.seq] as const),
    )
    const byToken = Map.groupBy(found, ([token]) => token)
    if (byToken.size > 0 && this.#hasChanged) {
      this.#hasChanged = false
      yield* log.synced
    }

    const rows = (yield* selectWaiting(log.database, [...byToken.keys()])).filter(([, , , key]) =>
      partitions.owned.has(partitions.of(key)),
    )
    for (const matches of Map.groupBy(rows, ([, subscription, seq]) => `${seq} ${subscription}`).values()) {
      const [, subscription, seq, key, retry, after, tokens] = matches[0]!
      const by = matches.reduce(
        (first, [token]) => Math.min(first, byToken.get(token)!.find(([, each]) => each > after)?.[1] ?? Infinity),
        Infinity,
      )
      if (by === Infinity) continue
      const woken = { ...decodeRetryState(retry), woken: { after, by } }
      log.writer.record((commit) => {
        commit.write(suspended.remove([subscription, key, seq]))
        commit.write(decodeJson<Array<string>>(tokens).map((token) => wakes.remove([token, subscription, seq])))
        if (!this.#owner.enqueue(subscription, key, seq, woken))
          commit.write(pending.put([subscription, key, seq], [JSON.stringify(woken), "", 0, null]))
      })
      this.#hasChanged = true
    }
    partitions.checked = through
  })
}
