import { type AdapterType, Generation, missingPeer, oneOf } from "@evabus/agent-runtime"
import {
  type DurationInput,
  EvaError,
  expectText,
  invalid,
  isReserved,
  parseCount,
  parseFields,
  parseMillis,
  type Parsers,
  parseTopic,
} from "@evabus/core"
import { EventLog } from "@evabus/eventbus"
import { Executor } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import * as Struct from "effect/Struct"
import { access, constants } from "node:fs/promises"
import { resolve } from "node:path"
import { Device, type Settings } from "./Device.ts"

const DEFAULT_MAX_LINE_BYTES = 65_536

export interface SerialOptions {
  readonly path: string
  /** Defaults to 9600, with 8 data bits, no parity and 1 stop bit. */
  readonly baudRate?: number | undefined
  readonly dataBits?: 5 | 6 | 7 | 8 | undefined
  readonly parity?: "none" | "even" | "odd" | undefined
  readonly stopBits?: 1 | 2 | undefined
  /** Its events are published beneath this. Defaults to `/devices/<name>`. */
  readonly topic?: string | undefined
  /** What ends a line, in both directions. Defaults to a line feed. */
  readonly delimiter?: string | undefined
  /** How to read a line. Defaults to `text`. */
  readonly format?: "text" | "json" | undefined
  readonly maxLineBytes?: number | undefined
  /** The wait between tries to open it. Defaults to 1 second. */
  readonly reconnect?: DurationInput | undefined
}

const parsers = {
  path: (path) => (expectText("path", path), path),
  baudRate: (rate) => parseCount("baudRate", rate ?? 9600),
  dataBits: (bits) => oneOf("dataBits", bits ?? 8, [5, 6, 7, 8]),
  parity: (parity) => oneOf("parity", parity ?? "none", ["none", "even", "odd"]),
  stopBits: (bits) => oneOf("stopBits", bits ?? 1, [1, 2]),
  topic: (topic) => topic,
  delimiter: (delimiter = "\n") => (expectText("delimiter", delimiter), delimiter),
  format: (format) => oneOf("format", format ?? "text", ["text", "json"]),
  maxLineBytes: (bytes) => parseCount("maxLineBytes", bytes ?? DEFAULT_MAX_LINE_BYTES),
  reconnect: (wait) => parseMillis("reconnect", wait ?? "1 second"),
} satisfies Parsers<SerialOptions>

const parseSettings = (options: SerialOptions, name: string, dir: string): Settings => {
  // `options` also holds what every adapter takes, and the caller has reported any unknown field.
  const own = Struct.pick(options, Struct.keys(parsers))
  const {
    path,
    topic = `/devices/${name}`,
    delimiter,
    format,
    maxLineBytes,
    reconnect,
    ...port
  } = parseFields("A serial adapter", own, parsers)
  if (isReserved(parseTopic(`${topic}/disconnected`))) throw invalid("topic names /eva, which belongs to the runtime.")
  return {
    name,
    topic,
    delimiter,
    port: { path: resolve(dir, path), ...port },
    format,
    maxLineBytes,
    reconnectMillis: reconnect,
  }
}

/** A device whose lines are events, and which `<name>.write` writes to. */
export const serialAdapter: AdapterType<SerialOptions, object> = {
  options: Object.keys(parsers),
  offerOptions: [],
  make(options, { name, dir }) {
    const settings = parseSettings(options, name, dir)
    const { delimiter, port } = settings
    const missing = missingPeer("serialport", "A serial adapter")
    if (missing) throw invalid(missing)
    return {
      builtIn: {
        [`${name}.write`]: { description: `Writes a line to ${name}.`, inputSchema: Schema.String, concurrency: 1 },
      },
      offer() {},
      open: Effect.gen(function* () {
        const [log, { fork }, { intake, share, started }] = yield* Effect.all([EventLog, Executor, Generation])
        if (log.peers.self) {
          const message = `${name} is a serial port, which one machine has, and a cluster would use it on every node. Serve it from a project of its own, without --cluster.`
          return yield* new EvaError({ kind: "unsupported", message })
        }
        // A reload that leaves its settings alone keeps the port open, and so loses no line.
        const device = yield* share(
          `serial ${JSON.stringify(settings)}`,
          () => new Device(log, settings),
          (unused) => unused.stop(),
        )
        // A new subscription starts at the log's end, and would miss what came before it.
        yield* Effect.forkScoped(Effect.map(started, () => device.serve(intake, fork)))
        return () => (input) => {
          const line = typeof input === "string" ? input : JSON.stringify(input)
          if (line.includes(delimiter) || /[\r\n]/u.test(line))
            throw invalid("One write is one line, so it cannot hold a line break or the delimiter.")
          return device.write(line)
        }
      }),
      // Opening a port resets some boards, and would take it from a daemon.
      probe: () => access(port.path, constants.R_OK | constants.W_OK).then(() => `${port.path} is there.`),
    }
  },
}
