import { readdirSync, statSync } from "node:fs"
import { join } from "node:path"
import { expect, test } from "vitest"
import { z } from "zod"
import { defineTool, EvaError, type Model, scriptedModel } from "../../src/index.ts"
import { folder, logged, payloads, query, range, until } from "../helpers.ts"
import { calling, chat, dataOf, forever, history, noting, resting, seen, watched } from "./kit.ts"

const echo = scriptedModel(({ lastText }) => lastText)

const failing = (id: string, error: EvaError): Model => ({
  id,
  contextWindowTokens: 10_000,
  generate: () => Promise.reject(error),
})

test.each([
  ["queue", [1, 1, 1], []],
  ["merge", [1, 2], []],
  ["steer", [1], [2]],
] as const)("turnPolicy %s decides where messages go that come during a turn", async (turnPolicy, started, steered) => {
  const gate = Promise.withResolvers<void>()
  const { session } = await chat({
    turnPolicy,
    model: scriptedModel(({ lastText }) => gate.promise.then(() => lastText)),
  })
  const turns = [session.send("one")]
  await seen(session, "context.built")
  turns.push(session.send("two"), session.send("three"))
  await seen(session, "user.message", 3)
  gate.resolve()
  expect((await Promise.all(turns)).map(({ text }) => text)).toEqual(
    { queue: ["one", "two", "three"], merge: ["one", "three", "three"], steer: ["three", "three", "three"] }[
      turnPolicy
    ],
  )
  expect((await dataOf(session, "turn.started")).map(({ messages }) => messages.length)).toEqual(started)
  expect((await dataOf(session, "turn.steered")).map(({ messages }) => messages.length)).toEqual(steered)
})

test("a cancel aborts a running tool, refuses its late result, and keeps queued messages", async () => {
  const slow = defineTool({
    description: "Slow",
    execute: (_, ctx) =>
      new Promise((resolve) => ctx.abortSignal.addEventListener("abort", () => resolve(signals.push("aborted")))),
  })
  const signals: Array<string> = []
  const model = scriptedModel(({ lastText }) => (lastText === "go" ? { toolCalls: [{ name: "slow" }] } : lastText))
  const { session } = await chat({ model, tools: { slow } })
  const turns = [session.send("go"), session.send("next")]
  await seen(session, "tool.started")
  await session.cancel()
  expect(await Promise.all(turns)).toMatchObject([{ stopReason: "cancelled" }, { stopReason: "final", text: "next" }])
  expect([signals, await dataOf(session, "action.result")]).toMatchObject([["aborted"], [{ status: "unknown" }]])
})

test("a cancel with no turn under way spares the next message", async () => {
  const { session } = await chat({ model: echo })
  const [, turn] = await Promise.all([session.cancel(), session.send("hi")])
  expect(turn.stopReason).toBe("final")
})

test("a message with an ID is taken once", async () => {
  const { session } = await chat({ model: echo })
  await session.send("hi", { id: "m1" })
  expect((await session.send("hi", { id: "m1" })).text).toBe("hi")
  await expect(async () => session.send("other", { id: "m1" })).rejects.toMatchObject({ kind: "conflict" })
  expect((await session.summary()).turns).toBe(1)
})

test("an image reaches the model; a message that is too large, empty or malformed is refused", async () => {
  const model = watched(() => "A cat.")
  const { session } = await chat({ model, limits: { messageBytes: 100, fileBytes: 75 } })
  const image = { type: "image", mediaType: "image/png", data: "aGk=" } as const
  await session.send([{ type: "text", text: "What is it?" }, image])
  expect(model.requests[0]!.messages).toMatchObject([{ content: [{ text: "What is it?" }, image] }])
  await expect(async () => session.send([{ ...image, data: "A".repeat(104) }])).rejects.toThrow(/75 bytes/u)
  await expect(async () => session.send("a".repeat(101))).rejects.toThrow(/100 bytes/u)
  await expect(async () => session.send([{ ...image, data: "not base64!" }])).rejects.toThrow(/base64/u)
  await expect(async () => session.send(" \n")).rejects.toThrow("empty")
  expect(await dataOf(session, "user.message")).toHaveLength(1)
})

test("outputSchema gives the answer as JSON, and one that does not fit is tried again", async () => {
  const replies = ["prose", `{"total":"x"}`, `{"total":3}`, `{"ok":true}`]
  const model = scriptedModel(() => replies.shift() ?? "prose")
  const { session } = await chat({
    model,
    outputSchema: z.object({ total: z.int() }),
    retry: { delay: 1, attempts: 3 },
  })
  expect((await session.send("sum")).output).toEqual({ total: 3 })
  expect((await session.send("ok?", { outputSchema: { type: "object", required: ["ok"] } })).output).toEqual({
    ok: true,
  })
  expect(await session.send("sum")).toMatchObject({
    stopReason: "error",
    error: { message: expect.stringContaining("not JSON") },
  })
})

test.each([
  [1000, "error", 300],
  [150, "limit", 200],
])("replies that fail outputSchema count towards a limit of %i tokens", async (tokensPerSession, stopReason, spent) => {
  const prose = scriptedModel(() => "prose")
  const usage = { input: 90, output: 10 }
  const { session } = await chat({
    model: { ...prose, generate: async (request, call) => ({ ...(await prose.generate(request, call)), usage }) },
    outputSchema: z.object({ total: z.int() }),
    retry: { delay: 1, attempts: 3 },
    limits: { tokensPerSession },
  })
  expect(await session.send("sum")).toMatchObject({ stopReason })
  const { input, output } = (await session.state()).usage
  expect(input + output).toBe(spent)
})

test("a wrong continuation token is refused even from the operator, who needs none", async () => {
  const { eva, session } = await chat({ model: scriptedModel(() => "hi") })
  await expect(eva.sessions.open(session.id, "wrong").send("go")).rejects.toMatchObject({ kind: "permission_denied" })
  expect((await eva.sessions.open(session.id).send("go")).text).toBe("hi")
})

test("a fork goes on from a turn, apart from its origin", async () => {
  const model = watched(({ lastText }) => lastText)
  const { session } = await chat({ model })
  for (const text of ["one", "two"]) await session.send(text)
  const fork = await session.fork({ turn: 1 })
  await fork.send("other")
  expect(model.requests.at(-1)!.messages).toMatchObject(
    ["one", "one", "other"].map((text) => ({ content: [{ text }] })),
  )
  expect([(await fork.summary()).turns, (await session.state()).messages.length]).toEqual([2, 4])
  await expect(session.fork({ turn: 3 })).rejects.toThrow("no finished turn 3")
})

test("ending a session answers what waits in it, and lists show it, page by page", async () => {
  const { eva, session } = await chat({ model: scriptedModel(forever) })
  const others = await Promise.all(range(4).map(() => eva.sessions.create()))
  const turns = [session.send("one"), session.send("two")]
  await session.end()
  await session.end()
  expect(await Promise.all(turns)).toMatchObject([{ stopReason: "cancelled" }, { stopReason: "cancelled" }])
  await expect(async () => session.send("three")).rejects.toMatchObject({ kind: "conflict" })

  expect((await eva.sessions.list({ status: "completed" })).items).toMatchObject([{ sessionId: session.id }])
  const first = await eva.sessions.list({ status: "idle", limit: 3 })
  const second = await eva.sessions.list({ status: "idle", after: first.next })
  expect([...first.items, ...second.items].map(({ sessionId }) => sessionId).toSorted()).toEqual(
    others.map(({ id }) => id).toSorted(),
  )
})

test("a turn ends at its limit of steps, and a session at its limit of tokens", async () => {
  const model = watched(() => ({ toolCalls: [{ name: "look" }], usage: { input: 90, output: 10 } }))
  const { session } = await chat({
    model,
    tools: { look: noting([], "look") },
    limits: { stepsPerTurn: 3, tokensPerSession: 400 },
  })
  for (const [limit, requests] of [
    ["stepsPerTurn", 3],
    ["tokensPerSession", 4],
    ["tokensPerSession", 4],
  ] as const) {
    expect(await session.send("go")).toMatchObject({
      stopReason: "limit",
      error: { message: expect.stringContaining(limit) },
    })
    expect(model.requests).toHaveLength(requests)
  }
})

test("fallbacks are tried in order, each once the one before has failed for good", async () => {
  const model = failing("test/busy", new EvaError({ kind: "unavailable", message: "Busy." }))
  const later = new EvaError({ kind: "resource_exhausted", message: "Later.", context: { retryAfterMs: 3_600_000 } })
  const { session } = await chat({
    model,
    fallback: [failing("test/later", later), echo],
    retry: { attempts: 2, delay: 1 },
  })
  expect((await session.send("hi")).text).toBe("hi")
  expect((await dataOf(session, "context.built")).map((built) => built.model)).toEqual([
    "test/busy",
    "test/busy",
    "test/later",
    echo.id,
  ])
})

test("compaction inside one long turn parts no call from its result, and keeps requests in the window", async () => {
  let steps = 0
  const model = watched(({ tools }) => {
    if (tools.length === 0) return "A summary."
    return ++steps < 30 ? { toolCalls: [{ name: "read" }, { name: "read" }] } : "done"
  }, 20_000)
  const { session } = await chat({ model, tools: { read: noting([], "read", { execute: () => "x".repeat(4000) }) } })
  expect((await session.send("go")).text).toBe("done")
  expect((await dataOf(session, "context.compacted")).length).toBeGreaterThan(2)
  for (const { messages } of model.requests) {
    expect(messages.map(({ role }) => role).join(" ")).toMatch(/^user( assistant tool)*$/u)
    expect(JSON.stringify(messages).length / 4).toBeLessThan(20_000)
  }
})

test("a message that cannot fit gives a clear error, and the session lives", async () => {
  const { session } = await chat({ model: scriptedModel(() => "ok", { contextWindow: 20_000 }) })
  expect((await session.send("x".repeat(100_000))).error?.message).toContain("do not fit")
  expect((await session.send("hi")).stopReason).toBe("final")
})

test("twice the turns, or twice the deltas, take at most about twice the disk", async () => {
  const bytes = async (turns: number, words: number): Promise<number> => {
    const data = folder()
    const { eva, session } = await chat({ model: scriptedModel(() => "word ".repeat(words)) }, { data })
    await Promise.all(range(turns).map(() => session.send("hi")))
    await eva.close()
    return readdirSync(data).reduce((sum, file) => sum + statSync(join(data, file)).size, 0)
  }
  const [empty, base] = [await bytes(0, 0), await bytes(40, 500)]
  expect((await bytes(80, 500)) - empty).toBeLessThan(2.3 * (base - empty))
  expect((await bytes(40, 1000)) - empty).toBeLessThan(2.3 * (base - empty))
})

test("a stop lets a running tool finish and starts nothing more; the next start goes on", async () => {
  const [data, runs, gate] = [folder(), new Array<string>(), Promise.withResolvers<string>()]
  const tools = { slow: noting(runs, "slow", { execute: () => (runs.push("slow"), gate.promise) }) }
  const model = watched([{ toolCalls: [{ name: "slow" }] }])
  const before = await chat(
    { model, tools },
    { data, limits: { drain: "30 seconds" }, workers: { spare: { on: "/spare" } } },
  )
  const { id } = await before.eva.sessions.create({ message: "go" })
  await until(() => runs.length > 0)
  // A pull that waits is sent away at the moment when nothing more may start.
  const draining = before.eva.pull("spare", { waitMs: 30_000 })
  const closing = before.eva.close()
  await expect(draining).rejects.toThrow("closed")
  gate.resolve("finished")
  await closing
  expect(model.requests).toHaveLength(1)

  const session = (await chat({ model: calling("slow"), tools }, { data })).eva.sessions.open(id)
  await resting(session)
  expect([runs, (await dataOf(session, "message.completed")).at(-1)?.text]).toEqual([["slow"], "finished"])
})

test("a stop that cannot wait leaves a tool's outcome unknown, and a model call to be made again", async () => {
  const data = folder()
  const tools = { slow: noting([], "slow", { execute: forever }) }
  const model = scriptedModel(({ lastText }) => (lastText === "tool" ? { toolCalls: [{ name: "slow" }] } : forever()))
  const before = await chat({ model, tools }, { data, limits: { drain: 10 } })
  const [inTool, inModel] = await Promise.all(
    ["tool", "model"].map((message) => before.eva.sessions.create({ message })),
  )
  await Promise.all([seen(inTool!, "tool.started"), seen(inModel!, "context.built")])
  await before.eva.close()

  const { eva } = await chat({ model: echo, tools }, { data })
  await seen(eva.sessions.open(inTool!.id), "input.requested")
  await seen(eva.sessions.open(inModel!.id), "turn.completed")
  expect((await eva.approvals.list()).items).toMatchObject([{ sessionId: inTool!.id, outcomeUnknown: true }])
})

test("a session reads back from disk just as it was shown, whatever its words look like", async () => {
  const data = folder()
  const words = `{"text":"\u0002\u001f","tool":"$&\n{"reason":"idle"}`
  const output = { text: words, callId: "x", tool: "y", usage: { input: 1, output: 2 }, reason: "idle" }
  const agent = { model: calling("look"), tools: { look: defineTool({ description: "Looks", execute: () => output }) } }
  const { eva, session } = await chat(agent, { data })
  await session.send(words)
  await session.end()
  const [shown, onBus] = [await history(session), await logged(eva, "/eva/session/a/*")]
  await eva.close()
  expect(
    query(data, "SELECT payload ->> 'reason' AS reason FROM events WHERE topic = '/eva/session/a/session.waiting'"),
  ).toEqual([{ reason: "idle" }])

  const { eva: again } = await chat(agent, { data })
  expect(await history(again.sessions.open(session.id))).toEqual(shown)
  expect((await logged(again, "/eva/session/a/*")).slice(0, -1)).toEqual(onBus)
  expect(await payloads(again, "/eva/session/*/action.result")).toMatchObject([{ output }])
})
