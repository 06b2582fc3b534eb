import { conflict, type EvaError, notFound, quote, unavailable } from "@evabus/core"
import { bulk, type Draft, type Log, type Write, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as References from "effect/References"
import * as Semaphore from "effect/Semaphore"
import type { Rpc } from "../cluster/Rpc.ts"
import { deadLetterId, parseDeadLetterId } from "../delivery/DeadLetter.ts"
import type { Dispatcher } from "../delivery/Dispatcher.ts"
import { entriesAt } from "../delivery/Entries.ts"
import { batches, deadLetters, pending } from "../Tables.ts"
import { countDone } from "./BulkRows.ts"
import { type DeadLetterQueries, type LetterRef, makeDeadLetterQueries } from "./DeadLetterQueries.ts"
import { resolveHeld } from "./MailboxEdits.ts"

type Decision = "retry" | "drop"

/** The row in `pending` of a letter that was retried. */
export type Retried = readonly [subscription: string, key: string, seq: number]

/** A bulk action, which passes over the letters whose serials are past `asOf`. */
interface Sweep {
  readonly id: string
  readonly asOf: number
}

/** What an operator can do with dead letters. */
export interface DeadLetters extends DeadLetterQueries {
  /** Has the node that owns the dead letter's key retry or drop it, and publish `along` in that commit. */
  resolve(this: void, id: string, decision: Decision, along?: ReadonlyArray<Draft>): Effect.Effect<void, EvaError>
  /** `resolve` for a page of a bulk action, in order. It passes over those that are gone, and retries none of an orphan's. */
  resolveAll(
    this: void,
    letters: ReadonlyArray<LetterRef>,
    decision: Decision,
    sweep: Sweep,
  ): Effect.Effect<ReadonlyArray<Retried>, EvaError>
  /** Those of `retried` that are not finished. */
  stillPending(this: void, retried: ReadonlyArray<Retried>): Effect.Effect<ReadonlyArray<Retried>, EvaError>
  /** The writes that delete every dead letter of these events, for when the events are erased. */
  forget(this: void, seqs: ReadonlySet<number>): Effect.Effect<Array<Write>, EvaError>
  /** How many dead letters have no event in the log. Only damage can cause that. */
  readonly countLost: Effect.Effect<number, EvaError>
}

interface Request {
  readonly letters: ReadonlyArray<LetterRef>
  readonly decision: Decision
  readonly sweep?: Sweep
  readonly along?: ReadonlyArray<Draft> | undefined
}

interface Answer {
  readonly resolved: ReadonlyArray<Retried>
  /** Those whose keys another node owns. */
  readonly elsewhere: ReadonlyArray<LetterRef>
}

const COUNT_LOST =
  "SELECT count(*) FROM dead_letters WHERE NOT EXISTS (SELECT 1 FROM events WHERE events.seq = dead_letters.seq)"

const among = (columns: string, tuples: string): string =>
  `(${columns}) IN (SELECT * FROM (VALUES ${tuples}) AS wanted)`

const selectLetters = bulk<[seq: number, subscription: string, key: string, held: number, serial: number]>(
  2,
  (tuples) =>
    `SELECT seq, subscription, key, held, serial FROM dead_letters WHERE ${among("seq, subscription", tuples)}`,
)
const selectPending = bulk<Retried>(
  3,
  (tuples) => `SELECT subscription, key, seq FROM pending WHERE ${among("subscription, key, seq", tuples)}`,
)

export const noDeadLetter = (id: string): EvaError => notFound(`There is no dead letter ${quote(String(id))}.`)

/** `leftovers` gives the writes that delete what other packages stored about a dead letter that is dropped. */
export const makeDeadLetters = (
  log: Log,
  rpc: Rpc["Service"],
  { subscriptions, partitions }: Dispatcher,
  leftovers: (subscription: string, seq: number) => ReadonlyArray<Write>,
): DeadLetters => {
  const { database, writer, scrubber } = log

  const resolveHere = Effect.fnUntraced(function* ({ letters, decision, sweep, along = [] }: Request) {
    const rows = (yield* selectLetters(database, letters.flat()))
      .filter(([, , , , serial]) => serial <= (sweep?.asOf ?? Infinity))
      .toSorted(([a], [b]) => a - b)
    const entries = yield* entriesAt(
      log,
      rows.map(([seq]) => seq),
    )
    const [resolved, elsewhere]: [Array<Retried>, Array<LetterRef>] = [[], []]
    // Once one letter of a key is left to another node, its later ones must be too.
    const passed = new Set<string>()

    for (const [seq, name, key, held] of rows) {
      const [entry, subscription] = [entries.get(seq), subscriptions.get(name)]
      if (!subscription && decision === "retry" && !sweep)
        return yield* conflict(`${name} is no longer in the project. Put it back first.`)
      if (decision === "retry" && !(subscription && entry)) continue

      // The key is worked out again, since a fix to `key` may be the reason for the retry.
      const mailbox = held || !subscription || !entry ? key : subscription.subscriber.keyOf(entry)
      if (passed.has(mailbox) || !partitions.owned.has(partitions.of(mailbox)) || partitions.isLeaving(mailbox)) {
        passed.add(mailbox)
        elsewhere.push([seq, name])
        continue
      }
      const writes = [
        deadLetters.remove([seq, name]),
        ...(decision === "drop"
          ? [...leftovers(name, seq), batches.removeAll([name, seq]), ...scrubber.request]
          : (subscription!.subscriber.whenRevived?.(entry!) ?? [])),
        ...(sweep ? [countDone(sweep.id, deadLetterId(name, seq))] : []),
      ]
      if (held && subscription) yield* resolveHeld(log, subscription.mailboxes, key, seq, decision, writes)
      else {
        writer.record(writing([...writes, pending.remove([name, key, seq])]))
        if (decision === "retry")
          subscription?.mailboxes.enqueueStored(mailbox, seq, { origin: "revived", revival: writer.head })
      }
      if (along.length > 0) writer.record((commit) => commit.publish(along))
      resolved.push([name, mailbox, seq])
    }
    return { resolved, elsewhere } satisfies Answer
  })

  // Calls take turns until their changes are synced, so that two cannot both resolve a letter, or swap two of one key.
  const turns = Semaphore.makeUnsafe(1)
  const resolveAt = rpc.offer("dead-letters", (request: Request): Effect.Effect<Answer, EvaError> => {
    // If the fiber gave way, a letter's writes and `along` could land in two commits.
    const inOneCommit = Effect.provideService(resolveHere(request), References.PreventSchedulerYield, true)
    const isLoneDrop = ({ resolved }: Answer): boolean =>
      request.decision === "drop" && !request.sweep && resolved.length > 0
    return Effect.suspend(() => writer.storageError ?? turns.withPermit(Effect.tap(inOneCommit, log.synced))).pipe(
      Effect.tap((answer) => (isLoneDrop(answer) ? scrubber.flush : Effect.void)),
      Effect.uninterruptible,
    )
  })

  const resolveAnywhere = Effect.fnUntraced(function* (request: Request) {
    let { resolved, elsewhere } = yield* resolveAt(log.peers.self, request)
    for (const node of elsewhere.length > 0 ? yield* log.peers.others : []) {
      if (elsewhere.length === 0) break
      const answer: Answer = yield* resolveAt(node, { ...request, letters: elsewhere })
      ;[resolved, elsewhere] = [[...resolved, ...answer.resolved], answer.elsewhere]
    }
    if (!elsewhere[0]) return resolved
    const [seq, name] = elsewhere[0]
    return yield* unavailable(`The key of ${quote(deadLetterId(name, seq))} is moving between nodes. Try again.`)
  })

  return {
    ...makeDeadLetterQueries(log),
    resolve: Effect.fnUntraced(function* (id, decision, along) {
      const letter = parseDeadLetterId(id) ?? (yield* noDeadLetter(id))
      if ((yield* resolveAnywhere({ letters: [letter], decision, along })).length === 0) yield* noDeadLetter(id)
    }),
    resolveAll: (letters, decision, sweep) => resolveAnywhere({ letters, decision, sweep }),
    stillPending: (retried) => selectPending(database, retried.flat()),
    countLost: Effect.map(database.rows<[number]>(COUNT_LOST), ([row]) => row![0]),
    forget: (seqs) =>
      Effect.map(database.rows<[number, string]>("SELECT seq, subscription FROM dead_letters"), (rows) =>
        rows
          .filter(([seq]) => seqs.has(seq))
          .flatMap(([seq, name]) => [deadLetters.remove([seq, name]), batches.removeAll([name, seq])]),
      ),
  }
}
