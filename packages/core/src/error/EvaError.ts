import * as Data from "effect/Data"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import type { Named } from "../Named.ts"

const kinds = {
  invalid_argument: { retryable: false, status: 400, exitCode: 2 },
  not_found: { retryable: false, status: 404, exitCode: 2 },
  conflict: { retryable: false, status: 409, exitCode: 2 },
  unauthenticated: { retryable: false, status: 401, exitCode: 3 },
  permission_denied: { retryable: false, status: 403, exitCode: 3 },
  unsupported: { retryable: false, status: 501, exitCode: 4 },
  timeout: { retryable: true, status: 504, exitCode: 5 },
  unavailable: { retryable: true, status: 503, exitCode: 5 },
  resource_exhausted: { retryable: true, status: 429, exitCode: 5 },
  cancelled: { retryable: false, status: 409, exitCode: 1 },
  internal: { retryable: false, status: 500, exitCode: 1 },
} as const

export type ErrorKind = keyof typeof kinds
// `Object.keys` widens the keys of a closed object to `string`.
export const ErrorKind = Schema.Literals(Object.keys(kinds) as Array<ErrorKind>)

/** An {@link EvaError} as it is stored and sent. */
export const ErrorJson = Schema.Struct({
  kind: ErrorKind,
  message: Schema.String,
  retryable: Schema.Boolean,
  providerCode: Schema.optionalKey(Schema.String),
  context: Schema.optionalKey(Schema.JsonObject),
  /** What lay beneath, as text: usually a stack trace. */
  cause: Schema.optionalKey(Schema.String),
  correlationId: Schema.optionalKey(Schema.String),
  causationId: Schema.optionalKey(Schema.String),
  requestId: Schema.optionalKey(Schema.String),
}).annotate({ identifier: "EvaError" })
export type ErrorJson = Named<typeof ErrorJson.Type>

/** What makes an {@link EvaError}. `retryable` defaults by kind. */
export type ErrorInit = Omit<ErrorJson, "retryable" | "cause"> & {
  readonly retryable?: boolean
  readonly cause?: unknown
}

/** Bounds the work of redacting. What is stored is cut shorter. */
const MAX_THROWN_TEXT_CHARACTERS = 65_536

const describe = (thrown: unknown, part: "message" | "stack"): string => {
  try {
    const detail = Predicate.hasProperty(thrown, part) ? thrown[part] : undefined
    const text = Predicate.isString(detail) && detail !== "" ? detail : undefined
    const fallback = (): string =>
      Predicate.isObject(thrown) && !(thrown instanceof Error) ? JSON.stringify(thrown) : String(thrown)
    return (text ?? fallback()).slice(0, MAX_THROWN_TEXT_CHARACTERS)
  } catch {
    return "A value that cannot be printed was thrown."
  }
}

/** The one error of evabus. Throw one that is not retryable to send an event straight to the dead letters. */
export class EvaError extends Data.TaggedError("EvaError")<ErrorJson> {
  constructor({ cause, retryable, ...fields }: ErrorInit) {
    if (!Object.hasOwn(kinds, fields.kind))
      throw new TypeError(`An EvaError's kind must be one of ${Object.keys(kinds).join(", ")}.`)
    super({
      ...fields,
      message: describe(fields.message, "message"),
      retryable: retryable ?? kinds[fields.kind].retryable,
      ...(cause !== undefined && { cause: describe(cause, "stack") }),
    })
  }

  /** Whatever was thrown, as an EvaError. Anything foreign is `internal`, and worth another try. */
  static from(this: void, thrown: unknown): EvaError {
    let cause: Error | undefined
    try {
      if (isEvaError(thrown)) return thrown
      if (thrown instanceof Error) cause = thrown
    } catch {
      // A revoked Proxy throws even when it is asked for its prototype.
    }
    return new EvaError({ kind: "internal", message: describe(thrown, "message"), retryable: true, cause })
  }

  /** The status that answers this error over HTTP. */
  get status(): number {
    return this.kind === "invalid_argument" && this.context?.["tooLarge"] === true ? 413 : kinds[this.kind].status
  }

  /** The code with which `eva` exits on this error. */
  get exitCode(): number {
    return kinds[this.kind].exitCode
  }

  override toJSON(): ErrorJson {
    const { kind, message, retryable, providerCode, context, cause, correlationId, causationId, requestId } = this
    return {
      kind,
      message,
      retryable,
      ...(providerCode !== undefined && { providerCode }),
      ...(context !== undefined && { context }),
      ...(cause !== undefined && { cause }),
      ...(correlationId !== undefined && { correlationId }),
      ...(causationId !== undefined && { causationId }),
      ...(requestId !== undefined && { requestId }),
    }
  }
}

export const isEvaError = (value: unknown): value is EvaError =>
  value instanceof Error && Predicate.isTagged(value, "EvaError") && Predicate.hasProperty(value, "exitCode")

/** Runs code that throws `EvaError`s. */
export const attempt = <A>(work: () => A): Effect.Effect<A, EvaError> => Effect.try({ try: work, catch: EvaError.from })

/** The error for bad input. */
export const invalid = (message: string): EvaError => new EvaError({ kind: "invalid_argument", message })

export const notFound = (message: string): EvaError => new EvaError({ kind: "not_found", message })

export const denied = (message: string): EvaError => new EvaError({ kind: "permission_denied", message })

export const conflict = (message: string): EvaError => new EvaError({ kind: "conflict", message })

export const unavailable = (message: string): EvaError => new EvaError({ kind: "unavailable", message })

/** The error for input past a size limit: 413 over HTTP. */
export const tooLarge = (what: string, maxBytes: number): EvaError =>
  new EvaError({
    kind: "invalid_argument",
    message: `${what} is larger than the limit of ${maxBytes} bytes.`,
    context: { tooLarge: true, maxBytes },
  })
