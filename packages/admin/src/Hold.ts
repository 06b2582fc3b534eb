import type { KernelService } from "@evabus/agent-runtime"
import { type Checkup, type EvaError, HELD_NOTICE, type HoldReport } from "@evabus/core"
import type { Entry } from "@evabus/eventbus"
import { HOLD, nextRun, positions } from "@evabus/scheduler"
import type { Tokens } from "@evabus/auth"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"

const MAX_LISTED_EVENTS = 20

const STORED_BACKLOG = `SELECT seq FROM pending WHERE subscription = ?
  UNION SELECT seq FROM redeliveries WHERE subscription = ? ORDER BY seq LIMIT ${MAX_LISTED_EVENTS}`

export const HELD_CHECK: Checkup = { name: "hold", status: "warning", detail: HELD_NOTICE }

type Listed = HoldReport["subscriptions"][number]["events"][number]

const listed = ({ seq, id, topic, key }: Entry): Listed => ({ seq, id, topic, ...(key !== undefined && { key }) })

/** The subscriptions that have work, each with the oldest events of its backlog. */
const backlogs = Effect.fnUntraced(function* (
  { host: { log }, dispatch }: Pick<KernelService, "host" | "dispatch">,
  subscriptions: ReadonlyArray<Omit<HoldReport["subscriptions"][number], "events">>,
): Effect.fn.Return<HoldReport["subscriptions"], EvaError> {
  const cursors = yield* positions(log)
  const oldest = Effect.fnUntraced(function* (name: string) {
    const seqs = yield* log.database.rows<[number]>(STORED_BACKLOG, [name, name])
    const stored = yield* Effect.forEach(seqs, (seq) => Effect.map(log.reader.at(seq), (found) => found.map(listed)))
    const position = cursors.get(name)
    if (!position) return []
    const subscriber = dispatch().dispatcher.subscriptions.get(name)?.subscriber
    const unread = yield* log.followers.range(position.given, log.writer.head, { where: position.isMeant }).pipe(
      Stream.filter((entry) => position.isUnread(entry, subscriber?.keyOf(entry) ?? entry.key ?? "")),
      Stream.take(MAX_LISTED_EVENTS),
      Stream.map(listed),
      Stream.runCollect,
    )
    const bySeq = new Map([...stored.flat(), ...unread].map((event) => [event.seq, event]))
    return [...bySeq.values()].toSorted((a, b) => a.seq - b.seq).slice(0, MAX_LISTED_EVENTS)
  })
  return yield* Effect.forEach(
    subscriptions.filter(({ backlog, deadLetters }) => backlog + deadLetters > 0),
    ({ name, backlog, deadLetters }) => Effect.map(oldest(name), (events) => ({ name, backlog, deadLetters, events })),
  )
})

/** What releasing the store would bring back, or null if it is not held. */
export const reportHold = Effect.fnUntraced(function* (
  kernel: Pick<KernelService, "host" | "dispatch" | "program">,
  tokens: Tokens["Service"],
): Effect.fn.Return<HoldReport | null, EvaError> {
  const { database } = kernel.host.log
  const [hold] = yield* database.rows<[number]>("SELECT since FROM pauses WHERE name = ?", [HOLD])
  if (!hold) return null
  const count = (from: string): Effect.Effect<number, EvaError> =>
    Effect.map(database.rows<[number]>(`SELECT count(*) FROM ${from}`), ([row]) => row![0])
  const { subscriptions, timers } = yield* kernel.dispatch().status
  const fired = new Map(yield* database.rows<[string, number]>("SELECT name, fired FROM schedules"))
  const now = kernel.host.now()
  return {
    since: hold[0],
    subscriptions: yield* backlogs(kernel, subscriptions),
    timers,
    schedules: kernel.program.schedules
      .filter((each) => each.catchUp !== "none" && nextRun(each, fired.get(each.name) ?? now) <= now)
      .map(({ name }) => name),
    approvals: yield* count("waiting_inputs"),
    sessions: yield* count("sessions WHERE token IS NOT NULL AND status != 'completed'"),
    tokens: (yield* tokens.list).map(({ id, principal, createdAt }) => ({ id, user: principal.id, createdAt })),
  }
})
