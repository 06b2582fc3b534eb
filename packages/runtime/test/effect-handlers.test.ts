import * as Context from "effect/Context"
import * as Data from "effect/Data"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { expect, expectTypeOf, test } from "vitest"
import {
  type Actor,
  type Agent,
  type Capability,
  createRuntime,
  defineActor,
  defineAgent,
  defineCapability,
  defineTool,
  type EvaError,
  scriptedModel,
} from "../src/index.ts"
import { aborted, dead, folder, idle, sleep, start, startAt, until } from "./helpers.ts"

class Mailer extends Context.Service<Mailer, { send(to: string): Effect.Effect<string> }>()("test/Mailer") {}
class Sender extends Context.Service<Sender, string>()("test/Sender") {}
class Declined extends Data.TaggedError("Declined")<{ readonly code: number }> {}

const MailerLive = Layer.succeed(Mailer, { send: (to) => Effect.succeed(`sent to ${to}`) })
const send = Mailer.use((mailer) => mailer.send("ann"))
const retry = { attempts: 2, delay: 1 }
const main = { target: { agent: "main" } }

test("an actor's type has the services that its handler and its timers need", () => {
  const both = defineActor({ state: { n: 0 }, handle: () => send, onTimer: () => Effect.service(Sender) })
  expectTypeOf(both).toEqualTypeOf<Actor<{ n: number }, Mailer | Sender, unknown, string, never>>()
  const sometimes = defineActor({ handle: (event) => (event.key ? send : null) })
  expectTypeOf(sometimes).toEqualTypeOf<Actor<undefined, Mailer, unknown, string | null, never>>()
  const inStep = defineActor({
    handle: Effect.fn(function* (event, ctx) {
      expectTypeOf(event.topic).not.toBeAny()
      return yield* ctx.effect.step("send", send)
    }),
  })
  expectTypeOf(inStep).toEqualTypeOf<Actor<undefined, Mailer, unknown, string, never>>()
  expectTypeOf(defineActor({ handle: async () => 1 })).toEqualTypeOf<Actor<undefined, never, unknown, number, never>>()
  expectTypeOf(defineActor({ handle: (_, ctx) => ctx.services.untyped() })).toExtend<Actor<undefined>>()
})

test("createRuntime does not compile while a service is missing, and runs with a layer that has it", async () => {
  const actors = { main: defineActor({ handle: () => send }) }
  const mail = defineTool({ description: "Mails", execute: () => send })
  const model = scriptedModel(({ toolResults: [result] }) => result?.text ?? { toolCalls: [{ name: "mail" }] })
  const agents = { clerk: defineAgent({ model, tools: { mail } }) }
  const capabilities = { "mail.send": defineCapability({ execute: () => send }) }
  expectTypeOf(defineAgent({ subagents: agents })).toEqualTypeOf<Agent<Mailer, unknown, string>>()
  expectTypeOf(defineAgent({ tools: { mail: defineTool({ ...mail, risk: "read" }) } })).toEqualTypeOf<
    Agent<Mailer, unknown, string>
  >()
  expectTypeOf(capabilities["mail.send"]).toEqualTypeOf<Capability<Mailer, unknown, string>>()
  const _checkedOnly = (): Array<unknown> => [
    // @ts-expect-error -- the actor needs Mailer
    createRuntime({ actors }),
    // @ts-expect-error -- the tool needs Mailer
    createRuntime({ agents }),
    // @ts-expect-error -- the capability needs Mailer
    createRuntime({ capabilities }),
    // @ts-expect-error -- the layer has another service
    createRuntime({ actors, layer: Layer.succeed(Sender, "bob") }),
    // @ts-expect-error -- no such option
    createRuntime({ actor: {} }),
    createRuntime({ actors, layer: Layer.succeed(Mailer, { send: (to) => Effect.succeed(to) }) }),
    createRuntime({ actors, layer: Layer.merge(MailerLive, Layer.succeed(Sender, "bob")) }),
  ]

  await using eva = await createRuntime({ data: folder(), actors, agents, capabilities, layer: MailerLive })
  for (const target of [{ agent: "main" }, { agent: "clerk" }, { capability: "mail.send" }])
    expect(await eva.invoke({ target, input: "go" })).toMatchObject({ output: expect.stringContaining("sent to ann") })
})

test("the layer closes after the handlers have drained", async () => {
  const seen: Array<string> = []
  const note = (text: string): Effect.Effect<void> => Effect.sync(() => void seen.push(text))
  const actor = defineActor({ on: "/in", handle: () => Effect.all([note("began"), Effect.sleep(30), note("ended")]) })
  const eva = await start({ actors: { actor }, layer: Layer.effectDiscard(Effect.addFinalizer(() => note("closed"))) })
  await eva.publish({ topic: "/in" })
  await until(() => seen.length)
  await eva.close()
  expect(seen).toEqual(["began", "ended", "closed"])
})

test.each([
  ["fails", Layer.effectDiscard(Effect.fail(new Error("no SMTP"))), /layer option failed to build\. no SMTP/u],
  ["dies with a BigInt", Layer.effectDiscard(Effect.die(1n)), /layer option failed to build/u],
  ["is not a layer", {} as never, /layer must be an Effect Layer/u],
])("a layer that %s is reported, and leaves the store free", async (_, layer, message) => {
  const data = folder()
  await expect(start({ data, layer })).rejects.toMatchObject({
    _tag: "EvaError",
    message: expect.stringMatching(message),
  })
  await start({ data })
})

test("a step's Effect has the services provided inside the handler, and fails with its own error", async () => {
  const actor = defineActor({
    handle: (_, ctx) =>
      Effect.gen(function* () {
        const charge = ctx.effect.step("charge", ({ idempotencyKey }) =>
          Effect.flatMap(Effect.service(Sender), (name) =>
            idempotencyKey ? new Declined({ code: 51 }) : Effect.succeed(name),
          ),
        )
        expectTypeOf(charge).toEqualTypeOf<Effect.Effect<string, Declined | EvaError, Sender>>()
        const code = yield* Effect.catchTag(charge, "Declined", (error) => Effect.succeed(error.code))
        return [code, yield* ctx.effect.step("name", Effect.service(Sender))]
      }).pipe(Effect.provideService(Sender, "bob")),
  })
  const eva = await start({ actors: { main: actor } })
  expect(await eva.invoke(main)).toMatchObject({ output: [51, "bob"] })
})

test.each([
  ["throws", () => Effect.sync(() => JSON.parse("{")), /JSON/u],
  ["is async", (async () => 1) as never, /takes an Effect.*use ctx\.step/u],
  ["is a number", 1 as never, /takes an Effect/u],
  ["gives a BigInt", Effect.succeed(1n), /ran, but its result/u],
])("a step that %s makes a dead letter that says why", async (_, work, message) => {
  const actor = defineActor({
    on: "/in",
    retry,
    handle: (_event, ctx) => ctx.effect.step<unknown, never, never>("work", work),
  })
  const eva = await start({ actors: { actor } })
  await eva.publish({ topic: "/in" })
  expect((await dead(eva))[0]!.error.message).toMatch(message)
})

test("an invocation's Effect gives the output, or fails with an EvaError", async () => {
  const actor = defineActor({
    handle: (_, { effect }) =>
      Effect.all([
        effect.invoke<number>({ target: { agent: "double" }, input: 2 }),
        Effect.map(Effect.flip(effect.invoke({ target: { agent: "nobody" } })), (error) => error.kind),
      ]),
  })
  const eva = await start({ actors: { main: actor, double: defineActor({ handle: (e) => Number(e.payload) * 2 }) } })
  expect(await eva.invoke(main)).toMatchObject({ output: [4, "not_found"] })
})

test.each([2, "unbounded"] as const)(
  "Effect.all with concurrency %s replays in the recorded order",
  async (concurrency) => {
    const ran: Array<number> = []
    const orders: Array<Array<unknown>> = [[], []]
    const actor = defineActor({
      retry,
      handle: (_, ctx) =>
        Effect.gen(function* () {
          const item = Effect.fnUntraced(function* (n: number) {
            const work = Effect.delay(
              Effect.sync(() => (ran.push(n), n)),
              n * 5,
            )
            orders[ctx.attempt - 1]!.push(yield* ctx.effect.step("item", work))
            const echoed = yield* ctx.effect.invoke({ target: { agent: "echo" }, input: n })
            orders[ctx.attempt - 1]!.push(`echo ${JSON.stringify(echoed)}`)
            return echoed
          })
          const all = yield* Effect.all([8, 1, 4, 2].map(item), { concurrency })
          return ctx.attempt === 1 ? yield* Effect.fail("again") : all
        }),
    })
    const eva = await start({ actors: { main: actor, echo: defineActor({ handle: ({ payload }) => payload }) } })
    expect(await eva.invoke(main)).toMatchObject({ output: [8, 1, 4, 2] })
    expect(ran).toHaveLength(4)
    expect(orders[1]).toEqual(orders[0])
  },
)

test.each([false, true])(
  "a race has the same winner on a retry, and its loser stays cut off (idempotent: %s)",
  async (idempotent) => {
    const seen: Array<string> = []
    const began = Deferred.makeUnsafe<void>()
    const actor = defineActor({
      retry,
      handle: (_, ctx) =>
        Effect.gen(function* () {
          const slow = ctx.effect.step(
            "slow",
            ({ signal }) =>
              Effect.andThen(Deferred.succeed(began, undefined), Effect.never).pipe(
                Effect.onInterrupt(() => Effect.sync(() => seen.push(`cut off ${signal.aborted}`))),
              ),
            { idempotent },
          )
          seen.push(yield* Effect.race(slow, ctx.effect.step("fast", Effect.as(Deferred.await(began), "fast"))))
          return ctx.attempt === 1
            ? yield* Effect.fail("again")
            : yield* ctx.effect.step("last", Effect.succeed("done"))
        }),
    })
    const eva = await start({ actors: { main: actor } })
    expect(await eva.invoke(main)).toMatchObject({ output: "done" })
    expect(seen).toEqual(["cut off true", "fast", "fast"])
  },
)

test("a step that was interrupted does not run again by itself, unless it is idempotent", async () => {
  const runs = { unsafe: 0, safe: 0 }
  const make = (name: keyof typeof runs): Actor<undefined> =>
    defineActor({
      on: "/in",
      retry,
      handle: (_, ctx) => {
        const began = Deferred.makeUnsafe<void>()
        const hang = Effect.andThen(Deferred.succeed(began, undefined), Effect.never)
        const work = Effect.suspend(() => (++runs[name] === 1 ? hang : Effect.void))
        const giveUp = Effect.andThen(Deferred.await(began), Effect.fail("too slow"))
        return Effect.raceFirst(ctx.effect.step("work", work, { idempotent: name === "safe" }), giveUp)
      },
    })
  const eva = await start({ actors: { unsafe: make("unsafe"), safe: make("safe") } })
  await eva.publish({ topic: "/in" })
  await idle(eva)
  expect(await dead(eva)).toMatchObject([{ agent: "unsafe", error: { context: { outcomeUnknown: ["work"] } } }])
  expect(runs).toEqual({ unsafe: 1, safe: 2 })
})

test("an uninterruptible step finishes when the step beside it fails, and is not run again", async () => {
  let charges = 0
  const actor = defineActor({
    retry,
    handle: (_, { effect, attempt }) =>
      Effect.all(
        [
          Effect.uninterruptible(
            effect.step(
              "charge",
              Effect.delay(
                Effect.sync(() => ++charges),
                20,
              ),
            ),
          ),
          effect.step("flaky", attempt === 1 ? Effect.fail("down") : Effect.succeed(2)),
        ],
        { concurrency: 2 },
      ),
  })
  const eva = await start({ actors: { main: actor } })
  expect(await eva.invoke(main)).toMatchObject({ output: [1, 2] })
})

test("an attempt's time-out interrupts its step", async () => {
  let isInterrupted = false
  const work = Effect.onInterrupt(Effect.never, () => Effect.sync(() => (isInterrupted = true)))
  const actor = defineActor({ on: "/in", timeout: 500, retry, handle: (_, ctx) => ctx.effect.step("work", work) })
  const { eva, advance } = await startAt(0, { actors: { actor } })
  await eva.publish({ topic: "/in" })
  for (const millis of [500, 10]) await advance(millis)
  expect([(await dead(eva))[0]!.error.message, isInterrupted]).toEqual([
    expect.stringMatching(/Outcome unknown/u),
    true,
  ])
})

test("an invocation that lost a race is cancelled when the handler succeeds", async () => {
  const began = Deferred.makeUnsafe<void>()
  let isCancelled = false
  const slow = defineActor({
    async handle(_, { signal }) {
      Deferred.doneUnsafe(began, Effect.void)
      await aborted(signal)
      isCancelled = true
    },
  })
  const actor = defineActor({
    handle: (_, { effect }) =>
      Effect.race(
        effect.invoke({ target: { agent: "slow" } }),
        effect.step("fast", Effect.as(Deferred.await(began), 1)),
      ),
  })
  const eva = await start({ actors: { main: actor, slow } })
  expect(await eva.invoke(main)).toMatchObject({ output: 1 })
  await until(() => isCancelled)
})

test("an invocation that a failure beside it interrupts is still there for the retry", async () => {
  let calls = 0
  const slow = defineActor({ handle: () => sleep(30, ++calls) })
  const actor = defineActor({
    retry,
    handle: (_, { effect, attempt }) =>
      Effect.all(
        [
          effect.invoke({ target: { agent: "slow" } }),
          effect.step("flaky", attempt === 1 ? Effect.fail("down") : Effect.succeed(2)),
        ],
        { concurrency: 2 },
      ),
  })
  const eva = await start({ actors: { main: actor, slow } })
  expect(await eva.invoke(main)).toMatchObject({ output: [1, 2] })
})
