import { type Needs, type Retain, retainForActors, retainForWorkflows } from "@evabus/agent-runtime"
import type { EvaError } from "@evabus/core"
import type { Entry, EventLog } from "@evabus/eventbus"
import type { Backlog, Subscriptions } from "@evabus/scheduler"
import { retainForSessions } from "@evabus/session"
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"

const SIGN_IN_MILLIS = 60 * 60_000

/** The event of a sign-in to the console is all that stops its link from being used again before it expires. */
const retainSignIns: Retain = () =>
  Effect.map(
    Clock.currentTimeMillis,
    (now) =>
      ({ topic, time }) =>
        topic === "/eva/console/signed-in" && time > now - SIGN_IN_MILLIS,
  )

/** One for each package that has unfinished work beyond the scheduler's backlog. */
const OWNERS: ReadonlyArray<Retain> = [retainForActors, retainForWorkflows, retainForSessions, retainSignIns]

/** Work that is being deleted, and so needs no event. */
interface Ignored {
  work(this: void, subscription: string, event: { readonly seq: number; readonly key?: string | undefined }): boolean
  key(this: void, key: string): boolean
}

interface Needed {
  /** Whether an event is still to be handled, or is behind a session's unanswered message. */
  isWaiting(this: void, entry: Entry): boolean
  /** Whether an event is waiting, or unfinished work may read it again. */
  isNeeded(this: void, entry: Entry): boolean
}

/** Asks every owner of unfinished work which events it needs. */
export const findNeeded = Effect.fnUntraced(function* (
  all: Backlog,
  ignored: Ignored = { work: () => false, key: () => false },
): Effect.fn.Return<Needed, EvaError, EventLog | Subscriptions> {
  const backlog = { ...all, events: all.events.filter((event) => !ignored.work(event.subscription, event)) }
  const needs: Needs = {
    backlog,
    isDeleted: ignored.key,
    events: new Set(backlog.events.map(({ seq }) => seq)),
    trees: new Set(backlog.events.flatMap(({ root }) => root ?? [])),
  }
  const tests = yield* Effect.forEach(OWNERS, (retain) => retain(needs))
  const behind = Array.from(backlog.positions).filter(([, { given }]) => given < backlog.head)
  const isWaiting = (entry: Entry): boolean =>
    entry.seq > backlog.head ||
    needs.events.has(entry.seq) ||
    behind.some(([name, { given, isMeant }]) => entry.seq > given && isMeant(entry) && !ignored.work(name, entry))
  return { isWaiting, isNeeded: (entry) => isWaiting(entry) || tests.some((mayRead) => mayRead(entry)) }
})
