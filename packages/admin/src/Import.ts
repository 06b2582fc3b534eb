import { Generation } from "@evabus/agent-runtime"
import {
  asGiven,
  attempt,
  type EvaError,
  EventId,
  hasOwnIds,
  ifGiven,
  type ImportedEvent,
  invalid,
  isList,
  MAX_EVENTS_PER_PUBLISH,
  notFound,
  operator,
  optionalTenant,
  parseFields,
  quote,
  type Receipt,
} from "@evabus/core"
import { causedBy, type Draft, EventLog, senderScope } from "@evabus/eventbus"
import * as Effect from "effect/Effect"

const parseSender = (field: string, source: unknown = operator.id): string => {
  if (typeof source === "string" && source.isWellFormed() && (source === operator.id || hasOwnIds(source)))
    return source
  throw invalid(`${field} must be "operator", "user:<id>" or "channel:<name>".`)
}

/** Appends events as their senders would have, so that a sender's repeat of one is a duplicate. */
export const importEvents = Effect.fnUntraced(function* (
  events: ReadonlyArray<ImportedEvent>,
): Effect.fn.Return<ReadonlyArray<Receipt>, EvaError, EventLog | Generation> {
  const [log, { intake }] = [yield* EventLog, yield* Generation]
  const checked = yield* attempt(() => {
    if (!isList(events) || events.length > MAX_EVENTS_PER_PUBLISH)
      throw invalid(`An import takes a list of at most ${MAX_EVENTS_PER_PUBLISH} events.`)
    return events.map((event) => {
      const { id, source, causationId, causationSource } = parseFields("An imported event", event, {
        id: EventId.parse,
        topic: asGiven,
        payload: asGiven,
        key: asGiven,
        tenant: (tenant) => intake.closedTenants.expectOpen(optionalTenant(tenant)),
        target: asGiven,
        source: (value) => parseSender("source", value),
        causationId: ifGiven(EventId.parse),
        causationSource: (value) => parseSender("causationSource", value),
      })
      const draft: Draft = { ...intake.draft(event, source, { hops: 0 }), id, ...(causationId && { causationId }) }
      return { draft, causeSource: causationSource }
    })
  })
  yield* log.writer.level

  const drafts: Array<Draft> = []
  const indexes = new Map<string, number>()
  for (const { draft, causeSource } of checked) {
    const { id, tenant, causationId } = draft
    const causeScope = senderScope({ source: causeSource, tenant })
    const causeIndex = causationId && indexes.get(`${causationId} ${causeScope}`)
    indexes.set(`${id} ${senderScope(draft)}`, drafts.length)
    if (!causationId || causeIndex !== undefined) {
      drafts.push({ ...draft, causeIndex })
      continue
    }
    const cause = yield* log.reader.find(causationId, causeScope)
    if (!cause) return yield* notFound(`There is no event ${quote(causationId)} from ${causeSource}.`)
    drafts.push(causedBy(draft, cause))
  }
  return yield* log.append(drafts)
})
