import { Generation } from "@evabus/agent-runtime"
import { decodeJson, type Event, instanceKey, tenantOfInstance, TOPICS } from "@evabus/core"
import { EventLog } from "@evabus/eventbus"
import { Executor, Subscriptions } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Predicate from "effect/Predicate"
import { isDeepStrictEqual } from "node:util"
import { AssertionError } from "node:assert"
import {
  type Answer,
  type Evidence,
  type Mark,
  type Outcome,
  SELECT_OUTCOMES,
  type ToolRun,
  type Violation,
} from "../world/Evidence.ts"
import { checkLog } from "./LogChecks.ts"
import { brief } from "../world/Timeline.ts"
import { sessionsIn, waitingKeys } from "./SessionChecks.ts"
import { crossing } from "./TenantChecks.ts"
import { checkWaiting, checkWorkflows } from "./WorkflowChecks.ts"
import type { Running } from "../world/World.ts"

export const showViolations = (violations: ReadonlyArray<Violation>): string =>
  violations
    .slice(0, 10)
    .map(({ rule, message }) => `Broken: ${rule}. ${message}`)
    .join("\n")

export const expectNone = (violations: ReadonlyArray<Violation>): void => {
  if (violations.length > 0) throw new AssertionError({ message: showViolations(violations) })
}

function* checkOutcomes(outcomes: ReadonlyArray<Outcome>): Generator<Violation> {
  const seen = new Set<string>()
  const newest = new Map<string, number>()
  for (const { subscription, seq, key, revived } of outcomes) {
    if (revived) continue
    const mailbox = `${subscription} ${key}`
    const before = newest.get(mailbox) ?? 0
    if (seen.has(`${subscription} ${seq}`))
      yield { rule: "an outcome is recorded once", message: `${subscription} has two outcomes for #${seq}.` }
    else if (key !== undefined && seq < before)
      yield {
        rule: "order within a key",
        message: `${subscription} finished #${before} before #${seq}, both of key "${key}".`,
      }
    seen.add(`${subscription} ${seq}`)
    newest.set(mailbox, seq)
  }
}

/** What the outcomes published must be in the log, and each of their timers there too, or else still to come. */
function* checkEmitted(
  outcomes: ReadonlyArray<Outcome>,
  events: ReadonlyArray<Event>,
  now: number,
  waitingTimers: number,
): Generator<Violation> {
  const stored = Map.groupBy(events, ({ topic, causationId }) => `${topic} ${causationId ?? null}`)
  const claim = ([topic, cause]: Mark): boolean => stored.get(`${topic} ${cause}`)?.pop() !== undefined
  for (const { subscription, seq, events: marks } of outcomes) {
    for (const mark of marks.filter((each) => !claim(each)))
      yield {
        rule: "an outcome is recorded once",
        message: `${subscription} finished #${seq}, and its ${mark[0]} is missing.`,
      }
  }
  const timers = new Map(outcomes.flatMap((outcome) => outcome.timers.map((timer) => [timer.id, timer] as const)))
  // A session sets and cancels its timers outside any outcome too, so only an actor's can be followed from here.
  const isActors = ([topic]: Mark): boolean => topic.startsWith(TOPICS.timer) || !topic.startsWith("/eva/")
  const unfired = [...timers.values()].filter(({ event }) => event && isActors(event) && !claim(event))
  for (const { id, due = now } of unfired) {
    if (due <= now || unfired.length > waitingTimers)
      yield { rule: "nothing disappears", message: `The timer "${id}" never fired.` }
  }
}

function* checkToolRuns(runs: ReadonlyArray<ToolRun>, events: ReadonlyArray<Event>): Generator<Violation> {
  const sessions = sessionsIn(events)
  for (const same of Map.groupBy(runs, ({ sessionId, callId }) => `${sessionId} ${callId}`).values()) {
    for (const [earlier, { sessionId, callId, tool, idempotent, head }] of same.entries()) {
      const known = (sessions.get(sessionId) ?? []).filter(
        ({ seq, data }) => seq <= head && "callId" in data && data.callId === callId,
      )
      const allows = known.filter(
        ({ type, data }) => type === "permission.resolved" && data.decision === "allow",
      ).length
      const repeats = known.filter(({ type, data }) => type === "tool.waiting" && data.repeatable).length
      const call = `${tool} (${callId} of ${sessionId})`
      if (allows === 0)
        yield { rule: "a tool runs only behind a recorded permission", message: `${call} ran with none on disk.` }
      else if (known.at(-1)?.type !== "tool.started" || (!idempotent && earlier >= allows + repeats))
        yield {
          rule: "a step or tool never runs twice by accident",
          message: `Run ${earlier + 1} of ${call} had no start of its own on disk.`,
        }
    }
  }
}

/** Each output that a call was given must answer a request that its caller made with the same input. */
function* checkAnswers(answers: ReadonlyArray<Answer>, events: ReadonlyArray<Event>): Generator<Violation> {
  const byRequest = Map.groupBy(events, ({ requestId }) => requestId)
  byRequest.delete(undefined)
  const invocations = Map.groupBy(byRequest.values(), ([request]) => request!.source)
  for (const { caller, input, output } of answers) {
    const isAnswer = ({ payload }: Event): boolean =>
      Predicate.hasProperty(payload, "output") && isDeepStrictEqual(payload.output, output)
    const isOwn = ([request, ...responses]: ReadonlyArray<Event>): boolean =>
      isDeepStrictEqual(request!.payload, input) && responses.some(isAnswer)
    if (!invocations.get(caller)?.some(isOwn))
      yield {
        rule: "a retry gets its own answers",
        message: `${caller} invoked with ${brief(input)}, and got ${brief(output)}, which answers no such request.`,
      }
  }
}

/** Compares the store with what was seen from outside. With `finished`, no work may be left either. */
export const checkRun = async (
  { evidence, clock }: { readonly evidence: Evidence; readonly clock: { readonly now: number } },
  { runtime, context }: Running,
  finished: boolean,
): Promise<Array<Violation>> => {
  const [{ database }, { run }] = [Context.get(context, EventLog), Context.get(context, Executor)]
  const [{ program }, subscriptions] = [Context.get(context, Generation), Context.get(context, Subscriptions)]
  const events = await Array.fromAsync(runtime.events({ follow: false }))
  const outcomes = (await run(database.rows<[string]>(SELECT_OUTCOMES))).map(([text]) => decodeJson<Outcome>(text))
  const status = await runtime.status()
  const found = [
    ...evidence.violations,
    ...checkLog(events, { receipts: evidence.receipts, finished }),
    ...checkOutcomes(outcomes),
    ...checkEmitted(outcomes, events, clock.now, status.timers),
    ...checkAnswers(evidence.answers, events),
    ...checkToolRuns(evidence.toolRuns, events),
    ...checkWorkflows(evidence, outcomes, events),
  ]

  const bySeq = new Map(events.map((event) => [event.seq, event]))
  for (const { subscription, seq, key } of outcomes) {
    // The subscriptions that run an agent's sessions are not definitions, and their keys are sessions' IDs.
    const [definition, event] = [program.actors.get(subscription), bySeq.get(seq)]
    if (key !== undefined && event && definition && !definition.isShared)
      found.push(
        ...crossing(`#${seq}`, event.tenant, `the instance of ${subscription} that took it`, tenantOfInstance(key)),
      )
  }

  const done = new Set(outcomes.map(({ subscription, seq }) => `${subscription} ${seq}`))
  const owed = events.flatMap((event) =>
    subscriptions
      .receivers(event)
      .flatMap((name) =>
        done.has(`${name} ${event.seq}`)
          ? []
          : [{ name, seq: event.seq, key: event.key && instanceKey(event.tenant, event.key) }],
      ),
  )
  for (const { name, state, backlog, waiting = 0, blockedKeys, deadLetters } of status.subscriptions) {
    if (program.actors.get(name)?.kind === "worker") continue
    const { onDead } = subscriptions.subscriber(name) ?? {}
    const missing = owed.filter((each) => each.name === name)
    // An agent's events stay in its backlog for as long as their key's session is parked.
    const parked = finished && backlog > 0 ? waitingKeys(events, name) : new Set()
    const isParked = parked.size > 0 && missing.every(({ key }) => key !== undefined && parked.has(key))
    const isHeld = blockedKeys > 0 && deadLetters > 0 && onDead === "hold"
    // A held letter that is dropped leaves no outcome.
    const isLost = onDead !== "hold" && missing.length > backlog + waiting
    if (isLost || (finished && backlog > 0 && !isHeld && !isParked))
      found.push({
        rule: "nothing disappears",
        message: `${name} never finished ${missing.map(({ seq }) => `#${seq}`).join(", ") || "its backlog"}.`,
      })
    else if (finished && waiting > 0 && state === "active")
      for (const { seq } of missing) found.push(...checkWaiting(await runtime.runs.get(`${name}:${seq}`), clock.now))
  }
  return found
}
