import { type ErrorJson, EvaError } from "./EvaError.ts"
import { encodeJson } from "./Json.ts"

/** Text with every known secret taken out. */
export type Redact = (text: string) => string

const MASK = "[redacted]"
/** A shorter value is as likely to be an ordinary word. */
const MIN_SECRET_CHARACTERS = 8

const secretName = /key|token|secret|passw|credential|authorization|cookie/iu

const shapes: ReadonlyArray<[RegExp, string]> = [
  [/\b(Bearer|Basic) [\w.~+/=-]{8,}/gu, `$1 ${MASK}`],
  [/\beva_(?:user_|session_)?[\w-]{43}/gu, MASK],
  [/(:\/\/[^\s:/@]{1,200}:)[^\s/@]{1,200}@/gu, `$1${MASK}@`],
]

const secretsIn = (settings: unknown, isSecret = false): Array<string> => {
  if (typeof settings === "string") return isSecret && settings.length >= MIN_SECRET_CHARACTERS ? [settings] : []
  if (typeof settings !== "object" || settings === null) return []
  return Object.entries(settings).flatMap(([name, value]) => secretsIn(value, secretName.test(name)))
}

/** Hides whatever has a secret's name in `settings`, such as the environment, and whatever has a credential's shape. */
export const makeRedact = (...settings: ReadonlyArray<unknown>): Redact => {
  // In JSON too, where a quote or a backslash in it is escaped. The longest go first, as one may hold another.
  const spellings = secretsIn(settings).flatMap((secret) => [secret, JSON.stringify(secret).slice(1, -1)])
  const secrets = [...new Set(spellings)].toSorted((a, b) => b.length - a.length)
  return (text) =>
    shapes.reduce(
      (so, [shape, mask]) => so.replace(shape, mask),
      secrets.reduce((so, secret) => so.replaceAll(secret, MASK), text),
    )
}

const MAX_ERROR_TEXT_CHARACTERS = 8192
const MAX_ERROR_CONTEXT_BYTES = 16_384

/** An error's `context`, redacted. Undefined if it is not JSON or is too large, since the error must still be stored. */
const storableContext = (context: unknown, redact: Redact): ErrorJson["context"] => {
  try {
    const text = encodeJson("The context", context, MAX_ERROR_CONTEXT_BYTES)
    if (!text.startsWith("{")) return undefined
    return JSON.parse(text, (_, value) => (typeof value === "string" ? redact(value) : value))
  } catch {
    return undefined
  }
}

/**
 * Whatever was thrown, in the form that the operator sees: redacted, bounded, plain JSON, and with its stack in `cause`.
 * It never throws. Every error goes through this or through {@link publicError} before it is stored or sent.
 */
export const storedError = (thrown: unknown, redact: Redact): ErrorJson => {
  const { kind, retryable, context, message, ...optional } = EvaError.from(thrown).toJSON()
  // Cut after redacting, or half of a secret could be left at the end.
  const clean = (text: unknown): string => redact(String(text)).slice(0, MAX_ERROR_TEXT_CHARACTERS)
  const kept = storableContext(context, redact)
  return {
    kind,
    message: clean(message),
    retryable: retryable === true,
    ...Object.fromEntries(Object.entries(optional).map(([name, text]) => [name, clean(text)])),
    ...(kept && { context: kept }),
  }
}

/** {@link storedError} without the stack, for anything that a user, a model or a caller can read. */
export const publicError = (thrown: unknown, redact: Redact): ErrorJson => {
  const { cause: _, ...shown } = storedError(thrown, redact)
  return shown
}
