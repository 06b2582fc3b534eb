import { it } from "@effect/vitest"
import { layerSqliteInMemory } from "@evabus/adapter-sqlite"
import { EventLog, KeyValue, type Log } from "@evabus/eventbus"
import { Scheduler } from "@evabus/scheduler"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { expect } from "vitest"
import { draft } from "../../eventbus/test/Harness.ts"
import { planOf, subscriber } from "./Harness.ts"

it.live("the scheduler runs on a log that a user has wrapped", () => {
  const calls = new Set<string>()
  const wrap = (log: Log): Log => {
    const record: Log["writer"]["record"] = (change, done) => (calls.add("record"), log.writer.record(change, done))
    return {
      ...log,
      writer: Object.setPrototypeOf({ record }, log.writer),
      reader: { ...log.reader, page: (after, filter) => (calls.add("page"), log.reader.page(after, filter)) },
      followers: { ...log.followers },
    }
  }
  const wrapped = Layer.merge(
    Layer.effect(EventLog, EventLog.useSync(wrap)),
    Layer.effect(
      KeyValue,
      KeyValue.useSync((keyValue) => ({ ...keyValue })),
    ),
  )
  return Effect.gen(function* () {
    const log = yield* EventLog
    yield* log.append([draft("/in", 7)])
    const handled = yield* Deferred.make<string>()
    const worker = subscriber({
      run: (delivery) =>
        delivery.end({
          _tag: "Complete",
          done: () => Deferred.doneUnsafe(handled, Effect.succeed(delivery.entry.json)),
        }),
    })
    yield* Scheduler.use(({ start }) => start(planOf([worker])))
    expect([yield* Deferred.await(handled), log.writer.head, calls]).toEqual(["7", 1, new Set(["page", "record"])])
    expect(yield* KeyValue.use(({ read }) => read("chosen_ids", ["none"], "synced"))).toEqual([null])
  }).pipe(
    Effect.scoped,
    Effect.provide(
      Scheduler.layer.pipe(Layer.provide(wrapped), Layer.provide(EventLog.layer), Layer.provide(layerSqliteInMemory)),
    ),
  )
})
