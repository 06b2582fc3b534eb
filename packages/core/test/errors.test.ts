import { ErrorJson, ErrorKind, EvaError, failedResponse, invalid, RequestId, storedError, tooLarge } from "@evabus/core"
import * as Arbitrary from "effect/Arbitrary"
import * as Schema from "effect/Schema"
import { expect, test } from "vitest"
import { law } from "./Generators.ts"

const throughJson = (error: EvaError): EvaError =>
  new EvaError(Schema.decodeUnknownSync(ErrorJson)(JSON.parse(JSON.stringify(error))))

law("an error survives JSON with every field", Arbitrary.schema(ErrorJson), (fields) => {
  const error = new EvaError(fields)
  const back = throughJson(error)
  expect(back.toJSON()).toEqual(JSON.parse(JSON.stringify(fields)))
  expect([back.status, back.exitCode]).toEqual([error.status, error.exitCode])
})

test("each kind has its default, HTTP status and exit code", () => {
  const rows = ErrorKind.literals.map((kind) => new EvaError({ kind, message: "" }))
  expect(Object.fromEntries(rows.map((row) => [row.kind, [row.retryable, row.status, row.exitCode]]))).toEqual({
    invalid_argument: [false, 400, 2],
    not_found: [false, 404, 2],
    conflict: [false, 409, 2],
    unauthenticated: [false, 401, 3],
    permission_denied: [false, 403, 3],
    unsupported: [false, 501, 4],
    timeout: [true, 504, 5],
    unavailable: [true, 503, 5],
    resource_exhausted: [true, 429, 5],
    cancelled: [false, 409, 1],
    internal: [false, 500, 1],
  })
})

test("too large is still 413 after JSON", () => expect(throughJson(tooLarge("The body", 1)).status).toBe(413))

test("a foreign error is internal and retryable, and keeps its stack; an EvaError stays itself", () => {
  const foreign = new TypeError("No such card")
  expect(throughJson(EvaError.from(foreign)).toJSON()).toEqual({
    kind: "internal",
    retryable: true,
    message: "No such card",
    cause: foreign.stack,
  })
  const own = invalid("No.")
  expect(EvaError.from(own)).toBe(own)
})

test("whatever is thrown becomes a bounded error that survives JSON", () => {
  const loop: Record<string, unknown> = {}
  loop["self"] = loop
  const lookalike = { _tag: "EvaError" }
  for (const thrown of [undefined, null, 1n, Symbol("a"), Object.create(null), loop, lookalike, "a".repeat(1e6)]) {
    const { kind, message } = throughJson(new EvaError(storedError(thrown, (text) => text)))
    expect([kind, message.length > 0, message.length <= 8192]).toEqual(["internal", true, true])
  }
})

test("a response's status tells a time-out and a cancellation from other failures", () => {
  const statusOf = (kind: ErrorKind): string =>
    failedResponse(RequestId.parse("r"), new EvaError({ kind, message: "" }).toJSON()).status
  expect([statusOf("timeout"), statusOf("cancelled"), statusOf("conflict")]).toEqual(["timeout", "cancelled", "failed"])
})
