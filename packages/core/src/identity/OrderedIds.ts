const TIME_DIGITS = 9
const COUNT_DIGITS = 3
const TAG_DIGITS = 10
const IDS_PER_MILLISECOND = 36 ** COUNT_DIGITS

const REQUEST_PREFIX = "evarq_"

/**
 * Makes IDs that sort in the order that they were made, which keeps the store's index of them cheap to write:
 * the time, a random tag that tells this maker from every other, and a count within the millisecond.
 */
export const makeIds = (now: () => number, chance: () => number): (() => string) => {
  const tag = Array.from({ length: TAG_DIGITS }, () => Math.floor(chance() * 36).toString(36)).join("")
  let time = -1
  let count = 0
  let prefix = ""
  return () => {
    const present = Math.floor(now())
    if (present > time || count === IDS_PER_MILLISECOND) {
      time = Math.max(present, time + 1)
      count = 0
      prefix = time.toString(36).padStart(TIME_DIGITS, "0") + tag
    }
    return prefix + (count++).toString(36).padStart(COUNT_DIGITS, "0")
  }
}

/** The request ID of an invocation whose caller chose none, from an ID of `makeIds`. */
export const generatedRequestId = (id: string): string => REQUEST_PREFIX + id

/** The ID of `makeIds` inside a generated request ID. Undefined for any other request ID. */
export const orderedPartOf = (requestId: string): string | undefined =>
  requestId.length === REQUEST_PREFIX.length + TIME_DIGITS + TAG_DIGITS + COUNT_DIGITS &&
  requestId.startsWith(REQUEST_PREFIX)
    ? requestId.slice(REQUEST_PREFIX.length)
    : undefined
