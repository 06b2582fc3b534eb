import { causeKey, type Event, eventKey, isSessionTopic, type RunEntry, TOPICS } from "@evabus/core"
import { toSessionFact } from "@evabus/session"
import type { Violation } from "../world/Evidence.ts"

const nameOf = (tenant: string | undefined): string => (tenant === undefined ? "no tenant" : `the tenant "${tenant}"`)

export const crossing = (
  what: string,
  own: string | undefined,
  other: string,
  theirs: string | undefined,
): Array<Violation> =>
  own === theirs
    ? []
    : [{ rule: "tenants are apart", message: `${what} has ${nameOf(own)}, and ${other} has ${nameOf(theirs)}.` }]

/** Only code may name another tenant, so these always have that of their cause. */
const inherits = ({ source, topic }: Event): boolean =>
  source.startsWith("user:") ||
  isSessionTopic(topic) ||
  [TOPICS.timer, TOPICS.dead, TOPICS.run, TOPICS.wake, TOPICS.permission].some((prefix) => topic.startsWith(prefix))

/** Finds where a log shows that something of one tenant reached another, other than by code that named it. */
export function* checkTenants(events: ReadonlyArray<Event>): Generator<Violation> {
  if (events.every(({ tenant }) => tenant === undefined)) return
  const byKey = new Map<string | undefined, Event>()
  const bySeq = new Map<number, Event>()
  const sessions = new Map<string | undefined, string | undefined>()
  for (const event of events) {
    const { seq, topic, key, tenant, payload } = event
    const against = (other: string, theirs: string | undefined): Array<Violation> =>
      crossing(`#${seq}`, tenant, other, theirs)
    const cause = byKey.get(causeKey(event))
    byKey.set(eventKey(event), event)
    bySeq.set(seq, event)
    // What follows from a batch of several tenants has none.
    if (cause && inherits(event) && (tenant !== undefined || isSessionTopic(topic)))
      yield* against(`its cause #${cause.seq}`, cause.tenant)

    // Only the runtime publishes under /eva, so these topics say what their payload is.
    if (topic.startsWith(TOPICS.run)) {
      const { journal = [] } = payload as { readonly journal?: ReadonlyArray<RunEntry> }
      for (const taken of journal.flatMap((entry) => bySeq.get(entry.kind === "wait" ? (entry.seq ?? 0) : 0) ?? []))
        yield* against(`#${taken.seq}, which its run took,`, taken.tenant)
    } else if (isSessionTopic(topic)) {
      const { type, data } = toSessionFact(event)
      if (type === "session.created") sessions.set(key, data.tenant)
      const user = type === "session.created" ? data.owner : type === "user.message" ? data.principal : undefined
      if (user?.tenant !== undefined) yield* against(`its sender ${user.id}`, user.tenant)
    }
    if ((isSessionTopic(topic) || topic.startsWith(TOPICS.control)) && sessions.has(key))
      yield* against(`its session ${key}`, sessions.get(key))
  }
}
