import { EvaError } from "@evabus/core"
import { AISDKError, APICallError, JSONParseError, LoadAPIKeyError, LoadSettingError, TypeValidationError } from "ai"
import * as Predicate from "effect/Predicate"
import { classify, Fault } from "../Errors.ts"
import { parseObject } from "../Json.ts"

/** AWS and Google have no class of error for credentials that cannot be found. */
const NO_CREDENTIALS = /requires (?:both )?AWS|Could not load (?:the default )?credentials/iu
/** AWS answers a wrong signature with the request as it should have been signed, and so with the session's token. */
const SIGNED_REQUEST = /The Canonical String for this request.*/su
/** The provider itself found the request wrong, and sent nothing. */
const REFUSED = /^AI_(?:InvalidArgument|InvalidPrompt|UnsupportedFunctionality)Error$/u

const field = (value: unknown, name: string): unknown => (Predicate.hasProperty(value, name) ? value[name] : undefined)

/** What an AI SDK provider threw or streamed, in the form that `classify` reads. */
const toFault = (thrown: unknown): unknown => {
  if (APICallError.isInstance(thrown)) {
    const { statusCode, responseBody, responseHeaders, message } = thrown
    // A connection that broke has no status, or that of the stream which had begun.
    if (statusCode === undefined || statusCode < 300) return thrown.cause ?? new Fault({ message })
    const body = parseObject(responseBody ?? "") ?? { message: responseBody || message }
    const text = body["message"]
    const shown = typeof text === "string" ? { ...body, message: text.replace(SIGNED_REQUEST, "") } : body
    return new Fault(shown, statusCode, new Headers(responseHeaders))
  }
  // Their messages quote the chunk.
  if (JSONParseError.isInstance(thrown) || TypeValidationError.isInstance(thrown))
    return new Fault({ message: "The reply holds a chunk that its provider cannot read." })
  if (thrown instanceof Error) return thrown
  const status = field(thrown, "statusCode")
  return new Fault(thrown ?? "It gave no reason.", typeof status === "number" ? status : undefined)
}

/** Whatever a call to the model `id` threw, as an EvaError. */
export const toEvaError = (id: string, thrown: unknown): EvaError => {
  if (thrown instanceof Error && !APICallError.isInstance(thrown)) {
    const message = `${id} failed: ${thrown.message}`
    if (LoadAPIKeyError.isInstance(thrown) || LoadSettingError.isInstance(thrown) || NO_CREDENTIALS.test(message))
      return new EvaError({ kind: "unauthenticated", message })
    if (AISDKError.isInstance(thrown) && REFUSED.test(thrown.name))
      return new EvaError({ kind: "invalid_argument", message })
  }
  const url = APICallError.isInstance(thrown) && URL.canParse(thrown.url) ? thrown.url : undefined
  // The provider keeps its key to itself.
  const caller = { id, baseUrl: url, apiKey: "", keySource: "the settings of its AI SDK provider", headers: {} }
  return classify(caller, toFault(thrown))
}
