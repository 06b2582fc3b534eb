import {
  type AgentId,
  childOf,
  EventId,
  type InvokeResponse,
  parseTopic,
  type RequestId,
  type Topic,
} from "@evabus/core"
import type { Draft, Entry } from "@evabus/eventbus"
import { derivedId } from "./Steps.ts"

// An invocation is two events. A response's ID follows from its request's, so the log keeps only the first of the
// answer, the time-out and the cancellation, and a caller finds it again after a crash.

/** A handler that waits for a response. */
export type Link = readonly [actor: string, key: string, seq: number]

/** What the log keeps beside a request. */
export type RequestNote = {
  readonly responder: AgentId
  readonly deadline?: number
  readonly replyTo?: Topic
  readonly replyKey?: string
  readonly chain?: ReadonlyArray<Link>
}

/** An event that asks for a response. */
export type Request = Draft & { readonly id: EventId; readonly requestId: RequestId; readonly note: RequestNote }

export const RESPONSE = "response"
const REPLY_TOPIC = parseTopic("/eva/reply")

export const requestEventId = (source: string, requestId: string): EventId =>
  EventId.parse(`rq_${derivedId(source, requestId)}`)
export const responseEventId = (request: Pick<Request, "id">): EventId => EventId.parse(`re_${request.id.slice(3)}`)

export const isRequest = (entry: Entry): entry is Entry & Request =>
  entry.requestId !== undefined && entry.note !== RESPONSE

/** The request in `entry`, if it is `responder` that must answer it. Any other subscriber just hears it. */
export const requestFor = (responder: string, entry: Entry): (Entry & Request) | undefined =>
  isRequest(entry) && entry.note.responder === responder ? entry : undefined

export const responseDraft = (request: Request, response: InvokeResponse, source: string): Draft => {
  const { requestId, note } = request
  const address = { id: responseEventId(request), topic: note.replyTo ?? REPLY_TOPIC, key: note.replyKey }
  return { ...childOf(request), ...address, json: JSON.stringify(response), source, requestId, note: RESPONSE }
}
