import { defineActor } from "@evabus/runtime"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { expect, test } from "vitest"
import { checkActor, createTestRuntime, simulate } from "../src/index.ts"

class Rates extends Context.Service<Rates, number>()("test/Rates") {}

const layer = Layer.succeed(Rates, 3)
const pricer = defineActor({
  on: "/in",
  state: { price: 0 },
  handle: (_, ctx) =>
    Effect.gen(function* () {
      const rate = ctx.effect.step("rate", Effect.delay(Effect.service(Rates), "1 minute"), { idempotent: true })
      const slow = ctx.effect.step("slow", Effect.delay(Effect.succeed(9), "1 hour"), { idempotent: true })
      ctx.state.price = yield* Effect.race(rate, slow)
    }),
})
const actors = { pricer }

test("the test kit does not compile while a service is missing, and runs Effect steps on its clock", async () => {
  const _checkedOnly = (): Array<unknown> => [
    // @ts-expect-error -- the actor needs Rates
    createTestRuntime({ actors }),
    // @ts-expect-error -- the actor needs Rates
    simulate({ actors, scenario() {} }),
    // @ts-expect-error -- the actor needs Rates
    checkActor(pricer),
    checkActor(pricer, { layer }),
  ]
  await using eva = await createTestRuntime({ actors, layer })
  await eva.publish({ topic: "/in" })
  await eva.advance("2 minutes")
  expect(await eva.state("pricer")).toEqual({ price: 3 })
  await eva.verify()
})

test("a race of Effect steps keeps its winner through crashes", async () => {
  const report = await simulate({
    actors,
    layer,
    runs: 20,
    scenario: (eva) => eva.publish({ topic: "/in" }),
    check: async (eva) => (await eva.state("pricer")).price === 3,
  })
  expect(report.runs).toBe(20)
})
