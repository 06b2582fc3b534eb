import { createReadStream, existsSync, fstatSync, statSync } from "node:fs"
import { addAbortSignal, type Readable } from "node:stream"
import { isatty } from "node:tty"
import { EventId, invalid, parseTopic, type PublishInput } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import { withDaemon } from "../../Daemon.ts"
import { count } from "../../Format.ts"
import { importLines } from "../../Import.ts"
import { parseJsonArgument, type Shared } from "../../Input.ts"
import { readNdjson } from "../../Ndjson.ts"
import { remark, show } from "../../Output.ts"
import { stopSignal } from "../../Signals.ts"

interface Input extends Shared {
  readonly topic: string | undefined
  readonly payload: string | undefined
  readonly key: string | undefined
  readonly tenant: string | undefined
  readonly id: string | undefined
  readonly target: string | undefined
  readonly file: string | undefined
}

const STDIN = "-"
const READ_BYTES = 512 * 1024

const isFile = (path: string): boolean => existsSync(path) && statSync(path).isFile()

const routing = ({ key, tenant, target }: Input): Pick<PublishInput, "key" | "tenant" | "target"> => ({
  ...(key !== undefined && { key }),
  ...(tenant !== undefined && { tenant }),
  ...(target !== undefined && { target: { agent: target } }),
})

const emitOne = (topic: string, input: Input): Promise<void> => {
  const payload = parseJsonArgument("The payload", input.payload)
  // Waiting on whatever was inherited could hang a script, so it is never read unasked.
  if (payload === undefined && (fstatSync(0).isFIFO() || fstatSync(0).isFile())) {
    remark(`Publishing with no payload. To read payloads from standard input: eva emit ${topic} -`)
  }
  return withDaemon(input.dir, async (eva) => {
    const receipt = await eva.publish({ topic, payload, id: input.id, ...routing(input) })
    await show(input.json, receipt, ({ id, seq, duplicate }) =>
      duplicate ? `Already stored ${id} (seq ${seq})` : `Stored ${id} (seq ${seq})`,
    )
  })
}

const emitMany = (topic: string | undefined, file: string, input: Input): Promise<void> => {
  const prefix = input.id === undefined ? undefined : EventId.parse(input.id)
  const flags = routing(input)
  const toEvent = (value: unknown, line: number): PublishInput => {
    const defaults = prefix === undefined ? flags : { ...flags, id: `${prefix}:${line}` }
    if (topic !== undefined) return { ...defaults, topic, payload: value }
    if (Predicate.hasProperty(value, "topic")) return { ...defaults, ...value, topic: parseTopic(value.topic) }
    throw invalid(
      'An event must be an object with a "topic". If each line is a payload, name the topic in the command.',
    )
  }
  return withDaemon(input.dir, async (eva) => {
    const source: Readable = file === STDIN ? process.stdin : createReadStream(file, { highWaterMark: READ_BYTES })
    const lines = readNdjson(addAbortSignal(stopSignal(), source), toEvent)
    const tally = await importLines(eva, file === STDIN ? "standard input" : file, lines)
    await show(input.json, tally, ({ stored, duplicates }) =>
      duplicates > 0
        ? `Stored ${count(stored, "event")}; skipped ${count(duplicates, "duplicate")}`
        : `Stored ${count(stored, "event")}`,
    )
  })
}

export const run = (input: Input): Promise<void> => {
  const { payload, file } = input
  // A file's absolute path is also a good topic, and would be published as one empty event.
  if (input.topic !== undefined && payload === undefined && file === undefined && isFile(input.topic)) {
    throw invalid(
      `${input.topic} is a file, where a topic belongs. To publish its lines: eva emit --file ${input.topic}`,
    )
  }
  const topic = input.topic === undefined || input.topic === STDIN ? undefined : parseTopic(input.topic)
  if (payload !== undefined && topic === undefined) throw invalid("A payload needs a topic before it.")
  if (file !== undefined) {
    if (payload !== undefined || input.topic === STDIN) throw invalid("Give --file or a payload, not both.")
    return emitMany(topic, file, input)
  }
  if (input.topic === undefined && isatty(0))
    throw invalid('Give a topic, or events with --file. See "eva emit --help".')
  return topic === undefined || payload === STDIN ? emitMany(topic, STDIN, input) : emitOne(topic, input)
}
