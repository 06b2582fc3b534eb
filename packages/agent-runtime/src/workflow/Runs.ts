import {
  AgentId,
  attempt,
  badCursor,
  decodeJson,
  type EvaError,
  expectKeys,
  type Idempotent,
  ifGiven,
  instanceKey,
  invalid,
  isWithin,
  keyOfInstance,
  notFound,
  optionalTenant,
  type Paged,
  parseFields,
  parseKey,
  parseLimit,
  quote,
  type RunDetails,
  type RunEntry,
  RunId,
  type RunQuery,
  RunStatus,
  type RunSummary,
  tenantField,
  tenantOfInstance,
  toPage,
  TOPICS,
  withArticle,
} from "@evabus/core"
import { type Entry, EventLog, toEvent } from "@evabus/eventbus"
import {
  deadLetterId,
  entriesAt,
  Executor,
  parseDeadLetterId,
  Subscriptions,
  type UnfinishedRun,
} from "@evabus/scheduler"
import * as Arr from "effect/Array"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import { actOnce, type RecordResult } from "../bus/Actions.ts"
import { Generation } from "../define/ActorDefinition.ts"
import { oneOf } from "../define/Checks.ts"
import { Journals } from "../journal/Journals.ts"
import { liveJournal } from "./Report.ts"
import { cancelDraft, cancelId, endId, type RunEnded } from "./RunEvents.ts"
import { RunJournal } from "./RunJournal.ts"
import { startEventsOf } from "./StartEvents.ts"

/** The runs of workflows, for an operator. They are read from the scheduler's tables, the journal and the log. */
export class Runs extends Context.Service<
  Runs,
  {
    /** Unfinished runs and dead letters, newest first, and then the runs that have ended, latest first. */
    list(this: void, query: RunQuery): Effect.Effect<Paged<RunSummary>, EvaError>
    get(this: void, id: string): Effect.Effect<RunDetails, EvaError>
    /** Succeeds once the cancellation is stored. A run that has ended is left as it is, unless it is a dead letter. */
    cancel(this: void, id: string, options?: Idempotent): Effect.Effect<RunDetails, EvaError>
  }
>()("evabus/Runs") {}

const LAST_SEQ = Number.MAX_SAFE_INTEGER
/** The cursor from which a list has only the runs that have ended. */
export const FIRST_ENDED: string = `e:${LAST_SEQ}`
const SCANNED_RUNS = 4096
/** Each may have a payload of the largest size. */
const EVENTS_PER_READ = 32
const MAX_PAGES_OF_KEY = 4
const UNFINISHED = { queued: "queued", running: "running", waiting: "waiting", failed: "dead" } as const

/** A run, and the cursor of the page that follows it. A cursor is one word, since people paste it into a shell. */
type Listed = readonly [run: RunSummary, cursor: string]

const unfinishedSummary = (
  { subscription, seq, key, state, letter }: UnfinishedRun,
  { time, tenant }: Entry,
): RunSummary => ({
  id: deadLetterId(subscription, seq),
  workflow: AgentId.parse(subscription),
  seq,
  ...(keyOfInstance(key) && { key: keyOfInstance(key) }),
  ...tenantField(tenant),
  status: state === "dead" ? "failed" : state,
  startedAt: time,
  ...(letter && { endedAt: letter.time, error: letter.error }),
})

/** A dead letter's map is open for the retry, but nothing runs in it. */
const stopped = (entry: RunEntry): RunEntry =>
  entry.kind === "map" && entry.status === "running"
    ? { ...entry, status: entry.progress?.failed ? "failed" : "idle" }
    : entry

const endedSummary = ({ key, tenant, time }: Entry, { run, seq, status, startedAt, error }: RunEnded): RunSummary => ({
  id: RunId.make(run),
  workflow: AgentId.parse(run.slice(0, run.lastIndexOf(":"))),
  seq,
  ...(key && { key }),
  ...tenantField(tenant),
  status,
  startedAt,
  endedAt: time,
  ...(error && { error }),
})

export const makeRuns: Effect.Effect<
  Runs["Service"],
  never,
  EventLog | Executor | Subscriptions | Journals | Generation
> = Effect.gen(function* () {
  const [log, subscriptions, journals, { program, intake }] = yield* Effect.all([
    EventLog,
    Subscriptions,
    Journals,
    Generation,
  ])
  const [{ unfinished, deadLetters }, executor] = [subscriptions, yield* Executor]
  const entryAt = (seq: number): Effect.Effect<Entry | undefined, EvaError> =>
    Effect.map(log.reader.at([seq]), ([entry]) => entry)

  /** The name of a workflow, or one that a removed workflow may have had. */
  const parseWorkflow = (text: string): AgentId => {
    const { name, kind } = program.actors.get(text) ?? { name: AgentId.parse(text), kind: "workflow" }
    if (kind !== "workflow") throw invalid(`${name} is ${withArticle(kind)}, and only a workflow has runs.`)
    return name
  }

  const isShared = (workflow: string): boolean => program.actors.get(workflow)?.isShared === true

  /** One workflow's unfinished runs, of the key and the tenant that are asked for. */
  const listOf = Effect.fnUntraced(function* ({ key, tenant }: RunQuery, query: Parameters<typeof unfinished.list>[0]) {
    const shared = isShared(query.subscription)
    const instance = key === undefined ? undefined : instanceKey(shared ? undefined : tenant, key)
    if (tenant === undefined) return yield* unfinished.list({ ...query, key: instance })
    const found: Array<UnfinishedRun> = []
    for (let { to } = query; found.length < query.limit; yield* Effect.yieldNow) {
      const page = yield* unfinished.list({ ...query, key: instance, to, limit: SCANNED_RUNS })
      for (const runs of Arr.chunksOf(page, EVENTS_PER_READ)) {
        const entries = shared ? yield* startEventsOf(log, runs) : undefined
        found.push(
          ...runs.filter((run) => (entries ? entries.get(run.seq)?.tenant : tenantOfInstance(run.key)) === tenant),
        )
      }
      if (page.length < SCANNED_RUNS) break
      to = page.at(-1)!.seq - 1
    }
    return found
  })

  const listUnfinished = Effect.fnUntraced(function* (
    query: RunQuery,
    [before, last]: [number, string],
    limit: number,
  ) {
    const { workflow, status } = query
    const state = status && (Object.hasOwn(UNFINISHED, status) ? UNFINISHED[status as keyof typeof UNFINISHED] : null) // just checked
    if (state === null) return []
    const names = workflow === undefined ? yield* unfinished.owners : [workflow]
    const pages = yield* Effect.forEach(names, (subscription) =>
      listOf(query, { subscription, state, from: 0, to: subscription < last ? before : before - 1, limit }),
    )
    const found = pages.flat().sort((a, b) => b.seq - a.seq || (a.subscription < b.subscription ? 1 : -1))
    const listed: Array<Listed> = []
    for (const runs of Arr.chunksOf(found.slice(0, limit), EVENTS_PER_READ)) {
      const entries = yield* startEventsOf(log, runs)
      for (const run of runs) {
        const entry = entries.get(run.seq)
        if (entry) listed.push([unfinishedSummary(run, entry), `u:${run.seq}:${run.subscription}`])
      }
    }
    return listed
  })

  /** The `seq`s of the events below `before` that end runs, latest first, a page at a time. */
  const endsBefore = Effect.fnUntraced(function* (
    { workflow, key, tenant, status }: RunQuery,
    before: number,
    isFirstPage: boolean,
  ) {
    const topicPrefix = TOPICS.run + (workflow === undefined ? "" : `${workflow}/`)
    const isWanted = (entry: Entry): boolean =>
      entry.topic.startsWith(topicPrefix) &&
      (!status || entry.topic.endsWith(`/${status}`)) &&
      (key ?? entry.key ?? "") === (entry.key ?? "") &&
      isWithin(tenant ?? (key === undefined || isShared(entry.topic.split("/")[3]!) ? undefined : null), entry.tenant)
    // A key has few events as a rule. For one that has many, the index of runs is the shorter way.
    if (key && isFirstPage) {
      const seqs: Array<number> = []
      // The filter notes events and accepts none, so that their payloads are not read.
      const where = (entry: Entry): boolean => (entry.seq < before && isWanted(entry) && seqs.push(entry.seq), false)
      for (let [after, pages] = [0, 0]; pages++ < MAX_PAGES_OF_KEY; yield* Effect.yieldNow) {
        after = (yield* log.reader.page(after, { key, where })).through
        if (after >= before - 1) return { seqs: seqs.reverse(), next: 1 }
      }
    }
    const { found, next } = yield* log.reader.envelopesBefore(before, { topicPrefix, key: key || undefined, tenant })
    return { seqs: found.flatMap(({ entry }) => (isWanted(entry) ? entry.seq : [])), next }
  })

  const listEnded = Effect.fnUntraced(function* (query: RunQuery, start: number, limit: number) {
    const listed: Array<Listed> = []
    if (query.status === "queued" || query.status === "running" || query.status === "waiting") return listed
    const first = Math.min(start, (yield* log.writer.level) + 1)
    for (let before = first; before > 1; yield* Effect.yieldNow) {
      const { seqs, next } = yield* endsBefore(query, before, before === first)
      for (const some of Arr.chunksOf(seqs, Math.min(limit, EVENTS_PER_READ))) {
        const entries = [...(yield* entriesAt(log, some)).values()].reverse()
        const latest = yield* log.reader.locate(entries.map(({ id }) => id))
        // A run that was retried or replayed has a later end, or none.
        for (const entry of entries.filter(({ seq }, index) => seq === latest[index])) {
          const ended = decodeJson<RunEnded>(entry.json)
          if (ended.status === "failed" && (yield* deadLetters.has(ended.run))) continue
          if (listed.push([endedSummary(entry, ended), `e:${entry.seq}`]) === limit) return listed
        }
      }
      before = next
    }
    return listed
  })

  const parseId = (id: string): [seq: number, workflow: AgentId] => {
    const [seq, name] = (typeof id === "string" && parseDeadLetterId(id)) || []
    if (seq !== undefined && name !== undefined) return [seq, parseWorkflow(name)]
    throw notFound(`There is no run ${quote(String(id))}. A run's ID is <workflow>:<seq>.`)
  }

  const findUnfinished = Effect.fnUntraced(function* (subscription: string, entry: Entry) {
    const { seq } = entry
    const key = subscriptions.subscriber(subscription)?.keyOf(entry)
    const find = (only: string | undefined): ReturnType<typeof unfinished.list> =>
      unfinished.list({ subscription, key: only, from: seq, to: seq, limit: 1 })
    // An event passes from the log to a row, so they are read in that order. A deploy may have changed its key.
    const isUnread = yield* unfinished.isUnread(subscription, entry)
    const run = (yield* find(key))[0] ?? (key === undefined ? undefined : (yield* find(undefined))[0])
    return (
      run ?? (isUnread ? ({ subscription, seq, key: key ?? "", state: "queued" } satisfies UnfinishedRun) : undefined)
    )
  })

  const get: Runs["Service"]["get"] = Effect.fnUntraced(function* (id) {
    const [seq, name] = yield* attempt(() => parseId(id))
    yield* log.writer.level
    const entry = yield* entryAt(seq)
    const event = entry && { event: toEvent(entry) }
    const journal = new RunJournal(name, seq, yield* journals.readAll(name, seq))
    const findEnd = log.reader.find(endId(name, seq))
    const isOver = !journal.hasBegun && (yield* findEnd)?.topic.endsWith("/failed") === false
    const run: UnfinishedRun | undefined = entry && !isOver ? yield* findUnfinished(name, entry) : undefined
    if (entry && run) {
      const live = liveJournal(journal)
      const { behind } = journal.run
      const waitingFor: ReadonlyArray<RunEntry> =
        run.retryAt !== undefined
          ? [{ name: "next attempt", kind: "retry", status: "waiting", until: run.retryAt }]
          : behind !== undefined
            ? [{ name: deadLetterId(name, behind), kind: "run", status: "waiting" }]
            : live.waitingFor
      const cancelling = (yield* log.reader.find(cancelId(name, seq))) && run.state !== "dead" && { cancelling: true }
      return {
        ...unfinishedSummary(run, entry),
        ...event,
        ...cancelling,
        ...live,
        ...(run.state === "dead" && { journal: live.journal.map(stopped) }),
        waitingFor: run.state === "dead" ? [] : waitingFor,
      }
    }
    const end = yield* Effect.andThen(log.writer.level, findEnd)
    if (!end) return yield* notFound(`There is no run ${quote(id)}.`)
    const ended = decodeJson<RunEnded>(end.json)
    const { output, journal: entries = [], omitted } = ended
    return {
      ...endedSummary(end, ended),
      ...event,
      ...(output !== undefined && { output }),
      journal: entries,
      ...(omitted && { omitted }),
      waitingFor: [],
    }
  })

  const cancel = Effect.fnUntraced(function* (id: string, record: RecordResult<string>) {
    const { workflow, seq, key = "", status, endedAt } = yield* get(id)
    const isDeadLetter = status === "failed" && (yield* deadLetters.has(id))
    const entry = endedAt === undefined || isDeadLetter ? yield* entryAt(seq) : undefined
    const run = entry && { workflow, entry, key: instanceKey(entry.tenant, key) }
    const events = [...(run ? [cancelDraft(run, "The run was cancelled.")] : []), ...(isDeadLetter ? [] : record(id))]
    if (events.length > 0) yield* log.writer.refusal ?? log.commit((commit) => commit.publish(events))
    // Its steps may not have been undone yet, and only its code can do that.
    if (isDeadLetter) yield* deadLetters.resolve(id, "retry", record(id))
  })

  return {
    list: Effect.fnUntraced(function* (given) {
      const { limit, after, ...query } = yield* attempt(() =>
        parseFields("The query", given, {
          workflow: ifGiven(parseWorkflow),
          key: ifGiven(parseKey),
          tenant: optionalTenant,
          status: ifGiven((status) => oneOf("status", status, RunStatus.literals)),
          limit: parseLimit,
          after: (cursor = `u:${LAST_SEQ}`) => /^([ue]):(\d{1,16})(?::(.+))?$/u.exec(String(cursor)),
        }),
      )
      const [, part, seq, last = ""] = after ?? (yield* badCursor())
      const live = part === "u" ? yield* listUnfinished(query, [Number(seq), last], limit + 1) : []
      const ended = live.length > limit ? [] : yield* listEnded(query, part === "e" ? Number(seq) : LAST_SEQ, limit + 1)
      // A run may have ended between the two reads.
      const ids = new Set(ended.map(([run]) => run.id))
      const page = toPage([...live.filter(([run]) => !ids.has(run.id)), ...ended], limit, ([, cursor]) => cursor)
      // A removed workflow may have left runs, so a name is refused only if it has none.
      if (query.workflow && page.items.length === 0 && !subscriptions.names().includes(query.workflow) && !given.after)
        yield* attempt(() => intake.actor(query.workflow))
      return { ...page, items: page.items.map(([run]) => run) }
    }),

    get,

    cancel: Effect.fnUntraced(function* (id, options = {}) {
      yield* attempt(() => expectKeys("The options", options, ["idempotencyKey"]))
      const action = { kind: "cancel-run", request: [id], idempotencyKey: options.idempotencyKey }
      yield* actOnce<string>(log, executor, action, (record) => Effect.as(cancel(id, record), id))
      return yield* get(id)
    }),
  }
})
