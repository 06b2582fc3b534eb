import { STORE_FORMAT } from "@evabus/eventbus"
import { expect, test } from "vitest"
import { dead, folder, idle, payloads, query, range, startAt } from "../helpers.ts"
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

test("a table changes only with a new format", async () => {
  const schemaOf = async (data: string): Promise<unknown> => {
    await (await startAt(WRITTEN, { ...project(true), data })).eva.close()
    return query(data, "SELECT name, sql FROM sqlite_schema ORDER BY name")
  }
  expect(await schemaOf(unpack(STORE_FORMAT))).toEqual(await schemaOf(folder()))
})
