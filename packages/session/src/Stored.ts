import { Generation } from "@evabus/agent-runtime"
import {
  type EvaError,
  type Lineage,
  type Principal,
  type SessionEvent,
  SessionFold,
  type SessionState,
} from "@evabus/core"
import { type Draft, type Entry, EventLog, type Log, type Participant } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import { addressId, type Creation, creation, messageTopic, ROOT, toSessionEvent } from "./Records.ts"
import { readSnapshot, visitSince } from "./Snapshots.ts"
import { ADDRESSES } from "./Tables.ts"

// Reads sessions from what is synced, so it works on any node. The node that runs a session has a `Live` for it.

export const storedEvents = (
  log: Log,
  session: string,
  after: number,
  follow: boolean,
): Stream.Stream<SessionEvent, EvaError> =>
  Stream.map(log.followers.stream(after, { stream: session }, follow), toSessionEvent)

/** A session's present state, from its snapshot, so that summarised messages may be empty. It holds all events up to `seq`. */
export const storedState = Effect.fnUntraced(function* (
  log: Log,
  session: string,
): Effect.fn.Return<{ state: SessionState; seq: number }, EvaError> {
  const snapshot = yield* readSnapshot(log, session)
  const fold = new SessionFold(snapshot?.state)
  let seq = 0
  const add = (entry: Entry): void => fold.add(toSessionEvent(entry))
  yield* visitSince(log, { stream: session }, snapshot, add, () => (seq = log.writer.head))
  return { state: fold.state(), seq }
})

/** Each event of a session from its start, with the whole state after it, less the queue. */
export const storedHistory = (
  log: Log,
  session: string,
): Stream.Stream<{ readonly event: SessionEvent; readonly state: SessionState }, EvaError> =>
  Stream.suspend(() => {
    const fold = new SessionFold()
    // A page's states would each hold a copy of the list of messages.
    return Stream.map(Stream.rechunk(storedEvents(log, session, 0, false), 1), (event) => {
      fold.add(event)
      return { event, state: fold.withoutQueue }
    })
  })

/** The first event past `after` that is wanted, or else the one that ends the session. */
export const awaitEvent = (
  log: Log,
  session: string,
  after: number,
  isWanted: (event: SessionEvent) => boolean = () => false,
): Effect.Effect<SessionEvent, EvaError> =>
  storedEvents(log, session, after, true).pipe(
    Stream.filter((event) => isWanted(event) || event.type === "session.completed"),
    Stream.runHead,
    Effect.map(Option.getOrThrow),
  )

/** The first message past `after` that was made from `origin`. */
export const messageFrom = Effect.fnUntraced(function* (
  log: Log,
  agent: string,
  origin: Pick<Entry, "id" | "tenant">,
  after: number,
): Effect.fn.Return<Entry | undefined, EvaError> {
  const filter = {
    topicPrefix: messageTopic(agent),
    where: (entry: Entry) => entry.causationId === origin.id && entry.tenant === origin.tenant,
  }
  for (let position = after; position < log.writer.head;) {
    const { entries, through } = yield* log.reader.page(position, filter)
    if (entries[0]) return entries[0]
    position = through
  }
  return undefined
})

/** The one value under `key` for all generations. It sees every commit until the last generation that asked for it closes. */
export const sharedParticipant = <A extends Participant>(
  key: string,
  make: () => A,
): Effect.Effect<A, never, EventLog | Generation | Scope.Scope> =>
  Effect.flatMap(Effect.all([EventLog, Generation]), ([{ writer }, { share }]) => {
    const join = (): A => {
      const participant = make()
      writer.participants.add(participant)
      return participant
    }
    return share(key, join, (participant) => writer.participants.delete(participant))
  })

interface Origin {
  readonly agent: string
  readonly tenant: string | undefined
  readonly key: string
  /** The owner of the session, if one has to be made. */
  readonly owner: Principal
}

/** The session that a key leads to, if there is one that has not ended. */
export const findSession = (
  log: Log,
  agent: string,
  tenant: string | undefined,
  key: string,
): Effect.Effect<string | undefined, EvaError> =>
  Effect.map(log.keyValue.read(ADDRESSES, [addressId(agent, tenant, key)], "synced"), ([id]) => id ?? undefined)

/**
 * Hands `record` the session that a key leads to: one that exists, with nothing to record, or a new one. `record` must
 * record a new one without awaiting, so that all callers in this process get the same session.
 */
export const findOrMake = <A>(
  { keyValue }: Log,
  executor: Executor["Service"],
  origin: Origin,
  lineage: Lineage,
  record: (session: Creation) => A,
): Effect.Effect<A, EvaError> => {
  const address = addressId(origin.agent, origin.tenant, origin.key)
  return Effect.map(keyValue.read(ADDRESSES, [address], "latest"), ([stored]) => {
    // Another caller may have made or ended the session since the read, and then the answer is in memory.
    const latest = keyValue.peek(ADDRESSES, address)
    const id = latest === undefined ? stored : latest
    return record(id ? { id, events: [], writes: [] } : creation(executor, origin, lineage))
  })
}

/** The session that a key leads to, made if need be, in one commit with `along`. Any node may ask. */
export const sessionAt = (
  log: Log,
  executor: Executor["Service"],
  origin: Origin,
  along: (sessionId: string) => ReadonlyArray<Draft>,
): Effect.Effect<string, EvaError> => {
  const { writer, keyValue, exclusively, synced } = log
  const address = addressId(origin.agent, origin.tenant, origin.key)
  const work = Effect.gen(function* () {
    if (writer.refusal) return yield* writer.refusal
    const sessionId = yield* findOrMake(log, executor, origin, ROOT, ({ id, events, writes }) => {
      if (events.length > 0)
        writer.record((commit) => {
          commit.publish([...events, ...along(id)])
          commit.write(writes)
        })
      return id
    })
    if (keyValue.peek(ADDRESSES, address) !== undefined) yield* synced
    return sessionId
  })
  return exclusively(address, work)
}
