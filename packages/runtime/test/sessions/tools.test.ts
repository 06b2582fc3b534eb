import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import { expect, expectTypeOf, test } from "vitest"
import { z } from "zod"
import {
  defineActor,
  defineDynamic,
  defineInstructions,
  defineState,
  defineTool,
  scriptedModel,
} from "../../src/index.ts"
import { folder, payloads } from "../helpers.ts"
import { calling, chat, dataOf, noting, watched } from "./kit.ts"

test("empty arguments mean {}; broken or wrong ones and an unknown tool run nothing", async () => {
  const runs: Array<string> = []
  const look = noting(runs, "look", { inputSchema: z.object({ page: z.int().optional() }) })
  const model = calling(
    ...[" ", `{"page":`, `{"page":"one"}`, "[]", "null"].map((text) => ({ name: "look", arguments: text })),
    "lok",
    "__proto__",
  )
  const { session } = await chat({ model, tools: { look } })
  expect((await session.send("go")).text.split(" | ")).toEqual(
    [/^look$/u, /not valid JSON/u, /page/u, /JSON object/u, /JSON object/u, /Did you mean "look"/u, /no tool/u].map(
      (pattern) => expect.stringMatching(pattern),
    ),
  )
  expect(runs).toEqual(["look"])
})

test("a 64-bit ID that a model writes as a number reaches its tool as its digits", async () => {
  const find = defineTool({ description: "Finds", inputSchema: z.object({ id: z.string() }), execute: ({ id }) => id })
  const model = calling({ name: "find", arguments: `{"id":9007199254740993}` })
  const { session } = await chat({ model, tools: { find } })
  expect((await session.send("go")).text).toBe("9007199254740993")
})

test("a huge result is cut between characters, and the model is told so", async () => {
  const read = defineTool({ description: "Reads", execute: () => "😀".repeat(2_000_000) })
  const { session } = await chat({ model: calling("read"), tools: { read }, limits: { toolResultBytes: 1001 } })
  expect((await session.send("go")).text).toBe(
    `${"😀".repeat(250)}\n\n[Cut off here: this is the first 1000 of 8000000 bytes.]`,
  )
})

test("a tool may return nothing or an Effect; toModelOutput shapes its result and outputSchema checks it", async () => {
  const tools = {
    quiet: defineTool({ description: "Quiet", execute() {} }),
    short: defineTool({
      description: "Short",
      execute: () => Effect.succeed({ rows: [1, 2] }),
      toModelOutput: ({ rows }) => `${rows.length} rows`,
    }),
    wrong: defineTool({ description: "Wrong", outputSchema: z.int(), execute: () => 1.5 }),
  }
  const { session } = await chat({ model: calling("quiet", "short", "wrong"), tools })
  expect((await session.send("go")).text).toMatch(/^null \| 2 rows \| The tool ran, but its result was refused/u)
  expect(await dataOf(session, "action.result")).toContainEqual(expect.objectContaining({ output: { rows: [1, 2] } }))
})

test("a tool publishes only within emits, and only if it succeeds", async () => {
  const publish = defineTool({
    description: "Publishes",
    inputSchema: z.object({ topic: z.string() }),
    execute({ topic }, ctx) {
      ctx.emit(topic, topic)
      if (topic === "/out/regretted") throw new Error("no")
    },
  })
  const model = calling(
    ...["/out/kept", "/out/regretted", "/elsewhere"].map((topic) => ({ name: "publish", input: { topic } })),
  )
  for (const emits of ["/out/**", undefined]) {
    const { eva, session } = await chat({ model, tools: { publish }, emits })
    expect((await session.send("go")).text).toContain("emits")
    expect(await payloads(eva, "/**").then((all) => all.filter((each) => typeof each === "string"))).toEqual(
      emits ? ["/out/kept"] : [],
    )
  }
})

test("a tool knows its session, principal and services, and can invoke an actor", async () => {
  const double = defineActor({ handle: ({ payload }) => Number(payload) * 2 })
  const probe = defineTool({
    description: "Probes",
    execute: async (_, { session, principal, services, invoke }) => [
      session.id,
      principal.id,
      services,
      await invoke({ target: { agent: "double" }, input: 21 }),
    ],
  })
  const { session } = await chat(
    { model: calling("probe"), tools: { probe } },
    { actors: { double }, services: { region: "eu" } },
  )
  expect(JSON.parse((await session.send("go")).text)).toEqual([session.id, "operator", { region: "eu" }, 42])
})

test("defineState loses no update of calls side by side, drops a failed call's, and lasts over a restart", async () => {
  const [data, count, together] = [folder(), defineState("count", 0), Promise.withResolvers<void>()]
  let arrived = 0
  const add = defineTool({
    description: "Adds",
    inputSchema: z.object({ amount: z.int() }),
    async execute({ amount }, ctx) {
      count.update(ctx, (total) => total + amount)
      if (++arrived === 3) together.resolve()
      await together.promise
      if (amount === 100) throw new Error("no")
    },
  })
  const before = await chat(
    { model: calling(...[1, 10, 100].map((amount) => ({ name: "add", input: { amount } }))), tools: { add } },
    { data },
  )
  await before.session.send("go")
  await before.eva.close()

  const read = defineTool({ description: "Reads", execute: (_, ctx) => count.get(ctx) })
  const { eva, session } = await chat({ model: calling("read"), tools: { read } }, { data })
  expect((await eva.sessions.open(before.session.id).send("go")).text).toBe("11")
  expect((await session.send("go")).text).toBe("0")
})

test.each([
  ["session", "a a a a"],
  ["turn", "a a b b"],
  ["step", "a b c d"],
] as const)("a defineDynamic choice per %s is recorded, and stands over a restart", async (per, expected) => {
  const [data, names] = [folder(), ["a", "b", "c", "d"]]
  const model = watched(({ toolResults }) => (toolResults.length > 0 ? "done" : { toolCalls: [{ name: "look" }] }))
  const options = Object.fromEntries(names.map((content) => [content, defineInstructions({ content })]))
  const agent = {
    model,
    tools: { look: noting([], "look") },
    instructions: defineDynamic({ per, options, choose: () => names.shift() }),
  }
  const before = await chat(agent, { data })
  await before.session.send("go")
  await before.eva.close()
  const session = (await chat(agent, { data })).eva.sessions.open(before.session.id)
  await session.send("go")
  expect(model.requests.map(({ system }) => system[0]).join(" ")).toBe(expected)
  expect((await session.state()).choices).toMatchObject({ "instructions.0": { name: expected.at(-1) } })
})

test("defineDynamic chooses models and tools, and a tool that it left out cannot be called", async () => {
  const runs: Array<string> = []
  const { session } = await chat({
    model: defineDynamic({
      options: { small: scriptedModel(["small"]), large: calling("pay") },
      choose: () => "large",
    }),
    tools: {
      pay: defineDynamic({
        per: "turn",
        options: { on: noting(runs, "pay") },
        choose: (ctx) => (ctx.session.turn === 1 ? "on" : undefined),
      }),
    },
  })
  expect((await session.send("go")).text).toBe("pay")
  expect([(await session.send("go")).text, runs]).toEqual([expect.stringContaining("no tool"), ["pay"]])
})

test("a tool that is not well formed is refused at the start, by name", async () => {
  const model = calling()
  await expect(chat({ model, tools: { "no spaces": noting([], "x") } })).rejects.toThrow("ASCII letters")
  await expect(chat({ model, tools: { pay: noting([], "x", { inputSchema: z.string() }) } })).rejects.toThrow(
    "must describe an object",
  )
  await expect(chat({ model, tools: { pay: Object.assign(noting([], "x"), { aproval: true }) } })).rejects.toThrow(
    /pay.*Did you mean "approval"/u,
  )
})

test("a tool's input and output types come from its schemas", () => {
  defineTool({
    description: "Zod",
    inputSchema: z.object({ cents: z.int().default(0), note: z.string().optional() }),
    approval: (input) => (expectTypeOf(input.cents).toEqualTypeOf<number>(), false),
    execute: (input) => (
      expectTypeOf(input).toEqualTypeOf<{ cents: number; note?: string | undefined }>(),
      input.cents
    ),
    toModelOutput: (output) => expectTypeOf(output).toEqualTypeOf<number>(),
  })
  defineTool({
    description: "Effect Schema",
    inputSchema: Schema.Struct({ city: Schema.String }),
    execute: (input) => expectTypeOf(input).toEqualTypeOf<{ readonly city: string }>(),
  })
  // @ts-expect-error -- the output must fit outputSchema
  defineTool({ description: "Wrong", outputSchema: z.int(), execute: () => "text" })
  // @ts-expect-error -- a choice must be among the options
  defineDynamic({ options: { a: "A" }, choose: () => "b" })
})
