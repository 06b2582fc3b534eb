import { EvaError } from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Semaphore from "effect/Semaphore"
import { randomUUID } from "node:crypto"
import { type Database, expectRows } from "../store/Database.ts"

/** The row that says where the log ends, as one writer reads, locks and moves it. */
export interface Head {
  /** The `seq` of the newest stored event, where this process has seen up to `known`. */
  read(known: number): Effect.Effect<number, EvaError>
  /** `read`, to begin a transaction. No other writer can move the head until the transaction ends, so `seq` order is commit order. */
  lock(known: number): Effect.Effect<number, EvaError>
  /** Moves the head, as this writer's commit number `commit`, counted from 1. */
  move(seq: number, commit: number): Effect.Effect<unknown, EvaError>
  /** Says that the last move has committed. */
  moved(): void
  /** How many commits this writer has made. A commit can reach the disk and still report an error. */
  readonly commits: Effect.Effect<number, EvaError>
  /** Keeps other writers out of work of the same name. */
  exclusively<A>(this: void, name: string, work: Effect.Effect<A, EvaError>): Effect.Effect<A, EvaError>
}

const overtaken = new EvaError({ kind: "conflict", message: "Another process has written to this store." })

const first = ([row]: ReadonlyArray<[number]>): number => row?.[0] ?? 0

/** For a store that only this process can write to, so the head in memory is always current. */
export const privateHead = (database: Database["Service"]): Effect.Effect<Head, EvaError> => {
  const stored = Effect.map(database.rows<[number]>("SELECT commits FROM log_head"), first)
  const update = "UPDATE log_head SET seq = ?, commits = commits + 1 WHERE commits = ? RETURNING 1"
  return Effect.map(stored, (earlier) => ({
    read: Effect.succeed,
    lock: Effect.succeed,
    move: (seq, commit) => expectRows(database, { least: 1, error: overtaken }, update, [seq, earlier + commit - 1]),
    moved: () => {},
    commits: Effect.map(stored, (commits) => commits - earlier),
    exclusively: (_, work) => work,
  }))
}

/** The holder of a named lock keeps one connection while it waits for a commit, which needs a second one. */
const MAX_NAMED_LOCKS = 4

/** One commit to a shared store: who made it, its number among all writers' commits, and the head that it left. */
interface Commit {
  readonly writer: string | null
  readonly number: number
  readonly seq: number
}

const rolledBack = (seen: Commit, stored: Commit): EvaError =>
  new EvaError({
    kind: "conflict",
    message:
      "The store has lost commits that it had acknowledged, as after a fail-over to a replica that was behind. " +
      `This process had seen commit ${seen.number} and seq ${seen.seq}; the store lacks that commit, and is at seq ${stored.seq}. ` +
      "Events in the lost commits are gone, their seqs are used again, and work that they recorded may run again.",
    context: { rolledBack: true },
  })

/** Whether the store has gone back to an earlier state, so that nothing in this process's memory can be trusted. */
export const isRollback = (error: EvaError): boolean => error.context?.["rolledBack"] === true

const SELECT_HEAD = `SELECT writer, commits, seq,
  coalesce((SELECT commits FROM log_writers WHERE id = ?), 0) FROM log_head`
const MOVE_HEAD = `WITH noted AS (
  INSERT INTO log_writers VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET commits = excluded.commits)
  UPDATE log_head SET writer = ?, commits = ?, seq = ?`

/**
 * For a store that several processes may write to. Each writer keeps the number of its last commit in a row of its own.
 * A writer that has lost a commit never writes to that row again, so the row of the newest commit that this process has
 * seen shows whether the store still has that commit, whatever others have written since.
 */
export const sharedHead = (database: Database["Service"]): Head => {
  let writer = randomUUID()
  let seen: Commit = { writer: null, number: 0, seq: 0 }
  /** This writer's latest commit, until it is known whether the store has it. */
  let attempt: Commit | undefined
  let commits = 0
  const see = (commit: Commit): void => {
    if (commit.number > seen.number) seen = commit
  }
  const select = (sql: string): Effect.Effect<number, EvaError> =>
    Effect.suspend(() => {
      const known = seen
      return Effect.flatMap(
        database.rows<[string | null, number, number, number]>(sql, [known.writer ?? ""]),
        (rows) => {
          const [by, number, seq, lastOfKnownWriter] = rows[0]!
          const stored = { writer: by, number, seq }
          if (known.writer !== null && lastOfKnownWriter < known.number) return Effect.fail(rolledBack(known, stored))
          see(stored)
          return Effect.succeed(seq)
        },
      )
    })
  const [read, lock] = [select(SELECT_HEAD), select(`${SELECT_HEAD} FOR UPDATE`)]
  const lastOwn = Effect.suspend(() =>
    database.rows<[number]>("SELECT commits FROM log_writers WHERE id = ?", [writer]),
  )
  const locks = Semaphore.makeUnsafe(MAX_NAMED_LOCKS)
  const lockName = "SELECT pg_advisory_xact_lock(hashtextextended(?, 1))"
  return {
    read: () => read,
    lock: () => lock,
    move(seq) {
      // The head is locked, so the commit that was seen last is the store's newest.
      attempt = { writer, number: seen.number + 1, seq }
      return database.rows(MOVE_HEAD, [writer, attempt.number, writer, attempt.number, seq])
    },
    moved() {
      see(attempt!)
      attempt = undefined
      commits++
    },
    // The server may still be running a commit whose connection broke. Taking the lock waits for that commit to end.
    commits: Effect.map(database.transaction(Effect.andThen(lock, lastOwn)), (rows) => {
      if (!attempt) return commits
      if (first(rows) === attempt.number) return commits + 1
      // Another node may have seen the attempt on a server that has failed since.
      writer = randomUUID()
      attempt = undefined
      return commits
    }),
    exclusively: (name, work) =>
      locks.withPermit(database.transaction(Effect.andThen(database.rows(lockName, [name]), work))),
  }
}
