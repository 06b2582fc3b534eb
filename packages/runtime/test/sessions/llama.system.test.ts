import { afterAll, beforeAll, describe, expect, test } from "vitest"
import { z } from "zod"
import { type LlamaServer, startLlama } from "../../../adapter-models/test/llama/server.ts"
import { type AgentOptions, defineTool } from "../../src/index.ts"
import { until } from "../helpers.ts"
import { chat, dataOf, seen } from "./kit.ts"

/** The tiny model has about one token for each byte. */
const WINDOW_TOKENS = 16_384

let llama: LlamaServer
beforeAll(async () => void (llama = await startLlama(WINDOW_TOKENS)))
afterAll(() => llama.stop())

const weather = defineTool({
  description: "The weather in a city",
  inputSchema: z.object({ city: z.string() }),
  execute: ({ city }) => `Sunny in ${city}`,
})

const Tree = z.object({
  get children() {
    return z.array(Tree).max(5000)
  },
})

/** As they stand, each of these makes llama.cpp refuse the request or give up on its grammar. */
const awkward = {
  patterns: z.object({ code: z.string().regex(/\d{3}/u), mail: z.email(), at: z.iso.datetime() }),
  bounds: z.object({ text: z.string().max(5000), rows: z.array(z.object({ cell: z.string().max(1000) })).max(1000) }),
  tuple: z.object({ pair: z.tuple([z.string(), z.literal("b")]) }),
  tree: Tree,
  loose: { type: "object", properties: { any: true, none: false, same: { $ref: "#/properties/any" } } },
}

describe.each(["openai-chat", "openai-responses", "anthropic"] as const)("llama-server over %s", (api) => {
  const start = (agent: AgentOptions = {}): ReturnType<typeof chat> =>
    chat(
      {
        model: "local/tiny",
        instructions: "Help.",
        tools: { weather },
        temperature: 0,
        retry: { attempts: 1 },
        ...agent,
      },
      { providers: { local: { api, baseUrl: api === "anthropic" ? llama.url : `${llama.url}/v1` } } },
    )

  test("a tool is called, and its result answered, in two turns", async () => {
    const { session } = await start()
    for (const message of ["Weather?", "And now?"])
      expect(await session.send(message)).toMatchObject({ stopReason: "final", text: "Oslo is sunny." })
    expect(await dataOf(session, "action.result")).toMatchObject([
      { output: "Sunny in Oslo" },
      { output: "Sunny in Oslo" },
    ])
    const inputs = (await dataOf(session, "message.completed")).map(({ usage }) => usage?.input ?? 0)
    expect(inputs).toEqual([...new Set(inputs)].toSorted((a, b) => a - b))
    expect(await dataOf(session, "model.retried")).toEqual([])
  })

  test("awkward schemas compile into its grammar", async () => {
    const tools = Object.entries(awkward).map(([name, inputSchema]) => [
      name,
      defineTool({ description: name, inputSchema, execute: () => null }),
    ])
    const { session } = await start({ tools: { weather, ...Object.fromEntries(tools) } })
    expect(await session.send("Weather?")).toMatchObject({ stopReason: "final", text: "Oslo is sunny." })
    expect(llama.log()).not.toContain("error parsing grammar")
  })

  test("a cancel stops the server's reply, and the session goes on", async () => {
    const { session } = await start()
    const cancels = (): number => llama.log().split("cancel task").length
    const before = cancels()
    const endless = session.send("Count forever")
    await seen(session, "model.delta")
    await session.cancel()
    expect(await endless).toMatchObject({ stopReason: "cancelled" })
    await until(async () => cancels() > before && !(await llama.isBusy()))
    expect(await session.send("Weather?")).toMatchObject({ stopReason: "final", text: "Oslo is sunny." })
  })

  test("an overflow is recognised, and the history is compacted until it fits", async () => {
    const { session } = await start()
    for (const letter of "abcd")
      expect(await session.send(letter.repeat(WINDOW_TOKENS * 0.3))).toMatchObject({
        stopReason: "final",
        text: "Oslo is sunny.",
      })
    expect(await dataOf(session, "model.retried")).toContainEqual(
      expect.objectContaining({
        error: expect.objectContaining({ context: expect.objectContaining({ overflow: true }) }),
      }),
    )
    expect(await dataOf(session, "context.compacted")).not.toEqual([])
    expect(await dataOf(session, "action.result")).toHaveLength(4)
  })
})
