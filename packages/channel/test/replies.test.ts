import { layerSqlite } from "@evabus/adapter-sqlite"
import {
  always,
  defineAgent,
  defineChannel,
  defineSchedule,
  defineTool,
  EvaError,
  none,
  POST,
  type Reply,
  scriptedModel,
} from "@evabus/runtime"
import { layerQuiet, setUp, startRuntime } from "@evabus/runtime/ports"
import * as Layer from "effect/Layer"
import { spawn } from "node:child_process"
import { once } from "node:events"
import { existsSync, readFileSync } from "node:fs"
import { join } from "node:path"
import { createInterface } from "node:readline"
import { expect, onTestFinished, test } from "vitest"
import { bundled } from "../../../build/TestPrograms.ts"
import { facts, folder, json, serve, until, withChat } from "./harness.ts"

const say = POST("/say", async (request, { from }) => {
  const { text, ...options } = await json(request)
  await from("t").send(text, options)
})

test("a deliver that keeps failing never fails the turn, and ends as a dead letter that can be retried", async () => {
  const tries: Array<string> = []
  const posted: Array<string> = []
  let isUp = false
  const chat = defineChannel({
    auth: none(),
    routes: [say],
    retry: { attempts: 3, delay: 1 },
    deliver({ text }, { idempotencyKey }) {
      tries.push(idempotencyKey)
      if (!isUp) throw new Error("429")
      posted.push(text)
    },
  })
  const { eva, post } = await serve(withChat(chat))
  await post("/say", { text: "hi" })
  await until(async () => (await eva.deadLetters()).items.length === 1)
  const [letter] = (await eva.deadLetters()).items
  expect(letter).toMatchObject({ agent: "channel:support.chat", attempts: 3, error: { message: "429" } })
  expect(await facts(eva, "turn.completed")).toMatchObject([{ stopReason: "final" }])
  isUp = true
  await eva.retryDeadLetter(letter!.id)
  await until(() => posted.length === 1)
  expect([posted, tries.length, new Set(tries).size]).toEqual([["re: hi"], 4, 1])
})

test("long replies that meet a 429 arrive whole, in order, with each part posted once", async () => {
  const parts: Array<string> = []
  let calls = 0
  const chat = defineChannel({
    auth: none(),
    routes: [say],
    retry: { attempts: 20, delay: 1, maxDelay: 2 },
    async deliver({ text }, { step }) {
      for (const [index, part] of text.match(/.{1,40000}/gu)!.entries()) {
        await step(`part ${index}`, () => {
          if (++calls % 3 === 0) throw new Error("429")
          parts.push(part)
        })
      }
    },
  })
  const { post } = await serve(withChat(chat))
  const texts = ["a".repeat(200_000), "b".repeat(100_000)]
  for (const text of texts) await post("/say", { text })
  await until(() => parts.length === 9)
  expect(parts.join("")).toBe(texts.map((text) => `re: ${text}`).join(""))
})

test("a failed turn is delivered as an apology, without the error's own words", async () => {
  const replies: Array<Reply> = []
  const model = scriptedModel(() => Promise.reject(new EvaError({ kind: "invalid_argument", message: "secret" })))
  const chat = defineChannel({ auth: none(), routes: [say], deliver: (reply) => replies.push(reply) })
  await (await serve(withChat(chat, { model }))).post("/say", { text: "hi" })
  await until(() => replies.length === 1)
  expect(replies).toMatchObject([{ text: "Sorry, I could not finish that.", error: { message: "secret" } }])
})

test("channel state outlives a restart, and a repeated delivery does not turn it back", async () => {
  const counts: Array<number> = []
  const chat = defineChannel<{ count: number }>({
    auth: none(),
    state: { count: 0 },
    routes: [say],
    deliver: (_, { state }) => counts.push(++state.count),
  })
  const options = { ...withChat(chat), data: folder() }
  const first = await serve(options)
  const repeated = { text: "b", id: "b", state: { count: 10 } }
  for (const [index, body] of [{ text: "a" }, repeated].entries()) {
    await first.post("/say", body)
    await until(() => counts.length > index)
  }
  await first.eva.close()
  const { post } = await serve(options)
  await post("/say", repeated)
  await post("/say", { text: "c" })
  await until(() => counts.length === 3)
  expect(counts).toEqual([1, 11, 12])
})

test("channel state that is not JSON is refused, from a route and from deliver", async () => {
  const chat = defineChannel<unknown>({
    auth: none(),
    routes: [say, POST("/date", (_, { from }) => void from("u").send("hi", { state: { at: new Date() } }))],
    deliver: (_, ctx) => (ctx.state = new Map()),
  })
  const { eva, post } = await serve(withChat(chat))
  const refusal = await post("/date")
  expect([refusal.status, await refusal.text()]).toEqual([400, expect.stringContaining("must be plain JSON")])
  expect(await facts(eva, "session.created")).toEqual([])
  await post("/say", { text: "hi" })
  await until(async () => (await eva.deadLetters()).items[0]?.error.message.includes("must be plain JSON"))
})

test.each(["definition", "name"])(
  "approvals of sessions that an event began go to a channel, given by its %s",
  async (by) => {
    const shown: Array<unknown> = []
    const desk = defineChannel({
      auth: none(),
      events: { "input.requested": ({ tool }, { agent, target }) => shown.push([agent, tool, target]) },
    })
    const support = defineAgent({
      model: scriptedModel([{ toolCalls: [{ name: "refund" }] }, "Done."]),
      on: "/tickets",
      tools: {
        refund: defineTool({
          description: "Refunds.",
          inputSchema: { type: "object" },
          approval: always(),
          execute() {},
        }),
      },
      approvals: { channel: by === "name" ? "desk" : desk, target: { room: "ops" } },
    })
    const { eva } = await serve({ agents: { support }, channels: { desk } })
    await eva.sessions.create({ message: "A private one." })
    await until(async () => (await facts(eva, "input.requested")).length === 1)
    await eva.publish({ topic: "/tickets" })
    await until(() => shown.length > 0)
    await eva.close()
    expect(shown).toEqual([["support", "refund", { room: "ops" }]])
  },
)

test("an approval is shown however many hops led to it", async () => {
  const shown: Array<string> = []
  const desk = defineChannel({ auth: none(), events: { "input.requested": ({ tool }) => shown.push(tool) } })
  const refund = defineTool({ description: "Refunds.", approval: always(), execute() {} })
  const model = scriptedModel([{ toolCalls: [{ name: "refund" }] }])
  const { eva } = await serve(
    withChat(desk, { model, on: "/tickets", tools: { refund }, approvals: { channel: "chat" } }),
  )
  let { id } = await eva.publish({ topic: "/hop" })
  for (let hops = 1; hops < 64; hops++) ({ id } = await eva.publish({ topic: "/hop", causationId: id }))
  await eva.publish({ topic: "/tickets", causationId: id })
  await until(() => shown.length > 0)
  expect(shown).toEqual(["refund"])
})

test("three deliveries across kill -9 make one turn, whose reply survives dying just before the post", async () => {
  const dir = folder()
  const start = async (dying: string): Promise<{ send: () => Promise<unknown>; died: Promise<unknown> }> => {
    const child = spawn(process.execPath, [bundled(new URL("victim.ts", import.meta.url)), dir, dying], {
      stdio: ["ignore", "pipe", "inherit"],
    })
    const died = once(child, "exit").then(() => child.signalCode)
    onTestFinished(async () => {
      child.kill("SIGKILL")
      await died
    })
    const [url] = await once(createInterface(child.stdout), "line")
    return { send: async () => (await fetch(`${url}/event/e1`, { method: "POST" })).json(), died }
  }
  const lines = (name: string): Array<string> =>
    existsSync(join(dir, name)) ? readFileSync(join(dir, name), "utf8").trim().split("\n") : []

  const first = await start("before the answer")
  await expect(first.send()).rejects.toThrow("fetch failed")
  expect(await first.died).toBe("SIGKILL")
  expect(await (await start("before the post")).died).toBe("SIGKILL")
  expect(lines("posts")).toEqual([])

  const { send } = await start("never")
  expect([await send(), await send()]).toMatchObject([{ duplicate: true }, { duplicate: true }])
  await until(() => lines("posts").length > 0)
  expect([lines("posts"), lines("turns")]).toEqual([["t: Hello."], ["hi"]])
})

test("only an approver answers a question of a session that an event began", async () => {
  const asked: Array<object> = []
  const desk = defineChannel({
    auth: none(),
    routes: [
      POST("/as/:id", async (request, { answer, params }) =>
        answer(await json(request), { principal: { id: params["id"]! } }),
      ),
    ],
    events: {
      "input.requested": ({ requestId }, { sessionId }) => asked.push({ sessionId, requestId, answer: "Red" }),
    },
  })
  const model = scriptedModel([{ toolCalls: [{ name: "ask_question", input: { question: "Which?" } }] }, "Done."])
  const { eva, post } = await serve(
    withChat(desk, { model, on: "/tickets", approvals: { approvers: ["lead"], channel: "chat" } }),
  )
  await eva.publish({ topic: "/tickets" })
  await until(() => asked.length === 1)
  expect([(await post("/as/bo", asked[0])).status, (await post("/as/lead", asked[0])).status]).toEqual([403, 202])
})

test("definitions that are started a second time, as a simulated crash does, work on the new runtime", async () => {
  const replies: Array<string> = []
  const chat = defineChannel({
    auth: none(),
    receive: ({ message, id }, { from }) => from("t").send(message, { id }),
    deliver: ({ text }) => replies.push(text),
  })
  const schedules = { hi: defineSchedule({ cron: "@yearly", message: "hi", channel: "chat" }) }
  const setup = await setUp({ ...withChat(chat, { schedules }), data: folder() })
  for (const life of [1, 2]) {
    await using eva = (await startRuntime(setup, Layer.provideMerge(layerSqlite(setup.data), layerQuiet("none"))))
      .runtime
    await eva.schedules.run("support.hi")
    await until(() => replies.length === life)
  }
  expect(replies).toEqual(["re: hi", "re: hi"])
})
