import { makeLogger } from "@evabus/agent-runtime"
import { storedError } from "@evabus/core"
import type { Live } from "./Live.ts"

/** Logs an error with its stack for the operator, and gives its redacted message, which anyone may be shown. */
export const logFailure = ({ kernel, agent, id }: Live, what: string, thrown: unknown): string => {
  const { message, cause } = storedError(thrown, kernel.host.redact)
  makeLogger(kernel.host, { agent, session: id }).warn(
    `${what}: ${message}`,
    cause === undefined ? {} : { stack: cause },
  )
  return message
}
