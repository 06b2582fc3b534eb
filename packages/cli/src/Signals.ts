import { constants } from "node:os"

// One Ctrl-C arrives twice under npm or npx: from the terminal, and passed on by the parent.
export const ECHO_MILLIS = 150

const stops = new Set<AbortController>()

/** Stops the command as a first signal does. False if it does not listen for one. */
export const requestStop = (): boolean => {
  for (const stop of stops) stop.abort()
  return stops.size > 0
}

/** Aborts on the first SIGINT or SIGTERM, so that a command can end in good order. A second one exits at once. */
export const stopSignal = (): AbortSignal => {
  const stop = new AbortController()
  stops.add(stop)
  let firstAt = 0
  stop.signal.addEventListener("abort", () => (firstAt = performance.now()))
  for (const signal of ["SIGINT", "SIGTERM"] as const) {
    process.on(signal, () => {
      if (!stop.signal.aborted) stop.abort()
      else if (performance.now() - firstAt > ECHO_MILLIS) process.exit(128 + constants.signals[signal])
    })
  }
  return stop.signal
}
