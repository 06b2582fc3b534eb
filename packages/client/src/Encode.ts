import { type AckRequest, encodeJson, invalid, type InvokeInput, isList, type PublishInput } from "@evabus/core"
import * as Predicate from "effect/Predicate"

/** `value` as JSON. The daemon knows the size limits and the fields; here is checked only what JSON would hide. */
export const encode = (what: string, value: unknown): string => encodeJson(what, value, Infinity)

export const expectObject = (what: string, value: unknown): void => {
  if (!Predicate.isObject(value)) throw invalid(`${what} must be an object.`)
}

// Users' values are encoded apart from what surrounds them, so that each has the whole depth limit to itself.
const withField = (object: string, name: string, json: string): string =>
  `${object.slice(0, -1)}${object === "{}" ? "" : ","}"${name}":${json}}`

/** An event as JSON. One with no ID of its own gets one from `nextId`, where that is given. */
export const encodeEvent = (event: PublishInput, nextId?: () => string): string => {
  expectObject("An event", event)
  const { payload, id = nextId?.(), ...envelope } = event
  return withField(encode("An event", { id, ...envelope }), "payload", encode("The payload", payload))
}

export const encodeEvents = (events: ReadonlyArray<PublishInput>, nextId?: () => string): string =>
  `[${Array.from(events, (event) => encodeEvent(event, nextId)).join(",")}]`

export const encodeInvoke = ({ input, ...request }: InvokeInput): string =>
  withField(encode("An invocation", request), "input", encode("The input", input))

export const encodeAck = (request: AckRequest): string => {
  expectObject("An ack", request)
  const { publish = [], output, ...rest } = request
  if (!isList(publish)) throw invalid(`An ack's "publish" must be an array of events.`)
  const json = withField(encode("An ack", rest), "publish", encodeEvents(publish))
  return output === undefined ? json : withField(json, "output", encode("The output", output))
}
