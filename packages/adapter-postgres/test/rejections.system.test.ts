import { defineActor } from "@evabus/runtime"
import { afterAll, beforeAll, expect, test } from "vitest"
import { idle, payloads, start } from "../../runtime/test/helpers.ts"
import { OUTSIZED } from "../../runtime/test/outsized.ts"
import { type Postgres, startPostgres } from "./Server.ts"

let server: Postgres
beforeAll(async () => void (server = await startPostgres()), 120_000)
afterAll(() => server[Symbol.asyncDispose](), 120_000)

test("an outcome that breaks a constraint stops the runtime, and its event is handled after the next start", async () => {
  const database = await server.database()
  const reminder = defineActor({
    on: "/in",
    handle({ payload }, ctx) {
      ctx.timer.set("later", "1h")
      ctx.emit("/out", payload)
    },
  })
  const first = await start({ database, actors: { reminder } })
  await server.query(database, "ALTER TABLE eva.timers ADD CONSTRAINT no_timers CHECK (false)")
  await first.publish({ topic: "/in", payload: 1 })
  await expect(first.closed).rejects.toThrow(/no_timers.*Nothing in the commit was stored/u)

  await server.query(database, "ALTER TABLE eva.timers DROP CONSTRAINT no_timers")
  const second = await start({ database, actors: { reminder } })
  await idle(second)
  expect(await payloads(second, "/out")).toEqual([1])
})

for (const [promise, check] of Object.entries(OUTSIZED))
  test(promise, async () => check({ database: await server.database() }))
