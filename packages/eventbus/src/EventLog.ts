import { EvaError, isEvaError, type Receipt, type TopicPattern } from "@evabus/core"
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as FiberSet from "effect/FiberSet"
import * as Latch from "effect/Latch"
import * as Layer from "effect/Layer"
import type * as Scope from "effect/Scope"
import { Cluster, TICK } from "./Cluster.ts"
import type { Draft } from "./Entry.ts"
import { makeKeyIndex } from "./keys/KeyIndex.ts"
import { IndexLayout } from "./keys/Postings.ts"
import { KeyValueStore, readJournal } from "./kv/KeyValue.ts"
import { KeyValue, type Log, type LogWriter } from "./Log.ts"
import { makeFollowers } from "./read/Followers.ts"
import { makeReader } from "./read/Reader.ts"
import { makeScrubber } from "./retention/Erasure.ts"
import { Database, reportingDamage } from "./store/Database.ts"
import { migrateLog } from "./store/Migrations.ts"
import type { Outcome } from "./write/Batch.ts"
import { LullMillis } from "./write/Cadence.ts"
import type { Change } from "./write/Commit.ts"
import { privateHead, sharedHead } from "./write/Head.ts"
import { Writer } from "./write/Writer.ts"

type Stored = Effect.Effect<ReadonlyArray<Receipt>, EvaError>

const APPENDED = "appended"
/** How often an idle process checks that a shared store still has all that it has seen. */
const HEAD_CHECK_MILLIS = 1000

/** A submission with a callback, as an Effect. What `submit` throws is its failure. */
export const submitted = (submit: (done: (outcome: Outcome) => void) => void): Stored =>
  Effect.callback((resume) => {
    try {
      submit((outcome) => resume(isEvaError(outcome) ? Effect.fail(outcome) : Effect.succeed(outcome)))
    } catch (thrown) {
      resume(Effect.fail(EvaError.from(thrown)))
    }
  })

/** The writer as a plain object. A wrapper could not inherit from the class, whose methods use private fields. */
const publicPart = (writer: Writer): LogWriter => ({
  append: writer.append.bind(writer),
  record: writer.record.bind(writer),
  level: writer.level,
  stopped: writer.stopped,
  participants: writer.participants,
  get head() {
    return writer.head
  },
  get idle() {
    return writer.idle
  },
  get storageError() {
    return writer.storageError
  },
  get refusal() {
    return writer.refusal
  },
  get staysOpenOnDamage() {
    return writer.staysOpenOnDamage
  },
  set staysOpenOnDamage(value) {
    writer.staysOpenOnDamage = value
  },
})

const make: Effect.Effect<Log, EvaError, Database | Scope.Scope> = Effect.gen(function* () {
  // The writer handles damage in its own statements. Damage that any other statement finds is reported to it.
  const bare = yield* Database
  const database = reportingDamage(bare, (error) => writer.fail(error))
  yield* migrateLog(bare)
  const stored = bare.dialect === "sqlite" ? yield* privateHead(bare) : sharedHead(bare)
  const head = yield* stored.read((yield* bare.rows<[number]>("SELECT seq FROM log_head"))[0]![0])
  const store = new KeyValueStore(database, yield* readJournal(bare))
  const keyValue: Log["keyValue"] = {
    peek: store.peek.bind(store),
    read: store.read.bind(store),
    unmerged: store.unmerged.bind(store),
    mergeNext: store.mergeNext.bind(store),
  }
  const peers = yield* Cluster
  const fork = yield* FiberSet.makeRuntime()

  const index = makeKeyIndex(database, yield* IndexLayout, head)
  const reader = makeReader(database, keyValue, index, head)
  const writer: Writer = new Writer({
    database: bare,
    keyValue: store,
    clock: yield* Clock.Clock,
    fork,
    lullMillis: yield* LullMillis,
    head,
    stored,
    read: reader.fromPeers,
    announce: (seq) => peers.tell(APPENDED, String(seq)),
  })
  const followers = makeFollowers(reader, writer, stored)
  writer.participants.add(index).add(reader).add(followers)

  // Opens when another node may have appended.
  const news = yield* Latch.make()
  for (const subject of [APPENDED, TICK])
    peers.hear(subject, (seq) => Number(seq || Infinity) > writer.head && news.openUnsafe())
  fork(Effect.forever(news.await.pipe(Effect.andThen(news.close), Effect.andThen(Effect.ignore(writer.level)))))
  if (bare.dialect === "postgres") fork(Effect.forever(Effect.delay(news.open, HEAD_CHECK_MILLIS)))

  // Another node's retention raises the floors too.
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
  fork(Effect.raceFirst(Effect.ignore(index.maintain(commit)), Deferred.await(writer.stopped)))
  return {
    database,
    writer: publicPart(writer),
    reader,
    followers,
    keyValue,
    peers,
    scrubber: yield* makeScrubber({ database, writer, keyValue, commit, flush }),
    unindex: index.remove,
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
