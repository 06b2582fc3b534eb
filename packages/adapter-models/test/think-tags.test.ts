import { replyText } from "@evabus/core"
import { expect, test } from "vitest"
import { ask, setUp, step, user, weather } from "./harness.ts"
import { APIS } from "./servers/index.ts"
import { chatChunk } from "./servers/openai-chat.ts"

const chunks = (pieces: ReadonlyArray<string>, finish = "stop"): Array<object> => [
  ...pieces.map((content) => chatChunk({ content })),
  chatChunk({}, finish),
]
const streamed = (deltas: Array<[string, string]>, kind: string): string =>
  deltas.flatMap(([each, text]) => (each === kind ? text : [])).join("")

test.each<[model: string, text: string, reasoning: string, answer: string]>([
  ["qwen3", "\n<think>a < b</thin</think>\n\nYes <think>", "a < b</thin", "Yes <think>"],
  ["qwen3", "<think>never closed </th", "never closed </th", ""],
  ["qwen3", " <thing>", "", " <thing>"],
  ["qwen3", "<thi", "", "<thi"],
  ["qwen3", "Close it with </think>.", "", "Close it with </think>."],
  ["deepseek-r1:8b", "Hm</think> Yes", "Hm", "Yes"],
  ["deepseek-r1:8b", "<think>Hm</think>Yes", "Hm", "Yes"],
  ["gpt-4o", "<think>a</think>", "", "<think>a</think>"],
])("%s: %j is parted the same wherever the stream is cut", async (name, text, reasoning, answer) => {
  const { server, model } = await setUp("openai-chat", { name })
  const cuts = Array.from({ length: text.length }, (_, at) => [text.slice(0, at), text.slice(at)])
  for (const pieces of [text.split(""), ...cuts]) {
    server.enqueue({ events: chunks(pieces) })
    const { content, deltas } = await ask(model)
    const thought = content.find((part) => part.type === "reasoning")
    expect([thought?.type === "reasoning" ? thought.text : "", replyText(content)]).toEqual([reasoning, answer])
    expect([streamed(deltas, "reasoning"), streamed(deltas, "text")]).toEqual([reasoning, answer])
    expect(deltas.length).toBeGreaterThanOrEqual(pieces.length)
  }
})

test("a model that begins inside its block keeps its answer where the server has dealt with the block", async () => {
  const { server, model } = await setUp("openai-chat", { name: "qwq" })
  server.enqueue({ reasoning: "Hm", text: "Use </think> here" }, { text: "Plain" })
  for (const answer of ["Use </think> here", "Plain"]) {
    const { content, deltas } = await ask(model)
    expect([replyText(content), streamed(deltas, "text")]).toEqual([answer, answer])
  }
})

test.each(APIS)("%s: a block does not spoil a JSON answer, and goes back as it came", async (api) => {
  const { server, model, sent } = await setUp(api, { name: "qwen3" })
  server.enqueue(
    { text: "<think>Look it up.</think>", toolCalls: [{ name: "weather" }] },
    '<think>Got it.</think>\n\n```json\n{"city":"Oslo"}\n```',
  )
  const request = { messages: [user("Hi")], tools: [weather], outputSchema: weather.inputSchema }
  for (const answer of ["", '{"city":"Oslo"}']) {
    const { content } = await ask(model, request)
    expect(replyText(content)).toBe(answer)
    request.messages.push(...step(content))
  }
  await ask(model, { ...request, messages: [...request.messages, user("Thanks")] })
  for (const piece of ["<think>Look it up.</think>", '<think>Got it.</think>\n\n{"city"'])
    expect(JSON.stringify(sent())).toContain(JSON.stringify(piece).slice(1, -1))
})
