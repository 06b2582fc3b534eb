import { layerSqlite } from "@evabus/adapter-sqlite"
import { STORE_FORMAT } from "@evabus/eventbus"
import { expect, test } from "vitest"
import * as evabus from "../../src/index.ts"
import { dead, folder, idle, payloads, query, range, startAt, until } from "../helpers.ts"
import { digestAfterUpgrade, OLD_LOGS } from "./digests.ts"
import { inFlight } from "./in-flight.ts"
import { project, WRITTEN } from "./project.ts"
import { unpack } from "./unpack.ts"

const DAY = 86_400_000

test.each(range(STORE_FORMAT).map((index) => index + 1))(
  "a store of format %i opens, and all its work goes on",
  async (format) => {
    const { eva, advance } = await startAt(WRITTEN, { ...project(true), data: unpack(format) })
    expect(await eva.publish({ topic: "/orders", key: "ada", payload: 100, id: "order-100" })).toMatchObject({
      duplicate: true,
    })
    await advance(DAY)
    expect(await eva.state("billing", "ada")).toEqual({ total: 120, reminded: true })

    await eva.admin.resume("ledger")
    await eva.retryDeadLetter((await dead(eva))[0]!.id)
    const { sessionId, requestId } = (await eva.approvals.list()).items[0]!
    await eva.approvals.answer({ sessionId, requestId, decision: "allow" })
    await idle(eva)
    // Had its step run again, the retry would have added -1.
    expect(await eva.state("billing", "ada")).toMatchObject({ total: 133 })
    expect(await eva.state("ledger", "ada")).toEqual([100, 13, 20])
    expect(await payloads(eva, "/answered")).toMatchObject([{ output: "Heard 1." }, { output: "Refunded." }])
    expect(await eva.invoke({ target: { agent: "support" }, key: "idle", input: "Again" })).toMatchObject({
      output: "Heard 3.",
    })
    const [finished] = (await eva.sessions.list({ status: "completed" })).items
    expect(await eva.sessions.open(finished!.sessionId).state()).toMatchObject({ turns: 1 })
  },
)

test.each(OLD_LOGS)(
  "the events of $name read back byte for byte, and are stored with no control character",
  async ({ open, digest }) => {
    const data = open()
    expect(await digestAfterUpgrade(layerSqlite(data))).toBe(digest)
    expect(
      query(data, "SELECT seq FROM event_rows WHERE payload GLOB '*[^ -\u{10FFFF}]*' OR topic LIKE '/eva/session/%'"),
    ).toEqual([])
  },
)

test("work that was in flight under format 2 finishes, with nothing sent or run twice", async () => {
  const [data, effects] = [unpack("2-in-flight"), new Array<string>()]
  const { eva, advance } = await startAt(WRITTEN, { ...inFlight(evabus, true, effects), data })
  await eva.admin.resume("slow")
  await eva.retryDeadLetter((await dead(eva))[0]!.id)
  const { sessionId, requestId } = (await eva.approvals.list()).items[0]!
  await eva.approvals.answer({ sessionId, requestId, decision: "allow" })
  await advance(120_000)
  await idle(eva)

  expect(effects.toSorted()).toEqual(["credit", "slow box", "slow hat", "slow shoes"])
  const topics = ["/ordered", "/refunded", "/noticed", "/recovered", "/packed", "/answered"]
  expect(await Promise.all(topics.map((topic) => payloads(eva, topic)))).toMatchObject([
    [["reserve", "label done", "shoes done", "hat done"]],
    [null],
    [{ output: "notice done" }],
    [2],
    [{ output: "box done" }],
    [{ output: "Credited." }],
  ])
  expect([(await eva.deadLetters()).items, (await eva.status()).timers]).toEqual([[], 0])
  await eva.close()
  expect(query(data, "SELECT * FROM journal_entries")).toEqual([])
})

test("a step inside a step finds the result that format 2 stored under its plain name", async () => {
  const billing = evabus.defineActor({
    on: "/orders",
    handle: async (_, ctx) => ctx.emit("/charged", await ctx.step("outer", () => ctx.step("charge", () => "again"))),
  })
  const { actors, agents } = project(true)
  const { eva } = await startAt(WRITTEN, { agents, actors: { ...actors, billing }, data: unpack(2) })
  await eva.retryDeadLetter((await dead(eva))[0]!.id)
  await until(async () => (await payloads(eva, "/charged")).length > 0)
  expect(await payloads(eva, "/charged")).toEqual([13])
})

test("a table changes only with a new format", async () => {
  const schemaOf = async (data: string): Promise<unknown> => {
    await (await startAt(WRITTEN, { ...project(true), data })).eva.close()
    return query(data, "SELECT name, sql FROM sqlite_schema ORDER BY name")
  }
  expect(await schemaOf(unpack(STORE_FORMAT))).toEqual(await schemaOf(folder()))
})
