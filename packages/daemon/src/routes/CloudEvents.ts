import {
  attempt,
  type EvaError,
  EventId,
  exceedsBytes,
  invalid,
  isEvaError,
  isTraceparent,
  MAX_EVENTS_PER_PUBLISH,
  MAX_KEY_BYTES,
  type PublishInput,
  quote,
  type Receipt,
  Seq,
} from "@evabus/core"
import * as Effect from "effect/Effect"
import type { HttpServerRequest } from "effect/http/HttpServerRequest"
import * as Predicate from "effect/Predicate"
import { isUtf8 } from "node:buffer"
import { hash } from "node:crypto"
import { type BodyRules, readJson, readRaw } from "../http/Body.ts"
import type { ScopedBus } from "../access/ScopedBus.ts"
import { publishEach } from "./Publishing.ts"

// CloudEvents 1.0 over HTTP. An event's topic comes from its `type`, and its payload is the whole event in JSON form.

const ENVELOPE = /^application\/cloudevents/iu
const JSON_ENVELOPE = /^application\/cloudevents(?<batch>-batch)?\+json\s*(?:;|$)/iu
const JSON_TYPE = /^[^;]*[/+]json\s*(?:;|$)/iu
const TEXT_TYPE = /^(?:text\/|[^;]*[/+]xml\s*(?:;|$))/iu

export const isCloudEvent = ({ headers }: HttpServerRequest): boolean =>
  headers["ce-specversion"] !== undefined ||
  headers["ce-id"] !== undefined ||
  ENVELOPE.test(headers["content-type"] ?? "")

/** A header's value is percent-encoded, though some senders leave a plain `%` in it. */
const decodeHeader = (name: string, value: string): string => {
  const text = /^".*"$/u.test(value) ? value.slice(1, -1).replaceAll(/\\(.)/gu, "$1") : value
  try {
    return text.replaceAll(/(?:%[\da-f]{2})+/giu, (encoded) => decodeURIComponent(encoded))
  } catch {
    throw invalid(`The header ${name} has percent-encoded bytes that are not UTF-8. Write a plain % as %25.`)
  }
}

/** An event whose attributes are headers and whose data is the body. */
const readBinary = Effect.fnUntraced(function* (request: HttpServerRequest, rules: BodyRules) {
  const { "content-type": type } = request.headers
  const attributes = yield* attempt(() =>
    Object.entries(request.headers).flatMap(([name, value]) =>
      /^ce-(?!data(?:_base64)?$)/u.test(name) ? [[name.slice("ce-".length), decodeHeader(name, value)] as const] : [],
    ),
  )
  const event = { ...Object.fromEntries(attributes), ...(type && { datacontenttype: type }) }
  if (JSON_TYPE.test(type ?? "")) return { ...event, data: yield* readJson(request, rules) }
  const body = yield* readRaw(request, rules)
  if (body.length === 0) return event
  const isText = TEXT_TYPE.test(type ?? "") && !/charset=(?!"?(?:utf-8|us-ascii))/iu.test(type ?? "") && isUtf8(body)
  return isText ? { ...event, data: body.toString() } : { ...event, data_base64: body.toString("base64") }
})

/** A subject may be longer than a key, as the name of a stored object is. */
const keyOf = (text: string | undefined): string | undefined =>
  text !== undefined && exceedsBytes(text, MAX_KEY_BYTES) ? hash("sha256", text) : text

// A broker cannot mend an event that it passes on, so what only a topic, a key or a trace forbids is no reason to refuse one.
const toInput = (event: unknown, what: string): PublishInput => {
  if (!Predicate.isObject(event)) throw invalid(`${what} must be a JSON object.`)
  const optional = (name: string): string | undefined => {
    const value = event[name] ?? ""
    if (typeof value === "string") return value || undefined
    throw invalid(`${what} must have text as its ${name}.`)
  }
  const required = (name: string): string => {
    const value = optional(name)
    if (value === undefined) throw invalid(`${what} has no ${name}. In binary form, that is the header ce-${name}.`)
    return value
  }
  const version = required("specversion")
  if (version !== "1.0") throw invalid(`${what} has the specversion ${quote(version)}. Only "1.0" is read.`)
  const segments = required("type")
    .replaceAll(/[\s*]+/gu, "-")
    .split(/[./]/u)
  const { traceparent } = event
  return {
    // A source and an ID may hold any character, and be of any length.
    id: `ce-${hash("sha256", JSON.stringify([required("source"), required("id")])).slice(0, 40)}`,
    topic: `/${segments.filter(Boolean).join("/")}`,
    key: keyOf(optional("partitionkey") ?? optional("subject")),
    traceparent: isTraceparent(traceparent) ? traceparent : undefined,
    payload: event,
  }
}

/**
 * The source and the ID alone make an event a duplicate, since brokers add attributes each time that they deliver it. The log
 * calls that a conflict, and refuses the whole list, so each event is then stored by itself.
 */
const publishNew = (bus: ScopedBus, inputs: ReadonlyArray<PublishInput>): Effect.Effect<Array<Receipt>, EvaError> =>
  Effect.flatMap(
    publishEach(
      bus,
      inputs.map((input) => [input]),
    ),
    (outcomes) =>
      Effect.forEach(outcomes, (outcome, index): Effect.Effect<Receipt, EvaError> => {
        if (!isEvaError(outcome)) return Effect.succeed(outcome[0]!)
        const seq = outcome.context?.["seq"]
        if (outcome.kind !== "conflict" || typeof seq !== "number") return Effect.fail(outcome)
        return Effect.succeed({ id: EventId.parse(inputs[index]!.id), seq: Seq.make(seq), duplicate: true })
      }),
  )

/** Stores the event or the batch in `request`, in any of the three forms. If one event is not valid, none is stored. */
export const publishCloudEvents: (
  request: HttpServerRequest,
  bus: ScopedBus,
  maxBytes: number,
) => Effect.Effect<Receipt | ReadonlyArray<Receipt>, EvaError> = Effect.fnUntraced(function* (request, bus, maxBytes) {
  const { "content-type": type = "" } = request.headers
  const envelope = JSON_ENVELOPE.exec(type)
  if (!envelope && ENVELOPE.test(type))
    return yield* invalid(`Send CloudEvents as JSON or in binary form, not as ${quote(type)}.`)
  const rules: BodyRules = { maxBytes, budget: "brief", jsonType: JSON_TYPE }
  const body = yield* envelope ? readJson(request, rules) : readBinary(request, rules)
  const isBatch = Boolean(envelope?.groups?.["batch"])
  const inputs = yield* attempt(() => {
    if (!isBatch) return [toInput(body, "The CloudEvent")]
    if (!Array.isArray(body) || body.length > MAX_EVENTS_PER_PUBLISH)
      throw invalid(`A batch must be an array of at most ${MAX_EVENTS_PER_PUBLISH} CloudEvents.`)
    return body.map((event, index) => toInput(event, `CloudEvent ${index + 1}`))
  })
  const receipts = yield* Effect.catch(bus.publish(inputs), (error) =>
    error.kind === "conflict" ? publishNew(bus, inputs) : Effect.fail(error),
  )
  return isBatch ? receipts : receipts[0]!
})
