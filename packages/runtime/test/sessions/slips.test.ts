import type { ScriptedCall } from "@evabus/adapter-models"
import * as Schema from "effect/Schema"
import { describe, expect, test } from "vitest"
import { z } from "zod"
import {
  always,
  defineOpenApiConnection,
  defineTool,
  type Json,
  never,
  scriptedModel,
  type Tool,
} from "../../src/index.ts"
import { range } from "../helpers.ts"
import { calling, chat, dataOf, noting } from "./kit.ts"
import { failure, picky } from "./provider-kit.ts"

const zod = z.object({
  tags: z.array(z.string()).optional(),
  count: z.int().optional(),
  note: z.string().nullable().optional(),
  either: z.union([z.string(), z.number()]).optional(),
  lines: z.array(z.object({ price: z.number(), gift: z.boolean().optional() })).optional(),
})
const optional = Schema.optionalKey
const effect = Schema.Struct({
  tags: optional(Schema.Array(Schema.String)),
  count: optional(Schema.Int),
  note: optional(Schema.NullOr(Schema.String)),
  either: optional(Schema.Union([Schema.String, Schema.Finite])),
  lines: optional(Schema.Array(Schema.Struct({ price: Schema.Finite, gift: optional(Schema.Boolean) }))),
})

describe.each([
  ["Zod", zod],
  ["Effect", effect],
  ["JSON", { ...z.toJSONSchema(zod, { reused: "ref" }) }],
])("with a %s schema", (_, inputSchema) => {
  const run = async (inputs: Array<Json>) => {
    const save = defineTool({ description: "Saves", inputSchema, execute: (input) => input })
    const { session } = await chat({
      model: calling(...inputs.map((input) => ({ name: "save", input }))),
      tools: { save },
    })
    await session.send("Go")
    const last = (await session.state()).messages.at(-2)
    return last?.role === "tool" ? last.results.map(({ status, output }) => output ?? status) : []
  }

  test("arguments that have one reading are mended, and valid ones beside them stay as they are", async () => {
    expect(
      await run([
        { tags: '["3"]', count: "3", note: "null", either: "7" },
        { count: null, note: null },
        { lines: '[{"price":"2.50","gift":"true"},{"price":1,"gift":null}]' },
        '{"count":1}',
      ]),
    ).toEqual([
      { tags: ["3"], count: 3, note: "null", either: "7" },
      { note: null },
      { lines: [{ price: 2.5, gift: true }, { price: 1 }] },
      { count: 1 },
    ])
  })

  test("arguments that would need a guess run nothing", async () => {
    const counts = ["", "3.5", "007", "1,000", "three", "9007199254740993", "true"].map((count) => ({ count }))
    const inputs: Array<Json> = [
      ...counts,
      { tags: "red" },
      { lines: [{ price: null }] },
      { lines: [{ price: 1, gift: "yes" }] },
    ]
    expect(await run(inputs)).toEqual(inputs.map(() => "error"))
  })
})

test("the gate and the person who approves see the mended input", async () => {
  const tool = { description: "Saves", inputSchema: zod, execute: (input: unknown) => input }
  const tools = {
    asked: defineTool({ ...tool, approval: always() }),
    judged: defineTool({ ...tool, approval: ({ count = 0, tags = [] }) => count > 50 || tags.length > 0 }),
  }
  const model = calling(
    { name: "asked", input: { count: "70" } },
    { name: "judged", input: { count: "7", tags: null } },
  )
  const { session } = await chat({ model, tools })
  expect((await session.send("Go")).requests).toMatchObject([{ tool: "asked", input: { count: 70 } }])
  expect((await session.answer({ requestId: "req_1", decision: "allow" })).text).toBe(`{"count":70} | {"count":7}`)
})

describe("a model that repeats a call", () => {
  /** Makes the calls of `step` at each of 14 steps. Gives how often `mail` ran, and what the model was told last. */
  const repeat = async (step: (index: number) => Array<ScriptedCall>, mail: Partial<Tool<object, unknown>> = {}) => {
    let [steps, runs] = [0, 0]
    const model = scriptedModel(({ toolResults }) =>
      steps < 14 ? { toolCalls: step(steps++) } : toolResults.at(-1)!.text,
    )
    const execute: typeof mail.execute = (input, ctx) => (runs++, mail.execute?.(input, ctx) ?? "sent")
    const { session } = await chat({
      model,
      tools: { mail: noting([], "mail", { risk: "write", ...mail, execute }), edit: noting([], "edit") },
    })
    const { text } = await session.send("Go")
    return { runs, text, again: async () => ((steps = 13), await session.send("Again"), runs) }
  }
  const mail = { name: "mail" }

  test("is refused after three runs with one result, until the user speaks again", async () => {
    const { runs, text, again } = await repeat(() => [mail])
    expect([runs, text, await again()]).toEqual([3, expect.stringMatching(/did not run.*3 times/u), 4])
  })

  test("is refused when it goes back and forth between two calls", async () => {
    expect((await repeat((index) => [index % 2 ? mail : { name: "edit" }])).runs).toBe(3)
  })

  test("is refused after ten runs whatever their results, also within one reply", async () => {
    expect((await repeat(() => [mail], { execute: (_, { callId }) => callId })).runs).toBe(10)
    expect((await repeat(() => range(30).map(() => mail))).runs).toBe(10)
  })

  test("is left alone if it does something new in between, or the call keeps failing", async () => {
    expect(await repeat((index) => [{ name: "edit", input: { index } }, mail])).toMatchObject({
      runs: 14,
      text: "sent",
    })
    expect((await repeat(() => [mail], { execute: () => Promise.reject(new Error("Busy.")) })).runs).toBe(14)
  })

  test.each([
    ["reads", { risk: "read" }],
    ["declares no risk, and so may be polling", { risk: undefined }],
    ["is idempotent", { idempotent: true }],
  ] as const)("is only told, if the tool %s", async (_, options) => {
    expect(await repeat(() => [mail], options)).toMatchObject({
      runs: 14,
      text: expect.stringMatching(/^sent.*same call/su),
    })
  })
})

describe("connections' tools", () => {
  const api = (names: Array<string>, description = "") => {
    const paths = Object.fromEntries(names.map((name) => [`/${name}`, { get: { operationId: name, description } }]))
    const spec = { openapi: "3.1.0", paths }
    return defineOpenApiConnection({ description: "An API", baseUrl: "http://127.0.0.1:1", approval: never(), spec })
  }
  const searching = ({ messages, lastText }: { messages: ReadonlyArray<{ role: string }>; lastText: string }) =>
    messages.at(-1)?.role === "user" && kinds.includes(lastText)
      ? { toolCalls: [{ name: "connection_search", input: { query: lastText, limit: 20 } }] }
      : "ok"
  const kinds = ["apple", "brick", "cloud", "drum", "eagle"]
  const operations = (kind: string, count: number): Array<string> => range(count).map((index) => `${kind}_${index}`)

  test("and the agent's own are never more than 128 in a request, and those that are left out can be found", async () => {
    const model = picky(() => false, searching)
    const connections = Object.fromEntries(kinds.map((kind) => [kind, api(operations(kind, 25))]))
    const tools = Object.fromEntries(operations("own", 30).map((name) => [name, noting([], name)]))
    const { session } = await chat({ model, connections, tools })
    for (const kind of kinds) {
      await session.send(kind)
      expect(model.requests.at(-1)!.tools.filter(({ name }) => name.startsWith(kind)).length).toBeGreaterThanOrEqual(20)
    }
    expect(Math.max(...model.requests.map((request) => request.tools.length))).toBeLessThanOrEqual(128)
  })

  test("can be found beside more than 128 of the agent's own, which are all sent", async () => {
    const model = picky(() => false, searching)
    const tools = Object.fromEntries(operations("own", 140).map((name) => [name, noting([], name)]))
    const { session } = await chat({ model, connections: { apple: api(operations("apple", 3)) }, tools })
    await session.send("apple")
    const names = model.requests.at(-1)!.tools.map(({ name }) => name)
    expect(["own", "apple"].map((kind) => names.filter((name) => name.startsWith(kind)).length)).toEqual([140, 3])
  })

  test("are named as a likely cause if a request with more than 128 is refused", async () => {
    const tools = Object.fromEntries(operations("own", 140).map((name) => [name, noting([], name)]))
    const { session } = await chat({ model: picky(() => failure("invalid_argument")), tools })
    expect((await session.send("Hi")).error?.message).toMatch(/^Nein\. The request had 1\d\d tools.*128/u)
  })

  const shop = api(
    kinds.flatMap((kind) => operations(kind, 20)),
    "Some words about it. ".repeat(45),
  )

  test("that searches have found never fill the window", async () => {
    const model = picky(() => false, searching, { contextWindowTokens: 12_000 })
    const { session } = await chat({ model, connections: { shop } })
    for (const kind of [...kinds, "Hi"]) expect((await session.send(kind)).text).toBe("ok")
    expect(model.requests.at(-1)!.tools.some(({ name }) => name.includes("eagle"))).toBe(true)
    expect(await dataOf(session, "model.retried")).toEqual([])
  })

  test("that the provider refuses are dropped, and a later search offers others", async () => {
    const model = picky(
      ({ tools }) => tools.some(({ name }) => name.includes("apple")) && failure("invalid_argument"),
      searching,
    )
    const { session } = await chat({ model, connections: { shop } })
    expect((await session.send("apple")).text).toBe("ok")
    const calls = model.requests.length
    await session.send("brick")
    expect([
      model.requests.length - calls,
      model.requests.at(-1)!.tools.some(({ name }) => name.includes("brick")),
    ]).toEqual([2, true])
  })
})
