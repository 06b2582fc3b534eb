import { makeRedact, type Redact, storedError } from "@evabus/core"
import type { Runtime } from "@evabus/runtime"
import type { Hosted, Setup } from "@evabus/runtime/ports"
import { remark } from "./Output.ts"
import { requestStop } from "./Signals.ts"

/** How long a command that hosts no runtime has to end after an uncaught exception. */
const STOP_MILLIS = 5000

let hosted: Hosted | undefined

/** Hides the hosted project's secrets, or else those of the environment, which has `.env` once a project begins to load. */
export const redact: Redact = (text) => (hosted?.redact ?? makeRedact(process.env))(text)

/** Runs a project in this process, and has the process's faults reported in its log. */
export const hostProject = async (
  options: { dir: string; cluster?: string | undefined },
  afterLoad?: (setup: Setup) => void,
): Promise<Runtime> => {
  const { hostRuntime } = await import("@evabus/runtime/ports")
  hosted = await hostRuntime(options, afterLoad)
  return hosted.runtime
}

const report = (headline: string, thrown: unknown): void => {
  const { message, cause } = storedError(thrown, redact)
  const text = `${headline} ${cause?.includes(message) ? cause : message}`
  if (hosted) hosted.logError(text)
  else remark(...`eva: ${text}`.split("\n"))
}

/**
 * Keeps one stray error in a project's code from cutting off all other work. A rejection is only logged. After an
 * uncaught exception the process may be in any state, so it stops. Gives whether that has happened.
 */
export const guardProcess = (): (() => boolean) => {
  let hasCrashed = false
  process.on("unhandledRejection", (reason) => report("A promise was rejected, and nothing handled that.", reason))
  process.on("uncaughtException", (error) => {
    report("An exception was not caught, so the process stops.", error)
    if (hasCrashed) return
    hasCrashed = true
    // This fires just before the drain would give up and record an orderly stop. If the exception left a handler
    // waiting for ever, the next start thus sees a crash, and looks for the event that causes it.
    setTimeout(() => process.exit(1), hosted?.drainMillis ?? STOP_MILLIS)
    if (!requestStop()) process.exit(1)
  })
  return () => hasCrashed
}
