import type { Generation } from "@evabus/agent-runtime"
import { decodeJson, type EvaError, isSessionTopic, type SessionData } from "@evabus/core"
import { type Entry, EventLog, type Log, type Participant } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { typeOf } from "./Records.ts"
import { readMark, visitSince } from "./Snapshots.ts"
import { sharedParticipant } from "./Stored.ts"

/** Past this many, all counts are dropped, and each is read from the log again when it is next needed. */
const MAX_COUNTED_SESSIONS = 50_000

const COUNTED_TYPES = new Set(["user.message", "turn.started", "turn.steered", "turn.completed"])

/** A session's unfinished work. */
export interface Load {
  /** Messages that no turn has taken. */
  queued: number
  isInTurn: boolean
}

const isCounted = ({ topic }: Entry): boolean => COUNTED_TYPES.has(typeOf(topic))

const count = (load: Load, { topic, json }: Entry): void => {
  const type = typeOf(topic)
  if (type === "user.message") load.queued++
  else if (type === "turn.completed") load.isInTurn = false
  else if (type === "turn.started" || type === "turn.steered") {
    load.queued -= decodeJson<SessionData["turn.steered"]>(json).messages.length
    load.isInTurn = true
  }
}

/** Counts what waits in sessions, for those who add messages. It follows the log, so a session may run on any node. */
export class Queues implements Participant {
  static readonly shared: Effect.Effect<Queues, never, EventLog | Generation | Scope.Scope> = Effect.flatMap(
    EventLog,
    (log) => sharedParticipant("session queues", () => new Queues(log)),
  )

  readonly #log: Log
  readonly #synced = new Map<string, Load>()
  /** By session, how many messages this process has submitted that are not yet synced. */
  readonly #submitted = new Map<string, number>()

  constructor(log: Log) {
    this.#log = log
  }

  afterCommit(entries: ReadonlyArray<Entry>): void {
    for (const entry of entries) {
      if (!isSessionTopic(entry.topic)) continue
      const load = this.#synced.get(entry.key!)
      if (load) count(load, entry)
      else if (entry.topic.endsWith("/session.created")) this.#keep(entry.key!, { queued: 0, isInTurn: false })
    }
  }

  afterErase(entries: ReadonlyArray<Entry>): void {
    for (const { key = "" } of entries) this.#synced.delete(key)
  }

  /** A session's load as of the log's head, with the messages that are on their way there. Undefined until `read`. */
  peek(session: string): Load | undefined {
    const load = this.#synced.get(session)
    return load && { ...load, queued: load.queued + (this.#submitted.get(session) ?? 0) }
  }

  readonly read: (session: string) => Effect.Effect<void, EvaError> = Effect.fnUntraced(
    { self: this },
    function* (session) {
      const load = { queued: 0, isInTurn: false }
      yield* visitSince(
        this.#log,
        { stream: session, where: isCounted },
        yield* readMark(this.#log, session),
        (entry) => count(load, entry),
        () => this.#synced.has(session) || this.#keep(session, load),
      )
    },
  )

  isSubmitting(session: string): boolean {
    return this.#submitted.has(session)
  }

  /** Counts a message that is being submitted. Call the function that this gives when its commit has ended. */
  submit(session: string): () => void {
    this.#submitted.set(session, (this.#submitted.get(session) ?? 0) + 1)
    return () => {
      const left = this.#submitted.get(session)! - 1
      if (left > 0) this.#submitted.set(session, left)
      else this.#submitted.delete(session)
    }
  }

  #keep(session: string, load: Load): void {
    if (this.#synced.size >= MAX_COUNTED_SESSIONS) this.#synced.clear()
    this.#synced.set(session, load)
  }
}
