import type { DeadLetter, Event, InvokeResponse } from "@evabus/runtime"
import type { TestRuntime } from "@evabus/testing"
import { isDeepStrictEqual } from "node:util"
import { compareFlows } from "./CompareFlows.ts"
import { decoded } from "./Interpret.ts"
import { type Expected, expectedOf, matches } from "./Model.ts"
import { opsOfToolCall } from "./Nodes.ts"
import type { Observer } from "./Observer.ts"
import {
  DONE_TOPIC,
  flatten,
  instanceOf,
  type Job,
  type Op,
  type Output,
  type Program,
  REPLY_TOPIC,
} from "./Program.ts"

// Holds a finished run against the model. Each problem begins with its kind, and then a colon.

/** Longer than the faults of one run can delay a cancellation, and shorter than a slow job. */
const CANCEL_WITHIN_MILLIS = 2500

type Stored<Payload> = Omit<Event, "payload"> & { readonly payload: Payload }

/** The log, sorted out by job. */
interface Facts {
  /** In the order of the log. */
  readonly finishes: ReadonlyArray<Stored<Output>>
  readonly requests: ReadonlyMap<unknown, ReadonlyArray<Event>>
  readonly responses: ReadonlyMap<unknown, ReadonlyArray<Stored<InvokeResponse>>>
  readonly letters: ReadonlyArray<DeadLetter>
  /** The jobs of a dead letter: one, or those of its batch. */
  jobsIn(letter: DeadLetter): ReadonlyArray<unknown>
}

const show = (value: unknown): string => JSON.stringify(value)

// The casts name what the nodes and the runtime publish on each topic. A payload of another shape fails a comparison.
const factsOf = (events: ReadonlyArray<Event>): Facts => {
  const isRequest = ({ requestId, payload }: Event): boolean => requestId !== undefined && typeof payload === "string"
  const requests = events.filter(isRequest)
  const jobOfRequest = new Map(requests.map(({ requestId, payload }) => [requestId, payload]))
  const responses = events.filter((event) => event.requestId && !isRequest(event)) as Array<Stored<InvokeResponse>>
  const finishes = events.flatMap((event) => {
    if (/^\/eva\/run\/.*\/completed$/u.test(event.topic))
      return [{ ...event, payload: (event.payload as unknown as { output: Output }).output }]
    if (event.topic !== DONE_TOPIC) return []
    // An actor emits its output, and an agent's `reply` wraps its output in a response.
    const payload = event.payload as unknown as Output | InvokeResponse
    if (!("status" in payload)) return [{ ...event, payload }]
    return payload.status === "completed" ? [{ ...event, payload: decoded(payload.output) as Output }] : []
  })
  const letters = events.flatMap(({ topic, payload }) =>
    topic.startsWith("/eva/dead/") ? [payload as DeadLetter] : [],
  )
  return {
    finishes,
    requests: Map.groupBy(requests, ({ payload }) => payload),
    responses: Map.groupBy(responses, ({ requestId }) => jobOfRequest.get(requestId)),
    letters,
    jobsIn: ({ event, batch = [event.seq] }) =>
      events.flatMap(({ seq, payload }) => (batch.includes(seq) ? [payload] : [])),
  }
}

function* compareJobs(
  { jobs }: Expected,
  { finishes }: Facts,
  emitsEarly: (job: unknown) => boolean,
): Generator<string> {
  const byJob = Map.groupBy(finishes, ({ payload }) => payload.job)
  for (const [id, { job, output, isCertain, emittedBy }] of jobs) {
    const own = byJob.get(id) ?? []
    const isDue = isCertain || (emittedBy !== undefined && byJob.has(emittedBy.id))
    // A tool's or a workflow's events are published on the way, though the turn or the run may be cancelled later.
    const isBarred = emittedBy !== undefined && !isDue && !emitsEarly(emittedBy.id)
    if (own.length > (isBarred ? 0 : 1) || (isDue && own.length === 0))
      yield `Wrong number of outcomes: ${id} finished ${own.length} times.`
    for (const { payload, key, tenant } of own) {
      if (!matches(output, payload)) yield `Wrong output: ${id} gave ${show(payload)}, and not ${show(output)}.`
      if (key !== job.key) yield `Wrong key: ${id} ran with ${key}.`
      if (tenant !== job.tenant) yield `Wrong tenant: ${id} ran for ${tenant}.`
    }
  }
}

const isDeadlock = (error: DeadLetter["error"]): boolean =>
  error.kind === "conflict" && error.message.includes("would wait for itself")

function* compareInvocations({ jobs }: Expected, facts: Facts, observer: Observer): Generator<string> {
  for (const [id, { output, request }] of jobs) {
    if (!request) continue
    const responses = facts.responses.get(id) ?? []
    const conflicts = responses.filter(({ payload }) => "error" in payload && isDeadlock(payload.error))
    const withdrawn = new Set(conflicts.map(({ requestId }) => requestId)).size
    const requests = facts.requests.get(id)?.length ?? 0
    if (requests > 1 + withdrawn) yield `Sent twice: ${id} was requested ${requests} times.`

    // A failure is not the last word, since its dead letter is retried.
    const final = responses.filter(({ payload }) => payload.status !== "failed")
    // A cancelled run may fail as it cleans up. The retry of that dead letter says again that it was cancelled.
    const repeats = facts.letters.filter(({ event }) => event.payload === id).length
    const isCancelled = final.every(({ payload }) => payload.status === "cancelled")
    if (final.length > 1 + (isCancelled ? repeats : 0) || (final.length === 0 && requests > withdrawn))
      yield `Wrong number of responses: ${id} has ${final.length}.`
    for (const { payload, topic, key, time } of final) {
      const isRight =
        payload.status === "completed"
          ? matches(output, decoded(payload.output))
          : payload.status === "cancelled" && request.mayBeCancelled
      if (!isRight) yield `Wrong response: ${id} got ${show(payload)}.`
      if (request.replyKey !== undefined && (topic !== REPLY_TOPIC || key !== request.replyKey))
        yield `Wrong reply address: the response of ${id} went to ${topic} with the key ${key}.`
      const given = observer.responses.get(id)
      if (given && !["accepted", "failed"].includes(given.status) && !isDeepStrictEqual(given, payload))
        yield `Wrong response: the operator got ${show(given)} for ${id}, and the log has ${show(payload)}.`

      const finish = facts.finishes.find(({ payload: { job } }) => job === id)
      if (payload.status === "completed" && !finish) yield `Answered without an outcome: ${id}.`
      if (payload.status === "cancelled" && finish && finish.time > time + CANCEL_WITHIN_MILLIS)
        yield `Cancellation ignored: ${id} finished ${finish.time - time} ms after it was cancelled.`
      if (observer.abortedInVain.some((abort) => abort.job === id && time > abort.time + CANCEL_WITHIN_MILLIS))
        yield `Signal ignored: ${id} was answered long after its caller had aborted it.`
    }
  }
}

const mayThrow = (op: Op): boolean => ["throw", "break", "call"].includes(op.op) || "flaky" in op

function* compareEffects(
  { nodes }: Program,
  { jobs, steps }: Expected,
  facts: Facts,
  observer: Observer,
): Generator<string> {
  const isWorkflow = (job: Job): boolean => nodes.some(({ name, kind }) => name === job.node && kind === "workflow")
  const byStep = Map.groupBy(observer.effects, ({ step }) => step)
  const allowedAgain = observer.allowedAgain.flatMap((input) => opsOfToolCall(input, (id) => jobs.get(id)!.job))
  for (const { step, job, isAwaited } of steps) {
    const runs = byStep.get(step.id) ?? []
    // A letter that has another cause ends with the steps that were cut off.
    const naming = new RegExp(`Outcome unknown: step .*["/]${step.name}(?:#\\d+)?"`, "u")
    const warns = ({ context, message }: DeadLetter["error"]): boolean =>
      context?.["outcomeUnknown"] !== undefined || naming.test(message)
    const unknown = facts.letters.filter((letter) => warns(letter.error) && facts.jobsIn(letter).includes(job.id))
    const allowed = 1 + unknown.length + allowedAgain.filter((op) => op === step).length
    // A step that was undone runs again under a new key. A failure that no code heard of is tried again.
    const byKey = [...Map.groupBy(runs, ({ idempotencyKey }) => idempotencyKey).values()]
    const mayRepeat = step.idempotent || (step.fails && flatten(job.ops).some(mayThrow))
    if (!mayRepeat && byKey.some(({ length }) => length > allowed))
      yield `Effect repeated: ${step.id} ran ${runs.length} times.`
    if (runs.length === 0 && isAwaited && facts.finishes.some(({ payload }) => payload.job === job.id))
      yield `Effect missing: ${job.id} finished without ${step.id}.`
    if (byKey.length > 1 && !step.undo) yield `Idempotency key changed: ${step.id} ran under several.`
    const cancelled = facts.responses.get(job.id)?.find(({ payload }) => payload.status === "cancelled")
    // A step with an undo that was cut off runs again, since only its result can be undone.
    // A workflow that catches a cancelled invocation may go on, as it would to clean up.
    const mayGoOn = step.undo || (isWorkflow(job) && flatten(job.ops).some((op) => op.op === "call" && op.cancel))
    if (cancelled && !mayGoOn && runs.some(({ time }) => time > cancelled.time + CANCEL_WITHIN_MILLIS))
      yield `Cancellation ignored: ${step.id} ran long after ${job.id} was cancelled.`
  }
}

/** The letter of a callee has its caller's letter repeat the message, so the same few causes cover both. */
function* compareLetters({ hasKeyCycle }: Expected, { letters }: Facts): Generator<string> {
  for (const { error, event } of letters) {
    const isExpected =
      /(?:^|failed\. (?:Item \d+: )?)(?:Broken on purpose|Outcome unknown):/u.test(error.message) ||
      (hasKeyCycle && isDeadlock(error))
    if (!isExpected)
      yield `Unexpected dead letter: ${show(event.payload)} failed with ${error.kind}, "${error.message}"`
  }
}

/** Each key's state must list its jobs in the order in which their events were published. */
const compareStates = async (
  eva: TestRuntime,
  { nodes }: Program,
  { jobs }: Expected,
  { finishes }: Facts,
): Promise<Array<string>> => {
  const stateful = new Set(
    nodes.filter(({ kind, unordered }) => kind === "actor" && !unordered).map(({ name }) => name),
  )
  const all = Array.from(jobs.values(), ({ job }) => job).filter(({ node }) => stateful.has(node))
  const mailboxes = [...Map.groupBy(all, instanceOf)]
  const problems = mailboxes.map(async ([mailbox, own]) => {
    const finished = finishes.map(({ payload }) => payload.job).filter((job) => own.some(({ id }) => id === job))
    const state = (await eva.state(own[0]!.node, own[0]!.key, { tenant: own[0]!.tenant })) ?? []
    return isDeepStrictEqual(state, finished)
      ? []
      : [`Wrong state: ${mailbox} has ${show(state)}, and not ${show(finished)}.`]
  })
  return (await Promise.all(problems)).flat()
}

export const compare = async (eva: TestRuntime, observer: Observer, program: Program): Promise<Array<string>> => {
  const expected = expectedOf(program)
  const early = new Set(program.nodes.filter(({ kind }) => kind !== "actor").map(({ name }) => name))
  const emitsEarly = (job: unknown): boolean =>
    typeof job === "string" && early.has(expected.jobs.get(job)?.job.node ?? "")
  const events = await eva.published()
  const facts = factsOf(events)
  return [
    ...observer.problems,
    ...compareLetters(expected, facts),
    ...compareJobs(expected, facts, emitsEarly),
    ...compareInvocations(expected, facts, observer),
    ...compareEffects(program, expected, facts, observer),
    ...compareFlows(program, expected, events, observer),
    ...(await compareStates(eva, program, expected, facts)),
  ]
}
