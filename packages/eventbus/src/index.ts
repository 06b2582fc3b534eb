export { Cluster, type Peers, TICK } from "./Cluster.ts"
export { causedBy, type Draft, type Entry, fromEvent, seqInId, toEvent } from "./Entry.ts"
export { EventLog, submitted } from "./EventLog.ts"
export { IndexLayout } from "./keys/Postings.ts"
export { createKeyValueTable, emptyJournal } from "./kv/KeyValue.ts"
export { type Filter, KeyValue, type Log, type LogReader, type Page } from "./Log.ts"
export { belowFloor, erase, floorOf, mergeJournal } from "./retention/Erasure.ts"
export {
  damageError,
  Database,
  driverError,
  type Expected,
  expectRows,
  isDamage,
  IsLengthy,
  retryStorage,
  storageError,
  type Value,
} from "./store/Database.ts"
export { likeTenant, maybeOfTenant, ofStream } from "./store/EventRows.ts"
export {
  escapeKeys,
  migrate,
  migrateLog,
  type Migration,
  type Migrations,
  rewriteColumn,
  scanEvents,
  STORE_FORMAT,
  streamIndex,
} from "./store/Migrations.ts"
export { bulk, inCommit, type RowWrite, type Table, type TableWriter, table } from "./store/Table.ts"
export { type Attachment, holdIdForSender, type Outcome, releaseId, RUNTIME, senderScope } from "./write/Batch.ts"
export { LullMillis } from "./write/Cadence.ts"
export { type Change, type Commit, type Write, writing } from "./write/Commit.ts"
export { hasTable, storedEnd, storedFormat } from "./store/Health.ts"
export { isRollback } from "./write/Head.ts"
export { closedError, type Participant } from "./write/Writer.ts"
