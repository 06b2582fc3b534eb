import type { JsonSchema, ModelMessage } from "@evabus/session"
import { describe, expect, test } from "vitest"
import { z } from "zod"
import { ask, setUp, step, user, weather } from "./harness.ts"
import { APIS, TOKENS } from "./servers/index.ts"

const jsonSchema = (schema: z.ZodType, target = "draft-2020-12"): JsonSchema =>
  JSON.parse(JSON.stringify(z.toJSONSchema(schema, { target })))

describe.each(APIS)("%s", (api) => {
  test("text and reasoning stream in order, and usage counts cached and reasoning tokens", async () => {
    const { server, model } = await setUp(api)
    server.enqueue({ reasoning: "Let me see.", text: "Hello there" })
    const reply = await ask(model, { reasoning: "medium" })
    expect(reply.deltas.filter(([, text]) => text)).toEqual([
      ["reasoning", "Let "],
      ["reasoning", "me "],
      ["reasoning", "see."],
      ["text", "Hello "],
      ["text", "there"],
    ])
    expect(reply.content.slice(0, 2)).toMatchObject([
      { type: "reasoning", text: "Let me see." },
      { type: "text", text: "Hello there" },
    ])
    expect(reply).toMatchObject({
      finish: "stop",
      usage: { input: TOKENS.input, output: TOKENS.output, cacheRead: TOKENS.cached, reasoning: TOKENS.reasoning },
    })
    expect(server.requests).toMatchObject([{ system: "Be brief.", lastText: "Hi" }])
  })

  test("text survives a stream that is split inside its characters", async () => {
    const { server, model } = await setUp(api)
    const text = "a😀\u2028b\0é"
    server.enqueue({ text, trickle: true })
    expect((await ask(model, { messages: [user(text)] })).content).toMatchObject([{ text }])
    expect(server.requests[0]?.lastText).toBe(text)
  })

  test.each(["length", "refusal"] as const)("a reply that ends in %s says so", async (finish) => {
    const { server, model } = await setUp(api)
    server.enqueue({ text: "I", finish })
    expect(await ask(model)).toMatchObject({ finish, content: [{ text: "I" }] })
  })

  test("reasoning and parallel calls go back as they came, over several turns", async () => {
    const { server, model, sent } = await setUp(api)
    const toolCalls = ["Oslo", "Rome"].map((city) => ({ name: "weather", input: { city } }))
    server.enqueue({ reasoning: "Two cities. ", text: "Checking.", toolCalls }, { reasoning: "Done.", text: "Sunny." })
    const messages = [user("Weather?")]
    const request = { messages, tools: [weather], reasoning: "high" as const }
    const first = await ask(model, request)
    expect(first.content.filter((part) => part.type === "tool-call")).toMatchObject([
      { name: "weather", arguments: '{"city":"Oslo"}' },
      { name: "weather", arguments: '{"city":"Rome"}' },
    ])
    messages.push(...step(first.content))
    const second = await ask(model, request)
    expect(server.requests[1]?.toolResults).toEqual(["sunny", "sunny"])
    messages.push(...step(second.content), user("Thanks"))
    await ask(model, request)
    const kept =
      api === "openai-chat" ? ["Two cities. ", "Done."] : JSON.stringify([first, second]).match(/\+\/[\w+/]{43}=/gu)
    expect(kept?.length).toBeGreaterThanOrEqual(2)
    for (const piece of kept ?? []) expect(JSON.stringify(sent())).toContain(piece)
  })

  test("history from another model is accepted, with its odd IDs, names and broken arguments", async () => {
    const { server, model } = await setUp(api)
    const calls = [
      { id: "functions.weather:0", name: "weather", arguments: '{"city": "Os' },
      { id: "functions.weather|0", name: "no such.tool", arguments: "" },
      { id: "x".repeat(300), name: "", arguments: "[1]" },
    ].map((call) => ({ type: "tool-call" as const, ...call }))
    const messages: Array<ModelMessage> = [
      user("Weather?"),
      user("cut in half \ud83d"),
      { role: "assistant", content: [{ type: "text", text: "\n" }, ...calls] },
      {
        role: "tool",
        results: calls.map(({ id, name }, index) => ({
          id,
          name,
          text: index ? "" : "Broken JSON",
          isError: index < 2,
        })),
      },
    ]
    await ask(model, { messages, tools: [weather], reasoning: "high" })
    expect(server.requests[0]?.toolResults[0]).toContain("Broken JSON")
    await ask(model, { messages: [...messages, user(" ")], system: "" })
    expect(server.refusals).toEqual([])
  })

  test("a reply that was cut off in its reasoning does not spoil the next turn", async () => {
    const { server, model } = await setUp(api)
    server.enqueue({ reasoning: "Hmm", finish: "length" })
    const { content } = await ask(model)
    expect((await ask(model, { messages: [user("Hi"), ...step(content), user("Go on")] })).finish).toBe("stop")
  })

  test("the start of a request stays the same as the history grows, so that prompt caches hit", async () => {
    const { model, sent } = await setUp(api)
    const history = (): string =>
      JSON.stringify(sent(), (key, value: unknown) => (key === "cache_control" ? undefined : value))
    const messages = [
      user("One"),
      ...step([{ type: "tool-call", id: "a:b", name: "weather", arguments: "{}" }]),
      user("END"),
    ]
    await ask(model, { messages, tools: [weather] })
    const [before = ""] = history().split("END")
    await ask(model, {
      messages: structuredClone([...messages, ...step([{ type: "text", text: "ok" }]), user("Two")]),
      tools: [weather],
    })
    expect(history().slice(0, before.length)).toBe(before)
  })

  test("images and PDFs are sent as such, text files as text, and the model is told of any other", async () => {
    const { model, sent } = await setUp(api, api === "openai-chat" ? { name: "gpt-4o" } : {})
    const file = (mediaType: string, bytes: string) => ({
      type: "file" as const,
      mediaType,
      name: "f",
      data: Buffer.from(bytes).toString("base64"),
    })
    const content = [
      { ...file("image/JPG", "jpeg"), type: "image" as const },
      file("application/pdf", "%PDF"),
      file("text/csv", "\ufeffa,é"),
      file("application/zip", "PKPK"),
    ]
    await ask(model, { messages: [{ role: "user", content }] })
    const body = JSON.stringify(sent())
    for (const piece of ["image/jpeg", btoa("jpeg"), btoa("%PDF"), "\\na,é", "(application/zip) was left out"])
      expect(body).toContain(piece)
    expect(body).not.toContain(btoa("PKPK"))
  })

  test("large files arrive as small ones do, in their places and beside text of any script", async () => {
    const { model, sent } = await setUp(api, api === "openai-chat" ? { name: "gpt-4o" } : {})
    const types = ["image/png", "application/zip", "text/csv", "application/pdf"]
    const bodyWith = async (repeats: number): Promise<string> => {
      const files = types.map((mediaType, index) => ({
        type: "file" as const,
        mediaType,
        data: btoa(`<${index}>`.repeat(repeats)),
      }))
      await ask(model, { messages: [{ role: "user", content: [{ type: "text", text: "5 € 日本" }, ...files] }] })
      return JSON.stringify(sent())
    }
    const expected = ["<2>", btoa("<0>"), btoa("<3>")].reduce(
      (body, piece) => body.replace(piece, piece.repeat(30_000)),
      await bodyWith(1),
    )
    expect((await bodyWith(30_000)) === expected).toBe(true)
  })

  test("tool schemas that a vendor would refuse are made acceptable, and keep their properties", async () => {
    const { model, sent } = await setUp(api)
    const schemas: Array<JsonSchema> = [
      {},
      jsonSchema(
        z.discriminatedUnion("op", [
          z.object({ op: z.literal("add"), left: z.int() }),
          z.object({ op: z.literal("neg"), right: z.int() }),
        ]),
      ),
      jsonSchema(z.object({ pair: z.tuple([z.string(), z.int()]), word: z.string().regex(/\p{L}+/u) }), "draft-7"),
      {
        $ref: "#/$defs/Tree",
        $defs: {
          Tree: { type: "object", properties: { children: { type: "array", items: { $ref: "#/$defs/Tree" } } } },
        },
      },
      {
        allOf: [
          { properties: { list: { type: "array", required: true } } },
          { properties: { pattern: { type: "number", exclusiveMinimum: true } } },
        ],
      },
    ]
    await ask(model, {
      tools: schemas.map((inputSchema, index) => ({ name: `t${index}`, description: "", inputSchema })),
    })
    for (const piece of [
      '"left"',
      '"right"',
      '"required":["op"]',
      '"prefixItems"',
      "Must match",
      '"children"',
      '"list"',
      '"pattern":{',
    ]) {
      expect(JSON.stringify(sent())).toContain(piece)
    }
  })

  test("an output schema works beside tools, is enforced where it can be, and is always stated in full", async () => {
    const { server, model, sent } = await setUp(api, { script: () => '```json\n{"score":3}\n```' })
    const isEnforced = (): boolean => /"json_schema"|responseJsonSchema/u.test(JSON.stringify(sent()))
    const outputSchema = jsonSchema(
      z.object({
        score: z.int().min(1),
        note: z.string().nullable().optional(),
        tags: z.array(z.enum(["a", "b"])).max(2),
      }),
    )
    expect((await ask(model, { outputSchema })).content).toMatchObject([{ text: '{"score":3}' }])
    expect(isEnforced()).toBe(true)
    await ask(model, { outputSchema, tools: [weather] })
    expect(isEnforced()).toBe(api !== "openai-chat")
    expect(server.requests[1]).toMatchObject({
      tools: ["weather"],
      system: expect.stringContaining(JSON.stringify(outputSchema)),
    })
    const recursive = { type: "object", properties: { left: { $ref: "#" }, right: { $ref: "#" } } }
    for (const other of [
      recursive,
      jsonSchema(z.record(z.string(), z.int())),
      jsonSchema(z.array(z.string())),
      jsonSchema(z.object({ any: z.unknown() })),
    ]) {
      await ask(model, { outputSchema: other })
      expect(isEnforced()).toBe(false)
    }
  })
})
