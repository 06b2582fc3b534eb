import { type AnyActor, defineActor, type Event, type StepContext, type WorkflowContext } from "@evabus/runtime"
import * as Effect from "effect/Effect"
import { z } from "zod"
import { decoded, Interpreter, type Outside, requestOf, unavailable } from "./Interpret.ts"
import type { Observer } from "./Observer.ts"
import {
  type Channel,
  type Entrant,
  inScope,
  type Job,
  type MapOp,
  type Node,
  type Op,
  type Output,
  RELAY_TOPIC,
  type Signal,
  type Step,
  type Taking,
  TIMED_OUT_TOPIC,
  TOOK_TOPIC,
  type Wait,
  WON_TOPIC,
} from "./Program.ts"

// The ops of a workflow, as an async function and as an Effect.

const Relayed = z.object({ hops: z.int(), topic: z.string(), signal: z.unknown() })

/** Passes a signal on after `hops` commits. */
export const relay: AnyActor = defineActor({
  on: RELAY_TOPIC,
  retry: { attempts: 50, delay: 10 },
  handle({ payload }, ctx) {
    const { hops, topic, signal } = Relayed.parse(payload)
    if (hops > 1) ctx.emit(RELAY_TOPIC, { hops: hops - 1, topic, signal })
    else ctx.emit(topic, signal)
  },
})

const topicOf = ({ id, match }: Channel): string => `/signal/${match === "where" ? "shared" : id}`

const optionsOf = ({ channel: { id, match }, timeoutMillis }: Wait) => ({
  key: match === "own key" ? undefined : match === "any key" ? null : "other",
  where: match === "where" ? { to: id } : undefined,
  timeout: timeoutMillis,
})

const outcomesOf = ({ settle }: MapOp, outputs: ReadonlyArray<unknown>): unknown =>
  // With `settle`, a map gives these.
  settle
    ? (outputs as Array<PromiseSettledResult<unknown>>).map((each) => ("value" in each ? each.value : each.status))
    : outputs

/** Carries out the ops of a run, or of one item of a map. */
class Flow extends Interpreter {
  readonly #node: Node
  readonly #ctx: WorkflowContext
  readonly #services: Outside

  constructor(observer: Observer, node: Node, ctx: WorkflowContext) {
    const { emit, invoke, step, cancel, attempt, signal, now, tenant } = ctx
    // `services` is untyped unless a project registers it, and the run gives `Outside`.
    const services = ctx.services as Outside
    const timer = { set: unavailable, cancel: unavailable }
    super(observer, node, { emit, invoke, step, cancel, attempt, signal, now, tenant, services, timer }, ctx)
    this.#node = node
    this.#ctx = ctx
    this.#services = services
  }

  /** Sends a signal for each wait among `ops`, and beside it a decoy that the wait must not take. */
  signal(ops: ReadonlyArray<Op>): void {
    for (const { id, channel, signal } of inScope(ops).filter((op) => op.op === "wait")) {
      const { hops, delayMillis } = signal
      const [topic, delay] = [topicOf(channel), delayMillis || undefined]
      const key = channel.match === "own key" ? undefined : channel.match === "any key" ? id : "other"
      const payload: Signal = { id, to: channel.id }
      if (channel.match !== "any key")
        this.#ctx.emit(topic, { id, to: null }, { key: channel.match === "where" ? key : "decoy", delay })
      if (hops > 0) this.#ctx.emit(RELAY_TOPIC, { hops, topic, signal: payload }, { key, delay })
      else this.#ctx.emit(topic, payload, { key, delay })
    }
  }

  /** Runs `ops`, and gives what `finish` makes of their values. */
  perform<A>(
    ops: ReadonlyArray<Op>,
    finish: (values: Array<unknown>) => Promise<A>,
  ): Promise<A> | Effect.Effect<A, unknown> {
    if (!this.#node.effect) return this.sequence(ops).then(finish)
    return Effect.flatMap(this.#effects(ops), (values) => awaited(() => finish(values)))
  }

  protected override async op(op: Op): Promise<unknown> {
    const ctx = this.#ctx
    if (op.op === "step" || op.op === "sleep" || op.op === "wait") return this.#start(op)
    if (op.op === "map")
      return outcomesOf(op, await ctx.map(op.id, [...op.items.keys()], this.#item(op), mapOptions(op)))
    if (op.op === "race") {
      const entrants = op.entrants.map((each) => this.#start(each))
      const winner = await Promise.race(entrants)
      ctx.emit(WON_TOPIC, { race: op.id, winner })
      await Promise.all([this.expectSame(op.id, winner), ...(op.awaitsLosers ? entrants : [])])
      return winner
    }
    if (op.op !== "throw") return super.op(op)
    const thrown = this.observer.throws.get(op) ?? 0
    if (thrown >= op.attempts) return null
    this.observer.throws.set(op, thrown + 1)
    throw new Error("Not yet.")
  }

  /** Not async, since a race tells only the promises of `ctx` that they have lost. */
  #start(op: Entrant): Promise<unknown> {
    const ctx = this.#ctx
    switch (op.op) {
      case "call":
        return ctx.invoke(requestOf(op)).then(decoded)
      case "sleep":
        return ctx.sleep(op.name, op.millis).then(this.#afterSleep(op))
      case "wait":
        return ctx.waitFor(op.name, topicOf(op.channel), optionsOf(op)).then(this.#afterWait(op))
      case "step": {
        const code = (step: StepContext): Promise<string> =>
          // A step that throws says that it had no effect, so only one that may run again heeds its signal.
          this.codeOf(op)(step).then((value) => (op.idempotent && step.signal.throwIfAborted(), value))
        const result = ctx.step(op.name, code, this.#stepOptions(op))
        return op.fails ? result.catch((error: unknown) => this.#fallBack(op, error)) : result
      }
    }
  }

  #effects(ops: ReadonlyArray<Op>, isAlone = true): Effect.Effect<Array<unknown>, unknown> {
    return Effect.forEach(ops, (op) => Effect.map(this.#effect(op, isAlone), (value) => value ?? null))
  }

  /** A failure interrupts the other branches. The model has their steps and invocations run on, so those are promises. */
  #effect(op: Op, isAlone: boolean): Effect.Effect<unknown, unknown> {
    const { effect, emit } = this.#ctx
    return Effect.suspend((): Effect.Effect<unknown, unknown> => {
      if (op.op === "sleep") {
        const sleep = op.name === op.id || op.millis === 0 ? effect.sleep(op.name, op.millis) : Effect.sleep(op.millis)
        return Effect.map(sleep, this.#afterSleep(op))
      }
      if (op.op === "wait")
        return Effect.map(effect.waitFor(op.name, topicOf(op.channel), optionsOf(op)), this.#afterWait(op))
      if (op.op === "all")
        return Effect.forEach(op.branches, (branch) => this.#effects(branch, false), { concurrency: "unbounded" })
      if (op.op === "race") {
        const race = Effect.raceAllFirst(op.entrants.map((each) => this.#effect(each, false)))
        return Effect.tap(race, (winner) =>
          awaited(() => (emit(WON_TOPIC, { race: op.id, winner }), this.expectSame(op.id, winner))),
        )
      }
      if (op.op === "map") {
        // The items of this node give Effects.
        const outputs = effect.map(
          op.id,
          [...op.items.keys()],
          this.#item(op) as () => Effect.Effect<unknown>,
          mapOptions(op),
        )
        return Effect.map(outputs, (each) => outcomesOf(op, each))
      }
      if (op.op === "step" && isAlone && !op.fails)
        return effect.step(op.name, (step) => awaited(() => this.codeOf(op)(step)), this.#stepOptions(op))
      if (op.op === "call" && isAlone && !op.cancel && !op.replyTo)
        return Effect.map(effect.invoke(requestOf(op)), decoded)
      return awaited(() => this.op(op))
    })
  }

  #stepOptions({ id, idempotent, undo, millis }: Step) {
    const code = async (result: string, { idempotencyKey }: StepContext): Promise<void> => {
      if (result !== id) this.observer.problems.push(`Wrong result: the undo of ${id} got ${result}.`)
      await this.#services.act(`undo ${id}`, idempotencyKey)
      if (millis > 0) await this.#services.sleep(Math.min(millis, 25))
    }
    return { idempotent, undo: undo ? code : undefined }
  }

  /** A call after a failure makes that failure final. */
  #fallBack({ id }: Step, error: unknown): Promise<string> {
    if (!(error instanceof Error) || error.message !== `Fails: ${id}`) throw error
    return this.#ctx.step(`instead of ${id}`, () => id, { idempotent: true })
  }

  #afterSleep({ id, millis }: { readonly id: string; readonly millis: number }): () => string {
    const due = this.#ctx.now() + millis
    return () => {
      if (this.#ctx.now() < due) this.observer.problems.push(`Woken early: ${id}.`)
      return id
    }
  }

  #afterWait({ id, channel, timeoutMillis = 0 }: Wait): (event: Pick<Event, "payload"> | null) => string {
    const ctx = this.#ctx
    const deadline = ctx.now() + timeoutMillis
    return (event) => {
      const taking: Taking = { wait: id, channel: channel.id, at: ctx.now() }
      // Only signals have the topics that are waited for.
      const signal = event?.payload as Signal | undefined
      if (signal && signal.to !== channel.id)
        this.observer.problems.push(`Wrong event: ${id} took ${JSON.stringify(signal)}.`)
      ctx.emit(`${signal ? TOOK_TOPIC : TIMED_OUT_TOPIC}/${id}`, {
        ...taking,
        ...(signal ? { signal: signal.id } : { deadline }),
      })
      return id
    }
  }

  #item({ items }: MapOp): (index: number, ctx: WorkflowContext) => unknown {
    return (index, ctx) => {
      const { ops, fails } = items[index]!
      const flow = new Flow(this.observer, this.#node, ctx)
      flow.signal(ops)
      return flow.perform(ops, async (values) => (fails ? Promise.reject(new Error("This item fails.")) : values))
    }
  }
}

const awaited = <A>(start: () => Promise<A>): Effect.Effect<A, unknown> =>
  Effect.tryPromise({ try: () => start(), catch: (thrown) => thrown })

// `settle` decides only the type of the result.
const mapOptions = ({ concurrency, settle }: MapOp) => ({ concurrency, settle: settle as false })

/** The payload after a restart, with the values of the ops so far. */
const Resumed = z.object({ job: z.string(), values: z.array(z.unknown()) })

export const runFlow = (
  observer: Observer,
  node: Node,
  jobOf: (id: unknown) => Job,
  payload: unknown,
  ctx: WorkflowContext,
): unknown => {
  const { job, values: earlier } = typeof payload === "string" ? { job: payload, values: [] } : Resumed.parse(payload)
  const ops = jobOf(job).ops.slice(earlier.length)
  const restart = ops.findIndex(({ op }) => op === "restart")
  const flow = new Flow(observer, node, ctx)
  if (earlier.length === 0) flow.signal(ops)
  return flow.perform(restart === -1 ? ops : ops.slice(0, restart), async (values): Promise<Output> => {
    const output = { job, values: [...earlier, ...values] }
    return restart === -1 ? output : ctx.restart({ job, values: [...output.values, null] })
  })
}
