import type { ErrorJson } from "@evabus/core"
import { hash } from "node:crypto"

const MAX_PATTERN_CHARACTERS = 300

/** Opens the group of each "outcome unknown" letter. Every other group is hexadecimal, and so sorts before it. */
export const UNKNOWN_GROUP = "unknown-"

/** The words count too, since a context that is too large is not stored, and a chat's post has none. */
const isOutcomeUnknown = ({ message, context }: ErrorJson): boolean =>
  message.includes("Outcome unknown: ") ||
  context?.["outcome"] === "unknown" ||
  context?.["outcomeUnknown"] !== undefined

const WORD = /[\p{L}\p{N}]+(?:[-_.:@+]+[\p{L}\p{N}]+)*/gu
/** Has a digit, is an e-mail address or is hexadecimal, or has a prefix and mixed case like `cus_NffrFeUfNV`. */
const ID = /\p{N}|@|^[a-f]{7,}$|_[a-z]*[A-Z]+[a-z]+[A-Z]/u

/** The first line of a message, with `*` for each ID and number, and for the `key` of its event. */
export const errorPattern = (message: string, key = ""): string =>
  message
    .trim()
    .split("\n", 1)[0]!
    .slice(0, 4 * MAX_PATTERN_CHARACTERS)
    .replace(WORD, (word) => (word === key || ID.test(word) ? "*" : word))
    .replace(/-\*/gu, "*")
    .replace(/\*(?:, ?\*)+/gu, "*")
    .slice(0, MAX_PATTERN_CHARACTERS)
    .toWellFormed()

/** The same for errors of one kind and pattern. */
export const errorGroup = (error: ErrorJson, key: string): string =>
  (isOutcomeUnknown(error) ? UNKNOWN_GROUP : "") +
  hash("sha256", `${error.kind} ${errorPattern(error.message, key)}`).slice(0, 12)

/** The fields that say which group a dead letter is in. */
export const groupFields = (group: string): { readonly group: string; readonly outcomeUnknown?: true } =>
  group.startsWith(UNKNOWN_GROUP) ? { group, outcomeUnknown: true } : { group }
