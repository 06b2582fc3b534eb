import { simulate, type Store, type TestRuntime } from "@evabus/testing"
import { defineActor, defineAgent, defineWorkflow, scriptedModel } from "evabus"
import { expect, test } from "vitest"

const TENANTS = ["acme", "globex"]

// Both tenants use the same keys and IDs, and each payload names its sender.
const program = {
  actors: {
    ledger: defineActor({
      on: "/order",
      state: new Array<unknown>(),
      handle({ payload }, ctx) {
        ctx.state.push(payload)
        ctx.timer.set("remind", "1 minute", payload)
      },
      onTimer: (_, ctx) => ctx.emit("/reminded", ctx.state),
    }),
  },
  workflows: {
    fulfil: defineWorkflow({
      on: "/order",
      overlap: "skip",
      async run({ payload }, ctx) {
        const paid = await ctx.waitFor("paid", "/paid", { key: null })
        const input = JSON.stringify(payload)
        ctx.emit("/shipped", [paid.payload, await ctx.invoke({ target: { agent: "clerk" }, key: "k", input })])
      },
    }),
  },
  agents: {
    clerk: defineAgent({
      model: scriptedModel(({ messages }) => TENANTS.filter((each) => JSON.stringify(messages).includes(each)).join()),
    }),
  },
  horizon: "1 day",
  async scenario(eva: TestRuntime): Promise<void> {
    for (const tenant of TENANTS) await eva.publish({ topic: "/order", key: "k", id: "order", tenant, payload: tenant })
    for (const tenant of TENANTS.toReversed())
      await eva.publish({ topic: "/paid", id: "paid", tenant, payload: tenant })
  },
} as const

test("two tenants with the same keys and IDs stay apart in an actor, a workflow and an agent, whatever strikes", async () => {
  const { faults } = await simulate({
    ...program,
    runs: 20,
    async check(eva) {
      const log = await eva.published()
      for (const tenant of TENANTS) {
        const own = (topic: string) => log.filter((each) => each.tenant === tenant && each.topic === topic)
        expect(own("/reminded")).toMatchObject([{ payload: [tenant] }])
        expect(own("/shipped")).toMatchObject([{ payload: [tenant, tenant] }])
      }
    },
  })
  expect(Object.keys(faults).length).toBeGreaterThan(1)
})

/** A store with one bug: it writes `to` for `from` in the statements that match. */
const confusing =
  (statement: RegExp, from: string | RegExp, to: string) =>
  (store: Store): Store => ({
    ...store,
    rows: (sql, values = []) =>
      store.rows(
        sql,
        statement.test(sql)
          ? values.map((value) => (typeof value === "string" ? value.replace(from, to) : value))
          : values,
      ),
  })

// No scenario's check is there to help find these.
test.each([
  ["a timer that fires in another tenant", confusing(/^INSERT INTO timers/u, '"tenant":"acme"', '"tenant":"globex"')],
  [
    "a session that is recorded for another tenant",
    confusing(/^INSERT INTO event_rows/u, /(?<="owner":.*"tenant":)"acme"/u, '"globex"'),
  ],
])("%s breaks: tenants are apart", async (_, wrapStore) => {
  const scenario = async (eva: TestRuntime): Promise<void> => {
    await program.scenario(eva)
    await eva.settle()
    // Only after a restart is the log read from the store.
    await eva.restart()
  }
  const leaking = simulate({ ...program, scenario, wrapStore, faults: [], runs: 1 })
  await expect(leaking).rejects.toThrow("Broken: tenants are apart.")
})

test("an event that waits in another tenant's mailbox breaks: tenants are apart", async () => {
  const leaking = simulate({
    actors: program.actors,
    wrapStore: confusing(/^INSERT INTO pending/u, "acme\u001F", "globex\u001F"),
    faults: [],
    runs: 1,
    async scenario(eva) {
      await eva.admin.pause("ledger")
      await eva.publish({ topic: "/order", key: "k", tenant: "acme" })
      await eva.restart()
      await eva.admin.resume("ledger")
    },
  })
  await expect(leaking).rejects.toThrow('the instance of ledger that took it has the tenant "globex"')
})
