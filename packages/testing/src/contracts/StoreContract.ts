import type { EvaError } from "@evabus/core"
import { Database, table } from "@evabus/eventbus"
import { defineActor, type Runtime } from "@evabus/runtime"
import { layerQuiet, setUp, startRuntime } from "@evabus/runtime/ports"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Layer from "effect/Layer"
import type { Store } from "../world/SimulatedProcess.ts"
import { checkLog } from "../checks/LogChecks.ts"
import { scratchFolder } from "../world/Subject.ts"

import assert from "node:assert/strict"

/** One thing that an adapter must do. Give each to your runner: `test(name, () => run(subject))`. */
export interface ContractCheck<Subject> {
  readonly name: string
  run(this: void, subject: Subject): Promise<void>
}

/**
 * A layer that gives `Database`, from `evabus/eventbus`, on a store that is empty at first. Each build of it must reach
 * the same data; no two builds overlap.
 */
export type StoreLayer = Layer.Layer<Database, EvaError>

const using = (layer: StoreLayer, work: (store: Store) => Effect.Effect<unknown, unknown>): Promise<void> =>
  Effect.runPromise(Effect.asVoid(Effect.provide(Database.use(work), layer)))

// The statements keep to the SQL that the runtime's own packages send.
const CREATE = "CREATE TABLE things (name TEXT PRIMARY KEY, amount INTEGER)"
const things = table<[name: string], [amount: number | null]>("things", ["name"], ["amount"])

const expectRows = (store: Store, sql: string, expected: ReadonlyArray<unknown>): Effect.Effect<void, EvaError> =>
  Effect.map(store.rows(sql), (rows) =>
    assert.deepEqual(
      rows.map((row) => [...row]),
      expected,
    ),
  )

const onTable = (name: string, body: (store: Store) => Effect.fn.Return<void, unknown>): ContractCheck<StoreLayer> => ({
  name,
  run: (layer) =>
    using(layer, (store) =>
      Effect.andThen(
        store.transaction(store.rows(CREATE)),
        Effect.gen(() => body(store)),
      ),
    ),
})

const counter = defineActor({
  on: "/add",
  state: { total: 0 },
  async handle({ payload }, ctx) {
    ctx.state.total += await ctx.step("read", () => Number(payload))
    ctx.emit("/added", ctx.state.total, { delay: 1 })
  },
})

const withRuntime = async <A>(layer: StoreLayer, work: (eva: Runtime) => Promise<A>): Promise<A> => {
  const setup = await setUp({ actors: { counter }, data: scratchFolder() })
  const { runtime } = await startRuntime(setup, Layer.merge(layer, layerQuiet("none")))
  return work(runtime).finally(() => runtime.close())
}

/** What the runtime relies on in a `Database`. Each check needs a store of its own. */
export const storeContract: ReadonlyArray<ContractCheck<StoreLayer>> = [
  onTable("text, whole numbers and null come back as they went in", function* (store) {
    const names = ["", "'; --", "? $1", "a\u0000b", "line\u2028😀", "\\x00", "007"]
    for (const row of names.map((name, index) => [name, [null, 0, -1, Number.MAX_SAFE_INTEGER][index % 4] ?? null])) {
      yield* store.transaction(store.rows("INSERT INTO things VALUES (?, ?)", row))
      const [found] = yield* store.rows("SELECT name, amount FROM things WHERE name = ?", [row[0]!])
      assert.deepEqual([...(found ?? [])], row)
    }
    yield* expectRows(store, "SELECT count(*) FROM things", [[names.length]])
  }),

  onTable("text is ordered by its bytes, which ranges of topics depend on", function* (store) {
    const names = ["/B", "/a", "/a/b", "/a0", "/aa", "/é"]
    yield* store.transaction(
      things.apply(
        store,
        names.toReversed().map((name) => things.put([name], [0])),
      ),
    )
    yield* expectRows(
      store,
      "SELECT name FROM things ORDER BY name",
      names.map((name) => [name]),
    )
  }),

  onTable("many rows are put, replaced and removed at once", function* (store) {
    const names = Array.from({ length: 700 }, (_, index) => `n${index}`)
    yield* store.transaction(
      things.apply(
        store,
        names.map((name) => things.put([name], [1])),
      ),
    )
    yield* store.transaction(
      things.apply(
        store,
        names.map((name, index) => (index < 300 ? things.remove([name]) : things.put([name], [2]))),
      ),
    )
    yield* expectRows(store, "SELECT count(*), min(amount) FROM things", [[400, 2]])
  }),

  onTable("a transaction that fails leaves nothing, and its error is retryable", function* (store) {
    const insert = store.rows("INSERT INTO things VALUES ('a', 1)")
    const error = yield* Effect.flip(store.transaction(Effect.andThen(insert, insert)))
    assert.deepEqual([error._tag, error.retryable], ["EvaError", true])
    yield* expectRows(store, "SELECT name FROM things", [])
    yield* store.transaction(insert)
    yield* expectRows(store, "SELECT name FROM things", [["a"]])
  }),

  onTable(
    "no other fiber sees a transaction that is under way, and an interrupted one leaves nothing",
    function* (store) {
      const written = yield* Deferred.make<void>()
      const insert = Effect.andThen(
        store.rows("INSERT INTO things VALUES ('a', 1)"),
        Deferred.succeed(written, undefined),
      )
      const writer = yield* Effect.forkChild(store.transaction(Effect.andThen(insert, Effect.never)))
      yield* Deferred.await(written)
      const reader = yield* Effect.forkChild(expectRows(store, "SELECT name FROM things", []))
      // A store with one connection makes the reader wait, and one with several answers it meanwhile.
      yield* Effect.sleep(50)
      yield* Fiber.interrupt(writer)
      yield* Fiber.join(reader)
    },
  ),

  {
    name: "events, IDs, state and timers outlive a restart",
    async run(layer) {
      const event = { topic: "/add", key: "k", payload: 2, id: "one" } as const
      const receipt = await withRuntime(layer, (first) => first.publish(event))
      await withRuntime(layer, async (second) => {
        assert.deepEqual(await second.publish(event), { ...receipt, duplicate: true })
        await second.publish({ ...event, id: "two" })
        for await (const { payload } of second.events({ pattern: "/added", after: 0 })) if (payload === 4) break
        assert.deepEqual(await second.state("counter", "k"), { total: 4 })
        assert.deepEqual(checkLog(await Array.fromAsync(second.events({ follow: false })), { receipts: [receipt] }), [])
      })
    },
  },

  {
    name: "an owner with a stale epoch stores nothing",
    run: (layer) =>
      using(layer, (store) =>
        Effect.promise(() =>
          withRuntime(Layer.succeed(Database, store), (stale) =>
            withRuntime(Layer.succeed(Database, store), async (owner) => {
              await assert.rejects(stale.publish({ topic: "/stale" }), "The stale owner's event was accepted.")
              assert.equal((await owner.publish({ topic: "/fresh" })).seq, 1)
            }),
          ),
        ),
      ),
  },
]
