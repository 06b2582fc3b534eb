import { type Eva, EvaError, invalid, isEvaError, type PublishInput, type Receipt } from "@evabus/core"
import * as Arr from "effect/Array"
import { count } from "./Format.ts"
import { atLine, type Line } from "./Ndjson.ts"
import { progress } from "./Output.ts"

const MAX_BATCH_EVENTS = 4000

export interface Tally {
  stored: number
  /** Events whose ID the log already had. */
  duplicates: number
  /** Every event up to this line is in the log. */
  lastLine: number
}

type Batch<A> = ReadonlyArray<Line<A>>

/** Stores all of `events` or none. */
type Send<A> = (events: ReadonlyArray<A>) => Promise<ReadonlyArray<Receipt>>

/** The daemon looked at the events and stored none, as opposed to an answer that never came. */
const isRefusal = ({ kind }: EvaError): boolean =>
  kind === "invalid_argument" ||
  kind === "conflict" ||
  kind === "not_found" ||
  kind === "permission_denied" ||
  kind === "unsupported"

// A batch is stored whole or not at all, so halving a refused one stores just what precedes its first bad line.
const store = async <A>(send: Send<A>, batch: Batch<A>, tally: Tally): Promise<void> => {
  const [first, last] = [batch[0]!, batch.at(-1)!]
  try {
    const receipts = await send(batch.map(({ value }) => value))
    for (const { duplicate } of receipts) tally[duplicate ? "duplicates" : "stored"]++
    tally.lastLine = last.number
  } catch (thrown) {
    const error = EvaError.from(thrown)
    if (!isRefusal(error))
      throw new EvaError({ ...error.toJSON(), context: { ...error.context, unsureUpToLine: last.number } })
    if (batch.length === 1) throw atLine(first.number, error)
    for (const half of Arr.split(batch, 2)) await store(send, half, tally)
  }
}

const readFailure = (thrown: unknown): EvaError =>
  thrown instanceof Error && thrown.name === "AbortError"
    ? new EvaError({ kind: "cancelled", message: "Interrupted." })
    : invalid(`It cannot be read: ${EvaError.from(thrown).message}.`)

/** `error`, with where it happened and exactly what is in the log. */
const account = (source: string, error: EvaError, tally: Tally): EvaError => {
  const { line, unsureUpToLine } = error.context ?? {}
  const { stored, duplicates, lastLine } = tally
  const known = duplicates > 0 ? ` and ${count(duplicates, "duplicate")}` : ""
  const done = lastLine > 0 ? `Stored ${count(stored, "event")}${known}, up to line ${lastLine}` : undefined
  const outcome =
    typeof unsureUpToLine === "number"
      ? `${done ? `${done}. ` : ""}Lines ${lastLine + 1} to ${unsureUpToLine} may have been stored; nothing after them was.`
      : done
        ? `${done}, and nothing after it.`
        : "Nothing was stored."
  return new EvaError({
    ...error.toJSON(),
    message: `${source}${typeof line === "number" ? `, line ${line}` : ""}: ${error.message}\n${outcome}`,
    context: { ...error.context, ...tally },
  })
}

/** Sends `lines` in order, with progress on standard error, and stops at the first that is refused. */
export const sendLines = async <A>(send: Send<A>, source: string, lines: AsyncIterable<Batch<A>>): Promise<Tally> => {
  const tally: Tally = { stored: 0, duplicates: 0, lastLine: 0 }
  const tell = progress()
  try {
    for await (const group of lines) {
      for (const batch of Arr.chunksOf(group, MAX_BATCH_EVENTS)) await store(send, batch, tally)
      tell(`${count(tally.stored, "event")} stored so far, up to line ${tally.lastLine}`)
    }
    return tally
  } catch (thrown) {
    throw account(source, isEvaError(thrown) ? thrown : readFailure(thrown), tally)
  }
}

/** Publishes `lines` as the caller. */
export const importLines = (eva: Eva, source: string, lines: AsyncIterable<Batch<PublishInput>>): Promise<Tally> =>
  sendLines(
    async (events) => (events.length === 1 ? [await eva.publish(events[0]!)] : eva.publish(events)),
    source,
    lines,
  )
