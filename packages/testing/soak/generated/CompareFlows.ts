import type { DeadLetter, Event } from "@evabus/runtime"
import type { Expected, ExpectedStep } from "./Model.ts"
import type { Observer } from "./Observer.ts"
import {
  flatten,
  instanceOf,
  type Job,
  type Node,
  type Program,
  type Signal,
  type Taking,
  TIMED_OUT_TOPIC,
  TOOK_TOPIC,
  WON_TOPIC,
} from "./Program.ts"

// What must hold of workflows, beyond their outputs. The casts name what is published on each topic.

interface Run {
  readonly job: Job
  readonly node: Node
  readonly seq: number
  /** One for each dead letter, and then the last. */
  readonly ends: ReadonlyArray<Event>
  readonly status: string | undefined
}

const under = (events: ReadonlyArray<Event>, topic: string): Array<Event> =>
  events.filter((event) => event.topic.startsWith(topic))

const payloads = <A>(events: ReadonlyArray<Event>, topic: string): Array<A> =>
  under(events, topic).map(({ payload }) => payload as A)

const runsOf = ({ nodes }: Program, { jobs }: Expected, events: ReadonlyArray<Event>): Array<Run> => {
  const byCause = Map.groupBy(under(events, "/eva/run/"), ({ causationId }) => causationId)
  return events.flatMap(({ id, seq, payload }) => {
    const job = typeof payload === "string" ? jobs.get(payload)?.job : undefined
    const node = nodes.find(({ name, kind }) => name === job?.node && kind === "workflow")
    const ends = byCause.get(id) ?? []
    return job && node ? [{ job, node, seq, ends, status: ends.at(-1)?.topic.split("/").at(-1) }] : []
  })
}

function* compareWaits({ job, status }: Run, events: ReadonlyArray<Event>): Generator<string> {
  const ops = flatten(job.ops)
  const [took, timedOut] = [payloads<Taking>(events, TOOK_TOPIC), payloads<Taking>(events, TIMED_OUT_TOPIC)]
  for (const channel of new Set(ops.flatMap((op) => (op.op === "wait" ? op.channel.id : [])))) {
    // Only the generated program publishes there, and always a `Signal`.
    const signals = under(events, "/signal/")
      .map(({ payload, time }) => ({ ...(payload as unknown as Signal), time }))
      .filter(({ to }) => to === channel)
    const own = took.filter((each) => each.channel === channel)
    const bySignal = new Map(own.map((each) => [each.signal, each]))
    if (bySignal.size < own.length) yield `Taken twice: the waits of ${channel} took ${JSON.stringify(own)}.`
    if (new Set(own.map(({ wait }) => wait)).size < own.length) yield `A replay differs: ${JSON.stringify(own)}.`
    if (status !== "completed") continue
    const missed = signals.slice(0, own.length).find(({ id }) => !bySignal.has(id))
    if (missed) yield `Event missed: ${channel} took a later signal than that of ${missed.id}.`
    for (const { wait, at, deadline = 0 } of timedOut.filter((each) => each.channel === channel)) {
      if (at < deadline) yield `Woken early: ${wait}.`
      const there = signals.find(({ id, time }) => time < deadline && (bySignal.get(id)?.at ?? Infinity) > at)
      if (there) yield `Event missed: ${wait} timed out though the signal of ${there.id} had come.`
    }
  }

  const results = payloads<{ race: string; winner: unknown }>(events, WON_TOPIC)
  for (const { id, entrants } of ops.filter((op) => op.op === "race").filter(({ awaitsLosers }) => !awaitsLosers)) {
    const winners = results.filter(({ race }) => race === id).map(({ winner }) => winner)
    for (const each of winners.length > 0 ? entrants : []) {
      if (each.op === "wait" && !winners.includes(each.id) && took.some(({ wait }) => wait === each.id))
        yield `A lost race took an event: ${each.id} of ${id}.`
    }
  }
}

/** What a step did under one idempotency key, as places in the list of all effects. */
interface Doing {
  readonly step: string
  readonly began: number
  readonly endedBefore: number | undefined
  readonly undos: ReadonlyArray<number>
}

const doingsOf = ({ step: { id } }: ExpectedStep, { effects }: Observer): Array<Doing> => {
  const placesOf = (name: string): Array<number> => [...effects.keys()].filter((place) => effects[place]!.step === name)
  const groups = [...Map.groupBy(placesOf(id), (place) => effects[place]!.idempotencyKey).values()]
  return groups.map((places, index) => ({
    step: id,
    began: places.at(-1)!,
    endedBefore: effects[places.at(-1)!]!.endedBefore,
    undos: placesOf(`undo ${id}`).filter((place) => place > places[0]! && place < (groups[index + 1]?.[0] ?? Infinity)),
  }))
}

function* compareUndos(
  run: Run,
  { steps }: Expected,
  events: ReadonlyArray<Event>,
  observer: Observer,
): Generator<string> {
  const { job, status } = run
  const unknown = payloads<DeadLetter>(events, "/eva/dead/").filter(
    ({ event, error }) => event.payload === job.id && error.message.includes("Outcome unknown"),
  ).length
  const all: Array<Doing> = []
  for (const expected of steps.filter((each) => each.job === job && each.step.undo)) {
    const { step, isBeforeRestart } = expected
    const doings = doingsOf(expected, observer)
    all.push(...doings)
    for (const doing of doings) {
      const [{ undos, began }, isLast] = [doing, doing === doings.at(-1)]
      if (undos.length > 1 + unknown && !step.idempotent) yield `Undone twice: ${step.id}.`
      if (undos[0]! < began) yield `Redone under the same key: ${step.id}.`
      if (undos.length > 0 && isLast && status === "completed" && expected.isAwaited)
        yield `Left undone: ${job.id} completed after ${step.id} was undone.`
      // A person who is told that a step's outcome is unknown decides about that step.
      const isDue = !isLast || (status === "cancelled" && !isBeforeRestart && unknown === 0)
      if (isDue && undos.length === 0) yield `Not undone: ${step.id}.`
    }
  }
  for (const first of all) {
    const later = all.find(
      ({ began, undos }) => began >= first.endedBefore! && began < first.undos[0]! && undos[0]! > first.undos[0]!,
    )
    if (later) yield `Undone in the wrong order: ${first.step} before ${later.step}.`
  }
}

function* compareOverlap(run: Run, runs: ReadonlyArray<Run>, { effects }: Observer): Generator<string> {
  const { job, node, seq, status } = run
  const earlier = runs.filter((each) => instanceOf(each.job) === instanceOf(job) && each.seq < seq)
  const wasLive = ({ status: other, ends }: Run): boolean => other !== "skipped" && ends[0]!.seq > seq
  const wasRetried = earlier.some(({ ends }) => ends.length > 1)
  if (status === "skipped" && !earlier.some(wasLive) && !wasRetried)
    yield `Skipped in vain: ${job.id} came after the other runs of its key had ended.`
  if (node.overlap === "skip" && status === "completed" && earlier.some(wasLive))
    yield `Not skipped: ${job.id} came while a run of its key was live.`
  if (node.overlap === "allow") return
  const steps = new Set(flatten(job.ops).flatMap((op) => (op.op === "step" ? op.id : [])))
  const began = effects.find(({ step }) => steps.has(step))?.time ?? Infinity
  const live = earlier.find(({ ends }) => ends[0]!.time > began && !ends[0]!.topic.endsWith("/skipped"))
  if (live) yield `Overlap: ${job.id} began before ${live.job.id} had ended.`
}

export function* compareFlows(
  program: Program,
  expected: Expected,
  events: ReadonlyArray<Event>,
  observer: Observer,
): Generator<string> {
  const runs = runsOf(program, expected, events)
  const unended = runs.filter(({ status }) => status === undefined || status === "failed")
  for (const { job } of unended) yield `Never ended: ${job.id}.`
  for (const run of unended.length > 0 ? [] : runs) {
    yield* compareWaits(run, events)
    yield* compareUndos(run, expected, events, observer)
    yield* compareOverlap(run, runs, observer)
  }
}
