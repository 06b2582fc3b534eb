import * as Schema from "effect/Schema"
import { hash } from "node:crypto"

/** Where a call came from, if that was a branch of `Promise.all`, `allSettled` or `any`. */
export const Origin = Schema.Struct({
  /** The index of the branch, after those of the branches around it, as in "2.0". */
  branch: Schema.String,
  /** A hash of the call's place in the code. */
  site: Schema.String,
  /** The name that the code gave the call, without the number that its entry may have. */
  label: Schema.String,
  /** For a call that was new on a replay: how many calls with its label came before it. Its number may not say so. */
  position: Schema.optional(Schema.Natural),
})
export type Origin = typeof Origin.Type

const MAX_FRAMES = 200

const framesOf = (_: Error, frames: Array<NodeJS.CallSite>): Array<NodeJS.CallSite> => frames

/** V8's frames from the caller of `above` on, whatever the program's own stack settings. No text is made, so source maps play no part. */
export const readFrames = (above: (...args: Array<never>) => unknown, limit: number): Array<NodeJS.CallSite> => {
  // oxlint-disable-next-line typescript/unbound-method -- it is only put back
  const { prepareStackTrace, stackTraceLimit } = Error
  const holder: { stack?: Array<NodeJS.CallSite> } = {}
  try {
    Object.assign(Error, { prepareStackTrace: framesOf, stackTraceLimit: limit })
    Error.captureStackTrace(holder, above)
    return holder.stack!
  } finally {
    Object.assign(Error, { prepareStackTrace, stackTraceLimit })
  }
}

/**
 * Reads the present call's origin from V8's async stack trace. That shows a branch only after the branch's first await,
 * and ends at a promise that has two consumers.
 */
export const readOrigin = (label: string): Origin | undefined => {
  const frames = readFrames(readOrigin, MAX_FRAMES)
  const indexes = frames.flatMap((frame) => frame.getPromiseIndex() ?? [])
  if (indexes.length === 0) return undefined
  const places = frames
    .filter((frame) => !frame.isAsync() && !frame.getFileName()?.startsWith("node:"))
    .map((frame) => frame.getPosition())
  return { branch: indexes.reverse().join("."), site: hash("sha256", places.join()).slice(0, 8), label }
}

/** Whether two calls are known to come from different branches. A trace may lack the inner indexes or the outer ones. */
export const areApart = (a: Origin | undefined, b: Origin | undefined): boolean => {
  if (!a || !b) return false
  const [short, long] = a.branch.length < b.branch.length ? [a.branch, b.branch] : [b.branch, a.branch]
  return !`.${long}.`.startsWith(`.${short}.`) && !`.${long}.`.endsWith(`.${short}.`)
}
