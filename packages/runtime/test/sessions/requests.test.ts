import * as Effect from "effect/Effect"
import { expect, test } from "vitest"
import { z } from "zod"
import { defineAgent, defineInstructions, defineTool, type ModelRequest, type Session } from "../../src/index.ts"
import { holders, photo } from "../files.ts"
import { fatal, folder, query, range, start, startOnStore, until } from "../helpers.ts"
import { unpack } from "../stores/unpack.ts"
import { chat, dataOf, forever, history, watched } from "./kit.ts"

/** Every request that a session's events stand for, made again. */
const rebuilt = async (session: Session): Promise<Array<unknown>> => {
  const events = (await history(session)).filter(({ type }) => type === "context.built" || type === "context.compacted")
  return Promise.all(events.map(async ({ seq }) => (await session.request({ seq })).request))
}

test("every request can be rebuilt as it was sent, after a deploy that changes all of the agent", async () => {
  const data = folder()
  const snap = defineTool({
    description: "Snaps",
    inputSchema: z.object({ of: z.string().optional() }),
    execute: (_, ctx) => (ctx.attach(photo("snapped")), "Taken."),
  })
  const model = watched(({ tools, messages, lastText, outputSchema }) => {
    if (tools.length === 0) return "A summary."
    if (lastText === "snap") return { reasoning: "Hm.", toolCalls: [{ name: "snap" }] }
    if (JSON.stringify(messages).includes(photo("damaged").data)) return Promise.reject(fatal("Bad image."))
    return outputSchema && lastText !== "as JSON" ? "{}" : "Done."
  }, 30_000)
  const first = defineAgent({
    model,
    tools: { snap },
    instructions: [
      "Help.",
      ({ session }) => `This is turn ${session.turn}.`,
      defineInstructions({ role: "user", content: "Hello." }),
    ],
    reasoning: "low",
    maxOutputTokens: 500,
    temperature: 0.2,
    providerOptions: { scripted: { seed: 7 } },
    limits: { requestFileBytes: 2000 },
    retry: { delay: 1 },
  })
  const before = await start({ data, agents: { a: first } })
  const session = await before.sessions.create()
  for (const message of [[photo("a")], [photo("b")], "snap", [photo("damaged")], "Go on"]) await session.send(message)
  await session.send("as JSON", { outputSchema: { type: "object" } })
  for (const turn of range(8)) await session.send(`${turn} ${"x".repeat(20_000)}`)
  expect(await dataOf(session, "model.retried")).not.toEqual([])
  expect(await dataOf(session, "context.compacted")).not.toEqual([])
  await before.close()

  const second = defineAgent({ model, instructions: "Be brief.", limits: { requestFileBytes: 1 } })
  const eva = await start({ data, agents: { a: second } })
  const reopened = eva.sessions.open(session.id)
  await reopened.send("Hello")
  expect(await rebuilt(reopened)).toEqual(model.requests)
  const fork = await reopened.fork({ turn: 3 })
  await fork.send("Hello")
  await eva.admin.deleteSession(session.id)
  expect(await fork.request()).toEqual({ seq: expect.any(Number), model: model.id, request: model.requests.at(-1) })
})

test("instructions and tools are stored once for all sessions, and named only when they change", async () => {
  const a = defineAgent({
    model: "scripted/echo",
    instructions: ["Help.", ({ session }) => `You serve ${session.id}.`],
  })
  const { eva, sql } = await startOnStore({ agents: { a } })
  const sessions = await Promise.all(range(3).map(() => eva.sessions.create()))
  for (const session of [...sessions, ...sessions]) await session.send("Hello")
  expect(await sql("SELECT count(*) FROM session_blobs")).toEqual([[2 + sessions.length]])
  const [named, same] = await dataOf(sessions[0]!, "context.built")
  expect([named!.prompt?.instructions.length, same!.prompt]).toEqual([2, undefined])
  await expect(sessions[0]!.file(named!.prompt!.instructions[0]!)).rejects.toMatchObject({ kind: "not_found" })
})

test.each(["deletion", "retention"])(
  "%s leaves no byte of a customer's instructions, and keeps what others use",
  async (how) => {
    const data = folder()
    const { eva, session } = await chat(
      { model: "scripted/echo", instructions: ["Help.", (ctx) => `Serve ${ctx.session.id}.`] },
      { data },
    )
    const other = await eva.sessions.create()
    await Promise.all([session.send("Hello"), other.send("Hello")])
    const stored = btoa(JSON.stringify({ role: "system", text: `Serve ${session.id}.` }))
    expect(holders(data, stored)).not.toEqual([])
    await session.end()
    if (how === "deletion") await eva.admin.deleteSession(session.id)
    else await until(async () => (await eva.admin.prune({ rules: [{ maxAge: 0 }] })).sessions)
    expect(holders(data, stored)).toEqual([])
    expect((await other.request()).request["system"]).toBe(`Help.\n\nServe ${other.id}.`)
    await eva.admin.deleteSession(other.id)
    await eva.close()
    expect(query(data, "SELECT id FROM session_blobs")).toEqual([])
  },
)

test("a request that was never made, or was made by 0.1.0, is not made up", async () => {
  const eva = await start({ data: unpack("2-files"), agents: { a: defineAgent({ model: "scripted/echo" }) } })
  const [fork, old] = (await eva.sessions.list()).items.map(({ sessionId }) => eva.sessions.open(sessionId))
  await expect(fork!.request()).rejects.toThrow("no request yet")
  await expect(old!.request()).rejects.toThrow("did not store instructions")
  await expect(old!.request({ seq: 1.5 })).rejects.toMatchObject({ kind: "invalid_argument" })
})

test("an instructions function is asked once a turn, with the session and who speaks, and may give nothing", async () => {
  const asked: Array<unknown> = []
  const model = watched(({ toolResults }) => (toolResults.length > 0 ? "Done." : { toolCalls: [{ name: "noop" }] }))
  const { session } = await chat({
    model,
    tools: { noop: defineTool({ description: "Does nothing", execute: () => null }) },
    instructions: [
      async ({ session: { id, turn }, principal }) => {
        asked.push([id, principal.id])
        return turn === 1 ? "First." : undefined
      },
      defineInstructions({ content: () => Effect.succeed("Always.") }),
    ],
  })
  await session.send("One")
  await session.send("Two")
  expect(model.requests.map(({ system }: ModelRequest) => system)).toEqual([
    "First.\n\nAlways.",
    "First.\n\nAlways.",
    "Always.",
    "Always.",
  ])
  expect(asked).toEqual(range(2).map(() => [session.id, "operator"]))
  expect(JSON.stringify(await history(session))).not.toContain("First.")
})

test.each([
  ["throws", () => Promise.reject(new Error("No database.")), "No database."],
  ["hangs", forever, "gave nothing in 50 ms"],
  ["gives no text", () => ({ rows: [] }), "must give text"],
])(
  "an instructions function that %s fails its turn before the model is asked, and the next turn works",
  async (_, fault, reason) => {
    const model = watched(() => "Done.")
    const { session } = await chat({
      model,
      stallTimeout: 50,
      instructions: (ctx) => (ctx.session.turn === 1 ? Object(fault()) : "Help."),
    })
    expect(await session.send("One")).toMatchObject({
      stopReason: "error",
      error: { message: expect.stringContaining(reason) },
    })
    expect(model.requests).toEqual([])
    expect(await session.send("Two")).toMatchObject({ stopReason: "final" })
  },
)
