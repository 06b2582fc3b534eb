import {
  BulkAction,
  BulkCount,
  DeadLetterFilter,
  DeadLetterGroups,
  DeadLetterStatus,
  type Recording,
  RunFilter,
} from "@evabus/core"
import * as HttpApiEndpoint from "effect/http-api/HttpApiEndpoint"
import * as HttpApiGroup from "effect/http-api/HttpApiGroup"
import * as HttpApiSchema from "effect/http-api/HttpApiSchema"
import * as OpenApi from "effect/http-api/OpenApi"
import * as Schema from "effect/Schema"
import { Bearer, idempotent } from "./Bearer.ts"

const { get, post } = HttpApiEndpoint
const { optionalKey, Struct } = Schema
const text = optionalKey(Schema.String)
const params = { id: Schema.String }

/** A filter of dead letters, as a query. */
export const letterFilter = {
  agent: text,
  group: text,
  key: text,
  tenant: text,
  since: optionalKey(Schema.Natural),
  until: optionalKey(Schema.Natural),
  outcomeUnknown: optionalKey(Schema.Boolean),
}

const letters = { action: Schema.Literals(["retry", "drop"]), filter: optionalKey(DeadLetterFilter) }
const runs = { action: Schema.Literal("cancel"), filter: optionalKey(RunFilter) }
const asOf = optionalKey(Schema.Natural)

// Only `reproduce` reads its fields, so the contract does not spell them out.
const RecordingJson = Schema.JsonObject as unknown as Schema.Codec<Recording>

export const TriageApi = HttpApiGroup.make("triage")
  .add(
    get("groups", "/v1/dead-letters/groups", { query: letterFilter, success: DeadLetterGroups }).annotate(
      OpenApi.Summary,
      "Dead letters, counted by actor and error",
    ),
    get("status", "/v1/dead-letters/:id", { params, success: DeadLetterStatus }).annotate(
      OpenApi.Summary,
      "A dead letter, or what has become of it",
    ),
    get("recording", "/v1/dead-letters/:id/recording", { params, success: RecordingJson }).annotate(
      OpenApi.Summary,
      "What a test needs to make a dead letter fail again",
    ),
    post("count", "/v1/bulk/count", {
      payload: Schema.Union([Struct(letters), Struct(runs)]),
      success: BulkCount,
    }).annotate(OpenApi.Summary, "Count what a bulk action would act on"),
    post("start", "/v1/bulk", {
      headers: idempotent,
      payload: Schema.Union([Struct({ ...letters, asOf }), Struct({ ...runs, asOf })]),
      success: HttpApiSchema.status(202)(BulkAction),
    }).annotate(OpenApi.Summary, "Retry or drop all dead letters, or cancel all runs, that a filter matches"),
    get("list", "/v1/bulk", { success: Struct({ items: Schema.Array(BulkAction) }) }).annotate(
      OpenApi.Summary,
      "The latest bulk actions, newest first",
    ),
    get("get", "/v1/bulk/:id", { params, success: BulkAction }).annotate(OpenApi.Summary, "A bulk action's progress"),
    post("stop", "/v1/bulk/:id/stop", { params, success: BulkAction }).annotate(OpenApi.Summary, "Stop a bulk action"),
  )
  .middleware(Bearer)
