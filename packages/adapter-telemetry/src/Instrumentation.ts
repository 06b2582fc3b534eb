import { expectFunction, oneOf } from "@evabus/agent-runtime"
import { asGiven, EvaError, ifGiven, invalid, isSessionTopic, parseFields, type Redact } from "@evabus/core"
import { EventLog } from "@evabus/eventbus"
import { Executor, Subscriptions } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Predicate from "effect/Predicate"
import * as Record from "effect/Record"
import { checkOtlp, type OtlpOptions } from "./OtlpSettings.ts"
import { SessionSpans } from "./SessionSpans.ts"
import { attemptSpan, type Clean, type Observed, type Span } from "./Spans.ts"

export interface InstrumentationOptions {
  /** Sends spans to an OpenTelemetry collector, over OTLP/HTTP. */
  readonly otlp?: OtlpOptions | undefined
  /** Gets each span as it ends. What it throws is logged, and touches no work. */
  onSpan?(this: void, span: Span): unknown
  /** Adds keys, payloads, messages, results and error messages to spans. Off by default. */
  readonly content?: boolean | undefined
}

export interface Instrumentation extends InstrumentationOptions {
  readonly _tag: "Instrumentation"
}

/** Somewhere for spans to go. Without one, none is made. */
export const defineInstrumentation = (options: InstrumentationOptions): Instrumentation => ({
  ...options,
  _tag: "Instrumentation",
})

export const checkInstrumentation = (given: Instrumentation): void => {
  if (!Predicate.isTagged(given, "Instrumentation"))
    throw invalid("Make this with defineInstrumentation({ otlp: { url } }).")
  parseFields("defineInstrumentation", given, {
    _tag: asGiven,
    onSpan: (onSpan) => expectFunction("onSpan", onSpan, given.otlp === undefined),
    content: (content) => oneOf("content", content ?? false, [true, false]),
    otlp: ifGiven(checkOtlp),
  })
}

export interface Provider {
  readonly options: InstrumentationOptions
  /** Given, it gets only the spans of this agent and its subagents. */
  readonly agent?: string | undefined
}

const MAX_CONTENT_CHARACTERS = 16_384

const shown = ({ owner: _, content, ...span }: Observed, withContent: boolean, redact: Redact): Span => {
  const clean: Clean = (text) => text && redact(text).slice(0, MAX_CONTENT_CHARACTERS).toWellFormed()
  const attributes = [
    ...Object.entries(
      Record.map({ ...span.attributes, "error.type": span.error }, (value) =>
        typeof value === "string" ? clean(value) : value,
      ),
    ),
    ...Object.entries(withContent ? content(clean) : {}),
  ]
  return { ...span, attributes: Object.fromEntries(attributes.filter(([, value]) => value !== undefined)) }
}

/** Watches the runtime for `providers`. Sending spans is best effort, and never delays or fails work. */
export const layerSpans = (
  providers: ReadonlyArray<Provider>,
  redact: Redact,
): Layer.Layer<never, never, EventLog | Executor | Subscriptions> =>
  Layer.effectDiscard(
    Effect.gen(function* () {
      if (providers.length === 0) return
      const [log, { fork, now }, { observers, owns }] = yield* Effect.all([EventLog, Executor, Subscriptions])
      const complain = (error: unknown): void =>
        void fork(Effect.logWarning(`onSpan failed: ${EvaError.from(error).message}`))
      const sinks = yield* Effect.forEach(
        providers,
        Effect.fnUntraced(function* ({ options: { otlp, onSpan, content = false }, agent }) {
          const send = otlp && (yield* (yield* Effect.promise(() => import("./Otlp.ts"))).exportTo(otlp))
          return (observed: Observed): void => {
            if (agent !== undefined && !`${observed.owner}.`.startsWith(`${agent}.`)) return
            const span = shown(observed, content, redact)
            send?.(span)
            if (onSpan) Promise.resolve(span).then(onSpan).catch(complain)
          }
        }),
      )
      const emit = (span: Observed): void => sinks.forEach((sink) => sink(span))

      observers.add((subscription, delivery, began, error) => {
        // A session's own subscriptions show as its turns.
        if (!subscription.startsWith("eva:")) emit(attemptSpan(subscription, delivery, began, now(), error))
      })
      const sessions = new SessionSpans()
      log.writer.participants.add({
        afterCommit(entries) {
          for (const [index, entry] of entries.entries()) {
            if (!isSessionTopic(entry.topic) || !owns(entry.key!)) continue
            const next = entries[index + 1]
            sessions
              .observe(entry, next && isSessionTopic(next.topic) && next.key === entry.key ? next : undefined)
              .forEach(emit)
          }
        },
      })
    }),
  )
