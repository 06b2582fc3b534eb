import { RunDetails, RunStatus, RunSummary } from "@evabus/core"
import * as HttpApiEndpoint from "effect/http-api/HttpApiEndpoint"
import * as HttpApiGroup from "effect/http-api/HttpApiGroup"
import * as OpenApi from "effect/http-api/OpenApi"
import * as Schema from "effect/Schema"
import { Bearer, idempotent } from "./Bearer.ts"

const { get, post } = HttpApiEndpoint
const { optionalKey } = Schema
const text = optionalKey(Schema.String)
const params = { id: Schema.String }

export const RunsApi = HttpApiGroup.make("runs")
  .add(
    get("list", "/v1/runs", {
      query: {
        workflow: text,
        key: text,
        tenant: text,
        status: optionalKey(RunStatus),
        after: text,
        limit: optionalKey(Schema.Natural),
      },
      success: Schema.Struct({ items: Schema.Array(RunSummary), next: text }),
    }).annotate(OpenApi.Summary, "A page of workflows' runs, the unfinished ones first"),
    get("get", "/v1/runs/:id", { params, success: RunDetails }).annotate(
      OpenApi.Summary,
      "A run, with its journal and what it waits for",
    ),
    post("cancel", "/v1/runs/:id/cancel", { params, headers: idempotent, success: RunDetails }).annotate(
      OpenApi.Summary,
      "Cancel a run, which then undoes its steps",
    ),
  )
  .middleware(Bearer)
