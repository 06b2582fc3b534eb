import { createClient } from "@evabus/client"
import type { NewSchedule } from "@evabus/core"
import { type AgentOptions, defineAgent, type Runtime } from "@evabus/runtime"
import { createTestRuntime } from "@evabus/testing"
import { expect, onTestFinished, test } from "vitest"
import { echo, serve, token } from "./harness.ts"

const withReminders = (reminders: AgentOptions["reminders"]) => ({
  agents: { support: defineAgent({ model: echo, reminders }), plain: defineAgent({ model: echo }) },
})

/** A schedule of `principal` in a session of theirs, but for its time. */
const teaFor = async (eva: Pick<Runtime, "as">, principal: NewSchedule["principal"]) => {
  const { id: sessionId } = await eva.as(principal).sessions.create({ agent: "support" })
  return { agent: "support", sessionId, principal, message: "tea" }
}

test("a cron schedule repeats by the user's clock, across daylight saving, a crash and a restart, until it is removed", async () => {
  await using eva = await createTestRuntime({ ...withReminders(true), now: "2030-03-20T00:00:00Z" })
  const tea = await teaFor(eva, { id: "ann", attributes: { timeZone: "Europe/Paris" } })
  const made = await eva.schedules.add({ ...tea, cron: "0 9 * * 1" })
  await eva.advance("7 days")
  await eva.crash()
  await eva.restart()
  await eva.advance("7 days")
  await eva.restart()
  await eva.advance("7 days")
  expect(await eva.schedules.added()).toEqual([{ ...made, next: Date.parse("2030-04-15T07:00Z") }])
  await eva.schedules.remove(made)
  await eva.advance("14 days")
  const sent = await eva.published("/eva/session/support/user.message")
  expect(sent.map(({ time }) => new Date(time).toISOString().slice(0, 16))).toEqual([
    "2030-03-25T08:00",
    "2030-04-01T07:00",
    "2030-04-08T07:00",
  ])
  expect(await eva.published("/eva/session/support/turn.completed")).toHaveLength(3)
  expect([await eva.schedules.added(), await eva.dead()]).toEqual([[], []])
})

test("a time without an offset is in the zone that is given, or else in the agent's", async () => {
  await using eva = await createTestRuntime(withReminders({ timeZone: "Asia/Shanghai" }))
  const tea = await teaFor(eva, { id: "ann" })
  const nextOf = async (when: object) => new Date((await eva.schedules.add({ ...tea, ...when })).next).toISOString()
  expect(await nextOf({ at: "2030-02-01T09:00" })).toBe("2030-02-01T01:00:00.000Z")
  expect(await nextOf({ at: "2030-02-01T09:00", timeZone: "America/New_York" })).toBe("2030-02-01T14:00:00.000Z")
  expect(await nextOf({ at: "2030-02-01T09:00:00+02:00" })).toBe("2030-02-01T07:00:00.000Z")
})

test("a schedule that cannot be kept is refused with the reason, and stores nothing", async () => {
  await using eva = await createTestRuntime(withReminders(true))
  const tea = await teaFor(eva, { id: "ann" })
  for (const [given, reason] of [
    [{}, "exactly one"],
    [{ cron: "0 9 * * 1" }, "time zone is not known"],
    [{ at: "2030-02-01T09:00" }, "time zone is not known"],
    [{ cron: "0 9 * * 1", timeZone: "Paris" }, "IANA name"],
    [{ cron: "0,58 9,10 * * 1", timeZone: "UTC" }, "5 minutes apart"],
    [{ cron: "0 0 30 2 *", timeZone: "UTC" }, "cron"],
    [{ at: "2029-01-01T09:00Z" }, "after now"],
    [{ at: "tomorrow 9", timeZone: "UTC" }, "such as 2030"],
    [{ inMinutes: 1e30 }, "after now"],
    [{ inMinutes: 5, timezone: "UTC" }, "timezone"],
    [{ inMinutes: 5, agent: "plain" }, "option reminders"],
  ] as const)
    await expect(eva.schedules.add({ ...tea, ...given }), reason).rejects.toThrow(reason)
  expect([await eva.schedules.added(), await eva.dead()]).toEqual([[], []])
})

test("over HTTP the bound is each user's own in each tenant, and no user's token reaches another's schedules", async () => {
  const { eva, url } = await serve(withReminders({ perUser: 1 }))
  const user = { id: "ann", tenant: "acme" }
  const [client, asUser] = [token, (await eva.tokens.create({ principal: user })).token].map((each) =>
    createClient({ url, token: each }),
  )
  for (const each of [client, asUser]) onTestFinished(() => each!.close())
  const { add, added, remove } = client!.schedules
  const [ours, theirs] = [await teaFor(eva, user), await teaFor(eva, { id: "ann", tenant: "globex" })]
  const made = [await add({ ...ours, inMinutes: 60 }), await add({ ...theirs, inMinutes: 90 })] as const
  await expect(add({ ...ours, inMinutes: 5 })).rejects.toThrow("may have 1 schedules")
  await expect(add({ ...ours, principal: { id: "bob", tenant: "globex" }, inMinutes: 5 })).rejects.toThrow("session")
  await expect(remove({ ...made[0], tenant: "globex" })).rejects.toThrow("has no schedule")
  const forged = { target: { agent: "support.reminders" }, key: "bob", input: { list: true } }
  await expect(asUser!.invoke(forged)).rejects.toMatchObject({ kind: "permission_denied" })
  expect([await added(), await added({ tenant: "acme" }), await added({ user: "bob" })]).toEqual([made, [made[0]], []])
  await eva.tenants.delete("acme")
  expect(await added()).toEqual([made[1]])
})
