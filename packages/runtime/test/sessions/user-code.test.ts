import { expect, onTestFinished, test, vi } from "vitest"
import {
  defineActor,
  defineAgent,
  defineState,
  defineTool,
  EvaError,
  scriptedModel,
  type Tool,
  type ToolContext,
} from "../../src/index.ts"
import { dead, fatal, idle, logged, payloads, start, startAt } from "../helpers.ts"
import { calling, chat, dataOf, forever, history, noting, seen } from "./kit.ts"

// Vitest fails the run on any unhandled rejection, so every test here also shows that there is none.

const SECRET = "made-up-key-0123456789abcdef"

const withSecret = (): void => {
  vi.stubEnv("PAY_API_KEY", SECRET)
  onTestFinished(() => void vi.unstubAllEnvs())
}

const raise = (thrown: unknown): never => {
  throw thrown
}

const revoked = (): object => {
  const { proxy, revoke } = Proxy.revocable({}, {})
  revoke()
  return proxy
}
const cycle = (): object => {
  const value: Record<string, unknown> = {}
  return Object.assign(value, { value })
}
const leak = (): Error => new Error(`curl -u ${SECRET} failed`)

/** Ways for a function to fail. The types forbid most of them. */
const failures: Array<[string, () => never]> = [
  ["throws an error with a secret", () => raise(leak())],
  ["rejects with a secret", () => Promise.reject(leak()) as never],
  ["throws a BigInt", () => raise(1n)],
  ["throws a cycle", () => raise(cycle())],
  ["throws a revoked Proxy", () => raise(revoked())],
  ["throws undefined", () => raise(undefined)],
  [
    "throws a context that is not JSON",
    () => raise(new EvaError({ kind: "conflict", message: SECRET, context: { n: 1n as never } })),
  ],
  ["returns a BigInt", () => 1n as never],
  ["returns a revoked Proxy", () => revoked() as never],
]

const expectNoLeak = (shown: unknown): void => {
  expect(JSON.stringify(shown)).not.toContain(SECRET)
  expect(JSON.stringify(shown)).not.toContain("user-code.test.ts")
}

const run = async (options: Partial<Tool<object, unknown>>) => {
  withSecret()
  const runs: Array<string> = []
  const { eva, session } = await chat({
    model: calling("pay"),
    emits: ["/paid"],
    tools: { pay: noting(runs, "pay", options) },
  })
  const result = await session.send("go")
  expectNoLeak(await history(session))
  return { eva, session, runs, ...result }
}

test.each(failures)("an execute that %s gives the model an error, and the turn goes on", async (_, execute) => {
  expect(await run({ execute })).toMatchObject({
    stopReason: "final",
    text: expect.stringMatching(/^The tool (?:failed|ran, but)/u),
  })
})

test.each<[string, () => never]>([
  ...failures,
  ["returns nothing", () => undefined as never],
  ["misspells its answer", () => "alow" as never],
  ["never answers", forever as never],
])("an approval function that %s asks a person, and says why", async (_, approval) => {
  expect(await run({ approval, timeout: 50 })).toMatchObject({
    runs: [],
    requests: [{ prompt: expect.stringMatching(/^Its approval function/u) }],
  })
})

test("of an approval function's verdict, only the decision and a redacted reason count", async () => {
  const odd = await run({ approval: () => ({ decision: "ask", reason: 1n, status: "ok" }) as never })
  const denied = await run({ approval: () => ({ decision: "deny", reason: `No: ${SECRET}` }) })
  expect([odd.stopReason, denied.text]).toEqual(["parked", "The tool did not run. No: [redacted]"])
})

test.each(failures)(
  "a toModelOutput that %s leaves the call finished, and its output unshown",
  async (_, toModelOutput) => {
    const execute = (_input: object, ctx: ToolContext): string => (ctx.emit("/paid", 1), "private")
    const { eva, text } = await run({ toModelOutput, execute })
    expect([text, await payloads(eva, "/paid")]).toEqual([
      expect.stringMatching(/^The tool ran.*toModelOutput failed/u),
      [1],
    ])
    expect(text).not.toContain("private")
  },
)

test.each<[string, () => never]>([...failures, ["returns nothing", () => undefined as never]])(
  "a state update that %s names the state, and leaves it as it was",
  async (_, change) => {
    const total = defineState("total", 0)
    const { session, text } = await run({ execute: (_input, ctx) => total.update(ctx, change) })
    expect([text, (await session.state()).values]).toEqual([expect.stringContaining("The update of total failed"), {}])
  },
)

test.each(failures)("a message function that %s makes a dead letter", async (name, message) => {
  withSecret()
  const a = defineAgent({ on: "/in", model: scriptedModel(["hi"]), message })
  const { eva, advance } = await startAt(0, { agents: { a } })
  await eva.publish({ topic: "/in" })
  while ((await eva.deadLetters()).items.length === 0) await advance(60_000)
  const [letter] = await dead(eva)
  expect(JSON.stringify(letter)).not.toContain(SECRET)
  expect(letter!.error.message).toMatch(/^(?:rejects|returns a BigInt)/u.test(name) ? /message function of a/u : /./u)
})

test("a promise of ctx that a tool or an approval function leaves unawaited never rejects unhandled", async () => {
  const stray = (_: object, ctx: ToolContext): false => {
    void ctx.invoke({ target: { agent: "nobody" } })
    void ctx.invoke({ target: { agent: "broken" } })
    void ctx.getSkill("none")
    void ctx.searchWeb("none")
    return false
  }
  const { eva, session } = await chat(
    { model: calling("pay"), tools: { pay: noting([], "pay", { approval: stray, execute: stray }) } },
    { actors: { broken: defineActor({ handle: () => raise(fatal()) }) } },
  )
  expect((await session.send("go")).text).toBe("false")
  expect(await dead(eva, 2)).toHaveLength(2)
})

test("a refused message rejects when its turn is awaited, however late", async () => {
  const { session } = await chat({ model: calling() })
  const turn = session.send("")
  await session.cancel()
  await expect(async () => turn).rejects.toThrow("empty")
})

test("a failed turn's error is redacted for the session, the reply and the caller", async () => {
  withSecret()
  const model = scriptedModel(() => raise(leak()))
  const eva = await start({ agents: { a: defineAgent({ model, reply: "/out", retry: { attempts: 2, delay: 1 } }) } })
  const response = await eva.invoke({ target: { agent: "a" }, input: "go" })
  await idle(eva)
  expect(response).toMatchObject({ error: { message: "curl -u [redacted] failed" } })
  expect(await logged(eva, "/eva/session/a/model.retried")).toHaveLength(1)
  expectNoLeak([response, await logged(eva, "/eva/session/**"), await logged(eva, "/out")])
  expect(JSON.stringify(await dead(eva))).not.toContain(SECRET)
})

test("a subagent's failure reaches its parent redacted", async () => {
  withSecret()
  const model = scriptedModel(({ lastText, toolResults: [result] }) => {
    if (lastText === "work") throw leak()
    return result?.text ?? { toolCalls: [{ name: "agent", input: { message: "work" } }] }
  })
  const { eva, session } = await chat({ model, retry: { attempts: 1 } })
  await session.post("go")
  await seen(session, "turn.completed")
  expect(await dataOf(session, "action.result")).toMatchObject([{ text: expect.stringContaining("[redacted]") }])
  expectNoLeak(await logged(eva, "/eva/**"))
})

test("the operator finds a tool's stack in the log, redacted", async () => {
  withSecret()
  const written: Array<string> = []
  const spy = vi.spyOn(console, "error").mockImplementation((text) => void written.push(String(text)))
  onTestFinished(() => spy.mockRestore())
  const pay = defineTool({ description: "Pays", execute: () => raise(leak()) })
  const { session } = await chat({ model: calling("pay"), tools: { pay } }, { logLevel: "warn" })
  await session.send("go")
  expect(written.join("")).toMatch(/The tool pay failed: curl -u \[redacted\] failed[^]*user-code\.test\.ts/u)
  expect(written.join("")).not.toContain(SECRET)
})
