import { STORE_FILE } from "@evabus/adapter-sqlite"
import { readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { gunzipSync } from "node:zlib"
import { expect, test } from "vitest"
import { z } from "zod"
import { always, defineAgent, defineTool } from "../../src/index.ts"
import { dead, folder, payloads, start, until } from "../helpers.ts"
import { watched } from "./kit.ts"

/**
 * Opens a store that release 0.1.0 wrote for this agent. It has a dead letter whose turn had finished `list`, and calls of
 * `wipe` parked under the keys "same", with `{ folder, recursive: false }`, and "changed", with `{ folder, dryRun: true }`.
 */
const upgraded = async () => {
  const data = folder()
  writeFileSync(join(data, STORE_FILE), gunzipSync(readFileSync(new URL("format-2-turns.db.gz", import.meta.url))))
  const runs: Array<unknown> = []
  const list = defineTool({
    description: "Acts",
    inputSchema: z.object({ folder: z.string(), recursive: z.boolean().default(true) }),
    execute: (input) => runs.push(input),
  })
  const model = watched(() => "Done.")
  const tools = { list, wipe: defineTool({ ...list, approval: always() }) }
  const eva = await start({ data, agents: { a: defineAgent({ on: "/in", reply: "/out", model, tools }) } })
  const sessionAt = async (key: string) => eva.sessions.open((await eva.sessions.list({ key })).items[0]!.sessionId)
  return { eva, runs, model, sessionAt }
}

test("a dead letter that 0.1.0 stored goes on after its finished tool", async () => {
  const { eva, runs, model } = await upgraded()
  await eva.retryDeadLetter((await dead(eva))[0]!.id)
  await until(async () => (await payloads(eva, "/out")).length === 2)
  expect([runs, model.requests[0]!.messages.map(({ role }) => role)]).toEqual([[], ["user", "assistant", "tool"]])
})

test("an approval that 0.1.0 parked runs with no second request, if it showed what the tool gets", async () => {
  const { runs, sessionAt } = await upgraded()
  const { stopReason } = await (await sessionAt("same")).answer({ requestId: "req_1", decision: "allow" })
  expect([stopReason, runs]).toEqual(["final", [{ folder: "/same", recursive: false }]])
})

test("an approval that 0.1.0 parked asks again, if it showed something else", async () => {
  const { runs, sessionAt } = await upgraded()
  const session = await sessionAt("changed")
  const { requests } = await session.answer({ requestId: "req_1", decision: "allow" })
  expect([runs, requests.map(({ input }) => input)]).toEqual([[], [{ folder: "/changed", recursive: true }]])
  expect((await session.answer({ requestId: "req_2", decision: "allow" })).stopReason).toBe("final")
  expect(runs).toEqual([requests[0]!.input])
})
