import { decodeJson, EvaError, parseTopic } from "@evabus/core"
import type { Change, Entry } from "@evabus/eventbus"
import type { Delivery, RunResult } from "@evabus/scheduler"
import * as Arbitrary from "effect/Arbitrary"
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import { expect } from "vitest"
import { draft, listOf, oneOf, property, readAll, upTo } from "../../eventbus/test/Harness.ts"
import { type Node, release, RETRY, startNode, stopNode, subscriber } from "./Harness.ts"

const SLEEP_MILLIS = 500
const SIGNAL = parseTopic("/signal")

type Ending = "complete" | "fail" | "fail for good" | "sleep" | "await signal" | "release"

/** What a run publishes with its ending, so that the log shows which endings were stored. */
interface Note {
  readonly seq: number
  readonly ending: Ending | "dead letter"
  readonly time: number
}

/** One input, as its notes describe it. */
interface Work {
  readonly seq: number
  readonly key: string | undefined
  readonly notes: Array<Note>
}

const count = ({ notes }: Work, ...endings: Array<Note["ending"]>): number =>
  notes.filter(({ ending }) => endings.includes(ending)).length

const isFinished = (work: Work): boolean => count(work, "complete", "dead letter") > 0

/** All inputs and signals, from the events of the log and the notes that are on their way to it. */
class Model {
  readonly works = new Map<number, Work>()
  readonly signals: Array<Entry> = []

  constructor(entries: ReadonlyArray<Entry>) {
    for (const entry of entries)
      if (entry.topic === "/note") this.note(decodeJson(entry.json))
      else this.add(entry)
  }

  add(entry: Entry): void {
    if (entry.topic === "/in") this.works.set(entry.seq, { seq: entry.seq, key: entry.key, notes: [] })
    if (entry.topic === SIGNAL) this.signals.push(entry)
  }

  note(note: Note): void {
    this.works.get(note.seq)!.notes.push(note)
  }

  get unfinished(): Array<Work> {
    return [...this.works.values()].filter((work) => !isFinished(work))
  }

  /** The `seq`s of the events that may be running at `now`. */
  runnable(ordered: boolean, now: number): Array<number> {
    const isDue = ({ seq, key, notes }: Work): boolean => {
      const { ending, time = 0 } = notes.at(-1) ?? {}
      if (ending === "await signal") return this.signals.some((signal) => signal.key === key && signal.seq > seq)
      return now >= time + (ending === "fail" ? RETRY.delayMillis : ending === "sleep" ? SLEEP_MILLIS : 0)
    }
    const firsts = this.unfinished.filter(
      (work, _, all) => !ordered || all.find(({ key }) => key === work.key) === work,
    )
    return firsts.filter(isDue).map(({ seq }) => seq)
  }
}

const step = Arbitrary.all({
  action: oneOf("publish", "publish", "publish", "end", "end", "end", "end", "end", "signal", "wait", "wait", "stop"),
  key: oneOf("a", "b", "c", "d"),
  copies: oneOf(1, 1, 2, 3),
  ending: oneOf("complete", "complete", "fail", "fail", "fail for good", "sleep", "await signal", "release"),
  which: upTo(3),
  ticks: oneOf(1, 5, 10),
  how: oneOf("restart", "restart", "crash"),
  fault: oneOf(undefined, undefined, undefined, undefined, "lost", "landed", "failed read"),
  /** If not, the next step finds this one's commit under way. */
  settles: oneOf(true, true, false),
})

property(
  "each event ends once and in its key's order, runs exactly when it may, and is counted, however runs end and nodes stop",
  100,
  Arbitrary.all({ concurrency: oneOf(1, 2, 3, 100), ordered: oneOf(true, true, true, false), steps: listOf(step, 50) }),
  function* ({ concurrency, ordered, steps }) {
    const clock = yield* Clock.Clock
    const now = (): number => clock.currentTimeMillisUnsafe()
    const running = new Set<Delivery>()
    const started = new Set<number>()
    const faults: Array<string> = []
    let model = new Model([])
    let crashes = 0

    const noting =
      (seq: number, ending: Note["ending"]): Change =>
      (commit) => {
        const note: Note = { seq, ending, time: now() }
        model.note(note)
        commit.publish(draft("/note", note))
      }

    const run = (delivery: Delivery): void => {
      const { seq } = delivery.entry
      const broken = {
        "runs twice at once": running.values().some(({ entry }) => entry.seq === seq),
        "runs before its turn or its time": !model.runnable(ordered, now()).includes(seq),
        "passes the concurrency": running.size >= concurrency,
        "has the wrong attempt": delivery.attempt !== count(model.works.get(seq)!, "fail") + 1,
        "is said not to have run": started.has(seq) && !delivery.mayHaveRun,
      }
      for (const [fault, isBroken] of Object.entries(broken)) if (isBroken) faults.push(`Event ${seq} ${fault}.`)
      running.add(delivery)
      started.add(seq)
    }

    const end = (delivery: Delivery, ending: Ending): void => {
      const { key, entry } = delivery
      const change = noting(entry.seq, ending)
      const failure = (retryable: boolean): EvaError => new EvaError({ kind: "internal", message: "No.", retryable })
      const results: Record<Ending, RunResult> = {
        complete: { _tag: "Complete", change },
        fail: { _tag: "Fail", error: failure(true), change },
        "fail for good": { _tag: "Fail", error: failure(false), change },
        sleep: { _tag: "Suspend", wake: { until: now() + SLEEP_MILLIS }, change },
        "await signal": { _tag: "Suspend", wake: { event: { topic: SIGNAL, key, after: entry.seq } }, change },
        release: { _tag: "Release" },
      }
      running.delete(delivery)
      delivery.end(results[ending])
      // Only the first ending counts.
      delivery.end({ _tag: "Complete", change: noting(entry.seq, "complete") })
    }

    const start = startNode(({ log }) =>
      Effect.map(readAll(log), (entries) => {
        model = new Model(entries)
        running.clear()
        log.writer.participants.add({ afterCommit: (added) => added.forEach((entry) => model.add(entry)) })
        const whenStopped = (): void => release(running)
        return [
          subscriber({
            concurrency: { limit: concurrency },
            ordered,
            run,
            whenStopped,
            whenDead: (commit, { seq }) => noting(seq, "dead letter")(commit),
          }),
        ]
      }),
    )

    const check = Effect.fnUntraced(function* (node: Node) {
      const { subscriptions } = yield* node.status
      expect(faults).toEqual([])
      expect(subscriptions).toMatchObject([
        {
          backlog: model.unfinished.length,
          deadLetters: [...model.works.values()].filter((work) => count(work, "dead letter")).length,
        },
      ])
      // After a crash, the events that were running take turns.
      if (crashes > 0) return
      const expected = Math.min(concurrency, model.runnable(ordered, now()).length)
      expect([running.size, subscriptions[0]!.running]).toEqual([expected, expected])
    })

    let node = yield* start
    const publish = (topic: string, key: string, copies = 1): void =>
      node.log.writer.record((commit) => commit.publish(Array.from({ length: copies }, () => draft(topic, 0, { key }))))

    for (const { action, key, copies, ending, which, ticks, how, fault, settles } of steps) {
      node.fault = fault
      if (action === "publish") publish("/in", key, copies)
      if (action === "signal") publish(SIGNAL, key)
      if (action === "end" && running.size > 0) end([...running][which % running.size]!, ending)
      if (action === "wait") yield* node.advance(ticks)
      if (action === "stop") {
        if (how === "crash" || node.log.writer.storageError) crashes++
        node = yield* Effect.andThen(stopNode(node, how), start)
      }
      if (settles) yield* check(node)
    }

    yield* check(node)
    for (const key of ["a", "b", "c", "d"]) publish(SIGNAL, key)
    for (let rounds = 0; model.unfinished.length > 0 && rounds < 300; rounds++) {
      for (const delivery of running) end(delivery, "complete")
      yield* running.size > 0 ? node.settle : node.advance(10)
    }
    yield* check(node)

    for (const work of new Model(yield* readAll(node.log)).works.values()) {
      expect(count(work, "complete", "dead letter"), `The endings of event ${work.seq}`).toBe(1)
      const isSpent = count(work, "fail for good") > 0 || count(work, "fail") >= RETRY.attempts
      // An event that was running in several crashes may be blamed for them.
      if (isSpent || crashes < 2) expect(count(work, "dead letter")).toBe(Number(isSpent))
    }
  },
)

property(
  "a backlog that does not fit in memory is counted exactly, and drains once and in order across stops",
  5,
  Arbitrary.all({
    keys: oneOf(1, 7, 1500),
    concurrency: oneOf(1, 16),
    stops: listOf(Arbitrary.all({ after: oneOf(0, 1, 300, 1100), how: oneOf("restart", "crash") }), 2),
  }),
  function* ({ keys, concurrency, stops }) {
    const total = 3500
    const held = new Set<Delivery>()
    let allowance = 0
    const run = (delivery: Delivery): void => {
      if (allowance-- <= 0) return void held.add(delivery)
      const { key, entry } = delivery
      delivery.end({ _tag: "Complete", change: (commit) => commit.publish(draft("/done", entry.seq, { key })) })
    }
    const start = startNode(() =>
      Effect.succeed([subscriber({ concurrency: { limit: concurrency }, run, whenStopped: () => release(held) })]),
    )
    let node = yield* start
    const inputs = Array.from({ length: total }, (_, index) => draft("/in", index + 1, { key: `k${index % keys}` }))
    yield* node.log.append(inputs)
    for (const { after, how } of [...stops, { after: Infinity, how: "restart" } as const]) {
      expect((yield* node.status).subscriptions).toMatchObject([{ backlog: 2 * total - node.log.writer.head }])
      yield* stopNode(node, how)
      allowance = after
      node = yield* start
    }
    expect((yield* node.status).subscriptions).toMatchObject([{ backlog: 0 }])
    const byKey = (events: ReadonlyArray<Pick<Entry, "key" | "json">>): Array<string> =>
      events.toSorted((a, b) => Number(a.key! > b.key!) - Number(a.key! < b.key!)).map(({ json }) => json)
    expect(byKey((yield* readAll(node.log)).slice(total))).toEqual(byKey(inputs))
  },
)
