import { invalid, parseMillis, parseSentJson, quote } from "@evabus/core"
import { instant } from "./Format.ts"

/** The flags that every command takes. */
export interface Shared {
  readonly json: boolean
  /** The project's folder. */
  readonly dir: string
}

/** A JSON argument's value. `what` opens the error: "The payload". */
export const parseJsonArgument = (what: string, text: string | undefined): unknown =>
  text === undefined
    ? undefined
    : parseSentJson(
        text,
        (reason) => `${what} is not JSON: ${reason}.\nQuote it for the shell, as in '{"name":"Ada"}' or '"text"'.`,
      )

/** A time with its zone, or a date, which means its start in UTC. `Date.parse` alone takes nearly any text. */
const ISO_TIME = /^\d{4}-\d\d-\d\d(?:T[\d:.]+(?:Z|[+-]\d\d:\d\d))?$/u

export const parseTime = (flag: string, text: string | undefined): number | undefined => {
  if (text === undefined) return undefined
  if (/^[\d.]+ [a-z]+$/u.test(text)) return Math.max(0, Date.now() - parseMillis(flag, text))
  const time = ISO_TIME.test(text) ? Date.parse(text) : Number.NaN
  // It would read February 30 as a day in March.
  if (time >= 0 && instant(Date.parse(text.slice(0, 10))).startsWith(text.slice(0, 10))) return time
  throw invalid(
    `${flag} must be a time such as 2030-01-31T09:00Z, a date, or an age such as "2 hours", not ${quote(text)}.`,
  )
}

/** A bare number is milliseconds. */
export const parseTimeout = (text: string | undefined): number | undefined =>
  text === undefined ? undefined : parseMillis("--timeout", /^\d+$/u.test(text) ? Number(text) : text)
