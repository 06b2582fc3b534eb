import { type ActorContext, type ActorDefinition, type AnyActor, isActor, listOf } from "@evabus/agent-runtime"
import { EvaError } from "@evabus/core"
import { type Change, type Commit, type Draft, EventLog } from "@evabus/eventbus"
import { type Delivery, type Subscriber, Timers } from "@evabus/scheduler"
import type { AnyTool, Model } from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import { type Mark, type Outcome, outcomes } from "../world/Evidence.ts"
import { forever, type Life } from "../world/Process.ts"
import { diagnoseHistory } from "../checks/SessionChecks.ts"
import { watchInvoke, watchSteps } from "./Calls.ts"

// Wrappers around what the runtime is given. They gather evidence, let faults in, and change nothing else.

/** Gives the current run of the process. */
export type Current = () => Life

export const watchActor = (current: Current, name: string, actor: AnyActor): AnyActor => {
  // What is malformed is passed on as it is, for the runtime to report.
  if (!isActor(actor) || !Predicate.isObject(actor.options)) return actor
  const options = { ...actor.options }
  for (const method of ["handle", "handleBatch", "onTimer"] as const) {
    const code: unknown = Reflect.get(options, method)
    if (!Predicate.isFunction(code)) continue
    options[method] = (input: unknown, ctx: ActorContext<unknown>) => {
      const life = current()
      if (life.dead) return forever()
      Object.defineProperties(ctx, {
        step: { value: watchSteps(life, name, ctx.step) },
        invoke: { value: watchInvoke(life, `actor:${name}`, ctx.invoke, true) },
      })
      return life.track(code.call(actor.options, input, ctx), ctx.signal)
    }
  }
  return { ...actor, options }
}

export const watchTool = (current: Current, name: string, tool: AnyTool): AnyTool => ({
  ...tool,
  execute(input, ctx) {
    const life = current()
    if (life.dead) return forever()
    const run = { sessionId: ctx.session.id, callId: ctx.callId, tool: name, idempotent: tool.idempotent === true }
    life.around.evidence.toolRuns.push({ ...run, head: life.head })
    Object.defineProperty(ctx, "invoke", { value: watchInvoke(life, `agent:${ctx.session.agent}`, ctx.invoke, true) })
    return life.track(tool.execute(input, ctx), ctx.abortSignal)
  },
})

export const watchModel = (current: Current, model: Model): Model => ({
  id: model.id,
  contextWindowTokens: model.contextWindowTokens,
  rate: model.rate,
  prices: model.prices,
  maxOutputTokens: model.maxOutputTokens,
  searchesWeb: model.searchesWeb,
  async generate(request, call) {
    const life = current()
    if (life.dead) return forever()
    const message = diagnoseHistory(request.messages)
    if (message) life.around.evidence.violations.push({ rule: "model histories are well paired", message })
    const fault = life.fault("model")
    if (!fault) return life.track(model.generate(request, call), call.signal)

    // The model itself is not asked, so a script that counts its calls loses none.
    life.strike(fault, model.id)
    call.onDelta("text", "(cut off) ")
    if (fault === "stalled model") return forever()
    throw new EvaError({ kind: "unavailable", message: `The stream of ${model.id} broke: a simulated fault.` })
  },
})

const markOf = ({ topic, causationId }: Draft): Mark => [topic, causationId ?? null]

const timersOf = new WeakMap<Commit, Array<Outcome["timers"][number]>>()

const watchTimers = (timers: Timers["Service"]): void => {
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

const watchDelivery = (life: Life, { name, ordered }: Subscriber, delivery: Delivery): void => {
  const { evidence } = life.around
  const { entry, key, revived } = delivery
  evidence.keys.set(name, (evidence.keys.get(name) ?? new Set<string>()).add(key))
  // A person has decided that what was cut off may run again.
  if (revived) {
    for (const [id, { actor, state }] of evidence.steps)
      if (actor === name && state === "began") evidence.steps.delete(id)
  }
  const end = delivery.end.bind(delivery)
  delivery.end = (result) => {
    if (result._tag === "Suspend" && Array.isArray(result.wake)) life.note(`${name} on #${entry.seq} waits on disk`)
    if (result._tag !== "Complete") return end(result)
    const change: Change = (commit) => {
      const [events, timers] = [new Array<Mark>(), new Array<Outcome["timers"][number]>()]
      const watched: Commit = {
        write: (writes) => commit.write(writes),
        publish(drafts) {
          for (const draft of listOf(drafts)) if (draft.id === undefined) events.push(markOf(draft))
          commit.publish(drafts)
        },
      }
      timersOf.set(watched, timers)
      result.change?.(watched)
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

const watchSubscriber = (life: Life, subscriber: Subscriber, isWrapped: boolean): void => {
  const run = subscriber.run.bind(subscriber)
  subscriber.run = (delivery) => {
    if (life.dead) return
    life.activity++
    watchDelivery(life, subscriber, delivery)
    const what = `${subscriber.name} on #${delivery.entry.seq}${delivery.attempt > 1 ? `, attempt ${delivery.attempt}` : ""}`
    const start = (): void => {
      if (!subscriber.name.startsWith("eva:")) life.note(`run ${what}`)
      if (!isWrapped) life.follow(delivery)
      run(delivery)
    }
    const fault = life.fault("start")
    if (!fault) return start()
    life.strike(fault, what)
    void life.delay().then(start)
  }
}

/** `isWrapped` says that the actor's handlers, tools and models report their own waits. Of a hook or a workflow, the delivery does. */
export const watchDefinition = (life: Life, definition: ActorDefinition, isWrapped: boolean): ActorDefinition =>
  definition.kind === "worker"
    ? definition
    : {
        ...definition,
        open: Effect.fnUntraced(function* (interests) {
          if (!life.log) {
            life.log = yield* EventLog
            watchTimers(yield* Timers)
          }
          const subscribers = yield* definition.open(interests)
          for (const subscriber of subscribers) watchSubscriber(life, subscriber, isWrapped)
          return subscribers
        }),
      }
