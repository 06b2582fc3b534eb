import { ErrorJson, Seq } from "@evabus/core"
import * as HttpApiEndpoint from "effect/http-api/HttpApiEndpoint"
import * as HttpApiGroup from "effect/http-api/HttpApiGroup"
import * as HttpApiSchema from "effect/http-api/HttpApiSchema"
import * as OpenApi from "effect/http-api/OpenApi"
import * as Schema from "effect/Schema"
import { Bearer, Failure } from "./Bearer.ts"

const { get, post } = HttpApiEndpoint
const { optionalKey, Struct, Union } = Schema
const text = optionalKey(Schema.String)

/** One thing to follow. `tag` and `after` say what the reader has already. */
const Subscription = Union([
  Struct({ actor: Schema.String, key: text, tenant: text, tag: text }),
  Struct({ run: Schema.String, tag: text }),
  Struct({ session: Schema.String, after: optionalKey(Seq), continuationToken: text }),
])
export type Subscription = typeof Subscription.Type

/** A subscription's place in the request. */
const id = Schema.Natural
const value = optionalKey(Schema.Json)

/** `done` and `error` end one subscription, and leave the others. */
const WatchLine = Union([
  Struct({ id, tag: Schema.String, value }),
  Struct({ id, event: Schema.JsonObject }),
  Struct({ id, done: Schema.Literal(true) }),
  Struct({ id, error: ErrorJson }),
])
export type WatchLine = typeof WatchLine.Type

export const WatchApi = HttpApiGroup.make("watch")
  .add(
    get("one", "/v1/watch", {
      query: { actor: text, key: text, tenant: text, run: text },
      success: HttpApiSchema.StreamNdjson({ schema: Union([Failure, Struct({ value })]) }),
    }).annotate(OpenApi.Summary, "Watch one state or run as NDJSON, or as SSE with Accept: text/event-stream"),
    post("many", "/v1/watch", {
      payload: Struct({ subscriptions: Schema.Array(Subscription) }),
      success: HttpApiSchema.StreamNdjson({ schema: Union([WatchLine, Failure]) }),
    }).annotate(OpenApi.Summary, "Follow many states, runs and sessions in one response"),
  )
  .middleware(Bearer)
