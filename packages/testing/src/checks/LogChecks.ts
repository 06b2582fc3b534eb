import { type Event, instanceKey, type Receipt } from "@evabus/core"
import type { Violation } from "../world/Evidence.ts"
import { checkSession, sessionsIn } from "./SessionChecks.ts"
import { checkTenants } from "./TenantChecks.ts"

export interface LogClaims {
  /** What senders were given. Each must name an event in the log. */
  readonly receipts?: Iterable<Pick<Receipt, "id" | "seq">> | undefined
  /** All work has had time to finish, so a session that is still running has been dropped. */
  readonly finished?: boolean | undefined
}

/**
 * Judges a whole log, from a test or from a real daemon:
 * `checkLog(await Array.fromAsync(eva.events({ follow: false })), { receipts })`.
 */
export const checkLog = (
  events: ReadonlyArray<Event>,
  { receipts = [], finished }: LogClaims = {},
): Array<Violation> => {
  const found: Array<Violation> = [...checkTenants(events)]
  const ids = new Set<string>()
  const sent = new Map<string, number>()
  let previous = 0
  for (const { seq, id, source, tenant, causationId, requestId } of events) {
    if (seq !== previous + 1) found.push({ rule: "the log is well formed", message: `#${seq} follows #${previous}.` })
    previous = seq
    if (causationId && !ids.has(causationId))
      found.push({ rule: "the log is well formed", message: `The cause of #${seq}, ${causationId}, is not before it.` })
    ids.add(id)
    // The runtime frees an invocation's IDs when its dead letter is retried, so only a sender's are for good.
    const twin = source === "operator" && !requestId ? sent.get(instanceKey(tenant, id)) : undefined
    if (twin)
      found.push({ rule: "an outcome is recorded once", message: `${id} is stored as #${twin} and as #${seq}.` })
    if (source === "operator") sent.set(instanceKey(tenant, id), seq)
  }

  const bySeq = new Map(events.map(({ seq, id }) => [seq, id]))
  for (const { id, seq } of receipts) {
    if (bySeq.get(seq) !== id)
      found.push({ rule: "acknowledged means synced", message: `${id} was acknowledged as #${seq}, and is not there.` })
  }
  // A turn that the process kept dying under is a dead letter, and waits for a person like any other.
  const deadTurns = new Set(events.filter(({ topic }) => topic.startsWith("/eva/dead/eva:")).map(({ key }) => key))
  for (const [id, stream] of sessionsIn(events)) found.push(...checkSession(id, stream, finished && !deadTurns.has(id)))
  return found
}
