import { createTestRuntime } from "evabus/testing"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { expect, expectTypeOf, test } from "vitest"
import { layerRuntime, Runs, type SchedulerServices } from "../src/effect.ts"
import { createRuntime, defineSchedule, defineWorkflow, holdStore } from "../src/index.ts"
import { folder } from "./helpers.ts"

class Mailer extends Context.Service<Mailer, { readonly sent: string }>()("Mailer") {}

test("a workflow whose Effect needs a service compiles only with a layer that has it", async () => {
  const send = Mailer.useSync(({ sent }) => sent)
  const workflows = { mail: defineWorkflow({ run: (_, ctx) => ctx.effect.step("send", send) }) }
  const _checkedOnly = (): Array<unknown> => [
    // @ts-expect-error -- the workflow needs Mailer
    createRuntime({ workflows }),
    // @ts-expect-error -- also in a test
    createTestRuntime({ workflows }),
  ]
  const live = layerRuntime({ workflows })
  expectTypeOf<Layer.Services<typeof live>>().toEqualTypeOf<SchedulerServices | Mailer>()
  expectTypeOf<Effect.Services<typeof Runs>>().toExtend<Layer.Success<typeof live>>()

  await using eva = await createRuntime({ data: folder(), workflows, layer: Layer.succeed(Mailer, { sent: "yes" }) })
  expect(await eva.invoke({ target: { agent: "mail" } })).toMatchObject({ output: "yes" })
})

test("a route takes a schedule's event to a workflow, and a held store reports the run that waits", async () => {
  const options = {
    data: folder(),
    workflows: { nap: defineWorkflow({ run: (_, ctx) => ctx.sleep("nap", "1 day") }) },
    schedules: { yearly: defineSchedule({ cron: "0 0 1 1 *", topic: "/year" }) },
    routes: [{ pattern: "/year", to: "nap" }],
  }
  {
    await using eva = await createRuntime(options)
    await eva.schedules.run("yearly")
    await expect.poll(() => eva.runs.list(), { timeout: 20_000 }).toMatchObject({ items: [{ status: "waiting" }] })
  }
  await holdStore({ data: options.data })
  await using eva = await createRuntime(options)
  expect((await eva.admin.held())?.subscriptions).toMatchObject([
    { name: "nap", backlog: 0, waiting: 1, events: [{ topic: "/year" }] },
  ])
})

test("the waiting runs of a workflow that was removed are still listed", async () => {
  const data = folder()
  {
    const nap = defineWorkflow({ on: "/night", run: (_, ctx) => ctx.sleep("nap", "1 day") })
    await using eva = await createRuntime({ data, workflows: { nap } })
    await eva.publish({ topic: "/night" })
    await expect.poll(() => eva.runs.list(), { timeout: 20_000 }).toMatchObject({ items: [{ status: "waiting" }] })
  }
  await using eva = await createRuntime({ data })
  expect((await eva.runs.list()).items).toMatchObject([{ id: "nap:1", status: "waiting" }])
})
