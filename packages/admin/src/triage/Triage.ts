import { actOnce, Generation, type Invocations, type Journals, makeManyRuns, oneOf } from "@evabus/agent-runtime"
import {
  asGiven,
  attempt,
  type BulkAction,
  BulkActionId,
  type BulkCount,
  type BulkRequest,
  type BulkStart,
  conflict,
  type DeadLetterFilter,
  type DeadLetterGroups,
  type DeadLetterStatus,
  type EvaError,
  ifGiven,
  invalid,
  notFound,
  parseFields,
  parseWithin,
  quote,
  type Recording,
} from "@evabus/core"
import { EventLog, writing } from "@evabus/eventbus"
import {
  bulkRows,
  Executor,
  noDeadLetter,
  parseDeadLetterFilter,
  parseDeadLetterId,
  randomId,
  type StoredBulkAction,
  Subscriptions,
} from "@evabus/scheduler"
import { type AgentSpec, isInSession } from "@evabus/session"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { makeRecorder } from "./Recorder.ts"
import { openBulkRunner } from "./BulkRunner.ts"

type Result<A> = Effect.Effect<A, EvaError>
type Requirements = EventLog | Executor | Subscriptions | Generation | Journals | Invocations

const shown = ({ asOf: _, ...action }: StoredBulkAction): BulkAction => action

const parseAction = (action: BulkRequest["action"]): BulkRequest["action"] =>
  oneOf("action", action, ["retry", "drop", "cancel"])

const make = Effect.fnUntraced(function* (agents: ReadonlyArray<AgentSpec>) {
  const [log, executor, subscriptions, { intake, program }] = yield* Effect.all([
    EventLog,
    Executor,
    Subscriptions,
    Generation,
  ])
  const { deadLetters, unfinished } = subscriptions
  const [rows, runs, wake] = [bulkRows(log.database), yield* makeManyRuns, yield* openBulkRunner]

  /** A name that is mistyped must not look like an actor with no dead letters. */
  const parseLetters = (given: DeadLetterFilter): Result<DeadLetterFilter> =>
    attempt(() => {
      const filter = parseDeadLetterFilter(given)
      if (filter.agent !== undefined && !subscriptions.names().some((name) => name === filter.agent))
        intake.actor(filter.agent)
      return filter
    })

  const countRuns = Effect.fnUntraced(function* (given: BulkAction["filter"], upTo: number) {
    const [filter, asOf] = [yield* runs.parse(given), Math.min(upTo, yield* log.writer.level)]
    return { filter, count: (yield* runs.find(filter, asOf)).length, outcomeUnknown: 0, asOf }
  })

  const countLetters = Effect.fnUntraced(function* (action: "retry" | "drop", given: DeadLetterFilter, upTo: number) {
    const filter = yield* parseLetters(given)
    const isOpen = (name: string): boolean => action === "drop" || subscriptions.subscriber(name) !== undefined
    if (filter.agent !== undefined && !isOpen(filter.agent))
      return yield* conflict(`${filter.agent} is no longer in the project. Put it back first.`)
    yield* log.upToDate
    const asOf = Math.min(upTo, yield* deadLetters.latestSerial)
    const groups = yield* deadLetters.tally({ ...filter, outcomeUnknown: filter.outcomeUnknown || undefined }, asOf)
    const sum = (isUnknown: boolean): number =>
      groups
        .filter(({ agent, outcomeUnknown = false }) => isOpen(agent) && outcomeUnknown === isUnknown)
        .reduce((total, { count }) => total + count, 0)
    return filter.outcomeUnknown
      ? { filter, count: sum(true), outcomeUnknown: 0, asOf }
      : { filter, count: sum(false), outcomeUnknown: sum(true), asOf }
  })

  const measure = (
    action: BulkRequest["action"],
    filter: BulkAction["filter"] = {},
    upTo = Infinity,
  ): Result<BulkCount & Pick<BulkAction, "filter">> =>
    action === "cancel" ? countRuns(filter, upTo) : countLetters(action, filter, upTo)

  const get = Effect.fnUntraced(function* (id: string) {
    if (typeof id !== "string") return yield* invalid("A bulk action's ID must be text.")
    const found = yield* rows.get(id)
    if (found) return shown(found)
    return yield* notFound(`There is no bulk action ${quote(id)}.`)
  })

  return Triage.of({
    count: Effect.fnUntraced(function* (request) {
      const { action } = yield* attempt(() => parseFields("A count", request, { action: parseAction, filter: asGiven }))
      const { filter: _, ...counted } = yield* measure(action, request.filter)
      return counted
    }),

    start: Effect.fnUntraced(function* (request) {
      const { action, asOf: upTo } = yield* attempt(() =>
        parseFields("A bulk action", request, {
          action: parseAction,
          filter: asGiven,
          asOf: ifGiven((asOf) => parseWithin("asOf", asOf, 0, Number.MAX_SAFE_INTEGER)),
          idempotencyKey: asGiven,
        }),
      )
      const { idempotencyKey, ...asked } = request
      const { filter, count: total, asOf } = yield* measure(action, request.filter, upTo)
      const once = { kind: "bulk", request: asked, idempotencyKey, tenant: filter.tenant }
      const id = yield* actOnce<string>(log, executor, once, (record) => {
        const [made, startedAt] = [BulkActionId.make(`b_${randomId(executor)}`), executor.now()]
        const row = rows.add({ id: made, action, filter, asOf, status: "running", total, done: 0, startedAt })
        const stored = log.commit((commit) => (commit.write(row), commit.publish(record(made))))
        const started = Effect.map(stored, () => (wake(), made))
        return subscriptions.held() ?? log.writer.refusal ?? Effect.uninterruptible(started)
      })
      return yield* get(id)
    }),

    get,
    list: Effect.map(rows.all, (all) => all.map(shown)),

    stop: Effect.fnUntraced(function* (id) {
      const before = yield* get(id)
      if (before.status !== "running") return before
      yield* log.writer.refusal ?? log.commit(writing(rows.end(id, "stopped", executor.now())))
      return yield* get(id)
    }),

    recording: yield* makeRecorder(agents),

    groups: (filter) => Effect.flatMap(parseLetters(filter), deadLetters.groups),

    // Work passes from a mailbox to a session to the dead letters, so they are read in that order.
    status: Effect.fnUntraced(function* (id) {
      const [seq, name] = (typeof id === "string" && parseDeadLetterId(id)) || (yield* noDeadLetter(id))
      const before = yield* deadLetters.get(id)
      if (before) return { id, status: "dead", letter: before }
      yield* log.writer.level
      const [entry] = yield* log.reader.at([seq])
      if (!entry || !subscriptions.names().some((each) => each === name)) return yield* noDeadLetter(id)
      const isUnfinished =
        (yield* unfinished.has(name, entry)) ||
        (program.actors.get(name)?.kind === "agent" && (yield* isInSession(log, name, entry)))
      const letter = yield* deadLetters.get(id)
      return letter ? { id, status: "dead", letter } : { id, status: isUnfinished ? "retrying" : "cleared" }
    }),
  })
})

/** What only the operator can do about failed work. Each operation checks its own arguments. */
export class Triage extends Context.Service<
  Triage,
  {
    count(this: void, request: BulkRequest): Result<BulkCount>
    start(this: void, request: BulkStart): Result<BulkAction>
    get(this: void, id: string): Result<BulkAction>
    readonly list: Result<ReadonlyArray<BulkAction>>
    stop(this: void, id: string): Result<BulkAction>
    groups(this: void, filter: DeadLetterFilter): Result<DeadLetterGroups>
    status(this: void, id: string): Result<DeadLetterStatus>
    recording(this: void, id: string): Result<Recording>
  }
>()("evabus/Triage") {
  static readonly layer = (agents: ReadonlyArray<AgentSpec>): Layer.Layer<Triage, never, Requirements> =>
    Layer.effect(Triage, make(agents))
}
