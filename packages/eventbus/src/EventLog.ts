import { EvaError, isEvaError, type Receipt, type TopicPattern } from "@evabus/core"
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as FiberSet from "effect/FiberSet"
import * as Latch from "effect/Latch"
import * as Layer from "effect/Layer"
import type * as Scope from "effect/Scope"
import { Cluster, type Peers, TICK } from "./Cluster.ts"
import type { Draft } from "./Entry.ts"
import { KeyValue, KeyValueStore, readJournal } from "./kv/KeyValue.ts"
import { Followers } from "./read/Followers.ts"
import { Reader } from "./read/Reader.ts"
import { CREATE_SCRUBS, makeScrubber, type Scrubber } from "./retention/Scrubber.ts"
import { Database, reportingDamage } from "./store/Database.ts"
import { migrations } from "./store/EventRows.ts"
import { migrate } from "./store/Migrations.ts"
import type { Outcome } from "./write/Batch.ts"
import { LullMillis } from "./write/Cadence.ts"
import type { Change } from "./write/Commit.ts"
import { ADD_HEAD_WRITER, privateHead, sharedHead } from "./write/Head.ts"
import { Writer } from "./write/Writer.ts"

type Stored = Effect.Effect<ReadonlyArray<Receipt>, EvaError>

const APPENDED = "appended"
/** How often an idle process checks that a shared store still has all that it has seen. */
const HEAD_CHECK_MILLIS = 1000

export interface Log {
  /** For reading a package's own tables. All writing goes through the writer. */
  readonly database: Database["Service"]
  readonly writer: Writer
  readonly reader: Reader
  readonly followers: Followers
  readonly keyValue: KeyValueStore
  readonly peers: Peers
  readonly scrubber: Scrubber
  /** By topic or pattern, the newest `seq` that retention has deleted. */
  readonly floors: Map<TopicPattern, number>
  /** `writer.append`, as an Effect. */
  append(events: ReadonlyArray<Draft>): Stored
  /** `writer.record`, as an Effect. */
  commit(this: void, change: Change): Stored
  /** `writer.record`, as a Promise. */
  submit(this: void, change: Change): Promise<ReadonlyArray<Receipt>>
  /** Makes a commit of whatever has been recorded, even if that is nothing, and waits for it. */
  readonly flush: Effect.Effect<void, EvaError>
  /** Runs `work`, which reads and then commits, while no other process runs work of that name. */
  exclusively<A>(this: void, name: string, work: Effect.Effect<A, EvaError>): Effect.Effect<A, EvaError>
  /** Waits until all that the runtime has recorded so far is on disk. It fails once the log has stopped. */
  readonly synced: Effect.Effect<void, EvaError>
  /** `synced`, for a reader: it gives up as soon as the store fails, since what is on disk can still be shown. */
  readonly upToDate: Effect.Effect<void>
}

/** A submission with a callback, as an Effect. What `submit` throws is its failure. */
export const submitted = (submit: (done: (outcome: Outcome) => void) => void): Stored =>
  Effect.callback((resume) => {
    try {
      submit((outcome) => resume(isEvaError(outcome) ? Effect.fail(outcome) : Effect.succeed(outcome)))
    } catch (thrown) {
      resume(Effect.fail(EvaError.from(thrown)))
    }
  })

const make: Effect.Effect<Log, EvaError, Database | Scope.Scope> = Effect.gen(function* () {
  // The writer sees its own errors, so its statements are spared the extra step.
  const bare = yield* Database
  const database = reportingDamage(bare, (error) => writer.fail(error))
  yield* migrate(bare, "eventbus", { ...migrations, 3: [...(migrations[3] ?? []), ADD_HEAD_WRITER, ...CREATE_SCRUBS] })
  const stored = bare.dialect === "sqlite" ? yield* privateHead(bare) : sharedHead(bare)
  const head = yield* stored.read((yield* bare.rows<[number]>("SELECT seq FROM log_head"))[0]![0])
  const keyValue = new KeyValueStore(database, yield* readJournal(bare))
  const peers = yield* Cluster
  const fork = yield* FiberSet.makeRuntime()

  const reader = new Reader(database, keyValue, head)
  const writer: Writer = new Writer({
    database: bare,
    keyValue,
    clock: yield* Clock.Clock,
    fork,
    lullMillis: yield* LullMillis,
    head,
    stored,
    read: (after, last) => reader.foreign(after, last),
    announce: (seq) => peers.tell(APPENDED, String(seq)),
  })
  const followers = new Followers(reader, writer, stored)
  writer.participants.add(reader).add(followers)

  const news = yield* Latch.make()
  for (const subject of [APPENDED, TICK])
    peers.hear(subject, (seq) => Number(seq || Infinity) > writer.head && news.openUnsafe())
  fork(Effect.forever(news.await.pipe(Effect.andThen(news.close), Effect.andThen(Effect.ignore(writer.level)))))
  if (bare.dialect === "postgres") fork(Effect.forever(Effect.delay(news.open, HEAD_CHECK_MILLIS)))

  // Another node's retention raises them too.
  const floors = new Map<TopicPattern, number>()
  const loadFloors = Effect.map(database.rows<[TopicPattern, number]>("SELECT pattern, seq FROM floors"), (rows) => {
    const raised = rows.filter(([pattern, seq]) => seq > (floors.get(pattern) ?? 0))
    for (const [pattern, seq] of raised) floors.set(pattern, seq)
    if (raised.length > 0) reader.forgetRecent()
  })
  yield* loadFloors
  peers.hear(TICK, () => fork(Effect.ignore(loadFloors)))

  fork(Effect.map(Deferred.await(writer.stopped), (reason) => followers.stop(reason)))
  yield* Effect.addFinalizer(() =>
    Effect.andThen(writer.close, () => Effect.sync(() => followers.stop(writer.refusal!))),
  )

  const commit = (change: Change): Stored => submitted((done) => writer.record(change, done))
  const flush = Effect.asVoid(commit(() => {}))
  const append = (events: ReadonlyArray<Draft>): Stored => submitted((done) => writer.append(events, done))
  return {
    database,
    writer,
    reader,
    followers,
    keyValue,
    peers,
    scrubber: yield* makeScrubber({ database, writer, keyValue, commit, flush }),
    floors,
    append,
    commit,
    submit: (change) =>
      new Promise((resolve, reject) =>
        writer.record(change, (outcome) => (isEvaError(outcome) ? reject(outcome) : resolve(outcome))),
      ),
    flush,
    exclusively: stored.exclusively,
    synced: Effect.suspend(() => (writer.idle && !writer.refusal ? Effect.void : flush)),
    upToDate: Effect.suspend(() => (writer.idle ? Effect.void : Effect.ignore(append([])))),
  }
})

/** The log, and the only transaction. */
export class EventLog extends Context.Service<EventLog, Log>()("evabus/EventLog") {
  static readonly layer: Layer.Layer<EventLog | KeyValue, EvaError, Database> = Layer.effectContext(
    Effect.map(make, (log) => Context.make(EventLog, log).pipe(Context.add(KeyValue, log.keyValue))),
  )
}
