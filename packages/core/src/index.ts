export * from "./Admin.ts"
export * from "./Bulk.ts"
export type * from "./Chat.ts"
export * from "./Content.ts"
export type * from "./Eva.ts"
export * from "./EvaError.ts"
export * from "./Event.ts"
export * from "./Explanation.ts"
export * from "./Http.ts"
export * from "./Id.ts"
export * from "./Inspection.ts"
export * from "./Invoke.ts"
export * from "./Json.ts"
export * from "./JsonIntegers.ts"
export * from "./Limits.ts"
export * from "./Notes.ts"
export * from "./Options.ts"
export * from "./OrderedIds.ts"
export * from "./Owners.ts"
export * from "./Paged.ts"
export * from "./PatternIndex.ts"
export * from "./Principal.ts"
export * from "./Redaction.ts"
export * from "./Reports.ts"
export * from "./Recovery.ts"
export * from "./Reserved.ts"
export { retryAfterMillis } from "./RetryAfter.ts"
export * from "./Runs.ts"
export * from "./SessionCalls.ts"
export * from "./SessionEvent.ts"
export * from "./SessionHandle.ts"
export * from "./SessionState.ts"
export * from "./SetMap.ts"
export * from "./Spending.ts"
export * from "./Tenant.ts"
export * from "./Text.ts"
export {
  diagnoseSegment,
  isReserved,
  isSessionTopic,
  parseTopic,
  segmentsOf,
  SESSION_TOPICS,
  Topic,
  topic,
  type TopicLiteral,
} from "./Topic.ts"
export * from "./TopicPattern.ts"
export * from "./UserCode.ts"
export type * from "./Recording.ts"
export type * from "./Watch.ts"
