import { PerformanceObserver } from "node:perf_hooks"
import { getHeapSpaceStatistics, setFlagsFromString } from "node:v8"

/** It may double once more before that is noticed. */
const FULL_YOUNG_BYTES = 32 * 1024 * 1024

let isTuned = false

/**
 * Fits V8's heap to a daemon that keeps only a page of events alive at a time. Left alone on a large machine, V8 takes
 * some 200 MB more to drain a backlog, all of it garbage. Call it once the project is loaded: after any flag has changed,
 * V8 refuses the compiled code that Node has cached.
 */
export const tuneHeap = (): void => {
  if (isTuned) return
  isTuned = true
  // A page of events outlives a collection or two, from which V8 would conclude that all such objects are old.
  setFlagsFromString("--no-allocation-site-pretenuring")
  setFlagsFromString("--heap-growing-percent=60")

  // This does what --max-semi-space-size would, which a running process can no longer set.
  if (`${process.execArgv.join(" ")} ${process.env["NODE_OPTIONS"]}`.includes("semi-space")) return
  let wasFull = false
  const limitGrowth = (): void => {
    const young = getHeapSpaceStatistics().find((space) => space.space_name === "new_space")
    const isFull = (young?.space_size ?? 0) >= FULL_YOUNG_BYTES
    if (isFull !== wasFull) setFlagsFromString(`--semi-space-growth-factor=${isFull ? 1 : 2}`)
    wasFull = isFull
  }
  limitGrowth()
  new PerformanceObserver(limitGrowth).observe({ entryTypes: ["gc"] })
}
