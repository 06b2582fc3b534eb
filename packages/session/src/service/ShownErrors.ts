import {
  type CallResult,
  type ErrorJson,
  EvaError,
  isOperator,
  type Message,
  type Principal,
  publicError,
  type Redact,
  type SessionFact,
  storedError,
} from "@evabus/core"

/** An error as `reader` may see it: redacted, and with its stack only for the operator. */
export const errorFor = (reader: Principal, thrown: unknown, redact: Redact): ErrorJson =>
  (isOperator(reader) ? storedError : publicError)(thrown, redact)

/** {@link errorFor} of an error from the store, which may have been written before its secret was known. */
export const storedErrorFor = (reader: Principal, error: ErrorJson, redact: Redact): ErrorJson =>
  errorFor(reader, new EvaError(error), redact)

const redactResult = <Result extends CallResult>(result: Result, redact: Redact): Result =>
  result.status === "ok" || result.text === undefined ? result : { ...result, text: redact(result.text) }

const redactMessage = (message: Message, redact: Redact): Message =>
  message.role === "tool" ? { ...message, results: message.results.map((each) => redactResult(each, redact)) } : message

/** A session's event as `reader` may see the errors in it. */
export const factFor = <Fact extends SessionFact>(reader: Principal, fact: Fact, redact: Redact): Fact => {
  const { type, data }: SessionFact = fact
  const changed = (fields: object): Fact => ({ ...fact, data: { ...data, ...fields } })
  switch (type) {
    case "turn.completed":
    case "model.retried":
      return data.error ? changed({ error: storedErrorFor(reader, data.error, redact) }) : fact
    case "action.result":
      return changed(redactResult(data, redact))
    case "permission.resolved":
      return data.reason === undefined ? fact : changed({ reason: redact(data.reason) })
    case "session.created": {
      const messages = data.fork?.messages.map((message) => redactMessage(message, redact))
      return messages ? changed({ fork: { ...data.fork, messages } }) : fact
    }
    case "user.message": {
      const restored = data.rewind?.restored?.map((message) => redactMessage(message, redact))
      return restored ? changed({ rewind: { ...data.rewind, restored } }) : fact
    }
    default:
      return fact
  }
}
