import {
  decodeJson,
  type EvaError,
  isSessionTopic,
  type SessionData,
  SetMap,
  SUBSCRIPTIONS,
  TOPICS,
} from "@evabus/core"
import { type Entry, type Log, type Participant, retryStorage } from "@evabus/eventbus"
import type { Executor, Instance, Subscriptions, Wait } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { type Address, addressId, typeOf } from "../Records.ts"
import { findSession, messageFrom } from "../Stored.ts"

const SUBAGENTS_AT_WORK =
  "SELECT agent, id FROM sessions WHERE parent = ? AND (status IN ('running', 'parked') OR turns = 0)"

/** The callers that await one key of an agent, or one request that has no key. */
interface Callers {
  readonly agent: string
  count: number
  /** The IDs of their requests that are not known to have become messages. */
  readonly inInbox: Set<string>
  holds: Instance | undefined
  /** By session, the wait on its turns. These are the key's session, and the sessions of its subagents. */
  readonly waits: Map<string, Wait>
}

/**
 * Makes the turns behind an invocation awaited work, which may take a place that another turn has lent. A caller's own
 * wait is on the agent's inbox. This follows the request from there through the log, so it needs nothing from the nodes
 * that run the turns.
 */
export class AwaitedTurns implements Participant {
  readonly #log: Log
  readonly #executor: Executor["Service"]
  readonly #waits: Subscriptions["Service"]["waits"]
  /** By address, or for a request without a key, by its ID. */
  readonly #callers = new Map<string, Callers>()
  readonly #bySession = new SetMap<string, Callers>()

  constructor(log: Log, executor: Executor["Service"], waits: Subscriptions["Service"]["waits"]) {
    this.#log = log
    this.#executor = executor
    this.#waits = waits
  }

  /** Gives the function to call when the caller stops waiting. Only a request that is not `isNew` can have left the inbox. */
  begin(agent: string, request: Entry, holds: Instance | undefined, isNew: boolean): () => void {
    const name = request.key ? addressId(agent, request.tenant, request.key) : request.id
    const callers = this.#callers.get(name) ?? { agent, count: 0, inInbox: new Set(), holds, waits: new Map() }
    this.#callers.set(name, callers)
    callers.inInbox.add(request.id)
    callers.holds ??= holds
    if (callers.count++ === 0 && (request.key || !isNew))
      this.#executor.fork(retryStorage(this.#find(callers, request)))
    return () => {
      callers.inInbox.delete(request.id)
      if (--callers.count > 0) return
      this.#callers.delete(name)
      for (const [session, wait] of callers.waits) {
        this.#bySession.remove(session, callers)
        this.#waits.end(wait)
      }
    }
  }

  afterCommit(entries: ReadonlyArray<Entry>): void {
    if (this.#callers.size === 0) return
    for (const { topic, key: id = "", seq, json, causationId = "" } of entries) {
      const type = isSessionTopic(topic) ? typeOf(topic) : topic.startsWith(TOPICS.wake) ? "wake" : undefined
      if (type === "session.created") {
        const { agent, tenant, key, parent } = decodeJson<SessionData["session.created"]>(json)
        const own = this.#callers.get(key === undefined ? causationId : addressId(agent, tenant, key))
        if (own?.agent === agent) this.#await(own, { agent, id }, seq)
        if (parent)
          this.#bySession.get(parent.sessionId)?.forEach((callers) => this.#await(callers, { agent, id }, seq))
      } else if (type === "user.message" || type === "wake") {
        const agent = topic.split("/")[3]!
        for (const callers of this.#bySession.get(id) ?? []) {
          // A message that comes after all of the callers' own is fresh backlog.
          if (type === "wake" || agent !== callers.agent || callers.inInbox.size > 0)
            this.#await(callers, { agent, id }, seq)
          if (type === "user.message") callers.inInbox.delete(causationId)
        }
      }
    }
  }

  /** Awaits the sessions that were at work for a request before its caller began to wait. */
  readonly #find = Effect.fnUntraced({ self: this }, function* (callers: Callers, request: Entry): Effect.fn.Return<
    void,
    EvaError
  > {
    const [log, { agent }] = [this.#log, callers]
    const first = request.key
      ? yield* findSession(log, agent, request.tenant, request.key)
      : (yield* messageFrom(log, agent, request, request.seq))?.key
    const sessions: Array<[agent: string, id: string]> = first === undefined ? [] : [[agent, first]]
    for (const [agent, id] of sessions) {
      if (callers.count === 0) return
      this.#await(callers, { agent, id }, log.writer.head)
      sessions.push(...(yield* log.database.rows<[string, string]>(SUBAGENTS_AT_WORK, [id])))
    }
  })

  /** Awaits a session's deliveries up to the one of the event at `seq`. */
  #await(callers: Callers, { agent, id }: Omit<Address, "tenant">, seq: number): void {
    const earlier = callers.waits.get(id)
    const wait: Wait = { on: [SUBSCRIPTIONS.turns + agent, id], seq, holds: callers.holds }
    callers.waits.set(id, wait)
    this.#waits.begin(wait)
    if (earlier) this.#waits.end(earlier)
    else this.#bySession.add(id, callers)
  }
}
