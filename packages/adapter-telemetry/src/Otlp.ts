import * as Effect from "effect/Effect"
import * as FetchHttpClient from "effect/http/FetchHttpClient"
import * as Layer from "effect/Layer"
import * as OtlpExporter from "effect/observability/OtlpExporter"
import * as OtlpResource from "effect/observability/OtlpResource"
import * as OtlpSerialization from "effect/observability/OtlpSerialization"
import type * as Scope from "effect/Scope"
import type { Span } from "./Spans.ts"

export interface OtlpOptions {
  /** The whole URL for traces, such as `http://127.0.0.1:4318/v1/traces`. */
  readonly url: string
  readonly headers?: Readonly<Record<string, string>> | undefined
  /** Defaults to `evabus`. */
  readonly serviceName?: string | undefined
}

const MAX_BATCH_SPANS = 1000
const MAX_QUEUED_SPANS = 20_000

const kinds = { internal: 1, client: 3, consumer: 5 }
const STATUS = { unset: 0, error: 2 }

const nanos = (millis: number): string => `${Math.round(millis)}000000`

const toOtlp = ({ start, end, kind, attributes, error, ...identity }: Span): object => ({
  ...identity,
  kind: kinds[kind],
  startTimeUnixNano: nanos(start),
  endTimeUnixNano: nanos(end),
  attributes: OtlpResource.entriesToAttributes(Object.entries(attributes)),
  status: { code: error === undefined ? STATUS.unset : STATUS.error, message: attributes["exception.message"] },
})

/** Gives the function that queues a span for the collector. What is queued is sent when the scope closes. */
export const exportTo = Effect.fnUntraced(function* ({
  url,
  headers,
  serviceName = "evabus",
}: OtlpOptions): Effect.fn.Return<(span: Span) => void, never, Scope.Scope> {
  const context = yield* Layer.build(
    Layer.mergeAll(FetchHttpClient.layer, OtlpExporter.layerFlusher, OtlpSerialization.layerJson),
  )
  const serialization = yield* Effect.provide(Effect.service(OtlpSerialization.OtlpSerialization), context)
  const resource = OtlpResource.make({ serviceName })
  const exporter = OtlpExporter.make({
    label: "evabus",
    url,
    headers,
    exportInterval: "2 seconds",
    maxBatchSize: MAX_BATCH_SPANS,
    maxQueueSize: MAX_QUEUED_SPANS,
    partialSuccess: serialization.partialSuccess,
    shutdownTimeout: "3 seconds",
    body: (spans) => [
      serialization.traces({ resourceSpans: [{ resource, scopeSpans: [{ scope: { name: "evabus" }, spans }] }] }),
      Effect.void,
    ],
  })
  const { push } = yield* Effect.provide(exporter, context)
  return (span) => push(toOtlp(span))
})
