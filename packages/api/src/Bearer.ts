import { ErrorJson } from "@evabus/core"
import * as HttpApiMiddleware from "effect/http-api/HttpApiMiddleware"
import * as HttpApiSchema from "effect/http-api/HttpApiSchema"
import * as HttpApiSecurity from "effect/http-api/HttpApiSecurity"
import * as Schema from "effect/Schema"
import { IDEMPOTENCY_HEADER } from "./Wire.ts"

/** The body of every error, and the last line of a stream that fails. */
export const Failure = Schema.Struct({ error: ErrorJson })
export type Failure = typeof Failure.Type

/** Marks a group as needing a token, and as able to fail with any kind of error. */
export class Bearer extends HttpApiMiddleware.Service<Bearer>()("evabus/Bearer", {
  security: { bearer: HttpApiSecurity.bearer },
  error: [400, 401, 403, 404, 409, 413, 429, 500, 501, 503, 504].map((code) => HttpApiSchema.status(code)(Failure)),
}) {}

/** The headers of an action that is safe to repeat under a key. */
export const idempotent = { [IDEMPOTENCY_HEADER]: Schema.optionalKey(Schema.String) }
