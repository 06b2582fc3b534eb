import { decodeJson, SetMap } from "@evabus/core"
import { EventLog, type Participant } from "@evabus/eventbus"
import { Executor } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { journalTable } from "../journal/Journals.ts"
import { STATES } from "../Tables.ts"

// The timers here are real ones, also under a virtual clock: they share out the processor, and decide no outcome.

/** Each listener that is told of a change adds this much to the pause before the same subjects are told again. */
const PAUSE_MILLIS_PER_LISTENER = 0.2
const MAX_PAUSE_MILLIS = 1000

const [WANTED, CHANGED] = ["watching", "changed"]
/** How long messages to other nodes are gathered. */
const TELL_MILLIS = 10
const RENEW_MILLIS = 10_000

/** The subject of an actor's instance, which is also its state's ID, or of all the runs of a workflow's key. */
export const instanceSubject = (name: string, instance: string): string => `${name} ${instance}`
export const runSubject = (workflow: string, seq: number): string => `${workflow}:${seq}`

/**
 * Tells listeners that something which they watch may have changed, on this node or another. It carries no values, and a
 * message between nodes may be lost, so a listener reads the store itself, and does so now and then without being told.
 */
export class Changes extends Context.Service<
  Changes,
  {
    /** Gives the function that stops the listening. */
    listen(this: void, subject: string, listener: () => void): () => void
    /** Call it when a run's status has changed. Its listeners are told once all that was submitted is synced. */
    runChanged(this: void, workflow: string, seq: number, instance: string): void
    /** Tells all of this node's listeners. */
    allChanged(this: void): void
  }
>()("evabus/Changes") {}

/** Gathers subjects, and passes them on together in a later turn of the event loop. */
const gathering = (millis: number, pass: (subjects: Array<string>) => void): ((subject: string) => void) => {
  const subjects = new Set<string>()
  const flush = (): void => {
    const all = [...subjects]
    subjects.clear()
    pass(all)
  }
  return (subject) => {
    if (subjects.size === 0) setTimeout(flush, millis)
    subjects.add(subject)
  }
}

/** Calls a subject's listeners at once, unless it has just done so while very many others were called too. */
const pacing = (listeners: SetMap<string, () => void>): ((subject: string) => void) => {
  const [told, held] = [new Set<string>(), new Set<string>()]
  let [began, calls] = [0, 0]
  let timer: NodeJS.Timeout | undefined
  const left = (): number =>
    Math.max(began + Math.min(calls * PAUSE_MILLIS_PER_LISTENER, MAX_PAUSE_MILLIS) - performance.now(), 0)

  const tell = (subject: string): void => {
    const all = listeners.get(subject)
    if (!all) return
    told.add(subject)
    calls += all.size
    for (const listener of all) listener()
  }
  const beginPeriod = (): void => {
    told.clear()
    ;[began, calls] = [performance.now(), 0]
    held.forEach(tell)
    held.clear()
  }
  // The timer keeps the process alive, since a watcher may be all that it waits for.
  const whenDue = (): void => {
    timer = left() > 0 ? setTimeout(whenDue, left()) : undefined
    if (!timer) beginPeriod()
  }

  return (subject) => {
    if (!listeners.has(subject)) return
    if (!timer && left() === 0) beginPeriod()
    if (!told.has(subject)) return tell(subject)
    held.add(subject)
    timer ??= setTimeout(whenDue, left())
  }
}

export const layerChanges: Layer.Layer<Changes, never, EventLog | Executor> = Layer.effect(
  Changes,
  Effect.gen(function* () {
    const [{ writer, peers, synced }, { fork }] = [yield* EventLog, yield* Executor]
    const listeners = new SetMap<string, () => void>()
    const tellHere = pacing(listeners)

    /** What other nodes listen to, and until when that holds unless they say it again. */
    const wanted = new Map<string, number>()
    const tellOthers = gathering(TELL_MILLIS, (subjects) => peers.tell(CHANGED, JSON.stringify(subjects)))
    const askOthers = gathering(0, (subjects) => peers.tell(WANTED, JSON.stringify([true, subjects])))
    peers.hear(CHANGED, (text) => decodeJson<Array<string>>(text).forEach(tellHere))
    peers.hear(WANTED, (text) => {
      const [areNew, subjects] = decodeJson<[boolean, Array<string>]>(text)
      const until = performance.now() + 3 * RENEW_MILLIS
      for (const subject of subjects) {
        // It may have changed here between the other node's first read and this message.
        if (areNew && !wanted.has(subject)) tellOthers(subject)
        wanted.set(subject, until)
      }
    })
    const renew = (): void => {
      const now = performance.now()
      for (const [subject, until] of wanted) if (until < now) wanted.delete(subject)
      if (listeners.size > 0) peers.tell(WANTED, JSON.stringify([false, [...listeners.keys()]]))
    }
    const renewing = peers.self ? setInterval(renew, RENEW_MILLIS).unref() : undefined

    const isWatched = (): boolean => listeners.size > 0 || wanted.size > 0
    const changed = (subject: string): void => {
      tellHere(subject)
      if (wanted.has(subject)) tellOthers(subject)
    }
    const onceSynced = gathering(0, (subjects) => fork(Effect.map(synced, () => subjects.forEach(changed))))

    const participant: Participant = {
      afterWrite(written) {
        if (!isWatched()) return
        for (const id of written.ids(STATES)) changed(id)
        const runs = written.rows(journalTable).map(({ key }) => runSubject(String(key[0]), Number(key[1])))
        new Set(runs).forEach(changed)
      },
    }
    writer.participants.add(participant)
    yield* Effect.addFinalizer(() =>
      Effect.sync(() => (clearInterval(renewing), writer.participants.delete(participant))),
    )

    return {
      listen(subject, listener) {
        if (peers.self && !listeners.has(subject)) askOthers(subject)
        return listeners.add(subject, listener)
      },
      runChanged(workflow, seq, instance) {
        if (!isWatched()) return
        for (const subject of [runSubject(workflow, seq), instanceSubject(workflow, instance)])
          if (listeners.has(subject) || wanted.has(subject)) onceSynced(subject)
      },
      allChanged: () => listeners.forEach((all) => all.forEach((listener) => listener())),
    }
  }),
)
