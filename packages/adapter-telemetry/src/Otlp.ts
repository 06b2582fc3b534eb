import * as Effect from "effect/Effect"
import * as FetchHttpClient from "effect/http/FetchHttpClient"
import * as Layer from "effect/Layer"
import * as OtlpExporter from "effect/observability/OtlpExporter"
import * as OtlpResource from "effect/observability/OtlpResource"
import * as OtlpSerialization from "effect/observability/OtlpSerialization"
import type * as Scope from "effect/Scope"
import { obstacleIn, type OtlpOptions, otlpSettings } from "./OtlpSettings.ts"
import type { Span } from "./Spans.ts"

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
  events: [],
  links: [],
  status: { code: error === undefined ? STATUS.unset : STATUS.error, message: attributes["exception.message"] },
})

/** Gives the function that queues a span for the collector. What is queued is sent when the scope closes. */
export const exportTo = Effect.fnUntraced(function* (
  options: OtlpOptions,
): Effect.fn.Return<((span: Span) => void) | undefined, never, Scope.Scope> {
  const settings = otlpSettings(options)
  if (!settings) return undefined
  const obstacle = obstacleIn(settings)
  if (obstacle) return yield* Effect.as(Effect.logWarning(`No spans are sent. ${obstacle}`), undefined)
  const { url, headers, protocol, serviceName, attributes } = settings
  const format = protocol === "http/json" ? OtlpSerialization.layerJson : OtlpSerialization.layerProtobuf
  const context = yield* Layer.build(Layer.mergeAll(FetchHttpClient.layer, OtlpExporter.layerFlusher, format))
  const serialization = yield* Effect.provide(Effect.service(OtlpSerialization.OtlpSerialization), context)
  const resource = OtlpResource.make({ serviceName, attributes })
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
