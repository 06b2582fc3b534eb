import { Activity, ExplainedEvent, HistoryPage, Instance, KeyOverview, PendingTimer, Seq } from "@evabus/core"
import * as HttpApiEndpoint from "effect/http-api/HttpApiEndpoint"
import * as HttpApiGroup from "effect/http-api/HttpApiGroup"
import * as HttpApiSchema from "effect/http-api/HttpApiSchema"
import * as OpenApi from "effect/http-api/OpenApi"
import * as Schema from "effect/Schema"
import { Bearer, Failure } from "./Bearer.ts"

const { get, post } = HttpApiEndpoint
const { optionalKey } = Schema
const text = optionalKey(Schema.String)
const limit = optionalKey(Schema.Natural)

export const InspectApi = HttpApiGroup.make("inspect")
  .add(
    get("history", "/v1/history", {
      query: {
        pattern: text,
        key: text,
        tenant: text,
        source: text,
        since: optionalKey(Schema.Natural),
        until: optionalKey(Schema.Natural),
        where: optionalKey(Schema.fromJsonString(Schema.JsonObject)),
        runtime: optionalKey(Schema.Boolean),
        before: optionalKey(Seq),
        after: optionalKey(Seq),
        limit,
      },
      success: HistoryPage,
    }).annotate(OpenApi.Summary, "A page of the log, newest first"),
    get("instances", "/v1/state/:actor/instances", {
      params: { actor: Schema.String },
      query: { prefix: text, tenant: text, after: text, limit },
      success: Schema.Struct({ items: Schema.Array(Instance), next: text }),
    }).annotate(OpenApi.Summary, "A page of an actor's keys, with their state"),
    get("timers", "/v1/timers", {
      query: { key: text, tenant: text, after: text, limit },
      success: Schema.Struct({ items: Schema.Array(PendingTimer), next: text }),
    }).annotate(OpenApi.Summary, "A page of timers, soonest first"),
    get("explain", "/v1/explain", {
      query: { id: Schema.String, tenant: text },
      success: Schema.Struct({ events: Schema.Array(ExplainedEvent) }),
    }).annotate(OpenApi.Summary, "A trace, with where each subscriber is with each event"),
    get("key", "/v1/key", { query: { key: Schema.String, tenant: text, limit }, success: KeyOverview }).annotate(
      OpenApi.Summary,
      "A key's state, events, timers, runs, sessions and dead letters",
    ),
    get("activity", "/v1/activity", { success: Activity }).annotate(OpenApi.Summary, "Counters, for rates"),
  )
  .middleware(Bearer)

export const ConsoleLinkApi = HttpApiGroup.make("consoleLink")
  .add(
    post("create", "/v1/console/link", {
      success: Schema.Struct({ path: Schema.String, expiresAt: Schema.Natural }),
    }).annotate(OpenApi.Summary, "Make a one-time link that signs in to the console"),
  )
  .middleware(Bearer)

export const ConsoleSignInApi = HttpApiGroup.make("consoleSignIn").add(
  post("signIn", "/v1/console/sign-in", {
    payload: Schema.Struct({ code: Schema.String }),
    success: Schema.Struct({ token: Schema.String, expiresAt: Schema.Natural }),
    error: HttpApiSchema.status(401)(Failure),
  }).annotate(OpenApi.Summary, "Trade a link's code for a token that expires"),
)
