import { Generation, type RunEnded, Runs } from "@evabus/agent-runtime"
import {
  type DeadLetter,
  decodeJson,
  type DeliveryStatus,
  type EvaError,
  type InvokeResponse,
  parentsOf,
  parsePattern,
  SESSION_TOPICS,
  SUBSCRIPTIONS,
  TOPICS,
} from "@evabus/core"
import { type Entry, EventLog, floorOf, type Log } from "@evabus/eventbus"
import { deadLetterId, FREE_HOPS, Subscriptions } from "@evabus/scheduler"
import { isMessage } from "@evabus/session"
import * as Effect from "effect/Effect"
import { explainTurn } from "./Turns.ts"

/** Each of these reads a run's journal. Further runs of one trace are shown without what they wait for. */
const MAX_DETAILED_RUNS = 16
/** How many pages of the log are searched for the announcement of a batch's dead letter. */
const MAX_SEARCHED_PAGES = 8

/** The later announcements of a subscription's dead letters on one key. Undefined if there is too much to search. */
const announcementsOn = Effect.fnUntraced(function* (log: Log, name: string, key: string, after: number) {
  const filter = { key: key || undefined, topicPrefix: TOPICS.dead + name }
  const found: Array<Entry> = []
  for (let pages = 0, { head } = log.writer; after < head; pages++) {
    if (pages === MAX_SEARCHED_PAGES) return undefined
    const { entries, through } = yield* log.reader.page(after, filter)
    found.push(...entries.filter(({ topic }) => topic === filter.topicPrefix))
    after = through
  }
  return found
})

/** Whether this effect of an event is stored only when its handler succeeds. A request is stored before that. */
const showsSuccess = ({ requestId, json, topic }: Entry, cause: Entry): boolean =>
  requestId === undefined ||
  (requestId === cause.requestId &&
    !topic.startsWith(TOPICS.invoke) &&
    decodeJson<Partial<InvokeResponse> | null>(json)?.status === "completed")

/**
 * By `seq`, where each subscriber is with each of `entries`, which ascend. The scheduler says what is unfinished. How the rest
 * ended follows from the events that it caused, so `entries` should hold those.
 */
export const explain = Effect.fnUntraced(function* (
  entries: ReadonlyArray<Entry>,
): Effect.fn.Return<Map<number, Array<DeliveryStatus>>, EvaError, EventLog | Subscriptions | Generation | Runs> {
  const [log, subscriptions, { program }, runs] = yield* Effect.all([EventLog, Subscriptions, Generation, Runs])
  const [found, parents] = [yield* subscriptions.deliveries.of(entries), parentsOf(entries)]
  const effects = Map.groupBy(entries, ({ seq }) => parents.get(seq))
  const announcements = entries.filter(({ topic }) => topic.startsWith(TOPICS.dead))
  const stoppedLoops = new Set<string>(
    announcements.flatMap(({ json }) => {
      const { agent, attempts } = decodeJson<DeadLetter>(json)
      return attempts === 0 ? agent : []
    }),
  )
  const searched = new Map<string, Array<Entry> | undefined>()
  const floors = new Map<string, number>()
  let detailedRuns = 0

  /** Whether retention may have deleted the announcement of a dead letter of this event. */
  const mayBePruned = (name: string, { seq }: Entry): boolean => {
    if (!floors.has(name)) floors.set(name, floorOf(log, parsePattern(TOPICS.dead + name)))
    return floors.get(name)! > seq
  }

  /** Tells a success from a dead letter that is gone, as far as the log can. */
  const ending = Effect.fnUntraced(function* (entry: Entry, status: DeliveryStatus) {
    const { subscriber: name, key = entry.key ?? "" } = status
    const own = effects.get(entry.seq) ?? []
    let letters: Array<Entry> | undefined = own.filter(({ topic }) => topic === TOPICS.dead + name)
    // A batch's dead letter is announced in the tree of its first event.
    if (letters.length === 0 && subscriptions.subscriber(name)?.batch) {
      const id = `${name} ${key}`
      if (!searched.has(id)) searched.set(id, yield* announcementsOn(log, name, key, entries[0]!.seq))
      letters = searched.get(id)?.filter(({ json }) => decodeJson<DeadLetter>(json).batch?.includes(entry.seq))
    }
    const last = letters?.at(-1)
    const source = `${program.actors.get(name)?.kind ?? "actor"}:${name}`
    if (own.some((each) => each.source === source && each.seq > (last?.seq ?? 0) && showsSuccess(each, entry)))
      return { ...status, state: "done" } as const
    if (status.state !== "done" && !last) return status
    if (last) return { ...status, state: "ended", error: decodeJson<DeadLetter>(last.json).error } as const
    // Neither a failure on an announcement nor a loop's later dead letters are announced.
    const isUnannounced = entry.topic.startsWith(TOPICS.dead) || (stoppedLoops.has(name) && entry.hops > FREE_HOPS)
    return !letters || isUnannounced || mayBePruned(name, entry) ? ({ ...status, state: "ended" } as const) : status
  })

  const ofWorkflow = Effect.fnUntraced(function* (entry: Entry, status: DeliveryStatus) {
    const id = deadLetterId(status.subscriber, entry.seq)
    const withRun = (runStatus: NonNullable<DeliveryStatus["run"]>["status"]): DeliveryStatus => ({
      ...status,
      run: { id, status: runStatus, waitingFor: [] },
    })
    if (status.state === "dead" || status.state === "running")
      return withRun(status.state === "dead" ? "failed" : "running")
    if (status.state === "retrying") return withRun("waiting")
    if (status.state === "waiting") {
      if (status.reason !== "workflow") return withRun("queued")
      if (detailedRuns++ >= MAX_DETAILED_RUNS) return withRun("waiting")
      const { waitingFor } = yield* runs.get(id)
      const until = Math.min(...waitingFor.map((each) => each.until ?? Infinity))
      return { ...status, ...(until < Infinity && { until }), run: { id, status: "waiting", waitingFor } } as const
    }
    const end = effects.get(entry.seq)?.findLast(({ topic }) => topic.startsWith(`${TOPICS.run}${status.subscriber}/`))
    if (!end) return status.state === "done" ? ({ ...status, state: "ended" } as const) : status
    const { status: outcome, error } = decodeJson<RunEnded>(end.json)
    if (outcome === "failed") return { ...withRun(outcome), state: "ended", ...(error && { error }) } as const
    return { ...withRun(outcome), state: "done" } as const
  })

  /** An agent's inbox has finished with an event once that is a message, so its turn says the rest. */
  const ofAgent = Effect.fnUntraced(function* (entry: Entry, status: DeliveryStatus) {
    const { subscriber } = status
    const message = effects
      .get(entry.seq)
      ?.findLast(({ topic }) => topic === `${SESSION_TOPICS}${subscriber}/user.message`)
    const turn = message && found.get(message.seq)!.find((each) => each.subscriber === subscriber && each.sessionId)
    if (!isFinished(status)) return turn && status.state === "dead" ? { ...status, sessionId: turn.sessionId! } : status
    if (turn) return turn.state === "failed" ? ({ ...turn, state: "ended" } as const) : turn
    // It was part of a batch, whose message is in the tree of its first event, or its session has been deleted.
    const ended = yield* ending(entry, status)
    return ended.state === "done" ? ({ ...ended, state: "ended" } as const) : ended
  })

  // Effects before their causes, since an agent's status for an event is that of the message made from it.
  for (const entry of entries.toReversed()) {
    const statuses = yield* Effect.forEach(found.get(entry.seq)!, (status) => {
      const kind = program.actors.get(status.subscriber)?.kind
      if (status.subscriber.startsWith(SUBSCRIPTIONS.turns) && isMessage(entry)) return explainTurn(entry, status)
      if (kind === "workflow") return ofWorkflow(entry, status)
      if (kind === "agent") return ofAgent(entry, status)
      return isFinished(status) ? ending(entry, status) : Effect.succeed(status)
    })
    found.set(entry.seq, statuses)
  }
  return found
})

/** Whether the subscriber has nothing left to do with the event, and holds no dead letter of it. */
const isFinished = ({ state }: DeliveryStatus): boolean =>
  state === "done" || state === "unsubscribed" || state === "unknown"
