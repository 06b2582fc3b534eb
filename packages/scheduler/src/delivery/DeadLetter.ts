import {
  type AgentId,
  childOf,
  type DeadLetter,
  type DeadLetterId,
  type EvaError,
  keyOfInstance,
  parseTopic,
  type RunId,
  storedError,
  TOPICS,
} from "@evabus/core"
import { type Commit, type Entry, RUNTIME, toEvent } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { errorGroup, groupFields } from "../operator/ErrorGroup.ts"
import { deadLetters } from "../Tables.ts"
import type { Executor } from "../time/Executor.ts"

export const deadLetterId = (subscription: string, seq: number): DeadLetterId & RunId =>
  // A workflow's run has the ID that its dead letter would have.
  `${subscription}:${seq}` as DeadLetterId & RunId

export const parseDeadLetterId = (id: string): [seq: number, subscription: string] | undefined => {
  const [, name, seq] = /^(.+):([1-9]\d{0,14})$/u.exec(id) ?? []
  return name === undefined ? undefined : [Number(seq), name]
}

/**
 * `afresh` resets the announcement's hops, so that the loop guard lets a listener handle the news of a stopped loop.
 */
export type Announcement = "announce" | "afresh" | "quiet"

interface DeadLetterFacts {
  readonly subscription: AgentId
  readonly entry: Entry
  readonly batch?: ReadonlyArray<Entry> | undefined
  readonly key: string
  readonly error: EvaError
  readonly attempts: number
  /** Whether the key's later events wait until the dead letter is retried or dropped. */
  readonly held?: boolean
  readonly announcement?: Announcement
}

/** Makes an event a dead letter of one subscription. */
export const deadLetter = (
  commit: Commit,
  executor: Pick<Executor["Service"], "now" | "fork" | "redact">,
  facts: DeadLetterFacts,
): void => {
  const { subscription, entry, key, attempts, held = false, announcement = "announce" } = facts
  const lineage = childOf(entry)
  const error = {
    ...storedError(facts.error, executor.redact),
    correlationId: lineage.correlationId!,
    causationId: entry.id,
  }
  const id = deadLetterId(subscription, entry.seq)
  const time = executor.now()
  const group = errorGroup(error, keyOfInstance(key))
  const row = deadLetters.put(
    [entry.seq, subscription],
    [key, Number(held), attempts, time, JSON.stringify(error), entry.tenant ?? "", group],
  )
  commit.write(row)
  if (announcement === "quiet") return

  executor.fork(Effect.logWarning(`Dead letter ${id}: ${error.message}`))
  // Announcing a failure to handle an announcement would feed a listener its own failures without end.
  if (entry.topic.startsWith(TOPICS.dead)) return
  const batch = facts.batch && { batch: facts.batch.map(({ seq }) => seq) }
  const letter: DeadLetter = {
    id,
    agent: subscription,
    event: toEvent(entry),
    ...batch,
    error,
    attempts,
    time,
    ...groupFields(group),
  }
  const topic = parseTopic(TOPICS.dead + subscription)
  const hops = announcement === "afresh" ? 0 : lineage.hops
  const event = {
    ...lineage,
    hops,
    topic,
    key: keyOfInstance(key) || undefined,
    source: RUNTIME,
    json: JSON.stringify(letter),
  }
  commit.publish(event)
}
