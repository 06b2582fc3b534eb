import * as Schema from "effect/Schema"
import { hash } from "node:crypto"

/** Where a call came from, if its turn depended on timing. */
export const Origin = Schema.Struct({
  /**
   * Its index in each `Promise.all`, `allSettled` or `any` around it, as in "2.0". It is empty outside of any. If the
   * stack trace ends early, it begins with "?", or is absent.
   */
  branch: Schema.optional(Schema.String),
  /** A hash of the call's place in the code. */
  site: Schema.optional(Schema.String),
  /** Set on the first entry of a label whose calls have raced. A person's retry of the dead letter accepts their order. */
  race: Schema.optional(Schema.Literals(["seen", "accepted"])),
  /** Set where nothing was noted of the call, as in a journal from format 2. Any call that is in order gets the entry. */
  isUntraced: Schema.optional(Schema.Literal(true)),
})
export type Origin = typeof Origin.Type

const MAX_FRAMES = 200
const UNKNOWN = "?"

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

/** Awaits what a handler or a map's item has returned. A stack trace that reaches this frame shows every branch on the way. */
export const awaitUserCode = async <A>(answer: A): Promise<Awaited<A>> => await answer

/**
 * Reads the present call's origin from V8's async stack trace. That ends early at a generator, an Effect fiber, and a
 * promise that has no consumer or two.
 */
export const readOrigin = (): Origin => {
  const frames = readFrames(readOrigin, MAX_FRAMES)
  const root = frames.findIndex((frame) => frame.isAsync() && frame.getFunctionName() === awaitUserCode.name)
  const indexes = (root < 0 ? frames : frames.slice(0, root)).flatMap((frame) => frame.getPromiseIndex() ?? [])
  if (indexes.length === 0) return root < 0 ? {} : { branch: "" }
  const branch = [...(root < 0 ? [UNKNOWN] : []), ...indexes.reverse()].join(".")
  const places = frames
    .filter((frame) => !frame.isAsync() && !frame.getFileName()?.startsWith("node:"))
    .map((frame) => frame.getPosition())
  return { branch, site: hash("sha256", places.join()).slice(0, 8) }
}

const isPartial = (branch: string): boolean => branch.startsWith(UNKNOWN)

const contains = (outer: string, inner: string): boolean => outer === "" || `${inner}.`.startsWith(`${outer}.`)

/** Whether `inner` is known to be the branch `outer`, or one that `outer` awaits. */
export const isWithin = ({ branch: inner }: Origin, { branch: outer }: Origin): boolean =>
  inner !== undefined && outer !== undefined && !isPartial(inner) && contains(outer, inner)

/** Whether two calls are known to come from branches that run side by side. */
export const areApart = ({ branch: a }: Origin, { branch: b }: Origin): boolean =>
  a !== undefined && b !== undefined && isPartial(a) === isPartial(b) && !contains(a, b) && !contains(b, a)
