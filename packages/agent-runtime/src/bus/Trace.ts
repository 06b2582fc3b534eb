import { attempt, EvaError, EventId, eventKey, isWithin, quote, treeKey } from "@evabus/core"
import type { Entry, Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Stream from "effect/Stream"
import { requestIdIn } from "../invoke/Request.ts"
import { runSeqIn } from "../workflow/RunEvents.ts"
import type { Sender } from "./Bus.ts"
import { findEvent, mayName, noSuchEvent, OPERATOR } from "./Publishing.ts"

const MAX_TRACE_EVENTS = 10_000
const MAX_TRACE_PAYLOAD_BYTES = 32 * 1024 * 1024

const tooLarge = (name: string): EvaError =>
  new EvaError({
    kind: "resource_exhausted",
    message:
      `The trace of ${quote(name)} has more than 10,000 events or 32 MiB of payloads, which is the most that a trace holds. ` +
      "Read the events as a stream instead, and keep those with this tree's correlationId.",
    retryable: false,
  })

type Found = Effect.Effect<Entry | undefined, EvaError>

const atSeq = (log: Log, seq: number): Found => Effect.map(log.reader.at([seq]), ([entry]) => entry)

/** A retry or a replay releases the IDs of an invocation's or a run's outcome. Such an ID names the event that caused it. */
const findReleased = Effect.fnUntraced(function* (log: Log, id: EventId) {
  const [requestId, seq] = [requestIdIn(id), runSeqIn(id)]
  const cause = requestId ? yield* log.reader.find(requestId) : seq === undefined ? undefined : yield* atSeq(log, seq)
  if (!cause) return undefined
  const found = Stream.filter(log.reader.descendants(cause, cause.seq), (entry) => entry.id === id)
  return Option.getOrUndefined(yield* Stream.runHead(found))
})

/** The event that `sender` means by an ID or by `#<seq>`. The operator also finds an ID that someone else chose. */
const findNamed = Effect.fnUntraced(function* (log: Log, name: string, sender: Sender, tenant: string | undefined) {
  if (typeof name === "string" && /^#\d{1,15}$/u.test(name)) {
    const entry = yield* atSeq(log, Number(name.slice(1)))
    return entry && mayName(sender, entry) ? entry : undefined
  }
  const id = yield* attempt(() => EventId.parse(name))
  const entry = yield* findEvent(log, id, sender, tenant)
  if (entry || sender.source !== OPERATOR.source) return entry
  return (yield* log.reader.findInAnyScope(id, tenant)) ?? (yield* findReleased(log, id))
})

const findRoot = (log: Log, entry: Entry): Found => {
  const { correlationId, correlationSeq } = entry
  if (!correlationId) return Effect.succeed(entry)
  const found = correlationSeq ? atSeq(log, correlationSeq) : findEvent(log, correlationId, OPERATOR, undefined)
  // Once a root is deleted, a later event may have its ID.
  return Effect.map(found, (root) =>
    root && root.seq < entry.seq && eventKey(root) === treeKey(entry) ? root : undefined,
  )
}

/** The causal tree that holds the event `name`, the root first. It includes events that `sender` may not read. */
export const trace = Effect.fnUntraced(function* (
  log: Log,
  name: string,
  sender: Sender,
  tenant: string | undefined,
): Effect.fn.Return<Array<Entry>, EvaError> {
  yield* log.writer.level
  const entry = yield* findNamed(log, name, sender, tenant)
  if (!entry || !isWithin(tenant, entry.tenant)) return yield* noSuchEvent(name)
  const root = yield* findRoot(log, entry)
  // Where the root has been deleted, the rest may lie anywhere.
  const rest = log.reader.descendants(entry, root?.seq ?? 0)
  let [events, bytes] = [0, 0]
  const fits = ({ json }: Entry): boolean =>
    ++events <= MAX_TRACE_EVENTS && (bytes += Buffer.byteLength(json)) <= MAX_TRACE_PAYLOAD_BYTES
  const tree = root ? Stream.prepend(rest, [root]) : rest
  return yield* Stream.runCollect(Stream.tap(tree, (each) => (fits(each) ? Effect.void : Effect.fail(tooLarge(name)))))
})
