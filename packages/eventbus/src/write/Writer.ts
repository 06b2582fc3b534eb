import { EvaError } from "@evabus/core"
import * as Cause from "effect/Cause"
import type * as Clock from "effect/Clock"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import type { Draft, Entry } from "../Entry.ts"
import type { KeyValueStore } from "../kv/KeyValue.ts"
import { type Database, isDamage, isRejection, STORAGE_RETRY_MILLIS } from "../store/Database.ts"
import { CHOSEN_IDS, insertEvents } from "../store/EventRows.ts"
import type { RowWrite, TableWriter } from "../store/Table.ts"
import { type Attachment, type Batch, type Outcome, planBatch, type Submission } from "./Batch.ts"
import { Cadence } from "./Cadence.ts"
import { type Change, type Commit, CommitBuilder, type Write } from "./Commit.ts"
import type { Head } from "./Head.ts"

/** What a commit has written beside its events. */
interface Writes {
  /** The IDs in a key-value namespace. */
  ids(namespace: string): IteratorObject<string>
  rows(table: TableWriter): IteratorObject<RowWrite>
}

/** Takes part in every commit. */
export interface Participant {
  /** Last call for writes that must go with all that was submitted so far. */
  beforeCommit?(commit: Pick<Commit, "write">): void
  /** Runs inside the transaction, given the last `seq` that `afterCommit` saw before `beforeCommit`. Failing for good stops the log. */
  fence?(head: number): Effect.Effect<unknown, EvaError>
  /** Sees each event once, in order, as soon as it is synced. */
  afterCommit?(entries: ReadonlyArray<Entry>): void
  /** Sees what this process has written to tables, as soon as that is synced. It must not read the store before it returns. */
  afterWrite?(written: Writes): void
  /** Sees events that have been deleted, so that it can let go of its copies. */
  afterErase?(entries: ReadonlyArray<Entry>): void
}

interface Setup {
  readonly database: Database["Service"]
  readonly keyValue: KeyValueStore
  readonly clock: Clock.Clock
  readonly fork: (work: Effect.Effect<void>) => void
  readonly lullMillis: number
  readonly head: number
  readonly stored: Head
  /** A bounded run of the stored events past `after`, with no gap, up to `last`. */
  readonly read: (after: number, last: number) => Effect.Effect<ReadonlyArray<Entry>, EvaError>
  /** Tells the other writers how far the log has come. */
  readonly announce: (head: number) => void
}

/** What a transaction wrote: `batch`, just past `after`. Call `synced` once it is known to have committed. */
interface Written {
  readonly batch: Batch
  readonly after: number
  readonly synced: () => void
}

/** Keeps one commit short when senders run far ahead. A single submission is never split. */
const MAX_APPENDED_EVENTS_PER_COMMIT = 2048
const MAX_APPENDED_CHARACTERS_PER_COMMIT = 16_000_000

/** Senders that do not await their receipts are refused once this much waits for a commit. */
const MAX_QUEUED_CHARACTERS = 256 * 1024 * 1024
/** Stands for the memory that an event takes beside its payload. */
const ENVELOPE_CHARACTERS = 256

const weightOf = ({ events, attachment }: Submission): number =>
  events.reduce((sum, { json }) => sum + json.length + ENVELOPE_CHARACTERS, attachment?.bytes ?? 0)

const overloaded = new EvaError({
  kind: "resource_exhausted",
  message: "256 MiB of events are waiting to be stored. Await earlier publishes before you send more.",
})

const rejectedAgain = ({ message }: EvaError): EvaError =>
  new EvaError({
    kind: "unavailable",
    message: `${message} It rejects this commit at every try. Nothing in the commit was stored or acknowledged.`,
    retryable: false,
  })

export const closedError = (): EvaError => new EvaError({ kind: "unavailable", message: "The runtime is closed." })

/** A process's one writer. All that is submitted during a turn of the event loop shares one synced commit. */
export class Writer {
  /** The `seq` of the newest synced event. */
  head: number
  /** Why commits fail, while they do. */
  storageError: EvaError | undefined
  /** Completed, with the reason, once nothing more can be stored. */
  readonly stopped = Deferred.makeUnsafe<EvaError>()
  readonly participants = new Set<Participant>()
  /** Set once the runtime has started. Until then, damage fails all that waits for a commit, and so fails the start. */
  staysOpenOnDamage = false

  readonly #setup: Setup
  readonly #cadence: Cadence
  #commits = 0
  #appends: Array<Submission> = []
  /** The `weightOf` all of `#appends`, while there are any. */
  #queuedWeight = 0
  #records: Array<Submission> = []
  #rows: Array<RowWrite> = []
  /** The runtime's work in the commit under way. It outlives a failure, and goes first in the next. */
  #sealedRecords: Array<Submission> = []
  #sealedRows = new Map<TableWriter, Map<string, RowWrite>>()
  readonly #sealedWrites: Writes = {
    ids: (namespace) => this.#setup.keyValue.sealed(namespace),
    rows: (table) => this.#sealedRows.get(table)?.values() ?? [].values(),
  }
  /** Stored, and told so once the events before theirs have been seen. */
  #answering: Array<Submission> = []
  #dirty = false
  #unsynced = false
  #closing = false
  #damaged = false
  #stopReason: EvaError | undefined

  constructor(setup: Setup) {
    this.#setup = setup
    this.head = setup.head
    this.#cadence = new Cadence(setup.lullMillis, (ended) => this.#flush(ended))
  }

  /** Whether everything that was submitted is synced. */
  get idle(): boolean {
    return !this.#unsynced
  }

  /** Why a sender would be refused right now. */
  get refusal(): EvaError | undefined {
    return this.#stopReason ?? this.storageError
  }

  /** Stores a sender's events. A storage error refuses them, and the sender may try again with the same IDs. */
  append(events: ReadonlyArray<Draft>, done: (outcome: Outcome) => void, attachment?: Attachment): void {
    if (this.refusal) return done(this.refusal)
    const submission = { events, fromSender: true, done, attachment }
    const weight = weightOf(submission)
    if (this.#appends.length > 0 && this.#queuedWeight + weight > MAX_QUEUED_CHARACTERS) return done(overloaded)
    this.#queuedWeight = this.#appends.length > 0 ? this.#queuedWeight + weight : weight
    this.#appends.push(submission)
    this.#wake(true)
  }

  /**
   * Stores the runtime's own work, in the order of the calls, however many tries that takes: what was built on it in
   * memory stays true. An event whose ID is taken is dropped. `done` gets an error only when the log has stopped.
   */
  record(change?: Change, done?: (outcome: Outcome) => void): void {
    const { events, writes } = new CommitBuilder(change)
    if (this.#stopReason) return done?.(this.#stopReason)
    const isAwaited = events.length > 0 || done !== undefined
    if (isAwaited) this.#records.push({ events, fromSender: false, done })
    for (const write of writes) this.#stage(write)
    this.#wake(isAwaited)
  }

  /** Stores what is left, with no second try, and refuses whatever comes after. */
  readonly close: Effect.Effect<void> = Effect.suspend(() => {
    this.#closing = true
    if (this.idle || this.storageError) this.#stop(closedError())
    else this.#cadence.now()
    return Effect.asVoid(Deferred.await(this.stopped))
  })

  /** Takes in what other processes have stored so far, and gives the head. */
  readonly level: Effect.Effect<number, EvaError> = Effect.suspend(() =>
    Effect.flatMap(this.#setup.stored.read(this.head), (last) => Effect.as(this.catchUp(last), last)),
  ).pipe(Effect.tapError((error) => Effect.sync(() => error.retryable || this.fail(error))))

  /**
   * Stores nothing more, because of `error`. After damage the process lives on, to fail its health check and serve what
   * can be read: senders are refused, and the runtime's own work waits as it does for a full disk.
   */
  fail(error: EvaError): void {
    if (!isDamage(error) || !this.staysOpenOnDamage || this.#closing) return this.#stop(error)
    this.#damaged = true
    this.storageError = error
    for (const { done } of this.#appends.splice(0)) done?.(error)
    Deferred.doneUnsafe(this.stopped, Effect.succeed(error))
  }

  /** Shows the participants the stored events up to `last`. Several may be at it at once, and a commit too. */
  catchUp(last: number): Effect.Effect<void, EvaError> {
    if (this.head >= last) return Effect.void
    return this.#setup.read(this.head, last).pipe(
      Effect.flatMap((entries) => (this.#show(entries), this.catchUp(last))),
      Effect.tapError((error) => Effect.sync(() => error.retryable || this.fail(error))),
    )
  }

  #stage(write: Write): void {
    if ("table" in write) this.#rows.push(write)
    else this.#setup.keyValue.stage(write)
  }

  #wake(isAwaited: boolean): void {
    this.#dirty = this.#unsynced = true
    if (isAwaited || this.#closing) this.#cadence.now()
    else this.#cadence.soon()
  }

  #flush(ended: () => void): void {
    if (this.#stopReason || this.#damaged || !this.#dirty) return ended()
    this.#setup.fork(
      Effect.matchCause(this.#commit(), {
        onFailure: (cause) => this.fail(EvaError.from(Cause.squash(cause))),
        onSuccess: () => (this.#closing && !this.#dirty ? this.#stop(closedError()) : ended()),
      }),
    )
  }

  #seal(): Array<Submission> {
    const last = new CommitBuilder((commit) => this.participants.forEach((each) => each.beforeCommit?.(commit)))
    for (const write of last.writes) this.#stage(write)
    this.#setup.keyValue.seal()
    for (const write of this.#rows.splice(0)) {
      let rows = this.#sealedRows.get(write.table)
      if (!rows) this.#sealedRows.set(write.table, (rows = new Map()))
      rows.set(write.id, write)
    }
    this.#sealedRecords = this.#sealedRecords.concat(this.#records.splice(0))

    let events = 0
    let characters = 0
    const overflow = this.#appends.findIndex((submission) => {
      if (events >= MAX_APPENDED_EVENTS_PER_COMMIT || characters >= MAX_APPENDED_CHARACTERS_PER_COMMIT) return true
      events += submission.events.length
      characters += submission.attachment?.bytes ?? 0
      for (const { json } of submission.events) characters += json.length
      return false
    })
    this.#dirty = false
    if (overflow !== -1) this.#wake(true)
    return this.#sealedRecords.concat(overflow === -1 ? this.#appends : this.#appends.slice(0, overflow))
  }

  // Generators that are made once. `Effect.gen` would make one for each commit, and V8 keeps all that a new
  // generator function can reach, here the whole batch, until its next full collection.
  readonly #commit = Effect.fnUntraced({ self: this }, function* (): Effect.fn.Return<void, EvaError> {
    const submissions = this.#seal()
    let written: Written | undefined
    const write = Effect.map(this.#write(submissions, this.head), (all) => (written = all))
    const stored = yield* Effect.result(this.#setup.database.transaction(write))
    if (stored._tag === "Failure") {
      yield* this.#backOff(stored.failure)
      if (!(yield* this.#landed())) return
    } else {
      const taken = this.#appends.splice(0, submissions.length - this.#sealedRecords.length)
      if (this.#appends.length > 0) for (const each of taken) this.#queuedWeight -= weightOf(each)
      this.#answering = submissions
    }

    this.#setup.stored.moved()
    if (this.storageError && !this.#damaged) yield* Effect.logInfo("The store works again.")
    const { batch, after, synced } = written!
    for (const participant of this.participants) participant.afterWrite?.(this.#sealedWrites)
    synced()
    if (batch.entries.length > 0) this.#setup.announce(after + batch.entries.length)
    if (this.head < after) yield* this.#insist(this.catchUp(after))
    this.#settle(batch, stored._tag === "Success" ? submissions : this.#sealedRecords)
  })

  readonly #write = Effect.fnUntraced(
    { self: this },
    function* (submissions: ReadonlyArray<Submission>, seen: number): Effect.fn.Return<Written, EvaError> {
      const { database, keyValue, stored, clock } = this.#setup
      const after = yield* stored.lock(seen)
      // Reads come before the first write, where they cost no round trip.
      const batch = yield* planBatch(this.#setup, submissions, after, clock.currentTimeMillisUnsafe())
      for (const participant of this.participants) if (participant.fence) yield* participant.fence(seen)
      yield* stored.move(after + batch.entries.length, this.#commits + 1)
      if (batch.rows.length > 0) yield* insertEvents(database, batch.rows)
      if (batch.adjacentIds.length > 0) yield* keyValue.fill(CHOSEN_IDS, batch.adjacentIds)
      for (const [table, rows] of this.#sealedRows) yield* table.apply(database, rows.values())
      for (const attachment of batch.attachments) yield* attachment.write
      const { write, synced } = keyValue.prepare([[CHOSEN_IDS, batch.scatteredIds]])
      yield* write
      return { batch, after, synced }
    },
  )

  #settle({ entries, outcomes }: Batch, submissions: ReadonlyArray<Submission>): void {
    if (this.#stopReason) return
    if (!this.#damaged) this.storageError = undefined
    this.#commits++
    this.#unsynced = this.#dirty
    this.#answering = []
    this.#sealedRecords = []
    // After `clear`, V8 would keep the rows until its next full collection.
    this.#sealedRows = new Map()
    this.#show(entries)
    submissions.forEach(({ done }, index) => done?.(outcomes[index]!))
  }

  #show(run: ReadonlyArray<Entry>): void {
    const entries = run.length > 0 && run[0]!.seq <= this.head ? run.filter(({ seq }) => seq > this.head) : run
    if (entries.length === 0) return
    this.head += entries.length
    for (const participant of this.participants) participant.afterCommit?.(entries)
  }

  /** Refuses every sender, and pauses before the runtime's own work is tried again. */
  #backOff(error: EvaError): Effect.Effect<void, EvaError> {
    return Effect.gen({ self: this }, function* () {
      if (!error.retryable || this.#closing || this.#damaged) yield* this.#damaged ? this.storageError! : error
      // The first rejection may have been a sender's doing, or a race. The second try had only the runtime's own work.
      if (isRejection(error) && isRejection(this.storageError)) yield* rejectedAgain(error)
      if (!this.storageError) yield* Effect.logError(`${error.message} Publishing is refused until it works again.`)
      this.storageError = error
      this.#wake(true)
      for (const { done } of this.#appends.splice(0)) done?.(error)
      yield* Effect.sleep(STORAGE_RETRY_MILLIS)
    })
  }

  #landed(): Effect.Effect<boolean, EvaError> {
    return Effect.map(this.#insist(this.#setup.stored.commits), (commits) => commits === this.#commits + 1)
  }

  #insist<A>(read: Effect.Effect<A, EvaError>): Effect.Effect<A, EvaError> {
    return Effect.catch(read, (error) => Effect.andThen(this.#backOff(error), this.#insist(read)))
  }

  #stop(reason: EvaError): void {
    if (this.#stopReason) return
    // Whatever the reason, a sender does well to try again: later, or on another node.
    this.#stopReason =
      reason.kind === "conflict" ? new EvaError({ kind: "unavailable", message: reason.message }) : reason
    this.#unsynced = false
    const queues = [this.#answering, this.#sealedRecords, this.#records, this.#appends]
    for (const { done } of new Set(queues.flatMap((queue) => queue.splice(0)))) done?.(this.#stopReason)
    Deferred.doneUnsafe(this.stopped, Effect.succeed(reason))
  }
}
