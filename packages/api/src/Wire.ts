/** The largest request body, unless the runtime's payload limit needs more. */
export const DEFAULT_MAX_BODY_BYTES = 16 * 1024 * 1024

/** The longest that a healthy stream stays silent. */
export const HEARTBEAT_MILLIS = 15_000

/** The most watches and sessions that one request may follow, and how many of those a user gets. */
export const MAX_SUBSCRIPTIONS = 10_000
export const MAX_USER_SUBSCRIPTIONS = 1000

/** The response header with the `seq` that a stream starts after, so that it can be resumed before its first event. */
export const AFTER_HEADER = "eva-after"

/** The request header with which an anonymous caller shows that the session to be read is theirs. */
export const CONTINUATION_HEADER = "eva-continuation-token"

/** Whether `token` can travel in an `Authorization` header unchanged. */
export const isToken = (token: unknown): token is string => typeof token === "string" && /^[!-~]+$/u.test(token)

/** A name as one segment of a path. URLs swallow `.` and `..`, even percent-encoded, so those get a `~` in front. */
export const toSegment = (name: string): string =>
  (/^(?:\.{0,2}$|~)/u.test(name) ? "~" : "") + encodeURIComponent(name.toWellFormed())

/** The name in a segment that has been percent-decoded. No ID has a `~` of its own. */
export const fromSegment = (segment: string): string => (segment.startsWith("~") ? segment.slice(1) : segment)

/** Whether a session does nothing more after this event until someone acts. A stream with `until=waiting` ends there. */
export const isResting = ({ type }: { readonly type: string }): boolean =>
  type === "session.waiting" || type === "session.completed"

/** Whether an operation, as `<method> <path>`, takes a message. Its body may then be larger, by the message's files. */
export const takesFiles = (operation: string): boolean =>
  /^POST \/v1\/(?:session(?:\/:id(?:\/turn)?)?|chat\/:agent)$/u.test(operation)

/** The request header that makes an action safe to repeat. */
export const IDEMPOTENCY_HEADER = "idempotency-key"
