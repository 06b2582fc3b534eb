import { type Findings, isRequest, type KernelService, responseEventId } from "@evabus/agent-runtime"
import {
  covers,
  type EvaError,
  expectKeys,
  invalid,
  isSessionTopic,
  parseCount,
  parseMillis,
  parsePattern,
  type Pruned,
  type RetentionRule,
  type TopicPattern,
} from "@evabus/core"
import { type Entry, erase } from "@evabus/eventbus"
import { eventsOf, familyOf, type Member } from "@evabus/session"
import * as Effect from "effect/Effect"
import { forgetFamily } from "./Deletion.ts"
import { findNeeds } from "./Needs.ts"

export interface Rule {
  readonly pattern: TopicPattern
  readonly maxAgeMillis: number
  readonly maxBytes: number
}

export const parseRule = (rule: RetentionRule): Rule => {
  expectKeys("A retention rule", rule, ["pattern", "maxAge", "maxBytes"])
  const { pattern = "/**", maxAge, maxBytes } = rule
  if (maxAge === undefined && maxBytes === undefined) throw invalid("A retention rule needs maxAge, maxBytes or both.")
  return {
    pattern: parsePattern(pattern),
    maxAgeMillis: maxAge === undefined ? Infinity : parseMillis("maxAge", maxAge),
    maxBytes: maxBytes === undefined ? Infinity : parseCount("maxBytes", maxBytes),
  }
}

export const compileRetention = (rules: ReadonlyArray<RetentionRule> | undefined, findings: Findings): Array<Rule> => {
  if (rules === undefined) return []
  if (Array.isArray(rules))
    return rules.flatMap((rule, index) => findings.at("retention", index)(undefined, () => parseRule(rule)) ?? [])
  findings.problems.push({ path: ["retention"], message: "retention must be a list of { pattern, maxAge, maxBytes }." })
  return []
}

/** Events that are deleted together or not at all. */
interface Lot {
  readonly entries: ReadonlyArray<Entry>
  readonly family?: ReadonlyArray<Member>
}

/** What would go with an expired event: a session goes whole, at its last event, and a response with its request. */
const lotOf = Effect.fnUntraced(function* (
  { host: { log } }: KernelService,
  entry: Entry,
  pattern: TopicPattern,
): Effect.fn.Return<Lot | undefined, EvaError> {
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

/** Deletes what `rules` let go of and nothing needs, newest first, a small commit at a time. */
export const prune = Effect.fnUntraced(function* (
  kernel: KernelService,
  data: string,
  rules: ReadonlyArray<Rule>,
  dryRun: boolean,
): Effect.fn.Return<Pruned, EvaError> {
  const { log, now } = kernel.host
  const [head, time] = [yield* log.writer.level, now()]
  yield* kernel.dispatch().checkpoint
  const { isNeeded } = yield* findNeeds(log)
  const tally = { events: 0, sessions: 0, spared: 0 }
  // One bit an event, so that one which several rules or lots reach is counted once.
  const [expired, taken] = [new Bits(head), new Bits(head)]

  for (const { pattern, maxAgeMillis, maxBytes } of rules) {
    const cutoff = time - maxAgeMillis
    const query = { topicPrefix: pattern.split("/*")[0]!, until: maxBytes === Infinity ? cutoff : undefined }
    let bytes = 0
    for (let before = head + 1; before > 1;) {
      const page = yield* log.reader.envelopesBefore(before, query)
      before = page.next
      const lots: Array<Lot> = []
      for (const { entry, size } of page.found) {
        const { seq, topic } = entry
        if (!covers(pattern, topic) || ((bytes += size) <= maxBytes && entry.time > cutoff) || taken.has(seq)) continue
        if (expired.add(seq)) tally.spared++
        const inSession = isSessionTopic(topic)
        if (isNeeded(entry) || (inSession && !topic.endsWith("/session.completed"))) continue
        const lot = inSession || entry.requestId ? yield* lotOf(kernel, entry, pattern) : { entries: [entry] }
        if (!lot || lot.entries.some(isNeeded)) continue
        lots.push(lot)
        if (lot.family) tally.sessions += lot.family.length
        for (const each of lot.entries) {
          if (!taken.add(each.seq)) continue
          tally.events++
          if (expired.has(each.seq)) tally.spared--
        }
      }
      if (dryRun || lots.length === 0) {
        yield* Effect.yieldNow
        continue
      }
      const members = lots.flatMap(({ family = [] }) => family)
      const writes = members.length > 0 ? yield* forgetFamily(kernel, data, members) : []
      yield* erase(
        log,
        lots.flatMap(({ entries }) => entries),
        { rule: pattern, writes },
      )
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

  /** False if it was there. */
  add(seq: number): boolean {
    if (this.has(seq)) return false
    this.#bytes[Math.floor(seq / 8)]! |= 1 << (seq % 8)
    return true
  }
}
