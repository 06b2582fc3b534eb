import { HoldsConnections } from "@evabus/channel"
import { type DurationInput, EvaError, invalid, parseMillis, type Status } from "@evabus/core"
import { Database, EventLog, LullMillis } from "@evabus/eventbus"
import { layerQuiet, type Started, startRuntime } from "@evabus/runtime/ports"
import { MaxSleepMillis, Subscriptions, Timers } from "@evabus/scheduler"
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as ManagedRuntime from "effect/ManagedRuntime"
import * as Random from "effect/Random"
import { rmSync } from "node:fs"
import { setImmediate, setTimeout } from "node:timers/promises"
import { layerEmptyStore } from "./EmptyStore.ts"
import { CREATE_OUTCOMES, Evidence } from "./Evidence.ts"
import { Injector, seeded } from "./Faults.ts"
import { SimulatedProcess, type Store, type Surroundings } from "./SimulatedProcess.ts"
import { instrumentServices } from "../instrument/Services.ts"
import { servicesOf, type Subject } from "./Subject.ts"
import { VirtualClock } from "./VirtualClock.ts"
import { instrumentDefinition } from "../instrument/Definitions.ts"

/** Virtual time and seeded chance, for fakes. */
export interface Tools {
  /** Milliseconds since 1970. */
  now(this: void): number
  sleep(this: void, duration: DurationInput): Promise<void>
  /** From 0 to 1. */
  random(this: void): number
}

export interface WorldOptions<S> {
  /** Decides IDs, jitter and faults. Defaults to 1. */
  readonly seed?: number | undefined
  /** Where the clock starts. Defaults to 2030-01-01T00:00:00Z. */
  readonly now?: Date | number | string | undefined
  /** Makes the fakes at `ctx.services`. They outlive crashes. */
  readonly services?: S | ((tools: Tools) => S) | undefined
  /** How long, in real time, to wait for code that waits for something real, before taking it to hang. Defaults to 2 seconds. */
  readonly patience?: DurationInput | undefined
  /** Wraps the storage port, at each start. */
  readonly wrapStore?: ((store: Store) => Store) | undefined
}

export interface Running extends Started {
  readonly proc: SimulatedProcess
}

/** Effect's own yields are all that can hide work from view, and they last a turn each. */
const IDLE_TURNS = 3
/** The most times that the clock moves for one wait, so that a schedule cannot keep a test going for good. */
const MAX_TICKS = 2000

/** A store, a clock and fakes, which last while a runtime starts, crashes and starts again. */
export class World<S extends object = object> implements Surroundings {
  readonly clock: VirtualClock
  readonly injector = new Injector()
  readonly evidence = new Evidence()
  readonly tools: Tools
  readonly fakes: S
  readonly began: number
  /** Whether a crash is followed by a start, as under a supervisor. */
  supervised = false

  readonly #subject: Subject
  readonly #options: WorldOptions<S>
  readonly #random: Random.Random
  readonly #patienceMillis: number
  readonly #disk = ManagedRuntime.make(layerEmptyStore)
  #running: Promise<Running> | undefined

  constructor(subject: Subject, options: WorldOptions<S>) {
    const { seed = 1, now = "2030-01-01T00:00:00Z", services, patience = "2 seconds" } = options
    if (!Number.isSafeInteger(seed)) throw invalid("seed must be a whole number.")
    this.began = new Date(now).getTime()
    if (!(this.began >= 0)) throw invalid("now must be a date, in 1970 or later.")
    this.#subject = subject
    this.#options = options
    this.#patienceMillis = parseMillis("patience", patience)
    this.#random = seeded(`runtime ${seed}`)
    this.clock = new VirtualClock(this.began)
    const chance = seeded(`user ${seed}`)
    this.tools = {
      now: () => this.clock.now,
      random: () => chance.nextDoubleUnsafe(),
      sleep: (duration) =>
        subject.proc!.waitVirtually(
          new Promise((resolve) => this.clock.after(parseMillis("sleep", duration), resolve)),
        ),
    }
    // Without `services`, nothing says what S is, and it is `object`.
    this.fakes = typeof services === "function" ? services(this.tools) : (services ?? ({} as S))
  }

  get basePath(): string {
    return this.#subject.setup.basePath
  }

  /** The `seq` of the newest synced event. */
  get head(): number {
    return this.#subject.proc?.head ?? 0
  }

  /** The latest process, which may be dead. In a supervised world, the next is waited for. */
  async running(): Promise<Running> {
    for (;;) {
      const latest = (this.#running ??= this.#open())
      const running = await latest
      if (latest !== this.#running) continue
      if (!running.proc.dead || !this.supervised) return running
      this.#running = running.runtime.close().then(() => this.#start())
    }
  }

  async crash(): Promise<void> {
    const { proc, runtime } = await this.running()
    proc.note("crash()")
    proc.die()
    await runtime.close()
  }

  async restart(): Promise<void> {
    const { proc, runtime } = await this.running()
    this.#running = runtime.close().then(() => (proc.die(), this.#start()))
    await this.running()
  }

  async close(): Promise<void> {
    this.supervised = false
    this.injector.plan = undefined
    const running = await this.#running?.catch(() => undefined)
    await running?.runtime.close()
    running?.proc.die()
    await this.#disk.dispose()
    rmSync(this.#subject.setup.data, { recursive: true, force: true })
  }

  /** Waits until nothing more will happen unless time passes. It moves the clock only past injected faults. */
  async settle(): Promise<void> {
    let activeAt = performance.now()
    for (let calm = 0; calm < IDLE_TURNS;) {
      const { proc, context } = await this.running()
      const before = [proc.activity, this.clock.now]
      await setImmediate()
      if (proc.dead && !this.supervised) return
      const { idle, storageError } = Context.get(context, EventLog).writer
      const isLoading = !idle || Context.get(context, Timers).firing || Context.get(context, Subscriptions).isLoading()
      if (proc.dead || proc.activity !== before[0] || this.clock.now !== before[1] || (isLoading && !storageError)) {
        calm = 0
        activeAt = performance.now()
      } else if (++calm < IDLE_TURNS) continue
      else if ((storageError || proc.delays > 0) && this.clock.next < Infinity) {
        calm = 0
        this.clock.tick()
      } else if (proc.waitsOutside) {
        calm = 0
        if (performance.now() - activeAt > this.#patienceMillis) proc.giveUpWaiting()
        else await setTimeout(1)
      }
    }
  }

  async advance(millis: number): Promise<void> {
    const target = this.clock.now + millis
    for (await this.settle(); this.clock.next <= target; await this.settle()) this.clock.tick()
    this.clock.now = Math.max(this.clock.now, target)
  }

  /** Lets time pass, whenever all else is still, until `wanted` settles. */
  async until<A>(wanted: PromiseLike<A>): Promise<A> {
    const { promise, resolve, reject } = Promise.withResolvers<A>()
    let waiting = true
    void Promise.resolve(wanted)
      .then(resolve, reject)
      .finally(() => (waiting = false))
    const drive = async (): Promise<void> => {
      let stuckAt: number | undefined
      for (let ticks = 0; ticks < MAX_TICKS;) {
        const { now } = this.clock
        await this.settle()
        if (!waiting) return
        // Another wait has just moved the clock, and what that woke comes first.
        if (this.clock.now !== now) continue
        if (this.clock.next < Infinity) {
          ticks++
          stuckAt = undefined
          this.clock.tick()
        } else if (performance.now() - (stuckAt ??= performance.now()) > this.#patienceMillis) break
        else await setTimeout(1)
      }
      throw new EvaError({
        kind: "timeout",
        message: "This wait will not end: nothing that is left to happen answers it.",
      })
    }
    drive().catch(reject)
    return promise
  }

  /** Lets time pass until every mailbox is empty, and the timers, sleeps and time-outs within `horizonMillis` are over. */
  async finish(horizonMillis: number): Promise<void> {
    const horizon = this.clock.now + horizonMillis
    const { actors } = this.#subject.setup.program
    const hasBacklog = ({ subscriptions }: Status): boolean =>
      subscriptions.some(({ name, backlog }) => backlog > 0 && actors.get(name)?.kind !== "worker")
    for (let ticks = 0; ticks < MAX_TICKS; ticks++) {
      await this.settle()
      if (this.clock.next === Infinity) return
      const status = await (await this.running()).runtime.status().catch(() => undefined)
      // The runtime crashed in the meantime.
      if (!status) continue
      // A run that waits in memory has no stored timer yet.
      const hasTimers = status.timers > 0 || status.subscriptions.some(({ waiting = 0 }) => waiting > 0)
      const isTimerDue = hasTimers && this.clock.next <= horizon && ticks < MAX_TICKS / 2
      if (!isTimerDue && !hasBacklog(status)) return
      this.clock.tick()
    }
    await this.settle()
  }

  async #open(): Promise<Running> {
    await this.#disk.runPromise(Database.use((store) => store.rows(CREATE_OUTCOMES)))
    return this.#start()
  }

  async #start(): Promise<Running> {
    const { setup, logLevel, wrapped } = this.#subject
    const { wrapStore = (store: Store): Store => store } = this.#options
    const isFirst = this.evidence.notes.length === 0
    const proc = (this.#subject.proc = new SimulatedProcess(this, isFirst ? 0 : this.head))
    const program = {
      ...setup.program,
      actors: new Map(
        setup.program.actors
          .entries()
          .map(([name, each]) => [name, instrumentDefinition(proc, each, wrapped.has(name))]),
      ),
      services: instrumentServices(proc, servicesOf(setup, this.fakes)),
      drainMillis: 0,
    }
    const ports = Layer.mergeAll(
      Layer.succeed(Database, proc.guard(wrapStore(await this.#disk.runPromise(Effect.service(Database))))),
      Layer.succeed(Clock.Clock, this.clock.service()),
      Layer.succeed(MaxSleepMillis, Infinity),
      Layer.succeed(HoldsConnections, false),
      Layer.succeed(LullMillis, 0),
      Layer.succeed(Random.Random, this.#random),
      layerQuiet(logLevel),
    )
    proc.note(isFirst ? "start" : "restart")
    try {
      const started = await startRuntime({ ...setup, program }, ports)
      proc.started = true
      started.runtime.closed.catch((error: EvaError) => {
        if (proc.dead) return
        this.evidence.violations.push({ rule: "nothing disappears", message: `The runtime stopped. ${error.message}` })
        proc.die()
      })
      return { proc, ...started }
    } catch (error) {
      if (proc.dead) return this.#start()
      throw error
    }
  }
}
