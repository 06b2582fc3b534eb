import { describe, expect, test } from "vitest"
import { z } from "zod"
import type { AgentOptions, EvaError, ModelRequest, Session } from "../../src/index.ts"
import type { MessageInput, TurnResult } from "@evabus/core"
import { range } from "../helpers.ts"
import { dataOf, noting } from "./kit.ts"
import { failure, isSummary, picky, shown, world } from "./provider-kit.ts"

const filler = "word ".repeat(1500)
const photo = (label: string) => [{ type: "image", mediaType: "image/png", data: btoa(label), name: "a.png" }] as const

const talk = async (agent: AgentOptions) => {
  const eva = await world({ a: { defaultTools: false, ...agent } })
  const session: Session = await eva.sessions.create()
  return { eva, session, say: (message: MessageInput): Promise<TurnResult> => eva.until(session.send(message)) }
}

describe.each<[string, EvaError]>([
  ["a 400", failure("invalid_argument")],
  ["a 403", failure("permission_denied")],
  ["a 500", failure("unavailable")],
  ["a time-out", failure("timeout")],
  ["a 429", failure("resource_exhausted")],
  ["an error of its own code", failure("internal", { retryable: true })],
])("where a provider answers with %s in unknown words", (_, error) => {
  test("a history that is too long is summarised, and the turn is answered", async () => {
    const model = picky((request) => shown(request).length > 26_000 && error)
    const { say, session } = await talk({ model })
    for (const _turn of range(8)) expect(await say(filler)).toMatchObject({ text: "ok" })
    expect((await session.state()).compaction?.summary).toBe("A summary.")
  })

  test("reasoning that it cannot verify is left out for good, and nothing else is", async () => {
    let stale = "nothing yet"
    const model = picky(
      (request) => shown(request).includes(stale) && error,
      ({ lastText }) => ({ reasoning: `About ${lastText}`, text: "ok" }),
    )
    const { say, eva } = await talk({ model })
    await say([...photo("cat"), { type: "text", text: "one" }])
    stale = "About one"
    expect(await say("two")).toMatchObject({ text: "ok" })
    await eva.restart()
    const calls = model.requests.length
    await say("three")
    expect(model.requests).toHaveLength(calls + 1)
    for (const kept of [btoa("cat"), '"one"', "About two"]) expect(shown(model.requests.at(-1))).toContain(kept)
  })

  test("a bad file is left out with a note, and earlier and later files still get through", async () => {
    const model = picky((request) => shown(request).includes(btoa("broken")) && error)
    const { say, session, eva } = await talk({ model })
    for (const label of ["before", "broken"]) expect(await say(photo(label))).toMatchObject({ text: "ok" })
    const calls = model.requests.length
    await eva.until((await session.fork()).send(photo("after")))
    expect(model.requests).toHaveLength(calls + 1)
    for (const kept of [btoa("before"), "was left out", btoa("after")])
      expect(shown(model.requests.at(-1))).toContain(kept)
  })

  test("a result that it never accepts fails one turn, and its tool does not run again", async () => {
    const runs: Array<string> = []
    const model = picky(
      (request) => shown(request).includes("poison") && error,
      ({ lastText }) => (lastText === "pay" ? { toolCalls: [{ name: "pay" }] } : "ok"),
    )
    const { say } = await talk({
      model,
      tools: { pay: noting(runs, "pay", { execute: () => (runs.push("pay"), "poison") }) },
    })
    await say("My name is Ada.")
    expect(await say("pay")).toMatchObject({ stopReason: "error" })
    expect(await say("Hello?")).toMatchObject({ text: "ok" })
    expect([runs, shown(model.requests.at(-1))]).toEqual([["pay"], expect.stringContaining("Ada")])
  })

  test("a failure that less does not mend costs the session none of its history", async () => {
    let isBroken = false
    const model = picky(
      (request) => isBroken && request.system === "Help." && error,
      () => ({ reasoning: "Hm.", text: "ok" }),
    )
    const { say } = await talk({ model, instructions: "Help." })
    for (const message of [filler, photo("cat"), filler]) await say(message)
    const whole = model.requests.at(-1)!.messages
    isBroken = true
    expect(await say("one")).toMatchObject({ stopReason: "error", error: { message: "Nein." } })
    expect(model.requests.some(isSummary)).toBe(true)
    isBroken = false
    await say("two")
    expect(model.requests.at(-1)!.messages.slice(0, whole.length)).toEqual(whole)
  })
})

test("a history that cannot even be summarised is left out, and the model is told", async () => {
  let isPoison = false
  const model = picky((request) => isPoison && shown(request).includes("secret") && failure("invalid_argument"))
  const { say } = await talk({ model })
  await say("secret")
  isPoison = true
  expect(await say("Hello?")).toMatchObject({ text: "ok" })
  expect(shown(model.requests.at(-1))).toMatch(/earlier conversation is left out.*Hello\?/u)
})

test("a server that cuts every reply off, because its window is smaller than was thought, gets a summary", async () => {
  const inner = picky(() => false)
  const cutOff = { content: [], finish: "length", usage: { input: 4096, output: 0 } } as const
  const generate: typeof inner.generate = async (request, call) =>
    shown(request).length > 16_000 ? cutOff : inner.generate(request, call)
  const { say } = await talk({ model: { ...inner, generate } })
  for (const _ of range(5)) expect(await say(filler)).toMatchObject({ stopReason: "final", text: "ok" })
})

test("a message that a filter refuses fails its own turn at once, and not the next", async () => {
  const refusal = failure("permission_denied", { providerCode: "refusal" })
  const model = picky((request) => shown(request).includes("forbidden") && refusal)
  const { say } = await talk({ model })
  await say("My name is Ada.")
  expect([(await say("forbidden")).stopReason, model.requests.length]).toEqual(["error", 2])
  expect(await say("Hello?")).toMatchObject({ text: "ok" })
  expect(shown(model.requests.at(-1))).toContain("Ada")
})

test("with compaction off, an overflow fails one turn, and nothing is ever summarised", async () => {
  const overflow = failure("invalid_argument", { context: { overflow: true } })
  const model = picky(
    (request) => shown(request).length > 10_000 && overflow,
    ({ lastText }) => lastText,
  )
  const { say } = await talk({ model, compaction: false })
  await say(filler)
  expect([await say("one"), await say("two")]).toMatchObject([{ stopReason: "error" }, { text: "two" }])
  expect(model.requests.some(isSummary)).toBe(false)
})

test("a message that cannot fit costs the session none of its history", async () => {
  const model = picky(() => false, undefined, { contextWindowTokens: 20_000 })
  const { say, session } = await talk({ model })
  await say("My name is Ada.")
  expect((await say("x".repeat(100_000))).error?.message).toContain("do not fit")
  expect((await session.state()).compaction).toBeUndefined()
})

test("an answer that does not fit outputSchema is shown to the model with the reason, in that one request", async () => {
  const model = picky(
    () => false,
    ({ lastText }) => (/not accepted.*total/su.test(lastText) ? `{"total":3}` : `{"total":"x"}`),
  )
  const { say } = await talk({ model, outputSchema: z.object({ total: z.int() }) })
  expect((await say("sum")).output).toEqual({ total: 3 })
  expect(model.requests[1]!.messages).toMatchObject([
    {},
    { role: "assistant", content: [{ text: `{"total":"x"}` }] },
    {},
  ])
  await say("again")
  expect(shown(model.requests[2])).not.toContain("not accepted")
})

const counting = (request: ModelRequest) => ({
  text: "ok",
  usage: { input: Math.ceil(shown(request).length / 4), output: 1 },
})

test.each([
  [undefined, 200_000, 150_000],
  [{ tokens: 300_000 }, 300_000, 250_000],
  [{ threshold: 0.4 }, 400_000, 350_000],
])("with compaction %j, requests to a large window stay under %i tokens", async (compaction, most, least) => {
  const model = picky(() => false, counting, { contextWindowTokens: 1_000_000 })
  const { say, session } = await talk({ model, compaction })
  for (const _ of range(12)) await say("x".repeat(156_000))
  const largest = Math.max(...(await dataOf(session, "context.built")).map(({ tokens }) => tokens))
  expect([largest > least, largest <= most]).toEqual([true, true])
})

test("the default limit on tokens ends a turn, and the session takes its next message", async () => {
  const usage = { input: 1000, output: 4_000_000 }
  const model = picky(
    () => false,
    ({ lastText }) => (lastText === "loop" ? { toolCalls: [{ name: "look" }], usage } : "ok"),
  )
  const { say } = await talk({ model, compaction: false, tools: { look: noting([], "look") } })
  expect(await say("loop")).toMatchObject({ stopReason: "limit", error: { context: { limit: "tokensPerTurn" } } })
  expect(await say("hi")).toMatchObject({ text: "ok" })
})

describe("compacting on request", () => {
  test("puts a summary in place of the whole history, and adds nothing to the conversation", async () => {
    const model = picky(() => false)
    const { say, session, eva } = await talk({ model, compaction: false })
    await say("My name is Ada.")
    expect(await eva.until(session.compact())).toMatchObject({ stopReason: "final" })
    expect(shown(model.requests[1])).toContain("Ada")
    await say("Who am I?")
    expect(model.requests[2]!.messages).toMatchObject([
      { content: [{ text: expect.stringContaining("A summary.") }] },
      { content: [{ text: "Who am I?" }] },
    ])
    expect((await session.state()).messages).toHaveLength(4)
    await eva.verify()
  })

  test("calls no model where there is nothing new to summarise", async () => {
    const model = picky(() => false)
    const { say, session, eva } = await talk({ model })
    await eva.until(session.compact())
    await say("Hi")
    for (const _ of range(2)) await eva.until(session.compact())
    expect(model.requests.map(isSummary)).toEqual([false, true])
  })

  test.each(["merge", "steer"] as const)("has a turn of its own under %s", async (turnPolicy) => {
    const { session, eva } = await talk({
      model: picky(
        () => false,
        ({ lastText }) => lastText,
      ),
      turnPolicy,
    })
    const turns = [session.send("one"), session.compact(), session.send("two")]
    expect(await eva.until(Promise.all(turns))).toMatchObject([
      { text: "one" },
      { stopReason: "final" },
      { text: "two" },
    ])
    expect(await dataOf(session, "context.compacted")).toMatchObject([{ keptFrom: 2 }])
  })

  test("reports a failure, and leaves the history as it was", async () => {
    const { say, session, eva } = await talk({
      model: picky((request) => isSummary(request) && failure("invalid_argument")),
    })
    await say("Hi")
    expect(await eva.until(session.compact())).toMatchObject({ stopReason: "error", error: { message: "Nein." } })
    expect((await session.state()).compaction).toBeUndefined()
  })
})
