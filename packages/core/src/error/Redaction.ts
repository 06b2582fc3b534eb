import { type ErrorJson, EvaError } from "./EvaError.ts"
import { encodeJson } from "../parse/Json.ts"
import { MIN_SECRET_CHARACTERS, secretsIn, spellingsOf } from "./Secrets.ts"

export { MIN_SECRET_CHARACTERS, secretsIn, spellingsOf }

/** Text with every known secret taken out. */
export type Redact = (text: string) => string

const MASK = "[redacted]"
const MAX_REMEMBERED_SECRETS = 1024

/** The start of a word, also after an escape in JSON or in a URL. */
const START = String.raw`(?:(?<![\w-])|(?<=\\[nrt]|%[\dA-F]{2}))`
/** The end of a name that only a credential has. A bare `key` or `token` has too many other meanings. */
const CREDENTIAL = "(?:(?:api|secret|private|access)[_-]?key|(?:access|refresh|auth|bot|api)[_-]?token|secret|password)"
const VALUE = String.raw`[^\s&"'\\#<>(),;]`

const KEY_SHAPES = [
  String.raw`eva_(?:user_|session_)?[\w-]{43}`,
  String.raw`(?:sk|xai|glpat|xox[abeprs]|xapp)-(?=[a-z-]{0,40}[A-Z\d])[\w-]{20,}`,
  String.raw`(?:[sr]k_(?:live|test)|whsec|gh[oprsu]|gsk|hf|npm)_[A-Za-z\d]{20,}`,
  String.raw`github_pat_\w{20,}|AIza[\w-]{35}|A[KS]IA[A-Z\d]{16}\b`,
  String.raw`eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*`,
]

/**
 * The first group of each stays, and the rest is hidden. To keep the time linear, a repetition is bounded, or ends the
 * shape, or begins at the start of a word. No shape takes a quote or half of an escape, so JSON stays JSON.
 */
const SHAPES: ReadonlyArray<RegExp> = [
  /()-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[\w\s+/=]|\\[nr]){0,16384}(?:-----END [A-Z ]{0,20}KEY-----)?/gu,
  new RegExp(`()${START}(?:${KEY_SHAPES.join("|")})`, "gu"),
  /(authorization\\?["']?[:=] ?\\?["']?(?:Bearer|Basic|Bot|Token) )[\w.~+/=-]+/giu,
  // A plain word after one of these is prose, as in "Basic authentication".
  /\b((?:Bearer|Basic) )(?![A-Z]?[a-z]{1,15}\.?(?![\w.~+/=-]))[\w.~+/=-]{8,}/gu,
  /(:\/\/[^\s:/@"]{0,200}:)[^\s/"]{1,200}(?=@)/gu,
  new RegExp(`(${CREDENTIAL}=|[?&][\\w-]{0,30}(?:token|signature)=|[?&](?:sig|auth|pwd)=)${VALUE}+`, "giu"),
  new RegExp(`([?&]key=)(?![\\da-f]{8}-)${VALUE}{20,}`, "gu"),
  new RegExp(String.raw`(${CREDENTIAL}\\?["']?: ?\\?["'])(?![a-z]{1,12}\\?["'])[^\s"'\\]{8,}`, "giu"),
  /(\/bot)\d{6,12}:[\w-]{30,}/gu,
  /(hooks\.slack\.com\/services\/|discord\.com\/api\/webhooks\/)[\w/-]{20,}/gu,
]

let remembered: ReadonlyArray<string> = []

/** Has every redactor in this process hide a secret that no setting shows, such as one in an authenticator's closure. */
export const rememberSecret = (secret: string): void => {
  if (secret.length >= MIN_SECRET_CHARACTERS && !remembered.includes(secret))
    remembered = [...remembered, secret].slice(-MAX_REMEMBERED_SECRETS)
}

/** Hides these secrets, the remembered ones, and whatever has a credential's shape. */
export const redactSecrets = (own: ReadonlyArray<string>): Redact => {
  let known: { readonly remembered: ReadonlyArray<string>; readonly spellings: ReadonlyArray<string> } | undefined
  return (text) => {
    if (known?.remembered !== remembered) {
      // The longest go first, as one may hold another.
      const spellings = [...new Set([...own, ...remembered])]
        .flatMap(spellingsOf)
        .toSorted((a, b) => b.length - a.length)
      known = { remembered, spellings }
    }
    return SHAPES.reduce(
      (so, shape) => so.replace(shape, `$1${MASK}`),
      known.spellings.reduce((so, secret) => so.replaceAll(secret, MASK), text),
    )
  }
}

/** {@link redactSecrets} for whatever has a secret's name in `settings`, such as the environment. */
export const makeRedact = (...settings: ReadonlyArray<unknown>): Redact => redactSecrets(settings.flatMap(secretsIn))

const CREDENTIAL_NAME = new RegExp(`(?:${CREDENTIAL}|authorization|cookie)$`, "iu")

/** A `token` may also be a word, a symbol or a count, so it is taken for a credential only if it is long text. */
const holdsCredential = (name: string, value: unknown): boolean =>
  CREDENTIAL_NAME.test(name) ||
  (typeof value === "string" && value.length >= MIN_SECRET_CHARACTERS && /token$/iu.test(name))

const MAX_ERROR_TEXT_CHARACTERS = 8192
const MAX_ERROR_CONTEXT_BYTES = 16_384

/** Plain JSON of the same shape, with no text or number left in it. */
const masked = (value: unknown): unknown =>
  JSON.parse(JSON.stringify(value), (_, each: unknown) =>
    typeof each === "number" ? 0 : typeof each === "string" && each !== "" ? MASK : each,
  )

/** The texts that fields with a credential's name hold. A plain word may as well mean something else elsewhere. */
const credentialsIn = (json: string): Array<string> => {
  const found = new Set<string>()
  JSON.parse(json, (name, value: unknown) => {
    for (const each of holdsCredential(name, value) ? [value].flat() : [])
      if (typeof each === "string" && each.length >= MIN_SECRET_CHARACTERS && /[^a-z]/u.test(each)) found.add(each)
    return value
  })
  return [...found]
    .slice(0, MAX_REMEMBERED_SECRETS)
    .flatMap(spellingsOf)
    .toSorted((a, b) => b.length - a.length)
}

/** A redacted copy of plain JSON. What a field with a credential's name holds is hidden there, and where other text quotes it. */
export const redactJson = <A>(value: A, redact: Redact): A => {
  const json = JSON.stringify(value)
  const credentials = credentialsIn(json)
  const clean = (text: string): string => redact(credentials.reduce((so, secret) => so.replaceAll(secret, MASK), text))
  return JSON.parse(json, (name, each: unknown) => {
    if (holdsCredential(name, each)) return masked(each)
    if (typeof each === "string") return clean(each)
    if (typeof each !== "object" || each === null || Array.isArray(each)) return each
    return Object.fromEntries(Object.entries(each).map(([key, member]) => [clean(key), member]))
  })
}

/** An error's `context`, redacted. Undefined if it is not JSON or is too large, since the error must still be stored. */
const storableContext = (context: unknown, redact: Redact): ErrorJson["context"] => {
  try {
    const text = encodeJson("The context", context, MAX_ERROR_CONTEXT_BYTES)
    if (!text.startsWith("{")) return undefined
    return JSON.parse(text, (name, value: unknown) => {
      if (value === null || typeof value === "boolean") return value
      if (holdsCredential(name, value)) return MASK
      if (typeof value === "string") return redact(value)
      if (typeof value !== "object" || Array.isArray(value)) return value
      return Object.fromEntries(Object.entries(value).map(([key, member]) => [redact(key), member]))
    })
  } catch {
    return undefined
  }
}

/** A frame of a stack that is in Node, Effect or evabus. */
const FOREIGN_FRAME = /^ +at (?:.*[( ])?(?:node:|.*[/\\]node_modules[/\\](?:effect|evabus)[/\\])/u

/** A stack without the frames that called the user's code, which are most of its size. With no other frame, it is whole. */
const withoutCallers = (stack: string): string => {
  const lines = stack.split("\n")
  const last = lines.findLastIndex((line) => !FOREIGN_FRAME.test(line.slice(0, 1000)))
  return /^ +at /u.test(lines[last] ?? "") ? lines.slice(0, last + 1).join("\n") : stack
}

/**
 * Whatever was thrown, in the form that the operator sees: redacted, bounded, plain JSON, and with its stack in `cause`.
 * It never throws. Every error goes through this or through {@link publicError} before it is stored or sent.
 */
export const storedError = (thrown: unknown, redact: Redact): ErrorJson => {
  const { kind, retryable, context, message, ...optional } = EvaError.from(thrown).toJSON()
  // Cut after redacting, or half of a secret could be left at the end.
  const clean = (text: unknown): string => redact(String(text)).slice(0, MAX_ERROR_TEXT_CHARACTERS).toWellFormed()
  const kept = storableContext(context, redact)
  return {
    kind,
    message: clean(message),
    retryable: retryable === true,
    ...Object.fromEntries(
      Object.entries(optional)
        .filter(([, text]) => typeof text !== "object")
        .map(([name, text]) => [name, clean(name === "cause" ? withoutCallers(String(text)) : text)]),
    ),
    ...(kept && { context: kept }),
  }
}

/** {@link storedError} without the stack, for anything that a user, a model or a caller can read. */
export const publicError = (thrown: unknown, redact: Redact): ErrorJson => {
  const { cause: _, ...shown } = storedError(thrown, redact)
  return shown
}
