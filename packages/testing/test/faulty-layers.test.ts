import { layerSqliteInMemory } from "@evabus/adapter-sqlite"
import type { Event, EvaError } from "@evabus/core"
import { Database, type Value } from "@evabus/eventbus"
import {
  checkLog,
  createTestRuntime,
  diagnoseHistory,
  type Rule,
  simulate,
  type Store,
  storeContract,
  type TestRuntime,
} from "@evabus/testing"
import { defineWorkflow } from "evabus"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { expect, test } from "vitest"
import { agents, simulation } from "../soak/Workload.ts"

// The kit must be able to fail. Each store here has one bug, and no scenario's check is there to help find it.

type Rows = Effect.Effect<ReadonlyArray<ReadonlyArray<Value>>, EvaError>

const altering =
  (statement: RegExp, alter: (store: Store, sql: string, parameters: ReadonlyArray<Value>) => Rows) =>
  (store: Store): Store => ({
    ...store,
    // The rows have the columns that the statement names.
    rows: (sql, parameters = []) =>
      statement.test(sql) ? (alter(store, sql, parameters) as never) : store.rows(sql, parameters),
  })

const ignoring = (statement: RegExp): ((store: Store) => Store) => altering(statement, () => Effect.succeed([]))

/** Says that a transaction is done, and commits it only as the next begins. A restart loses it. */
const writeBehind = (store: Store): Store => {
  let ending = "ROLLBACK"
  return {
    ...store,
    transaction: Effect.fnUntraced(function* (work) {
      yield* Effect.ignore(store.rows(ending))
      yield* store.rows("BEGIN")
      ending = "COMMIT"
      return yield* Effect.onError(work, () => Effect.ignore(store.rows("ROLLBACK")))
    }),
  }
}

const rewriting = (from: string | RegExp, to: string): ((store: Store) => Store) =>
  altering(/^INSERT INTO event_rows/u, (store, sql, values) =>
    store.rows(
      sql,
      values.map((value) => (typeof value === "string" ? value.replace(from, to) : value)),
    ),
  )

test("a receipt before its commit breaks: acknowledged means synced", async () => {
  const faulty = simulate({
    wrapStore: writeBehind,
    scenario: (eva) => eva.publish({ topic: "/a" }).then(() => eva.crash()),
  })
  await expect(faulty).rejects.toThrow("Broken: acknowledged means synced.")
})

test.each<[string, Rule, (store: Store) => Store]>([
  ["a dropped timer", "nothing disappears", ignoring(/^INSERT INTO timers/u)],
  ["a mailbox that is lost in a crash", "nothing disappears", ignoring(/^SELECT key, 1, max/u)],
  ["an acknowledgement that is not stored", "an outcome is recorded once", ignoring(/^DELETE FROM pending/u)],
  [
    "a step's record that is not stored",
    "a step or tool never runs twice by accident",
    ignoring(/^INSERT INTO journal_entries/u),
  ],
  [
    "a mailbox that is read backwards",
    "order within a key",
    altering(/^SELECT seq, retry\b/u, (store, sql, values) =>
      store.rows(sql.replace("ORDER BY seq", "ORDER BY seq DESC"), values),
    ),
  ],
  [
    "a permission that is stored wrong",
    "a tool runs only behind a recorded permission",
    rewriting('"decision":"allow"', '"decision":"deny"'),
  ],
  ["a tool's result that is lost", "session streams are well formed", rewriting(/\/action\.result$/u, "/lost")],
])("%s breaks: %s", async (_, rule, wrapStore) => {
  const scenario: typeof simulation.scenario = async (eva) => {
    for (const payload of [1, 2]) await eva.publish({ topic: "/work", key: "a", payload })
    await eva.publish({ topic: "/ask", payload: "Note this." })
  }
  const faulty = simulate({
    ...simulation,
    scenario,
    check: undefined,
    wrapStore,
    faults: ["crash"],
    runs: 200,
    patience: 50,
  })
  await expect(faulty).rejects.toThrow(`Broken: ${rule}.`)
})

test.each<[string, string, (store: Store) => Store]>([
  ["a waiting run that is not stored", "flow never finished #1", ignoring(/^INSERT INTO suspended/u)],
  ["a sleep whose timer is dropped", 'never woken from its sleep "nap"', ignoring(/^INSERT INTO timers/u)],
  [
    "an emit that is not on record",
    "An emit of workflow:flow is stored as #2 and",
    altering(/^SELECT .* FROM journal_entries/su, (store, sql, values) =>
      Effect.map(store.rows(sql, values), (rows) => rows.filter((row) => !row.join().includes('"Emit"'))),
    ),
  ],
])("%s is found in a workflow", async (_, message, wrapStore) => {
  const flow = defineWorkflow({
    on: "/go",
    run: (_event, ctx) => (ctx.emit("/began"), ctx.sleep("nap", "1 hour")),
  })
  const scenario = async (eva: TestRuntime): Promise<void> => {
    await eva.publish({ topic: "/go" })
    await eva.advance("2 hours")
  }
  await expect(simulate({ workflows: { flow }, scenario, wrapStore, faults: [], runs: 1 })).rejects.toThrow(message)
})

test("a store that accepts a stale epoch fails its contract", async () => {
  const unfenced = altering(/ WHERE (?:epoch|commits) = \?/u, (store, sql, values) =>
    store.rows(sql.replace(/ WHERE \w+ = \?/u, ""), values.slice(0, -1)),
  )
  const layer = Layer.provide(
    Layer.effect(Database, Effect.map(Effect.service(Database), unfenced)),
    layerSqliteInMemory,
  )
  await expect(storeContract.find(({ name }) => name.includes("stale epoch"))!.run(layer)).rejects.toThrow(
    "was accepted",
  )
})

test("a log with a gap, a twin or a turn that never ends is refused", async () => {
  await using eva = await createTestRuntime({ agents, services: simulation.services })
  await eva.publish({ topic: "/ask", id: "one" })
  await eva.settle()
  const log = await eva.published()
  const rules = (events: Array<Event>): Array<Rule> => checkLog(events, { finished: true }).map(({ rule }) => rule)
  expect(rules(log)).toEqual([])
  expect(rules(log.slice(1))).toContain("the log is well formed")
  expect(rules([...log, { ...log[0]!, seq: log.length + 1 }])).toEqual(["an outcome is recorded once"])
  expect(rules(log.slice(0, 6))).toEqual(["nothing disappears"])
})

test("a history whose calls and results do not pair up is refused", () => {
  const user = { role: "user", content: [{ type: "text", text: "Hi" }] } as const
  const call = { role: "assistant", content: [{ type: "tool-call", id: "1", name: "a", arguments: "" }] } as const
  const result = { role: "tool", results: [{ id: "1", name: "a", text: "", isError: false }] } as const
  expect(diagnoseHistory([user, call, result])).toBeUndefined()
  for (const history of [
    [user, call],
    [user, call, user],
    [user, result],
    [call, result],
    [user, call, result, call, result],
  ])
    expect(diagnoseHistory(history)).toBeDefined()
})
