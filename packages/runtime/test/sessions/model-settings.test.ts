import { expect, onTestFinished, test } from "vitest"
import { setUpCloud } from "../../../adapter-models/test/clouds.ts"
import { startModelServer } from "../../../adapter-models/test/servers/index.ts"
import { type AgentOptions, defineDynamic } from "../../src/index.ts"
import { chat, dataOf, noting, watched } from "./kit.ts"

const providers = { local: { api: "openai-chat", baseUrl: "http://127.0.0.1:9/v1" } } as const

test("an agent's temperature and provider options reach the wire", async () => {
  const server = await startModelServer("openai-chat")
  onTestFinished(() => server.close())
  const agent = { model: "local/qwen3", temperature: 0, providerOptions: { local: { top_k: 20 } } }
  const { session } = await chat(agent, { providers: { local: server.provider } })
  await session.send("Hi")
  expect(server.requests).toMatchObject([{ body: { temperature: 0, top_k: 20 } }])
})

test("a summary is asked for with the provider options too, since they may say where data can go", async () => {
  const model = watched(() => "ok", 2000)
  const providerOptions = { router: { provider: { data_collection: "deny" } } }
  const { session } = await chat({ model, providerOptions })
  for (const letter of "abcd") await session.send(letter.repeat(2000))
  expect(await dataOf(session, "context.compacted")).not.toEqual([])
  for (const request of model.requests) expect(request.providerOptions).toEqual(providerOptions)
})

test.each<[object, string]>([
  [{ temperature: "0.2" }, "temperature must be a number from 0 to 2"],
  [{ temperature: Number.NaN }, "temperature must be a number from 0 to 2"],
  [{ temperature: 0, model: "local/claude-sonnet-5-5" }, "temperature would have no effect"],
  [{ providerOptions: { top_k: 20 } }, "providerOptions must map providers' names"],
  [{ providerOptions: { locl: { top_k: 20 } } }, "providerOptions.locl names the provider of none"],
  [{ providerOptions: { local: { tools: [] } } }, "providerOptions.local cannot set tools"],
])("%j is refused at load", async (agent, message) => {
  await expect(chat({ model: "local/qwen3", ...agent }, { providers })).rejects.toThrow(message)
})

test.each<AgentOptions>([
  { model: "local/o3", fallback: "local/qwen3" },
  { model: defineDynamic({ options: { big: "local/o3", small: "local/qwen3" }, choose: () => "big" }) },
])("a temperature that one of an agent's models takes is accepted: %#", async (agent) => {
  await expect(chat({ ...agent, temperature: 0 }, { providers })).resolves.toBeDefined()
})

test("an agent on Bedrock calls a tool, and its signed reasoning comes back from the log", async () => {
  const { server, model } = await setUpCloud("bedrock")
  server.enqueue({ reasoning: "Let me see.", toolCalls: [{ name: "look" }] }, "Seen.")
  const runs: Array<string> = []
  const { session } = await chat({ model, tools: { look: noting(runs, "look") } })
  expect(await session.send("Hi")).toMatchObject({ stopReason: "final", text: "Seen." })
  expect([runs, server.refusals]).toEqual([["look"], []])
  expect(JSON.stringify(server.requests[1]?.body)).toContain("signature")
})
