import {
  type AgentId,
  childOf,
  EvaError,
  type EventId,
  failedResponse,
  type InvokeResponse,
  type JsonObject,
  type Lineage,
  orderedPartOf,
  REPLY_TOPIC,
  type RequestId,
  type Topic,
} from "@evabus/core"
import { type Draft, type Entry, RUNTIME } from "@evabus/eventbus"
import { FREE_HOPS } from "@evabus/scheduler"
import { derivedId } from "../journal/Entry.ts"

// An invocation is two events. A response's ID follows from its request's, so the log keeps only the first of the
// answer, the time-out and the cancellation, and a caller finds it again after a crash.

/** An event that is committed with the response, for a caller that waits outside memory. `requestId` joins its payload. */
export type Notice = { readonly topic: Topic; readonly key: string; readonly payload: JsonObject }

/** What the log keeps beside a request. */
export type RequestNote = {
  readonly responder: AgentId
  readonly deadline?: number
  readonly replyTo?: Topic
  readonly replyKey?: string
  /** The caller's tenant, where the request has another. */
  readonly replyTenant?: string | null
  readonly notice?: Notice
}

/** An event that asks for a response. */
export type Request = Draft & { readonly id: EventId; readonly requestId: RequestId; readonly note: RequestNote }

/** A request in the log. */
export type StoredRequest = Entry & Request

/** A request in the log, and whether this call has just put it there. */
export interface Sent {
  readonly request: StoredRequest
  readonly isNew: boolean
}

export const DEFAULT_TIMEOUT_MILLIS: number = 5 * 60_000

export const RESPONSE = "response"
const SOURCE_DIGITS = 16

// A prefix and the rest of an ID always have an ID's shape.
const eventId = (prefix: string, rest: string): EventId => (prefix + rest) as EventId

/**
 * Request IDs are each source's own, and a sender's source is its `senderScope`. Generated ones keep their order, so that
 * their index is written at its end.
 */
export const requestEventId = (source: string, requestId: string): EventId => {
  const ordered = orderedPartOf(requestId)
  return eventId("rq_", ordered ? ordered + derivedId(source).slice(0, SOURCE_DIGITS) : derivedId(source, requestId))
}

export const responseEventId = ({ id }: Pick<Request, "id">): EventId => eventId("re_", id.slice(3))

/** The ID of an answer that came after the time-out had taken the response's ID. */
export const lateEventId = ({ id }: Pick<Request, "id">): EventId => eventId("rl_", id.slice(3))

/**
 * The ID of the failure that a call gets when it closes a cycle of waits. The response's ID stays free, because only
 * the responder knows whether it has begun: if so it goes on and answers, and if not it responds with this failure.
 */
export const withdrawalEventId = ({ id }: Pick<Request, "id">): EventId => eventId("rw_", id.slice(3))

/** The ID of the request that a response, a late answer or a withdrawal with this ID belongs to. */
export const requestIdIn = (id: EventId): EventId | undefined =>
  /^r[elw]_/u.test(id) ? eventId("rq_", id.slice(3)) : undefined

export const isRequest = (entry: Entry): entry is StoredRequest =>
  entry.requestId !== undefined && entry.note !== RESPONSE

/** The request in `entry`, if it is `responder` that must answer it. Any other subscriber just hears it. */
export const requestFor = (responder: string, entry: Entry): StoredRequest | undefined =>
  isRequest(entry) && entry.note.responder === responder ? entry : undefined

const callersTenant = ({ tenant, note }: Request): string | undefined =>
  note.replyTenant === undefined ? tenant : (note.replyTenant ?? undefined)

export const responseDraft = (request: Request, response: InvokeResponse, source: string): Draft => ({
  ...childOf(request),
  id: responseEventId(request),
  topic: request.note.replyTo ?? REPLY_TOPIC,
  key: request.note.replyKey,
  tenant: callersTenant(request),
  json: JSON.stringify(response),
  source,
  hops: request.hops,
  requestId: request.requestId,
  note: RESPONSE,
})

export const noticeDrafts = (request: Request): Array<Draft> => {
  if (!request.note.notice) return []
  const { topic, key, payload } = request.note.notice
  const json = JSON.stringify({ ...payload, requestId: request.requestId })
  return [{ ...childOf(request), topic, key, tenant: callersTenant(request), json, source: RUNTIME }]
}

export const lateDraft = (request: Request, response: InvokeResponse, source: string): Draft => ({
  ...responseDraft(request, response, source),
  id: lateEventId(request),
  topic: REPLY_TOPIC,
})

export const withdrawalDraft = (request: Request, failure: InvokeResponse): Draft => ({
  ...responseDraft(request, failure, request.source),
  id: withdrawalEventId(request),
})

/**
 * The lineage of a request. A handler that sends the next request on each response works through a list of any length,
 * so its hops stop rising once they draw on the loop guard's budget, which is what stops it if the list has no end.
 */
export const requestLineage = (cause: Entry): Lineage =>
  cause.note === RESPONSE && cause.hops > FREE_HOPS ? { ...childOf(cause), hops: cause.hops } : childOf(cause)

/** The response that fails a request with an error of the runtime's own. */
export const failureOf = ({ requestId }: Request, error: EvaError): InvokeResponse =>
  failedResponse(requestId, error.toJSON())

export const timedOut = ({ note }: Request): EvaError =>
  new EvaError({ kind: "timeout", message: `${note.responder} did not answer before the invocation's deadline.` })

/** Whether this response says that the request closed a cycle, and that its responder never began it. */
export const isDropped = (response: InvokeResponse | undefined): boolean =>
  response !== undefined && "error" in response && response.error.context?.["deadlock"] === response.requestId
