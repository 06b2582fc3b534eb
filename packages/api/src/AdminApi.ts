import {
  BackupReport,
  Checkup,
  DeletedTenant,
  Estate,
  HoldReport,
  Pruned,
  Receipt,
  Seq,
  SqlResult,
  Target,
} from "@evabus/core"
import * as HttpApiEndpoint from "effect/http-api/HttpApiEndpoint"
import * as HttpApiGroup from "effect/http-api/HttpApiGroup"
import * as OpenApi from "effect/http-api/OpenApi"
import * as Schema from "effect/Schema"
import { Bearer, idempotent } from "./Bearer.ts"

const { get, post } = HttpApiEndpoint
const { optionalKey } = Schema
const flag = optionalKey(Schema.Boolean)
const params = { name: Schema.String }

const Rule = Schema.Struct({
  pattern: optionalKey(Schema.String),
  /** Milliseconds, or text such as "7 days". */
  maxAge: optionalKey(
    Schema.Union([
      Schema.Natural,
      Schema.TemplateLiteral([Schema.Finite, " ", Schema.Literals(["seconds", "minutes", "hours", "days", "weeks"])]),
    ]),
  ),
  maxBytes: optionalKey(Schema.Natural),
})

const ImportedEvent = Schema.Struct({
  id: Schema.String,
  topic: Schema.String,
  payload: optionalKey(Schema.Json),
  key: optionalKey(Schema.String),
  tenant: optionalKey(Schema.String),
  target: optionalKey(Target),
  source: optionalKey(Schema.String),
  causationId: optionalKey(Schema.String),
  causationSource: optionalKey(Schema.String),
})

export const AdminApi = HttpApiGroup.make("admin")
  .add(
    post("backup", "/v1/backups", { payload: Schema.Struct({ to: Schema.String }), success: BackupReport }).annotate(
      OpenApi.Summary,
      "Write a backup to a new folder on the daemon's machine",
    ),
    get("held", "/v1/hold", { success: Schema.Struct({ held: Schema.NullOr(HoldReport) }) }).annotate(
      OpenApi.Summary,
      "See what releasing a restored store would bring back",
    ),
    post("release", "/v1/hold/release").annotate(OpenApi.Summary, "Let a restored store run"),
    post("pause", "/v1/subscriptions/:name/pause", {
      params,
      headers: idempotent,
      payload: Schema.Struct({ ahead: flag }),
    }).annotate(OpenApi.Summary, "Start nothing more for an actor"),
    post("resume", "/v1/subscriptions/:name/resume", { params, headers: idempotent }).annotate(
      OpenApi.Summary,
      "Let a paused actor go on",
    ),
    HttpApiEndpoint.delete("dropOrphan", "/v1/subscriptions/:name", { params, success: Estate }).annotate(
      OpenApi.Summary,
      "Delete all that a removed actor has left",
    ),
    post("renameOrphan", "/v1/subscriptions/:name/rename", {
      params,
      payload: Schema.Struct({ to: Schema.String, prefer: optionalKey(Schema.Literals(["old", "new"])) }),
      success: Estate,
    }).annotate(OpenApi.Summary, "Hand all that a removed actor has left to another"),
    post("replay", "/v1/subscriptions/:name/replay", {
      params,
      payload: Schema.Struct({ after: Seq, through: optionalKey(Seq), pattern: optionalKey(Schema.String) }),
      success: Schema.Struct({ events: Schema.Natural }),
    }).annotate(OpenApi.Summary, "Deliver a range of the log again, to one actor"),
    post("import", "/v1/import", { payload: Schema.Array(ImportedEvent), success: Schema.Array(Receipt) }).annotate(
      OpenApi.Summary,
      "Publish another store's events under their senders' names",
    ),
    HttpApiEndpoint.delete("deleteTenant", "/v1/tenants/:tenant", {
      params: { tenant: Schema.String },
      success: DeletedTenant,
    }).annotate(OpenApi.Summary, "Stop a tenant's work and erase all that is its"),
    post("compact", "/v1/compact", { success: Schema.Struct({ bytes: Schema.Natural }) }).annotate(
      OpenApi.Summary,
      "Write the file anew, while the bus waits",
    ),
    post("prune", "/v1/prune", {
      payload: Schema.Struct({ rules: optionalKey(Schema.Array(Rule)), dryRun: flag }),
      success: Pruned,
    }).annotate(OpenApi.Summary, "Apply retention now"),
    post("sql", "/v1/sql", {
      payload: Schema.Struct({ query: Schema.String, timeout: optionalKey(Schema.Natural) }),
      success: SqlResult,
    }).annotate(OpenApi.Summary, "Run one SELECT on the store's views"),
    get("doctor", "/v1/doctor", {
      query: { deep: flag },
      success: Schema.Struct({ checks: Schema.Array(Checkup) }),
    }).annotate(OpenApi.Summary, "Check the store, keys, sandboxes and connections"),
  )
  .middleware(Bearer)
