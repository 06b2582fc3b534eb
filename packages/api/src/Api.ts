import {
  DeadLetterPage,
  Event,
  Info,
  InvokeRequest,
  InvokeResponse,
  Lease,
  PublishRequest,
  Receipt,
  Seq,
  Status,
} from "@evabus/core"
import * as HttpApi from "effect/http-api/HttpApi"
import * as HttpApiEndpoint from "effect/http-api/HttpApiEndpoint"
import * as HttpApiGroup from "effect/http-api/HttpApiGroup"
import * as HttpApiSchema from "effect/http-api/HttpApiSchema"
import * as OpenApi from "effect/http-api/OpenApi"
import * as Schema from "effect/Schema"
import * as Struct from "effect/Struct"
import { AdminApi } from "./AdminApi.ts"
import { Bearer, Failure, idempotent } from "./Bearer.ts"
import { ChatApi } from "./ChatApi.ts"
import { ConsoleLinkApi, ConsoleSignInApi, InspectApi } from "./ConsoleApi.ts"
import { MemoryApi } from "./MemoryApi.ts"
import { MetricsApi } from "./MetricsApi.ts"
import { ReloadApi } from "./ReloadApi.ts"
import { RunsApi } from "./RunsApi.ts"
import { SchedulesApi } from "./SchedulesApi.ts"
import { SessionsApi, TokensApi } from "./SessionsApi.ts"
import { SpendingApi } from "./SpendingApi.ts"
import { letterFilter, TriageApi } from "./TriageApi.ts"
import { WatchApi } from "./WatchApi.ts"
import { AFTER_HEADER } from "./Wire.ts"

const { get, post } = HttpApiEndpoint
const { optionalKey } = Schema
const tenant = optionalKey(Schema.String)

export const HealthApi = HttpApiGroup.make("health").add(
  get("health", "/v1/health", {
    success: Schema.Struct({
      ready: Schema.Literal(true),
      maxBodyBytes: Schema.Natural,
      maxMessageBodyBytes: Schema.Natural,
    }),
    error: HttpApiSchema.status(503)(Failure),
  }).annotate(OpenApi.Summary, "Whether the daemon can store events"),
)

export const RuntimeApi = HttpApiGroup.make("runtime")
  .add(
    get("info", "/v1/info", { success: Info }).annotate(OpenApi.Summary, "What was loaded, and how it is wired"),
    get("status", "/v1/status", { success: Status }).annotate(OpenApi.Summary, "Each subscription's backlog"),
    get("openapi", "/v1/openapi.json", { success: Schema.Unknown }).annotate(OpenApi.Summary, "This document"),
  )
  .middleware(Bearer)

const Publication = Schema.Union([PublishRequest, Schema.Array(PublishRequest)])
const Receipts = Schema.Union([Receipt, Schema.Array(Receipt)])

export const EventsApi = HttpApiGroup.make("events")
  .add(
    post("publish", "/v1/events", { payload: Publication, success: HttpApiSchema.status(202)(Receipts) }).annotate(
      OpenApi.Summary,
      "Store one event, or all of an array or none",
    ),
    post("batch", "/v1/events/batch", {
      payload: Schema.Array(Publication),
      success: Schema.Array(Schema.Union([Receipts, Failure])),
    }).annotate(OpenApi.Summary, "Publish several times in one request, in order, each with its own result"),
    get("read", "/v1/events", {
      query: {
        pattern: optionalKey(Schema.String),
        tenant,
        after: optionalKey(Seq),
        follow: optionalKey(Schema.Boolean),
      },
      headers: { "last-event-id": optionalKey(Seq) },
      success: HttpApiSchema.WithHeaders(HttpApiSchema.StreamNdjson({ schema: Schema.Union([Event, Failure]) }), {
        [AFTER_HEADER]: Seq,
      }),
    }).annotate(OpenApi.Summary, "Read the log as NDJSON, or as SSE with Accept: text/event-stream"),
    get("trace", "/v1/trace", {
      query: { id: Schema.String, tenant },
      success: Schema.Struct({ events: Schema.Array(Event) }),
    }).annotate(OpenApi.Summary, "The causal tree that holds an event, the root first"),
  )
  .middleware(Bearer)

export const ActorsApi = HttpApiGroup.make("actors")
  .add(
    post("invoke", "/v1/invoke", { payload: InvokeRequest, success: InvokeResponse }).annotate(
      OpenApi.Summary,
      "Ask an actor, and wait for its answer",
    ),
    post("cancel", "/v1/invoke/cancel", {
      payload: Schema.Struct({ requestId: Schema.String, tenant }),
      success: InvokeResponse,
    }).annotate(OpenApi.Summary, "Cancel an invocation, unless it has ended"),
    get("state", "/v1/state/:actor", {
      params: { actor: Schema.String },
      query: { key: optionalKey(Schema.String), tenant },
      success: Schema.Struct({ state: Schema.Json }),
    }).annotate(OpenApi.Summary, "The state of one instance of an actor"),
  )
  .middleware(Bearer)

const letter = { params: { id: Schema.String }, headers: idempotent }

export const DeadLettersApi = HttpApiGroup.make("deadLetters")
  .add(
    get("list", "/v1/dead-letters", {
      query: {
        ...letterFilter,
        after: optionalKey(Schema.String),
        limit: optionalKey(Schema.Natural),
      },
      success: DeadLetterPage,
    }).annotate(OpenApi.Summary, "A page of dead letters, oldest first"),
    post("retry", "/v1/dead-letters/:id/retry", letter).annotate(OpenApi.Summary, "Deliver a dead letter again"),
    HttpApiEndpoint.delete("drop", "/v1/dead-letters/:id", letter).annotate(OpenApi.Summary, "Drop a dead letter"),
  )
  .middleware(Bearer)

const PullRequest = Schema.Struct({
  tenant,
  max: optionalKey(Schema.Natural),
  waitMs: optionalKey(Schema.Natural),
  leaseMs: optionalKey(Schema.Natural),
})

const AckRequest = Schema.Struct({
  lease: Schema.String,
  publish: optionalKey(Schema.Array(PublishRequest.mapFields(Struct.pick(["topic", "payload", "key"])))),
  output: optionalKey(Schema.Json),
})

const NackRequest = Schema.Struct({
  lease: Schema.String,
  error: optionalKey(Schema.String),
  retryable: optionalKey(Schema.Boolean),
})

const subscription = { name: Schema.String }

export const WorkersApi = HttpApiGroup.make("workers")
  .add(
    post("pull", "/v1/subscriptions/:name/pull", {
      params: subscription,
      payload: PullRequest,
      success: Schema.Struct({ leases: Schema.Array(Lease) }),
    }).annotate(OpenApi.Summary, "Lease events, at most one of each key at a time"),
    post("ack", "/v1/subscriptions/:name/ack", {
      params: subscription,
      payload: AckRequest,
      success: Schema.Struct({ receipts: Schema.Array(Receipt) }),
    }).annotate(OpenApi.Summary, "Finish a leased event, and publish in the same commit"),
    post("nack", "/v1/subscriptions/:name/nack", {
      params: subscription,
      payload: NackRequest,
    }).annotate(OpenApi.Summary, "Report that a leased event failed"),
  )
  .middleware(Bearer)

export const Api = HttpApi.make("evabus")
  .add(
    HealthApi,
    RuntimeApi,
    EventsApi,
    ActorsApi,
    DeadLettersApi,
    WorkersApi,
    SessionsApi,
    ChatApi,
    TokensApi,
    MetricsApi,
    ReloadApi,
    SchedulesApi,
    MemoryApi,
    AdminApi,
    TriageApi,
    RunsApi,
    WatchApi,
    SpendingApi,
    InspectApi,
    ConsoleLinkApi,
    ConsoleSignInApi,
  )
  .annotateMerge(OpenApi.annotations({ title: "evabus", version: "1" }))
