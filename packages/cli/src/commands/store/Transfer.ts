import { createReadStream, existsSync } from "node:fs"
import { open, rename, rm } from "node:fs/promises"
import { addAbortSignal } from "node:stream"
import { IdSet } from "@evabus/adapter-sqlite"
import {
  EvaError,
  Event,
  type EventQuery,
  hasOwnIds,
  type ImportedEvent,
  instanceKey,
  invalid,
  isReserved,
  isSessionTopic,
  operator,
  type SessionFact,
} from "@evabus/core"
import * as Schema from "effect/Schema"
import { withDaemon } from "../../Daemon.ts"
import { ExportedFiles } from "../../Files.ts"
import { count } from "../../Format.ts"
import { sendLines } from "../../Import.ts"
import type { Shared } from "../../Input.ts"
import { type Line, readNdjson } from "../../Ndjson.ts"
import { outputClosed, printPiece, progress, show } from "../../Output.ts"
import { stopSignal } from "../../Signals.ts"

const CHUNK_BYTES = 512 * 1024

interface Exporting extends Shared, Pick<EventQuery, "pattern" | "tenant" | "after"> {
  readonly file: string | undefined
}

/** Gives `write` the log's text in runs, with progress on standard error, and counts them. */
const copyLog = (
  { dir, pattern, tenant, after }: Exporting,
  write: (text: string) => Promise<unknown>,
): Promise<number> =>
  withDaemon(dir, async (eva) => {
    const stopped = stopSignal()
    const { head } = await eva.inspect.activity()
    const [tell, files] = [progress(), new ExportedFiles()]
    let [events, text] = [0, ""]
    const flush = async (seq: number): Promise<void> => {
      await write(text)
      text = ""
      tell(`${count(events, "event")} so far, up to seq ${seq} of ${head}`)
    }
    for await (const event of eva.events({
      pattern,
      tenant,
      after,
      follow: false,
      signal: AbortSignal.any([stopped, outputClosed]),
    })) {
      const line = JSON.stringify(event)
      events++
      if (isSessionTopic(event.topic) && line.includes('"mediaType":')) {
        // Only the runtime publishes under /eva, and it wrote this data for this type.
        const fact = { type: event.topic.split("/").at(-1), data: event.payload } as SessionFact
        for await (const piece of files.fill(eva.sessions.open(event.key!), fact, line)) {
          text += piece
          await flush(event.seq)
        }
      } else if ((text += `${line}\n`).length >= CHUNK_BYTES) await flush(event.seq)
    }
    if (stopped.aborted) throw new EvaError({ kind: "cancelled", message: "Interrupted." })
    if (text !== "") await write(text)
    return events
  })

export const exportEvents = async (input: Exporting): Promise<void> => {
  const { file, json } = input
  if (file === undefined || file === "-") return copyLog(input, printPiece).then(() => undefined)
  if (existsSync(file)) throw new EvaError({ kind: "conflict", message: `${file} exists. Name a new file.` })
  // Under another name until it is whole, so that a cut-off export is never taken for all of the log.
  const draft = `${file}.partial-${process.pid}`
  await using output = await open(draft, "wx", 0o600).catch((error: unknown) => {
    throw invalid(`${file} cannot be written: ${EvaError.from(error).message}.`)
  })
  try {
    const events = await copyLog(input, (text) => output.appendFile(text))
    await output.sync()
    await rename(draft, file)
    await show(json, { events, file }, () => `Exported ${count(events, "event")} to ${file}.`)
  } finally {
    await rm(draft, { force: true })
  }
}

/** The sources of what handling the other events would publish again. */
const EMITTED = /^(?:actor|agent|worker|workflow|capability):|^eva$/u

const SESSION_LINE = /^\{"seq":\d+,"id":"[^"]+","topic":"\/eva\/session\//u

const isEvent = Schema.is(Event)

const parseEvent = (value: unknown): Event => {
  if (isEvent(value)) return value
  throw invalid('It is not an event as "eva export" writes them. To publish other JSONL: eva emit --file')
}

/** The name under which an event is imported. What the runtime or an actor published becomes the operator's. */
const senderOf = ({ source }: Event): string => (hasOwnIds(source) ? source : operator.id)

/** The sender of an event's cause, if the cause was imported and no other event can be meant. */
const senderOfCause = (imported: IdSet, event: Event): string | undefined => {
  const { tenant, causationId, causationSeq } = event
  if (causationId === undefined) return undefined
  const senders = imported.sendersOf(instanceKey(tenant, causationId))
  if (causationSeq !== undefined)
    return imported.sendersOf(`#${causationSeq}`).findLast((each) => senders.includes(each))
  return senders.length === 1 ? senders[0] : [senderOf(event), operator.id].find((each) => senders.includes(each))
}

interface Importing extends Shared {
  readonly file: string
  readonly derived: boolean
}

export const importEvents = ({ dir, json, file, derived }: Importing): Promise<void> =>
  withDaemon(dir, async (eva) => {
    const skipped = { runtime: 0, derived: 0 }
    // A cause must be in the store, which is certain only for the events of this file.
    using imported = new IdSet()
    const toInput = (event: Event): ImportedEvent | undefined => {
      const { id, topic, payload, key, tenant, target, causationId, source } = event
      const reason = isReserved(topic) ? "runtime" : !derived && EMITTED.test(source) ? "derived" : undefined
      if (reason) {
        skipped[reason]++
        return undefined
      }
      const causationSource = senderOfCause(imported, event)
      imported.add(instanceKey(tenant, id), senderOf(event))
      if (hasOwnIds(source) || tenant !== undefined) imported.add(`#${event.seq}`, senderOf(event))
      const cause = causationSource !== undefined && { causationId, causationSource }
      return { id, topic, payload, key, tenant, target, source: senderOf(event), ...cause }
    }
    // With its files, a session's event can be longer than any line that is read.
    const isSessionLine = (start: string): boolean => SESSION_LINE.test(start) && ++skipped.runtime > 0
    async function* read(): AsyncGenerator<Array<Line<ImportedEvent>>> {
      const source = file === "-" ? process.stdin : createReadStream(file, { highWaterMark: CHUNK_BYTES })
      for await (const lines of readNdjson(addAbortSignal(stopSignal(), source), parseEvent, isSessionLine)) {
        yield lines.flatMap(({ number, value: event }) => {
          const value = toInput(event)
          return value ? [{ number, value }] : []
        })
      }
    }
    const tally = await sendLines((events) => eva.admin.import(events), file === "-" ? "standard input" : file, read())
    await show(json, { ...tally, skipped }, ({ stored, duplicates }) => [
      `Stored ${count(stored, "event")}${duplicates > 0 ? `; ${count(duplicates, "event")} were there already` : ""}.`,
      ...(skipped.derived > 0
        ? [
            `Skipped ${count(skipped.derived, "event")} that actors emitted, and will emit again. To take them, add --derived.`,
          ]
        : []),
      ...(skipped.runtime > 0
        ? [`Skipped ${count(skipped.runtime, "event")} under /eva. Only a backup carries sessions and invocations.`]
        : []),
    ])
  })
