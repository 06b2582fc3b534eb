import * as Schema from "effect/Schema"
import { ErrorJson } from "../error/EvaError.ts"
import { AgentId, CapabilityName, Key, RequestId } from "../identity/Id.ts"
import type { Json } from "../parse/Json.ts"
import type { Named } from "../Named.ts"
import { Tenant } from "../identity/Tenant.ts"
import { Topic } from "../event/Topic.ts"

const fields = {
  input: Schema.optionalKey(Schema.Json),
  key: Schema.optionalKey(Key),
  tenant: Schema.optionalKey(Tenant),
  /** Makes invoking safe to repeat: the same ID from the same sender runs once and gets the same response. */
  requestId: Schema.optionalKey(RequestId),
  timeoutMs: Schema.optionalKey(Schema.Int.check(Schema.isGreaterThan(0))),
  /** Do not wait: the answer is `accepted`, and the response is published to this topic. */
  replyTo: Schema.optionalKey(Topic),
}

export const AgentInvokeRequest = Schema.Struct({ target: Schema.Struct({ agent: AgentId }), ...fields })
export type AgentInvokeRequest = Named<typeof AgentInvokeRequest.Type>

export const CapabilityInvokeRequest = Schema.Struct({
  target: Schema.Struct({ capability: CapabilityName }),
  ...fields,
})
export type CapabilityInvokeRequest = Named<typeof CapabilityInvokeRequest.Type>

/** Published like any event; the subscriber with the most specific pattern answers. */
export const TopicInvokeRequest = Schema.Struct({ target: Schema.Struct({ topic: Topic }), ...fields })
export type TopicInvokeRequest = Named<typeof TopicInvokeRequest.Type>

export const InvokeRequest = Schema.Union([AgentInvokeRequest, CapabilityInvokeRequest, TopicInvokeRequest]).annotate({
  identifier: "InvokeRequest",
})
export type InvokeRequest = typeof InvokeRequest.Type

/** An {@link InvokeRequest} as code writes it, before it is checked. */
export interface InvokeInput {
  readonly target: { readonly agent: string } | { readonly capability: string } | { readonly topic: string }
  readonly input?: unknown
  readonly key?: string | undefined
  readonly tenant?: string | undefined
  readonly requestId?: string | undefined
  readonly timeoutMs?: number | undefined
  readonly replyTo?: string | undefined
}

export const InvokeResponse = Schema.Union([
  Schema.Struct({ status: Schema.Literal("accepted"), requestId: RequestId }),
  Schema.Struct({ status: Schema.Literal("completed"), requestId: RequestId, output: Schema.Json }),
  Schema.Struct({
    status: Schema.Literals(["failed", "cancelled", "timeout"]),
    requestId: RequestId,
    error: ErrorJson,
  }),
]).annotate({ identifier: "InvokeResponse" })
export type InvokeResponse<Output = Json> =
  | { readonly status: "accepted"; readonly requestId: RequestId }
  | { readonly status: "completed"; readonly requestId: RequestId; readonly output: Output }
  | { readonly status: "failed" | "cancelled" | "timeout"; readonly requestId: RequestId; readonly error: ErrorJson }

/** The response of an invocation that ended with `error`. */
export const failedResponse = (requestId: RequestId, error: ErrorJson): InvokeResponse => ({
  status: error.kind === "timeout" || error.kind === "cancelled" ? error.kind : "failed",
  requestId,
  error,
})
