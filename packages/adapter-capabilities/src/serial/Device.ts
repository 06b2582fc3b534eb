import { type Generation, loadPeer, notRun } from "@evabus/agent-runtime"
import { EvaError, parseForeignJson, unavailable } from "@evabus/core"
import { type Draft, type Log, retryStorage } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Option from "effect/Option"
import type * as Scope from "effect/Scope"
import { isatty } from "node:tty"
import type { SerialPort } from "serialport"
import { type Line, Lines } from "./Lines.ts"

/** How often an open port is asked whether it is still there. A terminal that is hung up only reads as empty. */
const HEARTBEAT_MILLIS = 250
/** A device that is silent for this long after the port opens is between two lines. USB adapters hold bytes for 16 ms. */
const QUIET_MILLIS = 50
/** The silence is counted in steps, or a busy process would find it over before it had looked at the port. */
const QUIET_STEPS = 10
const CHUNK_BYTES = 65_536

export interface Settings {
  readonly name: string
  readonly topic: string
  readonly port: {
    readonly path: string
    readonly baudRate: number
    readonly dataBits: 5 | 6 | 7 | 8
    readonly parity: "none" | "even" | "odd"
    readonly stopBits: 1 | 2
  }
  readonly delimiter: string
  readonly format: "text" | "json"
  readonly maxLineBytes: number
  readonly reconnectMillis: number
}

const ask = <A>(work: () => Promise<A>): Effect.Effect<A, EvaError> =>
  Effect.tryPromise({ try: work, catch: EvaError.from })

/** One serial device, for as long as a runtime runs: whenever it is plugged in, its lines become events. */
export class Device {
  readonly #log: Log
  #intake: Generation["Service"]["intake"] | undefined
  #fiber: Fiber.Fiber<void> | undefined
  readonly #settings: Settings
  #port: SerialPort["port"]
  #writing: Promise<unknown> = Promise.resolve()
  /** Whether `disconnected` has been published, so that further failures to open the port publish nothing. */
  #isKnownAway = false

  constructor(log: Log, settings: Settings) {
    this.#log = log
    this.#settings = settings
  }

  /** Starts reading, or after a reload goes on under the new program's typed topics. */
  serve(intake: Generation["Service"]["intake"], fork: Executor["Service"]["fork"]): void {
    this.#intake = intake
    this.#fiber ??= fork(this.#run())
  }

  stop(): void {
    this.#fiber?.interruptUnsafe()
  }

  /** Reads the port, and opens it again after each loss, until interrupted. */
  #run(): Effect.Effect<never, EvaError> {
    const { delimiter, maxLineBytes, reconnectMillis, port } = this.#settings
    const visit = Effect.gen({ self: this }, function* () {
      const lines = new Lines(delimiter, maxLineBytes)
      const { message: reason } = yield* Effect.flip(Effect.scoped(this.#read(lines)))
      if (this.#isKnownAway) return
      this.#isKnownAway = true
      const { unfinished } = lines
      yield* this.#publish([
        this.#draft("disconnected", { path: port.path, reason, ...(unfinished && { unfinished }) }),
      ])
    })
    return Effect.forever(Effect.andThen(Effect.ignore(visit, { log: true }), Effect.sleep(reconnectMillis)))
  }

  /** Resolves once the system has sent the line. */
  async write(line: string): Promise<null> {
    const port = this.#port
    if (!port?.isOpen) throw notRun(`${this.#settings.port.path} is not connected.`)
    // A write that timed out may still be under way, and two must not mix.
    this.#writing = this.#writing.catch(() => {}).then(() => port.write(Buffer.from(line + this.#settings.delimiter)))
    await this.#writing
    await port.drain()
    return null
  }

  #read(lines: Lines): Effect.Effect<never, EvaError, Scope.Scope> {
    return Effect.gen({ self: this }, function* () {
      const port = yield* Effect.acquireRelease(
        ask(async () =>
          loadPeer<{ SerialPort: typeof SerialPort }>("serialport").SerialPort.binding.open(this.#settings.port),
        ),
        (open) => Effect.ignore(ask(() => open.close())),
      )
      this.#port = port
      this.#isKnownAway = false
      const heartbeat = setInterval(() => {
        if (port.fd !== null && !isatty(port.fd)) port.close().catch(() => {})
      }, HEARTBEAT_MILLIS)
      yield* Effect.addFinalizer(() => Effect.sync(() => clearInterval(heartbeat)))

      const buffer = Buffer.alloc(CHUNK_BYTES)
      const read = Effect.mapError(
        ask(async () => buffer.subarray(0, (await port.read(buffer, 0, CHUNK_BYTES)).bytesRead)),
        ({ message }) => unavailable(`The device went away (${message}).`),
      )
      const first = yield* Effect.forkScoped(read)
      const step = Effect.timeoutOption(Fiber.await(first), QUIET_MILLIS / QUIET_STEPS)
      if (Option.isSome(yield* Effect.repeat(step, { until: Option.isSome, times: QUIET_STEPS - 1 })))
        lines.distrustFirst()
      yield* this.#publish([this.#draft("connected", { path: this.#settings.port.path })])

      // Nothing more is read until a chunk's lines are synced, so a slow disk cannot fill the memory.
      for (let chunk = yield* Fiber.join(first); ; chunk = yield* read)
        yield* this.#publish(lines.add(chunk).map((line) => this.#draftLine(line)))
    })
  }

  #draftLine(line: Line): Draft {
    const { format, maxLineBytes } = this.#settings
    if (line === undefined) return this.#draft("rejected", { reason: `A line is longer than ${maxLineBytes} bytes.` })
    if (typeof line !== "string")
      return this.#draft("rejected", {
        reason: "The device was sending as the port opened, so this line may lack its start.",
        line: line.partial,
      })
    try {
      return this.#draft("line", format === "json" ? parseForeignJson(line) : line)
    } catch (error) {
      return this.#draft("rejected", { reason: EvaError.from(error).message, line })
    }
  }

  #draft(what: string, payload: unknown): Draft {
    const { name, topic } = this.#settings
    // Nothing is read before `serve`.
    return this.#intake!.draft({ topic: `${topic}/${what}`, payload, key: name }, `adapter:${name}`, { hops: 0 })
  }

  #publish(events: Array<Draft>): Effect.Effect<unknown, EvaError> {
    return events.length === 0 ? Effect.void : retryStorage(this.#log.append(events))
  }
}
