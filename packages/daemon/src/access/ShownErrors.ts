import {
  type DeadLetter,
  type ErrorJson,
  type Event,
  InvokeResponse,
  isSessionTopic,
  type Json,
  type Principal,
  type Redact,
} from "@evabus/core"
import { factFor, storedErrorFor, toSessionFact } from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import * as Stream from "effect/Stream"
import type { ScopedBus } from "./ScopedBus.ts"

const isResponse = Schema.is(InvokeResponse)

const withError = <A extends { readonly error: ErrorJson }>(reader: Principal, holder: A, redact: Redact): A => ({
  ...holder,
  error: storedErrorFor(reader, holder.error, redact),
})

const responseFor = (reader: Principal, response: InvokeResponse, redact: Redact): InvokeResponse =>
  "error" in response ? withError(reader, response, redact) : response

export const deliveryFor = <A extends { readonly error?: ErrorJson }>(
  reader: Principal,
  delivery: A,
  redact: Redact,
): A => (delivery.error ? { ...delivery, error: storedErrorFor(reader, delivery.error, redact) } : delivery)

export const letterFor = (reader: Principal, letter: DeadLetter, redact: Redact): DeadLetter => ({
  ...withError(reader, letter, redact),
  event: eventFor(reader, letter.event, redact),
})

const payloadFor = (reader: Principal, { topic, payload }: Event, redact: Redact): unknown => {
  if (isSessionTopic(topic)) return factFor(reader, toSessionFact({ topic, payload }), redact).data
  if (!Predicate.hasProperty(payload, "error")) return payload
  // Only the scheduler publishes on these topics, and its payload is the dead letter.
  if (topic.startsWith("/eva/dead/")) return letterFor(reader, payload as unknown as DeadLetter, redact)
  // A response goes to any topic that a `replyTo` or an agent's `reply` names, and an actor may pass it on.
  return isResponse(payload) ? responseFor(reader, payload, redact) : payload
}

/** An event as `reader` may see the errors in it. */
export const eventFor = (reader: Principal, event: Event, redact: Redact): Event => {
  // It was JSON, and only its errors were replaced.
  const payload = payloadFor(reader, event, redact) as Json
  return payload === event.payload ? event : { ...event, payload }
}

/** `bus`, with every stored error that it gives out as `reader` may see it. */
export const showingErrorsTo = (reader: Principal, bus: ScopedBus, redact: Redact): ScopedBus => {
  const response = (each: InvokeResponse): InvokeResponse => responseFor(reader, each, redact)
  const event = (each: Event): Event => eventFor(reader, each, redact)
  return {
    ...bus,
    invoke: (request) => Effect.map(bus.invoke(request), response),
    cancel: (requestId, options) => Effect.map(bus.cancel(requestId, options), response),
    events: (query) =>
      Effect.map(bus.events(query), ({ after, stream }) => ({ after, stream: Stream.map(stream, event) })),
    trace: (id, options) => Effect.map(bus.trace(id, options), (events) => events.map(event)),
    deadLetters: (query) =>
      Effect.map(bus.deadLetters(query), (page) => ({
        ...page,
        items: page.items.map((letter) => letterFor(reader, letter, redact)),
      })),
    pull: (name, request) =>
      Effect.map(bus.pull(name, request), (leases) => leases.map((lease) => ({ ...lease, event: event(lease.event) }))),
  }
}
