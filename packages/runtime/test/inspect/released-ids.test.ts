import { expect, test } from "vitest"
import { defineActor, defineSchedule, defineWorkflow } from "../../src/index.ts"
import { dead, fatal, folder, logged, start, startAt, startOnStore } from "../helpers.ts"

const HOUR = 3_600_000

test("a trace of an unknown ID does not scan the log, even if it looks like one of the runtime's", async () => {
  const statements: Array<string> = []
  const { eva } = await startOnStore({}, (store) => ({
    ...store,
    rows: (sql, parameters) => (statements.push(sql), store.rows(sql, parameters)),
  }))
  await eva.publish({ topic: "/in" })
  statements.length = 0
  for (const id of ["re_1", "rl_1", "rw_1", "rn_1", "rn_:", "rc_0000000001abcdef", "order:1700000000000"])
    await expect(eva.trace(id)).rejects.toMatchObject({ kind: "not_found" })
  expect(statements.filter((sql) => sql.includes("seq > ?"))).toEqual([])
})

test("a failed response and a failed run's end are found by their IDs while the retry waits", async () => {
  const fail = () => Promise.reject(fatal())
  const eva = await start({
    actors: { actor: defineActor({ handle: fail }) },
    workflows: { flow: defineWorkflow({ on: "/in", run: fail }) },
  })
  await eva.invoke({ target: { agent: "actor" }, tenant: "acme" })
  await eva.publish({ topic: "/in", id: "chosen", tenant: "acme" })
  for (const { id, agent } of await dead(eva, 2)) {
    await eva.admin.pause(agent)
    await eva.retryDeadLetter(id)
  }
  const released = [...(await logged(eva, "/eva/reply")), ...(await logged(eva, "/eva/run/**"))]
  expect(released).toHaveLength(2)
  for (const event of released) {
    expect(await eva.trace(event.id)).toContainEqual(event)
    await expect(eva.trace(event.id, { tenant: "other" })).rejects.toMatchObject({ kind: "not_found" })
  }
})

test("a schedule's run that fired while the clock was ahead is found by its ID", async () => {
  const options = { data: folder(), schedules: { tick: defineSchedule({ cron: "@hourly", topic: "/tick" }) } }
  for (const time of [HOUR / 2, 3.5 * HOUR]) await (await startAt(time, options)).eva.close()
  const { eva } = await startAt(HOUR / 2, options)
  expect(await eva.trace(`tick:${3 * HOUR}`)).toMatchObject([{ topic: "/tick", time: 3.5 * HOUR }])
})
