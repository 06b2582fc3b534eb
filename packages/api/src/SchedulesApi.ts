import { Info, Receipt } from "@evabus/core"
import * as HttpApiEndpoint from "effect/http-api/HttpApiEndpoint"
import * as HttpApiGroup from "effect/http-api/HttpApiGroup"
import * as HttpApiSchema from "effect/http-api/HttpApiSchema"
import * as OpenApi from "effect/http-api/OpenApi"
import * as Schema from "effect/Schema"
import { Bearer, idempotent } from "./Bearer.ts"

export const SchedulesApi = HttpApiGroup.make("schedules")
  .add(
    HttpApiEndpoint.get("list", "/v1/schedules", {
      success: Schema.Struct({ items: Info.fields.schedules }),
    }).annotate(OpenApi.Summary, "Every schedule with its next run, soonest first"),
    HttpApiEndpoint.post("run", "/v1/schedules/:name/run", {
      params: { name: Schema.String },
      headers: idempotent,
      success: Receipt.pipe(HttpApiSchema.status(202)),
    }).annotate(OpenApi.Summary, "Fire a schedule once, now"),
  )
  .middleware(Bearer)
