import { layerSqlite } from "@evabus/adapter-sqlite"
import { Bus, layerBus } from "@evabus/agent-runtime"
import { EventLog } from "@evabus/eventbus"
import { Scheduler } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Stream from "effect/Stream"
import * as TestClock from "effect/testing/TestClock"
import { expect, test } from "vitest"
import { z } from "zod"
import { defineActor, defineSchedule, defineTopic, type ScheduleOptions } from "../src/index.ts"
import { folder, logged, payloads, range, start, startAt } from "./helpers.ts"

const HOUR = 3_600_000

const alarm = (gate?: Promise<void>) =>
  defineActor({
    on: ["/set", "/cancel", "/wait"],
    handle(event, ctx) {
      if (event.type === "/set") ctx.timer.set("ring", "1 hour", event.payload)
      if (event.type === "/cancel") ctx.timer.cancel("ring")
      return event.type === "/wait" ? gate : undefined
    },
    onTimer: ({ name, payload }, ctx) => ctx.emit("/rang", [ctx.key ?? null, name, payload]),
  })

test("a timer comes back to its instance once, after a restart too, and setting it again replaces it", async () => {
  const options = { data: folder(), actors: { alarm: alarm() } }
  const before = await startAt(0, options)
  await before.eva.publish(["a", "b", "c"].map((key) => ({ topic: "/set", key, payload: "first" })))
  await before.advance(HOUR / 2)
  await before.eva.publish([
    { topic: "/set", key: "b", payload: "second" },
    { topic: "/cancel", key: "c" },
  ])
  await before.advance(0)
  await before.eva.close()

  const { eva, advance } = await startAt(HOUR, options)
  expect(await payloads(eva, "/rang")).toEqual([["a", "ring", "first"]])
  await advance(2 * HOUR)
  expect((await payloads(eva, "/rang")).slice(1)).toEqual([["b", "ring", "second"]])
})

test.each([
  ["/cancel", []],
  ["/set", [[null, "ring", "second"]]],
])("a timer that is already queued does not fire after %s", async (topic, rang) => {
  const gate = Promise.withResolvers<void>()
  const { eva, advance } = await startAt(0, { actors: { alarm: alarm(gate.promise) } })
  await eva.publish([{ topic: "/set", payload: "first" }, { topic: "/wait" }, { topic, payload: "second" }])
  await advance(HOUR)
  expect(await logged(eva, "/eva/timer/ring")).toHaveLength(1)
  gate.resolve()
  await advance(HOUR)
  expect(await payloads(eva, "/rang")).toEqual(rang)
})

test("without onTimer a timer goes to handle, and a heartbeat is no loop", async () => {
  const heart = defineActor({
    on: "/start",
    state: 0,
    handle(event, ctx) {
      if (event.timer === "beat") ctx.state++
      ctx.timer.set("beat", "1 second")
    },
  })
  const { eva, advance } = await startAt(0, { actors: { heart } })
  await eva.publish({ topic: "/start" })
  for (const _ of range(70)) await advance(1000)
  expect(await eva.state("heart")).toBe(70)
})

test("delayed events wait on disk, and arrive in the order that they were emitted", async () => {
  const later = defineActor({
    on: "/in",
    handle: (_, ctx) => range(1200).forEach((n) => ctx.emit("/out", n, { delay: "1 minute" })),
  })
  const { eva, advance } = await startAt(0, { actors: { later } })
  await eva.publish({ topic: "/in" })
  await advance(59_999)
  expect(await eva.status()).toMatchObject({ head: 1, timers: 1200 })
  await advance(1)
  expect(await payloads(eva, "/out")).toEqual(range(1200))
})

/** Runs a schedule in Paris from `from` for some half hours, on plain layers, and gives all of its runs so far. */
const runSchedule = (data: string, options: Omit<ScheduleOptions, "topic">, from: string, halfHours: number) => {
  const schedules = { tick: defineSchedule({ timeZone: "Europe/Paris", topic: "/tick", ...options }) }
  const layer = layerBus({ schedules }).pipe(
    Layer.provide(Scheduler.layer),
    Layer.provide(EventLog.layer),
    Layer.provide(layerSqlite(data)),
  )
  const runs = Effect.gen(function* () {
    const bus = yield* Bus
    for (const _ of range(halfHours)) yield* Effect.andThen(bus.status, TestClock.adjust(HOUR / 2))
    yield* Effect.andThen(bus.status, bus.status)
    const events = yield* Stream.runCollect((yield* bus.events({ follow: false })).stream)
    return events.map(({ payload }) => (payload as { scheduledFor: string }).scheduledFor.slice(11, 16))
  })
  return Effect.runPromise(
    Effect.provide(Effect.andThen(TestClock.setTime(Date.parse(from)), Effect.provide(runs, layer)), TestClock.layer()),
  )
}

test.each([
  ["a fixed time that spring skips", "30 2 * * *", "2027-03-27T23:15Z", ["01:30"]],
  ["a fixed time that autumn repeats", "30 2 * * *", "2027-10-30T23:15Z", ["00:30"]],
  ["an interval in spring", "0 * * * *", "2027-03-27T23:15Z", ["00:00", "01:00", "02:00", "03:00"]],
  ["an interval in autumn", "0 * * * *", "2027-10-30T23:15Z", ["00:00", "01:00", "02:00", "03:00"]],
])("%s", async (_, cron, from, runsInUtc) => {
  expect(await runSchedule(folder(), { cron }, from, 8)).toEqual(runsInUtc)
})

test.each([
  [undefined, ["01:00", "04:00", "05:00"]],
  ["all", ["01:00", "02:00", "03:00", "04:00", "05:00"]],
  ["none", ["01:00", "05:00"]],
] as const)("a stop across several ticks, with catchUp %s", async (catchUp, runs) => {
  const data = folder()
  await runSchedule(data, { cron: "@hourly", catchUp }, "2027-01-01T00:45Z", 1)
  expect(await runSchedule(data, { cron: "@hourly", catchUp }, "2027-01-01T04:45Z", 1)).toEqual(runs)
})

test("30 February is refused at load, as is a payload that its topic would refuse", async () => {
  const schedules = {
    never: defineSchedule({ cron: "0 0 30 2 *", topic: "/never" }),
    misfit: defineSchedule({ cron: "@daily", topic: "/typed", payload: "text" }),
  }
  await expect(start({ schedules, topics: [defineTopic("/typed", z.number())] })).rejects.toThrow(
    /never: .*never comes[^]*misfit: .*does not fit/u,
  )
})

test("a timer that trips a typed handler is a dead letter at once, which says to add onTimer", async () => {
  const billing = defineActor({
    on: defineTopic("/placed", z.object({ cents: z.int() })),
    state: 0,
    async handle(event, ctx) {
      ctx.state += event.payload.cents
      ctx.timer.set("remind", "1 hour")
    },
  })
  const { eva, advance } = await startAt(0, { actors: { billing } })
  await eva.publish({ topic: "/placed", payload: { cents: 1 } })
  await advance(HOUR)
  expect((await eva.deadLetters({ agent: "billing" })).items).toMatchObject([
    { attempts: 1, error: { message: expect.stringMatching(/timer "remind".*Add onTimer/u) } },
  ])
})

test("without order, a timer that is set again while its last firing is being handled fires again", async () => {
  const gate = Promise.withResolvers<void>()
  const rung: Array<unknown> = []
  const alarm = defineActor({
    on: "/set",
    ordered: false,
    handle: ({ payload }, ctx) => ctx.timer.set("ring", "1 hour", payload),
    onTimer: ({ payload }) => (rung.push(payload), gate.promise),
  })
  const { eva, advance } = await startAt(0, { actors: { alarm } })
  await eva.publish({ topic: "/set", payload: 1 })
  await advance(HOUR)
  await eva.publish({ topic: "/set", payload: 2 })
  await advance(0)
  gate.resolve()
  await advance(HOUR)
  expect(rung).toEqual([1, 2])
})

test.each(["one", "all"] as const)(
  "after a start with the clock ahead, a schedule with catchUp %s goes on from the right time",
  async (catchUp) => {
    const options = {
      data: folder(),
      schedules: { tick: defineSchedule({ cron: "@hourly", topic: "/tick", catchUp }) },
    }
    for (const time of [HOUR / 2, 3.5 * HOUR]) await (await startAt(time, options)).eva.close()
    const { eva, advance } = await startAt(HOUR / 2, options)
    const before = (await logged(eva, "/tick")).length
    for (const _ of range(4)) await advance(HOUR)
    expect((await logged(eva, "/tick")).slice(before).map(({ time }) => time / HOUR)).toEqual([1, 2, 3, 4])
  },
)

test("after a start with the clock behind, a schedule repeats no run and catches up with none from before", async () => {
  const tick = defineSchedule({ cron: "@hourly", topic: "/tick", catchUp: "all" })
  const options = { data: folder(), schedules: { tick } }
  for (const [time, hours] of [
    [100.5, 2],
    [0.5, 0],
    [100.5, 2],
    [103.5, 0],
  ] as const) {
    const { eva, advance } = await startAt(time * HOUR, options)
    for (const _ of range(hours)) await advance(HOUR)
    await eva.close()
  }
  const { eva } = await startAt(103.5 * HOUR, options)
  const instants = (await logged(eva, "/tick")).map(({ id }) => Number(id.split(":")[1]) / HOUR)
  expect(instants.filter((hour) => hour > 100)).toEqual([101, 102, 103])
})

test("a retry that was put off while the clock was ahead waits no longer than its delay", async () => {
  const flaky = defineActor({
    on: "/go",
    handle: (_, ctx) => (ctx.attempt === 1 ? Promise.reject(new Error("down")) : ctx.emit("/done")),
  })
  const options = { data: folder(), actors: { flaky } }
  const ahead = await startAt(1000 * HOUR, options)
  await ahead.eva.publish({ topic: "/go" })
  await ahead.advance(0)
  await ahead.eva.close()
  const { eva, advance } = await startAt(0, options)
  await advance(2000)
  expect(await logged(eva, "/done")).toHaveLength(1)
})
