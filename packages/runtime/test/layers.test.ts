import { makeFetch } from "@evabus/daemon"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Stream from "effect/Stream"
import { expect, expectTypeOf, test } from "vitest"
import {
  type Admin,
  Bus,
  type Database,
  EventLog,
  type Executor,
  Invocations,
  KeyValue,
  layerBus,
  type LayerOptions,
  layerRunServices,
  layerRuntime,
  layerSqlite,
  operator,
  type Rpc,
  type RuntimeServices,
  Scheduler,
  type SchedulerServices,
  Sessions,
  type Spending,
  type Triage,
  type Watches,
  Subscriptions,
  Timers,
  type Tokens,
} from "../src/effect.ts"
import * as evabus from "../src/index.ts"
import { defineActor, defineAgent, defineChannel, type EvaError, none, POST, scriptedModel } from "../src/index.ts"
import { modules } from "../src/Load.ts"
import { fatal, folder } from "./helpers.ts"

class Greeting extends Context.Service<Greeting, string>()("test/Greeting") {}

const layerLog = (): Layer.Layer<EventLog | KeyValue, EvaError> => Layer.provide(EventLog.layer, layerSqlite(folder()))
const layerScheduler = (): Layer.Layer<SchedulerServices, EvaError> => Layer.provide(Scheduler.layer, layerLog())

const run = <A, R>(layer: Layer.Layer<R, EvaError>, program: Effect.Effect<A, unknown, NoInfer<R>>): Promise<A> =>
  Effect.runPromise(Effect.provide(program, layer))

/** Puts what `change` makes of a service in its place. */
const wrap = <I, S>(key: Context.Key<I, S>, change: (service: S) => S): Layer.Layer<I, never, I> =>
  Layer.effect(key, Effect.map(Effect.service(key), change))

const invoke = (agent: string, input?: unknown): Effect.Effect<unknown, EvaError, Bus> =>
  Bus.use((bus) => bus.invoke({ target: { agent }, input }))

const firstOn = Effect.fnUntraced(function* (pattern: string) {
  const { stream } = yield* (yield* Bus).events({ pattern, after: 0 })
  return (yield* Stream.runCollect(Stream.take(stream, 1)))[0]
})

const greeter = defineActor({ handle: () => Effect.service(Greeting) })
const counter = defineActor({ state: { count: 0 }, handle: (_, ctx) => ++ctx.state.count })

test("both layers require the services of their actors, and give them to the handlers", async () => {
  const bus = layerBus({ actors: { greeter, counter } })
  const runtime = layerRuntime({ actors: { greeter, counter } })
  expectTypeOf<Layer.Services<typeof bus>>().toEqualTypeOf<SchedulerServices | Greeting>()
  expectTypeOf<Layer.Services<typeof runtime>>().toEqualTypeOf<SchedulerServices | Greeting>()
  expectTypeOf<Layer.Success<typeof runtime>>().toEqualTypeOf<RuntimeServices>()
  expectTypeOf<
    Bus | Sessions | Spending | Tokens | Admin | Invocations | Triage | Watches
  >().toExtend<RuntimeServices>()
  expectTypeOf<Layer.Services<typeof EventLog.layer>>().toEqualTypeOf<Database>()
  // A library that exports such a layer needs a name for each service.
  expectTypeOf<SchedulerServices>().toEqualTypeOf<
    Scheduler | Subscriptions | Timers | Executor | Rpc | EventLog | KeyValue
  >()
  expectTypeOf(layerBus({})).toExtend<Layer.Layer<Bus, EvaError, SchedulerServices>>()
  for (const layer of [bus, runtime] as Array<typeof bus>) {
    const live = Layer.provide(layer, [layerScheduler(), Layer.succeed(Greeting, "hello")])
    expect(await run(live, invoke("greeter"))).toMatchObject({ output: "hello" })
  }
})

test("layerBus refuses agents and any other unknown option, and names the layer to use", async () => {
  const withAgents = { actors: { counter }, agents: { support: defineAgent() } }
  const layers = [
    // @ts-expect-error -- agents need layerRuntime, also where the options are not a literal
    layerBus(withAgents),
    // @ts-expect-error -- so do channels
    layerBus({ channels: {} }),
    // @ts-expect-error -- no such option
    layerBus({ actor: {} }),
  ]
  for (const layer of layers) {
    const built = run(Layer.provide(layer, layerScheduler()), Effect.void)
    await expect(built).rejects.toThrow(/unknown option "(?:agents|channels|actor)".*use layerRuntime/u)
  }
})

test("layerRuntime refuses the options that belong to another layer", async () => {
  expectTypeOf<LayerOptions>().not.toHaveProperty("dir")
  // @ts-expect-error -- the store is a layer
  const layer = layerRuntime({ database: "postgres://unused" })
  await expect(run(Layer.provide(layer, layerScheduler()), Effect.void)).rejects.toThrow(/Provide layerPostgres/u)
})

test("layerRuntime runs agents, sessions and channels", async () => {
  const support = defineAgent({ on: "/tickets", reply: "/answers", model: scriptedModel(() => "Hello") })
  const hook = defineChannel({
    auth: none(),
    routes: [
      POST("/hook", async (_, { publish }) => {
        await publish({ topic: "/tickets", payload: "Hi" })
      }),
    ],
  })
  const layer = layerRuntime({ data: folder(), agents: { support }, channels: { hook } })
  const program = Effect.gen(function* () {
    const fetch = yield* makeFetch({ token: "a-token-for-this-test" })
    yield* Effect.promise(() => fetch(new Request("http://localhost/hook", { method: "POST" })))
    return [yield* firstOn("/answers"), yield* (yield* Sessions).list(operator, {})]
  })
  expect(await run(Layer.provideMerge(layer, layerScheduler()), Effect.scoped(program))).toMatchObject([
    { payload: { output: "Hello" } },
    { items: [{ agent: "support" }] },
  ])
})

test("layerRuntime keeps the secrets in its options out of dead letters", async () => {
  const apiKey = "an-api-key-0123456789"
  const leaky = defineActor({ handle: () => Effect.fail(fatal(`refused ${apiKey}`)) })
  const layer = Layer.provide(
    layerRuntime({ actors: { leaky }, services: { apiKey }, logLevel: "none" }),
    layerScheduler(),
  )
  const seen = JSON.stringify(await run(layer, Effect.all([invoke("leaky"), Bus.use((bus) => bus.deadLetters({}))])))
  expect(seen).toContain("refused")
  expect(seen).not.toContain(apiKey)
})

test("the log can be wrapped", async () => {
  let commits = 0
  const counting = wrap(EventLog, (log) => ({ ...log, submit: (change) => (commits++, log.submit(change)) }))
  const stepper = defineActor({ handle: (_, ctx) => ctx.step("one", () => commits) })
  const scheduler = Layer.provide(Scheduler.layer, Layer.provideMerge(counting, layerLog()))
  const response = await run(Layer.provide(layerBus({ actors: { stepper } }), scheduler), invoke("stepper"))
  expect(response).toMatchObject({ output: expect.toSatisfy((count: number) => count > 0) })
})

test("the key-value store can be replaced", async () => {
  const stored = `1 {"count":41}`
  const fixed = Layer.succeed(KeyValue, {
    peek: () => stored,
    read: (_, ids) => Effect.succeed(ids.map(() => stored)),
    unmerged: () => new Set<string>().values(),
  })
  const scheduler = Layer.provide(Scheduler.layer, Layer.provideMerge(fixed, layerLog()))
  const layer = Layer.provide(layerBus({ actors: { counter } }), scheduler)
  expect(await run(layer, invoke("counter"))).toMatchObject({ output: 42 })
})

test("timers can be wrapped", async () => {
  const atOnce = wrap(Timers, (timers) => ({
    ...timers,
    set: (commit, id, _due, event) => timers.set(commit, id, 0, event),
    cancel: (commit, id) => timers.cancel(commit, id),
  }))
  const later = defineActor({ on: "/in", handle: (_, ctx) => ctx.emit("/later", "now", { delay: "1 day" }) })
  const layer = Layer.provide(layerBus({ actors: { later } }), Layer.provideMerge(atOnce, layerScheduler()))
  const program = Effect.andThen(
    Bus.use((bus) => bus.publish([{ topic: "/in" }])),
    firstOn("/later"),
  )
  expect(await run(layer, program)).toMatchObject({ payload: "now" })
})

test("subscriptions can be wrapped", async () => {
  const relabelled = wrap(Subscriptions, (subscriptions) => ({
    ...subscriptions,
    status: Effect.map(subscriptions.status, (status) => ({ ...status, subscriptions: [] })),
  }))
  const layer = Layer.provide(layerBus({ actors: { counter } }), Layer.provideMerge(relabelled, layerScheduler()))
  expect(
    await run(
      layer,
      Bus.use((bus) => bus.status),
    ),
  ).toMatchObject({ subscriptions: [] })
})

test("invocations can be wrapped, for both layers", async () => {
  const stamping = wrap(Invocations, (invocations) => ({
    ...invocations,
    prepare: (request, caller) => invocations.prepare({ ...request, input: [request.input, caller.source] }, caller),
  }))
  const echo = defineActor({ handle: ({ payload }) => payload })
  const relay = defineActor({ handle: ({ payload }, ctx) => ctx.invoke({ target: { agent: "echo" }, input: payload }) })
  const [options, runs] = [{ actors: { echo, relay } }, Layer.provideMerge(stamping, layerRunServices)]
  for (const layer of [layerBus(options, runs), layerRuntime(options, runs)] as Array<
    ReturnType<typeof layerBus<object>>
  >) {
    const response = await run(Layer.provide(layer, layerScheduler()), invoke("relay", 1))
    expect(response).toMatchObject({ output: [[1, "operator"], "actor:relay"] })
  }
})

test("a project's files get every export of evabus", async () => {
  expect(Object.keys(await modules["evabus"]!()).toSorted()).toEqual(Object.keys(evabus).toSorted())
})
