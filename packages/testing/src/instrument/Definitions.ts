import { type ActorContext, type ActorDefinition, type AnyActor, isActor, listOf } from "@evabus/agent-runtime"
import { unavailable } from "@evabus/core"
import { type Change, type Commit, type Draft, EventLog } from "@evabus/eventbus"
import { type Delivery, type Subscriber, Timers } from "@evabus/scheduler"
import type { AnyTool, Model } from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import { type Mark, type Outcome, outcomes } from "../world/Evidence.ts"
import { forever, type SimulatedProcess } from "../world/SimulatedProcess.ts"
import { diagnoseHistory } from "../checks/SessionChecks.ts"
import { instrumentInvoke, instrumentSteps } from "./Calls.ts"

// Wrappers around what the runtime is given. They gather evidence, let faults in, and change nothing else.

/** Gives the current run of the process. */
export type Current = () => SimulatedProcess

export const instrumentActor = (current: Current, name: string, actor: AnyActor): AnyActor => {
  // What is malformed is passed on as it is, for the runtime to report.
  if (!isActor(actor) || !Predicate.isObject(actor.options)) return actor
  const options = { ...actor.options }
  for (const method of ["handle", "handleBatch", "onTimer"] as const) {
    const code: unknown = Reflect.get(options, method)
    if (!Predicate.isFunction(code)) continue
    options[method] = (input: unknown, ctx: ActorContext<unknown>) => {
      const proc = current()
      if (proc.dead) return forever()
      Object.defineProperties(ctx, {
        step: { value: instrumentSteps(proc, name, ctx.step) },
        invoke: { value: instrumentInvoke(proc, `actor:${name}`, ctx.invoke, true) },
      })
      return proc.track(code.call(actor.options, input, ctx), ctx.signal)
    }
  }
  return { ...actor, options }
}

export const instrumentTool = (current: Current, name: string, tool: AnyTool): AnyTool => ({
  ...tool,
  execute(input, ctx) {
    const proc = current()
    if (proc.dead) return forever()
    const run = { sessionId: ctx.session.id, callId: ctx.callId, tool: name, idempotent: tool.idempotent === true }
    proc.around.evidence.toolRuns.push({ ...run, head: proc.head })
    Object.defineProperty(ctx, "invoke", {
      value: instrumentInvoke(proc, `agent:${ctx.session.agent}`, ctx.invoke, true),
    })
    return proc.track(tool.execute(input, ctx), ctx.abortSignal)
  },
})

export const instrumentModel = (current: Current, model: Model): Model => ({
  id: model.id,
  contextWindowTokens: model.contextWindowTokens,
  rate: model.rate,
  prices: model.prices,
  maxOutputTokens: model.maxOutputTokens,
  searchesWeb: model.searchesWeb,
  async generate(request, call) {
    const proc = current()
    if (proc.dead) return forever()
    const message = diagnoseHistory(request.messages)
    if (message) proc.around.evidence.violations.push({ rule: "model histories are well paired", message })
    const fault = proc.fault("model")
    if (!fault) return proc.track(model.generate(request, call), call.signal)

    // The model itself is not asked, so a script that counts its calls loses none.
    proc.strike(fault, model.id)
    call.onDelta("text", "(cut off) ")
    if (fault === "stalled model") return forever()
    throw unavailable(`The stream of ${model.id} broke: a simulated fault.`)
  },
})

const markOf = ({ topic, causationId }: Draft): Mark => [topic, causationId ?? null]

const timersOf = new WeakMap<Commit, Array<Outcome["timers"][number]>>()

const instrumentTimers = (timers: Timers["Service"]): void => {
  const [set, cancel] = [timers.set.bind(timers), timers.cancel.bind(timers)]
  timers.set = (commit, id, due, event, instance) => {
    timersOf.get(commit)?.push({ id, due, event: markOf(event) })
    set(commit, id, due, event, instance)
  }
  timers.cancel = (commit, id) => {
    timersOf.get(commit)?.push({ id })
    cancel(commit, id)
  }
}

const instrumentDelivery = (proc: SimulatedProcess, { name, ordered }: Subscriber, delivery: Delivery): void => {
  const { evidence } = proc.around
  const { entry, key, revived } = delivery
  evidence.keys.set(name, (evidence.keys.get(name) ?? new Set<string>()).add(key))
  // A person has decided that what was cut off may run again.
  if (revived) {
    for (const [id, { actor, state }] of evidence.steps)
      if (actor === name && state === "began") evidence.steps.delete(id)
  }
  const end = delivery.end.bind(delivery)
  delivery.end = (result) => {
    if (result._tag === "Suspend" && Array.isArray(result.wake)) proc.note(`${name} on #${entry.seq} waits on disk`)
    if (result._tag !== "Complete") return end(result)
    const change: Change = (commit) => {
      const [events, timers] = [new Array<Mark>(), new Array<Outcome["timers"][number]>()]
      const instrumented: Commit = {
        write: (writes) => commit.write(writes),
        publish(drafts) {
          for (const draft of listOf(drafts)) if (draft.id === undefined) events.push(markOf(draft))
          commit.publish(drafts)
        },
      }
      timersOf.set(instrumented, timers)
      result.change?.(instrumented)
      const outcome: Outcome = {
        subscription: name,
        seq: entry.seq,
        key: ordered ? key : undefined,
        revived,
        events,
        timers,
      }
      commit.write(outcomes.put([++evidence.outcomes], [JSON.stringify(outcome)]))
      for (const { seq } of delivery.batch?.slice(1) ?? [])
        commit.write(outcomes.put([++evidence.outcomes], [JSON.stringify({ ...outcome, seq, events: [], timers: [] })]))
    }
    end({ ...result, change })
  }
}

const instrumentSubscriber = (proc: SimulatedProcess, subscriber: Subscriber, isWrapped: boolean): void => {
  const run = subscriber.run.bind(subscriber)
  subscriber.run = (delivery) => {
    if (proc.dead) return
    proc.activity++
    instrumentDelivery(proc, subscriber, delivery)
    const what = `${subscriber.name} on #${delivery.entry.seq}${delivery.attempt > 1 ? `, attempt ${delivery.attempt}` : ""}`
    const start = (): void => {
      if (!subscriber.name.startsWith("eva:")) proc.note(`run ${what}`)
      if (!isWrapped) proc.follow(delivery)
      run(delivery)
    }
    const fault = proc.fault("start")
    if (!fault) return start()
    proc.strike(fault, what)
    void proc.delay().then(start)
  }
}

/** `isWrapped` says that the actor's handlers, tools and models report their own waits. Of a hook or a workflow, the delivery does. */
export const instrumentDefinition = (
  proc: SimulatedProcess,
  definition: ActorDefinition,
  isWrapped: boolean,
): ActorDefinition =>
  definition.kind === "worker"
    ? definition
    : {
        ...definition,
        open: Effect.fnUntraced(function* (interests) {
          if (!proc.log) {
            proc.log = yield* EventLog
            instrumentTimers(yield* Timers)
          }
          const subscribers = yield* definition.open(interests)
          for (const subscriber of subscribers) instrumentSubscriber(proc, subscriber, isWrapped)
          return subscribers
        }),
      }
