import { decodeJson, isSessionTopic, type Status, type Usage } from "@evabus/core"
import { type Entry, EventLog } from "@evabus/eventbus"
import { Subscriptions } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Metric from "effect/Metric"

const COMMIT_SECONDS = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1]

/** The session events that say what a call used. A search's is in its tool's result. */
const WITH_USAGE = new Set([
  "message.completed",
  "context.compacted",
  "model.retried",
  "model.checked",
  "turn.completed",
  "action.result",
])

const counter = (name: string, description: string): Metric.Counter<number> =>
  Metric.counter(`eva_${name}_total`, { description, incremental: true })
const gauge = (name: string, description: string): Metric.Gauge<number> => Metric.gauge(`eva_${name}`, { description })

type Registry = Context.Context<never>
type Labels = Record<string, string>

/** A registry of its own and not Effect's shared one, so that two runtimes in one process keep separate counts. */
const makeRegistry = (): Registry => Context.make(Metric.MetricRegistry, new Map())

const recorder =
  (registry: Registry) =>
  <State>(metric: Metric.Metric<number, State>, labels: Labels, value: number): void =>
    Metric.withAttributes(metric, labels).updateUnsafe(value, registry)

/** Made anew for each scrape, or a subscription that was dropped would keep its last values. */
const gaugesOf = ({ head, timers, subscriptions }: Status): Registry => {
  const registry = makeRegistry()
  const record = recorder(registry)
  record(gauge("log_head", "The seq of the newest event."), {}, head)
  record(gauge("timers", "Timers and delayed events that have yet to fire."), {}, timers)
  for (const {
    name: subscription,
    backlog,
    running,
    waiting,
    waitingFor = {},
    blockedKeys,
    deadLetters,
  } of subscriptions) {
    record(gauge("backlog", "Events that a subscription has not finished."), { subscription }, backlog)
    record(gauge("running", "Attempts under way."), { subscription }, running)
    if (waiting !== undefined)
      record(
        gauge("waiting", "Runs of a workflow that wait for an event, a time or an answer."),
        { subscription },
        waiting,
      )
    record(gauge("blocked_keys", "Keys that wait for a retry or a person."), { subscription }, blockedKeys)
    record(gauge("dead_letters", "Dead letters that wait."), { subscription }, deadLetters)
    for (const [reason, count] of Object.entries(waitingFor))
      record(gauge("waiting_for", "Events of the backlog that wait, by reason."), { subscription, reason }, count)
  }
  return registry
}

const make = Effect.gen(function* () {
  const [log, { observers }] = [yield* EventLog, yield* Subscriptions]
  const context = makeRegistry()
  const record = recorder(context)

  const events = counter("events", "Events stored since this process started.")
  const commits = Metric.histogram("eva_commit_seconds", {
    description: "Time from the start of a commit that stores events until it is synced.",
    boundaries: COMMIT_SECONDS,
  })
  const handled = counter("attempts", "Attempts that have ended, by subscription and outcome.")
  const tokens = counter("tokens", "Tokens, by agent and direction.")
  const cost = counter("cost_usd", "What model calls have cost in US dollars, by agent.")
  const sessionCounters = new Map([
    ["turn.completed", ["stopReason", counter("turns", "Turns that have ended, by agent and reason.")]],
    ["action.result", ["status", counter("tool_calls", "Tool calls that have ended, by agent and status.")]],
  ] as const)

  const countSessionEvent = ({ topic, json }: Entry): void => {
    const [, , , agent = "", type] = topic.split("/")
    if (WITH_USAGE.has(type!)) {
      const { usage } = decodeJson<{ usage?: Usage }>(json)
      if (usage)
        for (const direction of ["input", "output"] as const) record(tokens, { agent, direction }, usage[direction])
      if (usage?.usd) record(cost, { agent }, usage.usd)
    }
    if (type === "turn.completed" || type === "action.result") {
      const [field, metric] = sessionCounters.get(type)!
      record(metric, { agent, outcome: decodeJson<Record<typeof field, string>>(json)[field] }, 1)
    }
  }

  let commitBegan = 0
  log.writer.participants.add({
    beforeCommit: () => ((commitBegan = performance.now()), []),
    afterCommit(entries) {
      // Events that another node stored arrive without a commit on this node.
      if (commitBegan > 0) commits.updateUnsafe((performance.now() - commitBegan) / 1000, context)
      commitBegan = 0
      events.updateUnsafe(entries.length, context)
      for (const entry of entries) if (isSessionTopic(entry.topic)) countSessionEvent(entry)
    },
  })

  // Plain numbers until a scrape, because this runs for every event.
  const attempts = new Map<string, { done: number; failed: number }>()
  observers.add((subscription, _delivery, _began, error) => {
    let counts = attempts.get(subscription)
    if (!counts) attempts.set(subscription, (counts = { done: 0, failed: 0 }))
    counts[error ? "failed" : "done"]++
  })

  const scrape = Effect.fnUntraced(function* (status: Status) {
    for (const [subscription, counts] of attempts) {
      for (const [outcome, count] of Object.entries(counts)) record(handled, { subscription, outcome }, count)
    }
    attempts.clear()
    const { formatUnsafe } = yield* Effect.promise(() => import("effect/observability/PrometheusMetrics"))
    return formatUnsafe(context) + formatUnsafe(gaugesOf(status))
  })
  return { scrape }
})

export class Metrics extends Context.Service<
  Metrics,
  {
    /** Everything, in Prometheus's text format. */
    scrape(this: void, status: Status): Effect.Effect<string>
  }
>()("evabus/Metrics") {
  static readonly layer: Layer.Layer<Metrics, never, EventLog | Subscriptions> = Layer.effect(Metrics, make)
}
