import { checkSession } from "@evabus/testing"
import * as Effect from "effect/Effect"
import { inflateRawSync } from "node:zlib"
import { expect, test } from "vitest"
import { type AgentOptions, defineAgent, defineState, defineTool, once, type Runtime } from "../../src/index.ts"
import { holders } from "../files.ts"
import { dead, fatal, folder, payloads, query, range, start, startOnStore, until } from "../helpers.ts"
import { dataOf, history, resting, watched } from "./kit.ts"

/** Long enough that a few turns lead to a snapshot, and a few more to a summary. */
const long = (label: string | number): string => `message ${label} ${"x".repeat(20_000)}`
const count = defineState("count", 0)

/** An agent that calls one tool in each turn, always under the same call ID. */
const counting = (options: AgentOptions = {}) => {
  const world = { keys: new Array<string>(), isDown: false }
  const model = watched(({ tools, toolResults }) => {
    if (tools.length === 0) return "A summary."
    if (toolResults.length === 0) return { toolCalls: [{ name: "add", id: "call_0" }] }
    return world.isDown ? Promise.reject(fatal()) : toolResults[0]!.text
  }, 30_000)
  const add = defineTool({
    description: "Adds",
    execute(_, ctx) {
      world.keys.push(ctx.idempotencyKey)
      count.update(ctx, (value) => value + 1)
      return count.get(ctx)
    },
  })
  return { world, model, add, agents: { a: defineAgent({ model, tools: { add }, ...options }) } }
}

test("a session that restarts at every turn sends the model what one that never restarts does", async () => {
  const converse = async (restarts: boolean) => {
    const [{ world, model, agents }, data] = [counting(), folder()]
    let eva = await start({ data, agents })
    const { id } = await eva.sessions.create()
    for (const turn of range(16)) {
      expect((await eva.sessions.open(id).send(long(turn))).text).toBe(String(turn + 1))
      if (restarts) eva = await eva.close().then(() => start({ data, agents }))
    }
    expect(checkSession(id, await history(eva.sessions.open(id)), true)).toEqual([])
    expect((await eva.sessions.open(id).state()).messages[0]).toMatchObject({ content: [{ text: long(0) }] })
    expect(new Set(world.keys).size).toBe(16)
    await eva.close()
    const stored = String(query(data, "SELECT state FROM session_snapshots")[0]!["state"])
    const snapshot = inflateRawSync(Buffer.from(stored, "base64")).toString()
    expect([snapshot.includes("message 0 "), stored.length < snapshot.length / 2]).toEqual([false, true])
    return model.requests.map(({ messages }) => messages)
  }
  expect(await converse(true)).toEqual(await converse(false))
})

test("the first turn after a restart reads no more for twice as many earlier turns", async () => {
  const charactersRead = async (turns: number): Promise<number> => {
    const [{ agents }, data] = [counting(), folder()]
    const before = await start({ data, agents })
    const session = await before.sessions.create()
    for (const turn of range(turns)) await session.send(long(turn))
    await before.close()
    let characters = 0
    const { eva } = await startOnStore({ data, agents }, (store) => ({
      ...store,
      rows: (sql, parameters) =>
        Effect.tap(store.rows(sql, parameters), (rows) =>
          Effect.sync(() => (characters += JSON.stringify(rows).length)),
        ) as never,
    }))
    characters = 0
    await eva.sessions.open(session.id).send("Hello")
    return characters
  }
  expect(await charactersRead(48)).toBeLessThan(1.5 * (await charactersRead(24)))
})

test("messages that were queued as a snapshot was taken are each answered once after a restart", async () => {
  const [data, gate] = [folder(), Promise.withResolvers<void>()]
  const stalling = watched(({ lastText }) =>
    lastText.includes("message 5") ? new Promise(() => {}) : gate.promise.then(() => "Heard."),
  )
  const before = await start({ data, agents: { a: defineAgent({ model: stalling }) }, limits: { drain: 0 } })
  const session = await before.sessions.create()
  for (const turn of range(8)) await session.post(long(turn))
  gate.resolve()
  await until(() => stalling.requests.length === 6)
  await before.close()
  expect(query(data, "SELECT turn FROM session_snapshots")).toHaveLength(1)

  const model = watched(() => "Heard.")
  const eva = await start({ data, agents: { a: defineAgent({ model, limits: { queuedMessages: 3 } }) } })
  await eva.sessions.open(session.id).post(long(8))
  await resting(eva.sessions.open(session.id))
  expect(model.requests.map(({ messages }) => messages.length)).toEqual([11, 13, 15, 17])
})

const restarted = (eva: Runtime, options: Parameters<typeof start>[0]): Promise<Runtime> =>
  eva.close().then(() => start(options))

test("a failed turn that was summarised long ago is retried with its own messages", async () => {
  const { world, model, agents } = counting({
    on: "/in",
    reply: "/out",
    message: ({ payload }: { payload: unknown }) => long(String(payload)),
  })
  const data = folder()
  let eva = await start({ data, agents })
  world.isDown = true
  await eva.publish({ topic: "/in", key: "ada", payload: "failed" })
  const [letter] = await dead(eva)
  world.isDown = false
  for (const input of range(12)) await eva.invoke({ target: { topic: "/in" }, key: "ada", input })
  expect(JSON.stringify(model.requests.at(-1))).not.toContain("message failed")
  eva = await restarted(eva, { data, agents })
  await eva.retryDeadLetter(letter!.id)
  await until(async () => (await payloads(eva, "/out")).length === 14)
  expect(model.requests.at(-1)!.messages.slice(-3)).toMatchObject([
    { content: [{ text: long("failed") }] },
    { role: "assistant" },
    { results: [{ text: "1" }] },
  ])
  expect(world.keys).toHaveLength(13)
})

test("an approval from before a snapshot still counts, and can be repeated", async () => {
  const [{ model, add }, data] = [counting(), folder()]
  const agents = { a: defineAgent({ model, tools: { add: defineTool({ ...add, approval: once() }) } }) }
  const eva = await start({ data, agents })
  const first = await eva.sessions.create()
  const answer = { requestId: (await first.send("Add")).requests[0]!.requestId, decision: "allow" } as const
  await first.answer(answer)
  for (const turn of range(8)) await first.send(long(turn))
  const after = await restarted(eva, { data, agents })
  await after.approvals.answer({ sessionId: first.id, ...answer })
  expect(await after.sessions.open(first.id).send("Add")).toMatchObject({ stopReason: "final", text: "10" })
  expect(await dataOf(after.sessions.open(first.id), "input.requested")).toHaveLength(1)
})

test("deleting a session deletes its snapshot", async () => {
  const data = folder()
  const { eva, sql } = await startOnStore({ data, agents: counting().agents })
  const session = await eva.sessions.create()
  for (const turn of range(5)) await session.send(long(turn))
  expect(await sql("SELECT session FROM session_snapshots")).toEqual([[session.id]])
  await eva.admin.deleteSession(session.id)
  expect([await sql("SELECT session FROM session_snapshots"), holders(data, "x".repeat(100))]).toEqual([[], []])
})
