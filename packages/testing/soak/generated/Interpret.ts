import { type ActorContext, EvaError, type InvokeResponse, isEvaError, type StepContext } from "@evabus/runtime"
import { isDeepStrictEqual } from "node:util"
import type { Activity, Observer } from "./Observer.ts"
import { type Call, type Node, type Op, REPLY_TOPIC, type Step, topicOf } from "./Program.ts"

/** The fakes at `ctx.services`. The simulator can crash the runtime at a call of either, or slow it down. */
export interface Outside {
  act(step: string, idempotencyKey: string): Promise<void>
  sleep(millis: number): Promise<void>
}

/** What ops need of a context. A kind of node that lacks a member gives one that throws. */
export type Context = Pick<
  ActorContext,
  "emit" | "invoke" | "step" | "cancel" | "timer" | "attempt" | "signal" | "tenant"
> & {
  readonly services: Outside
  /** Absent where steps are not recorded, so that nothing need be the same on the next attempt. */
  readonly now?: () => number
}

export const unavailable = (): never => {
  throw new Error("This kind of node cannot do this op.")
}

/** Set beside each timer and cancelled by it, so that it must never fire. */
export const watchdogOf = (job: string): string => `watchdog-${job}`

/** An agent answers with JSON as text. */
export const decoded = (output: unknown): unknown => (typeof output === "string" ? JSON.parse(output) : output)

export const requestOf = ({ job, name, byTopic }: Call) => ({
  target: byTopic ? { topic: topicOf(job.node) } : { agent: job.node },
  key: job.key,
  input: job.id,
  name,
})

/** Carries out ops, for one attempt of a handler or one run of a tool. */
export class Interpreter {
  protected readonly observer: Observer
  readonly #node: Node
  readonly #ctx: Context
  readonly #activity: Activity

  constructor(observer: Observer, node: Node, ctx: Context, holder: unknown) {
    this.observer = observer
    this.#node = node
    this.#ctx = ctx
    this.#activity = { holder, tenant: ctx.tenant, signal: ctx.signal, awaiting: 0 }
  }

  async run(ops: ReadonlyArray<Op>): Promise<Array<unknown>> {
    const underWay = this.observer.underWay(this.#ctx.services, this.#node).add(this.#activity)
    this.observer.checkConcurrency(this.#ctx.services, this.#node)
    try {
      return await this.sequence(ops)
    } finally {
      underWay.delete(this.#activity)
      const { holder, awaiting } = this.#activity
      if (awaiting > 0) for (const other of underWay) other.isExcused ||= other.holder === holder
    }
  }

  protected async sequence(ops: ReadonlyArray<Op>): Promise<Array<unknown>> {
    const values: Array<unknown> = []
    for (const op of ops) values.push((await this.op(op)) ?? null)
    return values
  }

  protected async op(op: Op): Promise<unknown> {
    const ctx = this.#ctx
    switch (op.op) {
      case "step":
        return ctx.step(op.name, this.codeOf(op), { idempotent: op.idempotent })
      case "call":
        return this.#call(op)
      case "all":
        return Promise.all(op.branches.map((branch) => this.sequence(branch)))
      case "race": {
        const entrants = op.entrants.map((each) => this.op(each))
        const winner = await Promise.race(entrants)
        await Promise.all([this.expectSame(op.id, winner), ...(op.awaitsLosers ? entrants : [])])
        return winner
      }
      case "emit":
        return ctx.emit(topicOf(op.job.node), op.job.id, { key: op.job.key, delay: op.delayMillis || undefined })
      case "timer":
        ctx.timer.set(watchdogOf(op.job.id), "1 day", "watchdog")
        ctx.timer.set(op.job.id, 0, "replaced")
        return ctx.timer.set(op.job.id, op.delayMillis, op.job.id)
      case "throw":
        if (ctx.attempt <= op.attempts) throw new Error("Not yet.")
        return null
      case "break":
        if (this.observer.repaired.has(op.id)) return null
        throw new EvaError({ kind: "invalid_argument", message: `Broken on purpose: ${op.id}` })
      case "sleep":
      case "wait":
      case "map":
      case "restart":
        throw new Error(`Only a workflow can ${op.op}.`)
    }
  }

  protected codeOf({ id, millis, flaky, fails }: Step): (step: Pick<StepContext, "idempotencyKey">) => Promise<string> {
    const { services } = this.#ctx
    const { thrown, effects } = this.observer
    return async ({ idempotencyKey }) => {
      const throws = flaky && !thrown.has(id) && thrown.add(id)
      if (!throws) await services.act(id, idempotencyKey)
      if (millis > 0) await services.sleep(millis)
      if (throws) throw new Error(`Flaky: ${id}`)
      if (fails) throw new Error(`Fails: ${id}`)
      effects.findLast(({ step }) => step === id)!.endedBefore = effects.length
      return id
    }
  }

  /** Records a race's winner and the time in a step, and holds every later attempt to them. */
  protected async expectSame(race: string, winner: unknown): Promise<void> {
    const { now, step } = this.#ctx
    if (!now) return
    const seen = { winner, now: now() }
    const first = await step(race, () => seen, { idempotent: true })
    if (!isDeepStrictEqual(first, seen))
      this.observer.problems.push(`A replay differs: ${race} gave ${JSON.stringify([first, seen])}.`)
  }

  async #call(call: Call): Promise<unknown> {
    const { job, replyTo, cancel } = call
    const ctx = this.#ctx
    const request = requestOf(call)
    if (replyTo) {
      const { status, requestId } = await ctx.invoke({ ...request, replyTo: REPLY_TOPIC })
      if (!cancel) return status
      await ctx.step(`before cancelling ${job.id}`, () => ctx.services.sleep(cancel.afterMillis), { idempotent: true })
      const response: InvokeResponse = await ctx.cancel(requestId)
      return response.status === "completed" ? decoded(response.output) : response.status
    }

    const controller = new AbortController()
    let abortedAt: number | undefined
    const abort = (): void => {
      abortedAt = this.observer.now()
      controller.abort()
    }
    if (cancel?.by === "signal") void ctx.services.sleep(cancel.afterMillis).then(abort)
    this.#activity.awaiting++
    try {
      const output = decoded(await ctx.invoke(request, { signal: controller.signal }))
      if (abortedAt !== undefined) this.observer.abortedInVain.push({ job: job.id, time: abortedAt })
      return output
    } catch (error) {
      if (cancel && isEvaError(error) && error.kind === "cancelled") return "cancelled"
      throw error
    } finally {
      this.#activity.awaiting--
      this.observer.checkConcurrency(ctx.services, this.#node)
    }
  }
}
