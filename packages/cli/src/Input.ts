import { parseSentJson } from "@evabus/core"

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
