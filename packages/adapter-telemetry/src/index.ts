export * from "./Instrumentation.ts"
export * from "./Logs.ts"
export { Metrics } from "./Metrics.ts"
export type { Span } from "./Spans.ts"
