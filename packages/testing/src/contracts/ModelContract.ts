import { type EvaError, isEvaError, type ReplyPart, replyText } from "@evabus/core"
import type { Model, ModelMessage, ModelReply, ModelRequest } from "@evabus/session"
import type { ContractCheck } from "./StoreContract.ts"

import assert from "node:assert/strict"

/** What the provider should do with its next request. */
export interface ProviderReply {
  readonly text?: string
  readonly reasoning?: string
  readonly toolCalls?: ReadonlyArray<{ readonly name: string; readonly input: object }>
  readonly finish?: "length"
  /** Refuses it in the provider's own way. A rate limit asks for a wait of `retryAfterSeconds`. */
  readonly fail?: "wrong-key" | "rate-limit" | "overflow" | "overloaded"
  readonly retryAfterSeconds?: number
  /** Streams the text, and then, in place of the finish marker: ends, drops the socket, or hangs. */
  readonly cut?: "end" | "reset" | "stall"
}

/** Your model, on a fake of its provider that refuses what the real one would. */
export interface ModelSubject {
  readonly model: Model
  enqueue(reply: ProviderReply): void
  /** The key that the model sends, which no error may hold. */
  readonly apiKey?: string | undefined
}

const question: ModelMessage = { role: "user", content: [{ type: "text", text: "How is the weather?" }] }
const request: ModelRequest = {
  system: "Be brief.",
  messages: [question],
  tools: [
    {
      name: "weather",
      description: "The weather",
      inputSchema: { type: "object", properties: { city: { type: "string" } } },
    },
  ],
  cacheKey: "contract",
}

const ask = async (
  subject: ModelSubject,
  reply: ProviderReply,
  messages = request.messages,
): Promise<ModelReply & { streamed: string }> => {
  subject.enqueue(reply)
  let streamed = ""
  const onDelta = (kind: string, text: string): void => void (streamed += kind === "text" ? text : "")
  return {
    ...(await subject.model.generate({ ...request, messages }, { signal: new AbortController().signal, onDelta })),
    streamed,
  }
}

const failure = async (reply: Promise<unknown>): Promise<EvaError> => {
  const outcome = await reply.catch((thrown: unknown) => thrown)
  assert.ok(isEvaError(outcome), `Expected an EvaError, and got ${JSON.stringify(outcome)}.`)
  return outcome
}

const check = (name: string, run: (subject: ModelSubject) => Promise<void>): ContractCheck<ModelSubject> => ({
  name,
  run,
})

/** What sessions rely on in a `Model`. Each check needs a subject of its own. */
export const modelContract: ReadonlyArray<ContractCheck<ModelSubject>> = [
  check("text streams, and the reply is the same text", async (subject) => {
    const text = "Sunny 😀 in\u2028Köln, \n\n all day."
    const reply = await ask(subject, { text })
    assert.deepEqual([replyText(reply.content), reply.streamed, reply.finish], [text, text, "stop"])
    assert.ok([reply.usage.input, reply.usage.output].every((tokens) => Number.isInteger(tokens) && tokens >= 0))
  }),

  check(
    "tool calls come in order, and the provider takes them back, stored as JSON, with their results",
    async (subject) => {
      const toolCalls = ["Oslo", "Lima"].map((city) => ({ name: "weather", input: { city } }))
      const reply = await ask(subject, { reasoning: "Two cities.", toolCalls })
      const stored: Array<ReplyPart> = JSON.parse(JSON.stringify(reply.content))
      const content = stored.map((part, index) =>
        part.type === "tool-call" ? { ...part, id: part.id || `call_${index}` } : part,
      )
      const calls = content.filter((part) => part.type === "tool-call")
      assert.deepEqual(
        calls.map((call) => ({ name: call.name, input: JSON.parse(call.arguments) })),
        toolCalls,
      )
      assert.equal(reply.finish, "stop")

      const results = calls.map(({ id, name }) => ({ id, name, text: "sunny", isError: false }))
      const next = await ask(subject, { text: "Both sunny." }, [
        question,
        { role: "assistant", content },
        { role: "tool", results },
        question,
      ])
      assert.equal(replyText(next.content), "Both sunny.")
    },
  ),

  check("a reply that ran out of tokens says so", async (subject) => {
    assert.equal((await ask(subject, { text: "Sun", finish: "length" })).finish, "length")
  }),

  check("a stream without its finish marker is a retryable error", async (subject) => {
    for (const cut of ["end", "reset"] as const)
      assert.equal((await failure(ask(subject, { text: "Sun", cut }))).retryable, true)
  }),

  check("a rate limit is retryable, names its wait, and is not retried by the model itself", async (subject) => {
    const { retryable, context } = await failure(ask(subject, { fail: "rate-limit", retryAfterSeconds: 3 }))
    assert.deepEqual([retryable, context?.["retryAfterMs"]], [true, 3000])
  }),

  check("an overloaded provider is worth another try", async (subject) => {
    assert.equal((await failure(ask(subject, { fail: "overloaded" }))).retryable, true)
  }),

  check("a request that is too long is marked as an overflow", async (subject) => {
    assert.equal((await failure(ask(subject, { fail: "overflow" }))).context?.["overflow"], true)
  }),

  check("a wrong key is not retryable, and the error does not hold it", async (subject) => {
    const error = await failure(ask(subject, { fail: "wrong-key" }))
    assert.equal(error.retryable, false)
    if (subject.apiKey) assert.ok(!JSON.stringify(error).includes(subject.apiKey), "The error holds the key.")
  }),

  check("aborting ends a stream that has stalled", async (subject) => {
    subject.enqueue({ text: "Sun", cut: "stall" })
    const controller = new AbortController()
    await failure(subject.model.generate(request, { signal: controller.signal, onDelta: () => controller.abort() }))
  }),
]
