import {
  type ActorDefinition,
  failureCodec,
  fingerprintOf,
  Invocations,
  Journal,
  requestFor,
  requestOf,
  restoreRun,
} from "@evabus/agent-runtime"
import {
  AgentId,
  conflict,
  didYouMean,
  EvaError,
  type Event,
  invalid,
  type Json,
  quote,
  type Recording,
} from "@evabus/core"
import { type Entry, EventLog, fromEvent, type Log } from "@evabus/eventbus"
import {
  type Delivery,
  errorPattern,
  Executor,
  parseRetry,
  type RunResult,
  type Subscriber,
  Subscriptions,
} from "@evabus/scheduler"
import { restoreSession } from "@evabus/session"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import { forever } from "../world/SimulatedProcess.ts"
import type { Subject } from "../world/Subject.ts"
import { type Running, World } from "../world/World.ts"
import { Boundary } from "./Boundary.ts"
import { isolated } from "./Isolation.ts"
import { RecordedAgent } from "./RecordedAgent.ts"

const MAX_TICKS = 1000

export interface Replayed {
  readonly error: EvaError | undefined
  readonly stoppedAt: string | undefined
  readonly published: Array<Event>
  readonly state: Json | undefined
  /** The steps, tools and handler whose recorded errors may have come from outside. */
  readonly candidates: ReadonlyArray<string>
}

export const isSameError = (a: { readonly message: string }, b: { readonly message: string }): boolean =>
  errorPattern(a.message) === errorPattern(b.message)

/** The items of a map are known by their hash, which redaction changes. The refusal stores the new one. */
const isNewHash = (result: RunResult): boolean =>
  result._tag === "Fail" && /^The items of .* If they are the same items/su.test(result.error.message)

/** One attempt at a recorded event, by the real runtime. No other subscriber's code runs, and no retry follows. */
export class Replay {
  readonly #recording: Recording
  readonly #subject: Subject
  readonly #world: World
  readonly #boundary: Boundary
  readonly #agent: RecordedAgent | undefined
  #delivery: Delivery | undefined
  #result: RunResult | undefined
  /** The events up to this `seq` came from the recording. */
  #restoredUpTo = Infinity
  /** The entries of the run's own code that it has not asked for, by their order. */
  #unasked = new Map<number, string>()

  constructor(
    recording: Recording,
    subject: Subject,
    services: object | undefined,
    failsOutside: ReadonlyArray<string>,
  ) {
    const { actor, error, turn, time, events } = (this.#recording = recording)
    const { program, agents } = subject.setup
    if (!program.actors.has(actor))
      throw invalid(
        `There is no actor ${quote(actor)} in these definitions.${didYouMean(actor, program.actors.keys())}`,
      )
    const actors = new Map(program.actors.entries().map(([name, each]) => [name, this.#confine(each)]))
    this.#subject = Object.assign(subject, {
      setup: { ...subject.setup, channels: [], retention: [], program: { ...program, actors, schedules: [] } },
    })
    this.#world = new World(subject, { services, now: turn ? events[0]!.time : time, patience: "5 seconds" })
    this.#boundary = new Boundary(
      actor,
      () => new EvaError(error),
      failsOutside,
      () => subject.proc!.waitVirtually(forever()),
    )
    const spec = agents.find(({ name }) => name === actor)
    this.#agent = spec && new RecordedAgent(spec, recording, this.#boundary)
  }

  async run(): Promise<Replayed> {
    const restoreJournals = this.#instrumentJournals()
    try {
      // The definitions open first, since that may read or compile files.
      const running = await this.#world.running()
      return await isolated(this.#boundary, () => this.#attempt(running))
    } finally {
      restoreJournals()
      await this.#world.close()
    }
  }

  async #attempt({ context, runtime }: Running): Promise<Replayed> {
    const { actor } = this.#recording
    const [log, executor] = [Context.get(context, EventLog), Context.get(context, Executor)]
    const subscriber = Context.get(context, Subscriptions).subscriber(actor)!
    const entries = await this.#restore(log, executor, subscriber)
    this.#restoredUpTo = log.writer.head
    this.#agent?.follow(log, executor)

    do {
      this.#result = undefined
      subscriber.run((this.#delivery = this.#deliveryOf(log, subscriber, entries)))
      for (let ticks = 0; ticks < MAX_TICKS; ticks++) {
        await this.#world.settle()
        if (this.#hasEnded || this.#boundary.stoppedAt !== undefined) break
        const [asked] = this.#agent ? (await runtime.approvals.list()).items : []
        if (asked)
          await runtime.approvals.answer({
            sessionId: asked.sessionId,
            requestId: asked.requestId,
            decision: this.#agent!.decisionOn(asked.callId),
          })
        else if (this.#world.clock.next < Infinity) this.#world.clock.tick()
        else break
      }
    } while (this.#result && isNewHash(this.#result))

    const { key } = this.#delivery
    const definition = this.#subject.setup.program.actors.get(actor)!
    const verdict = this.#verdict()
    const hasState = definition.stateful && !verdict.error
    return {
      ...verdict,
      published: (await Array.fromAsync(runtime.events({ after: this.#restoredUpTo, follow: false }))).filter(
        ({ topic }) => !topic.startsWith("/eva/"),
      ),
      state: hasState ? await Effect.runPromiseWith(context)(definition.state!(key)) : undefined,
      candidates: this.#boundary.candidates,
    }
  }

  get #hasEnded(): boolean {
    return this.#agent && this.#result?._tag === "Complete"
      ? this.#agent.ending !== undefined
      : this.#result !== undefined
  }

  #verdict(): Pick<Replayed, "error" | "stoppedAt"> {
    const [{ error: recorded, actor, journal = [] }, result, { handler }] = [
      this.#recording,
      this.#result,
      this.#boundary,
    ]
    let error = result?._tag === "Fail" ? result.error : this.#agent?.ending?.error
    let stoppedAt = this.#hasEnded ? undefined : this.#boundary.stoppedAt
    if (result?._tag === "Suspend") stoppedAt = "a wait that had not ended"
    if (error && handler.reached && !isSameError(error, recorded)) {
      if (handler.failure) error = new EvaError(recorded)
      else [error, stoppedAt] = [undefined, `a call outside any step, which needs ${handler.reached}`]
    }
    // The run had failed for good, and the dead letter is about an undo. With that mended, it ends with its first error.
    if (error && journal.some(({ entry }) => entry["undoing"]) && !error.message.startsWith("The undo of"))
      error = undefined
    if (!this.#hasEnded && stoppedAt === undefined)
      error = new EvaError({ kind: "timeout", message: `${actor} never finished with this event.` })

    const [skipped] = this.#unasked.values()
    if (error || stoppedAt === undefined || skipped === undefined) return { error, stoppedAt }
    const message = `The code came to ${stoppedAt}, before it asked for the recorded ${quote(skipped)}. It may not have reached the failure. Pass a fake in services, or put the old name back.`
    return { error: conflict(message), stoppedAt }
  }

  /** Stores what the recording holds, and gives the events to deliver. */
  async #restore(log: Log, executor: Executor["Service"], subscriber: Subscriber): Promise<Array<Entry>> {
    const recording = this.#recording
    const entries = recording.events.map((event): Entry => {
      const isCall = event.requestId !== undefined && event.target !== undefined
      return { ...fromEvent(event), note: isCall ? { responder: recording.actor } : undefined }
    })
    if (this.#agent) {
      // A turn reads its event from the log, where it gets another `seq`.
      const receipts = await log.submit(
        (commit) => (commit.publish(entries), restoreSession(commit, executor, recording)),
      )
      return entries.map((entry, index) => ({ ...entry, seq: receipts[index]!.seq }))
    }
    await log.submit((commit) => {
      const own = restoreRun(commit, recording, subscriber.keyOf(entries[0]!)).filter(({ scope }) => scope === "")
      this.#unasked = new Map(
        own.flatMap(({ name, entry: { ended, within } }) => (ended && !within ? [[ended.order, name]] : [])),
      )
    })
    return entries
  }

  #deliveryOf({ writer }: Log, subscriber: Subscriber, entries: ReadonlyArray<Entry>): Delivery {
    const entry = entries[0]!
    const key = subscriber.keyOf(entry)
    const hasEnded = (): boolean => this.#result !== undefined || this.#subject.proc!.dead
    const giveBack = (): ((resume: () => void) => void) => (delivery.waiting(), (resume) => resume())
    const delivery: Delivery = {
      entry,
      batch: subscriber.batch && entries,
      key,
      priority: 0,
      attempt: Math.max(1, this.#recording.attempts),
      revived: false,
      revival: undefined,
      mayHaveRun: true,
      woken: undefined,
      firstName: subscriber.name,
      instance: [subscriber.name, subscriber.ordered ? key : entry.seq],
      get ended() {
        return hasEnded()
      },
      draining: false,
      end: (result) => {
        if (hasEnded()) return
        if (result._tag !== "Release") writer.record(result.change)
        this.#result = result
      },
      waiting() {},
      lendPlace: giveBack,
      yieldPlace: giveBack,
      // A final failure would have a workflow undo its steps.
      isFinal: () => false,
      forgetFailures() {},
    }
    return delivery
  }

  /** Lets only the recorded delivery through to the code. Every other definition keeps just its name and its checks. */
  #confine(definition: ActorDefinition): ActorDefinition {
    const { name } = definition
    return {
      ...definition,
      whenCancelled: undefined,
      open: Effect.fnUntraced({ self: this }, function* (interests) {
        const invocations = yield* Invocations
        const standIn = (delivery: Delivery): void => this.#answer(invocations, name, delivery)
        if (name !== this.#recording.actor) return [bystander(name, interests, standIn)]
        return (yield* definition.open(interests)).map((subscriber): Subscriber =>
          subscriber.name === name
            ? {
                ...subscriber,
                rate: undefined,
                run: (delivery) => (delivery === this.#delivery ? subscriber.run(delivery) : standIn(delivery)),
              }
            : subscriber,
        )
      }),
    }
  }

  /** Gives a request the recorded response to the same call. Without one, the recording ends there. */
  #answer(invocations: Invocations["Service"], name: string, delivery: Delivery): void {
    const { error, invocations: recorded } = this.#recording
    const request = requestFor(name, delivery.entry)
    if (!request || request.note.replyTo || request.seq <= this.#restoredUpTo) return delivery.end({ _tag: "Complete" })
    const found = recorded.findLast((each) => fingerprintOf(requestOf(each)) === fingerprintOf(request))?.response
    // A run that fails cancels what it still awaits, and that came after the failure.
    const response = found?.status === "cancelled" && error.kind !== "cancelled" ? undefined : found
    if (!response) this.#boundary.stoppedAt ??= `an invocation of ${name}`
    const { requestId } = request
    delivery.end({
      _tag: "Complete",
      change: (commit) => response && invocations.answer(commit, request, { ...response, requestId }, `actor:${name}`),
    })
  }

  /** Has the code of each step that is not on record run behind the boundary. Gives the function that ends this. */
  #instrumentJournals(): () => void {
    const { prototype } = Journal
    // oxlint-disable-next-line typescript/unbound-method -- each is called with its own `this`
    const { inStep, turn } = prototype
    const { failedSteps = [], error } = this.#recording
    const [boundary, asked] = [this.#boundary, (order: number): boolean => this.#unasked.delete(order)]
    const failures = new Map(failedSteps.map(({ scope, name, result }) => [`${scope} ${name}`, JSON.stringify(result)]))
    const { decode } = failureCodec(String)
    // An undo, a time-out, or a store of an earlier release leaves only the dead letter's error.
    const whole = (): EvaError =>
      new EvaError({ ...error, message: error.message.replace(/^The undo of ".*?" failed\. /u, "") })

    prototype.inStep = function <A>(this: Journal, name: string, code: () => A): A {
      const thrown = failures.get(`${this.rows.run.scope} ${name}`)
      const failure = thrown === undefined ? (failures.size === 0 ? whole : undefined) : () => decode(thrown)
      const label = name.replace(/#\d+$/u, "")
      // Its one caller gives it code that returns a Promise.
      return boundary.run(`the step ${quote(name)}`, label, failure, () => inStep.call(this, name, code)) as A
    }
    prototype.turn = function (this: Journal, ending, reading) {
      if (this.rows.run.scope === "") asked(ending.order)
      return turn.call(this, ending, reading)
    }
    return () => void Object.assign(prototype, { inStep, turn })
  }
}

const bystander = (name: string, interests: Subscriber["interests"], run: Subscriber["run"]): Subscriber => ({
  name: AgentId.parse(name),
  interests,
  from: "end",
  ordered: false,
  concurrency: { limit: 128 },
  rate: undefined,
  retry: parseRetry(),
  onDead: "skip",
  loop: { maxHops: Infinity, budget: Infinity },
  keyOf: () => "",
  run,
})
