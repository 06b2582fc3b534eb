import { type Findings, isRequest, responseEventId } from "@evabus/agent-runtime"
import {
  covers,
  type EvaError,
  ifGiven,
  invalid,
  isSessionTopic,
  parseCount,
  parseFields,
  parseMillis,
  parsePattern,
  type Pruned,
  type RetentionRule,
  SUBSCRIPTIONS,
  type TopicPattern,
} from "@evabus/core"
import { type Entry, erase, EventLog, type Log } from "@evabus/eventbus"
import { Executor, Subscriptions } from "@evabus/scheduler"
import { endUnneededSessions, eventsOf, familyOf, measureFiles, type Member } from "@evabus/session"
import * as Effect from "effect/Effect"
import { forgetFamily } from "./Deletion.ts"
import { findNeeded } from "./Needs.ts"

export interface Rule {
  readonly pattern: TopicPattern
  readonly maxAgeMillis: number
  readonly maxBytes: number
}

const parseRule = (rule: RetentionRule): Rule => {
  const { pattern, maxAge, maxBytes } = parseFields("A retention rule", rule, {
    pattern: (value = "/**") => parsePattern(value),
    maxAge: ifGiven((value) => parseMillis("maxAge", value)),
    maxBytes: ifGiven((value) => parseCount("maxBytes", value)),
  })
  if (maxAge === undefined && maxBytes === undefined) throw invalid("A retention rule needs maxAge, maxBytes or both.")
  return { pattern, maxAgeMillis: maxAge ?? Infinity, maxBytes: maxBytes ?? Infinity }
}

export const parseRules = (rules: ReadonlyArray<RetentionRule>): ReadonlyArray<Rule> => {
  if (!Array.isArray(rules)) throw invalid("rules must be a list.")
  return rules.map(parseRule)
}

export const compileRetention = (rules: ReadonlyArray<RetentionRule> | undefined, findings: Findings): Array<Rule> => {
  if (rules === undefined) return []
  if (Array.isArray(rules))
    return rules.flatMap((rule, index) => findings.at("retention", index)(undefined, () => parseRule(rule)) ?? [])
  findings.problems.push({ path: ["retention"], message: "retention must be a list of { pattern, maxAge, maxBytes }." })
  return []
}

/** Deleted rows are zeroed through the WAL, and on a full disk a commit must fit in the store's reserve. */
const MAX_BATCH_BYTES = 8 * 1024 * 1024

/** Events that are deleted together or not at all. */
interface Group {
  readonly entries: ReadonlyArray<Entry>
  readonly family?: ReadonlyArray<Member>
}

/**
 * The events to delete with an expired one. A session is deleted whole, at its last event, and a response with its
 * request.
 */
const groupOf = Effect.fnUntraced(function* (
  log: Log,
  entry: Entry,
  pattern: TopicPattern,
): Effect.fn.Return<Group | undefined, EvaError> {
  if (isRequest(entry)) {
    const response = yield* log.reader.find(responseEventId(entry))
    return response && { entries: entry.note.replyTo ? [entry] : [entry, response] }
  }
  if (entry.requestId !== undefined)
    return (yield* log.reader.find(entry.causationId!)) ? undefined : { entries: [entry] }
  const family = yield* familyOf(log, entry.key!)
  if (family[0]?.status !== "completed" || family.some(({ status }) => status === "running" || status === "parked"))
    return undefined
  const [own = [], ...others] = yield* Effect.forEach(family, ({ id }) => eventsOf(log, id))
  return own.every(({ topic }) => covers(pattern, topic)) ? { entries: [...others.flat(), ...own], family } : undefined
})

/** Deletes the events that `rules` expire and nothing needs, newest first, in small commits. */
export const prune = Effect.fnUntraced(function* (
  data: string,
  rules: ReadonlyArray<Rule>,
  dryRun: boolean,
): Effect.fn.Return<Pruned, EvaError, EventLog | Executor | Subscriptions> {
  const [log, { now }, subscriptions] = [yield* EventLog, yield* Executor, yield* Subscriptions]
  const [head, time] = [yield* log.writer.level, now()]
  yield* subscriptions.checkpoint
  const { isNeeded } = yield* findNeeded(yield* subscriptions.backlog())
  const agents = subscriptions.names().filter((name) => subscriptions.subscriber(SUBSCRIPTIONS.control + name))
  if (!dryRun) yield* endUnneededSessions(log, agents, isNeeded)
  const tally = { events: 0, sessions: 0, spared: 0 }
  // One bit an event, so that one which several rules or groups reach is counted once.
  const [expired, taken] = [new Bits(head), new Bits(head)]

  for (const { pattern, maxAgeMillis, maxBytes } of rules) {
    const cutoff = time - maxAgeMillis
    const query = { topicPrefix: pattern.split("/*")[0]!, until: maxBytes === Infinity ? cutoff : undefined }
    let bytes = 0
    const counted = new Set<string>()
    for (let before = head + 1; before > 1;) {
      const page = yield* log.reader.envelopesBefore(before, query)
      before = page.next
      const weighed = maxBytes === Infinity || bytes > maxBytes ? [] : page.found.map(({ entry }) => entry)
      const files = yield* measureFiles(
        log,
        weighed.filter(({ seq, topic }) => covers(pattern, topic) && !taken.has(seq)),
        counted,
      )
      const batches: Array<Array<Group>> = []
      let batchBytes = Infinity
      for (const { entry, size } of page.found) {
        const { seq, topic } = entry
        if (!covers(pattern, topic) || taken.has(seq)) continue
        bytes += size + (files.get(seq) ?? 0)
        if (bytes <= maxBytes && entry.time > cutoff) continue
        if (expired.add(seq)) tally.spared++
        const inSession = isSessionTopic(topic)
        if (isNeeded(entry) || (inSession && !topic.endsWith("/session.completed"))) continue
        const group = inSession || entry.requestId ? yield* groupOf(log, entry, pattern) : { entries: [entry] }
        if (!group || group.entries.some(isNeeded)) continue
        if (batchBytes + size > MAX_BATCH_BYTES) {
          batches.push([])
          batchBytes = 0
        }
        batchBytes += size
        batches.at(-1)!.push(group)
        if (group.family) tally.sessions += group.family.length
        for (const each of group.entries) {
          if (!taken.add(each.seq)) continue
          tally.events++
          if (expired.has(each.seq)) tally.spared--
        }
      }
      if (dryRun || batches.length === 0) {
        yield* Effect.yieldNow
        continue
      }
      for (const groups of batches) {
        const members = groups.flatMap(({ family = [] }) => family)
        const writes = members.length > 0 ? yield* forgetFamily(data, members) : []
        yield* erase(
          log,
          groups.flatMap(({ entries }) => entries),
          { rule: pattern, writes },
        )
      }
    }
  }
  if (!dryRun) yield* log.scrubber.flush
  return tally
})

/** A set of the `seq`s up to `last`. */
class Bits {
  readonly #bytes: Uint8Array

  constructor(last: number) {
    this.#bytes = new Uint8Array(Math.floor(last / 8) + 1)
  }

  has(seq: number): boolean {
    return ((this.#bytes[Math.floor(seq / 8)] ?? 0) & (1 << (seq % 8))) !== 0
  }

  /** Returns false if `seq` was in the set already. */
  add(seq: number): boolean {
    if (this.has(seq)) return false
    this.#bytes[Math.floor(seq / 8)]! |= 1 << (seq % 8)
    return true
  }
}
