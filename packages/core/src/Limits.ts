/** Every fixed limit of the contracts. `docs/reference/limits.md` explains each to users. */
export const MAX_TOPIC_SEGMENTS = 32
export const MAX_TOPIC_BYTES = 1024
export const MAX_ID_CHARACTERS = 128
export const MAX_KEY_BYTES = 512
export const MAX_TENANT_BYTES = 128
export const MAX_JSON_DEPTH = 64
export const MAX_EVENTS_PER_PUBLISH = 10_000
export const DEFAULT_MAX_PAYLOAD_BYTES = 1024 * 1024
/** One message of a protocol, or one line of an import. */
export const MAX_JSON_LINE_BYTES = 16 * 1024 * 1024
/** A short answer from another server, such as its keys, a token or an error. */
export const MAX_SHORT_ANSWER_BYTES = 1024 * 1024
/** The memory that up to 16 MiB of outside JSON may take once parsed. */
export const MAX_PARSED_JSON_BYTES = 96 * 1024 * 1024
