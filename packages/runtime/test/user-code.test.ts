import { expect, onTestFinished, test, vi } from "vitest"
import { defineActor, EvaError } from "../src/index.ts"
import { dead, fatal, folder, idle, logged, payloads, sleep, start } from "./helpers.ts"

// Vitest fails a run in which a promise rejects unhandled, so each test here also shows that none does.

const circular = (): object => {
  const value: Record<string, unknown> = {}
  return Object.assign(value, { self: value })
}
const revoked = (): object => {
  const { proxy, revoke } = Proxy.revocable({}, {})
  return (revoke(), proxy)
}
const withContext = (context: object): EvaError => new EvaError({ kind: "internal", message: "No.", context } as never)

const throwables: Array<[string, () => unknown]> = [
  ["undefined", () => undefined],
  ["a BigInt", () => 1n],
  ["a Symbol", () => Symbol("no")],
  ["a cycle", circular],
  ["a revoked Proxy", revoked],
  [
    "an error whose message throws",
    () => Object.defineProperty(new Error(), "message", { get: () => fatal().cause!.length }),
  ],
  ["an EvaError with a BigInt in its context", () => withContext({ amount: 1n })],
  ["an EvaError with a cycle in its context", () => withContext(circular())],
  [
    "an EvaError with a wait that is no number",
    () => Object.assign(withContext({ retryAfterMs: NaN }), { retryable: true }),
  ],
  ["an EvaError of ten million characters", () => fatal("x".repeat(1e7))],
]

test.each(throwables)("throwing %s makes a dead letter, from any of an actor's functions", async (_, make) => {
  const fail = (): never => {
    throw make()
  }
  const data = folder()
  const before = await start({
    data,
    actors: { migrate: defineActor({ on: "/go", state: 0, handle: (_, ctx) => ctx.state++ }) },
  })
  await before.publish({ topic: "/go" })
  await before.close()

  const common = { on: "/go", retry: { attempts: 2, delay: 0 } }
  const actors = {
    handle: defineActor({ ...common, handle: fail }),
    rejects: defineActor({ ...common, handle: async () => fail() }),
    step: defineActor({ ...common, handle: (_, { step }) => step("a", fail).catch(() => step("a", fail)) }),
    timer: defineActor({ ...common, handle: (_, ctx) => ctx.timer.set("t", 0), onTimer: fail }),
    key: defineActor({ ...common, key: fail, handle() {} }),
    migrate: defineActor({ ...common, state: 0, version: 2, migrate: fail, handle() {} }),
  }
  const eva = await start({ data, actors })
  await eva.publish({ topic: "/go" })
  const letters = await dead(eva, 6)
  expect(letters.map(({ agent }) => agent).toSorted()).toEqual(Object.keys(actors).toSorted())
  expect(letters.filter(({ error }) => error.message === "" || error.message.length > 8192)).toEqual([])
  expect(await eva.invoke({ target: { agent: "handle" } })).toMatchObject({ status: "failed" })
})

test.each([
  ["key", { key: () => Promise.reject(new Error("late")) }, /key must not be async/u],
  ["migrate", { migrate: () => Promise.reject(new Error("late")) }, /migrate must not be async/u],
  ["migrate", { migrate: () => undefined }, /must return the new state/u],
  ["migrate", { migrate: () => new Map() }, /What migrate returned must be plain JSON/u],
])(
  "a %s that gives no usable answer is named in the dead letter, and the state is kept",
  async (_, faulty, message) => {
    const data = folder()
    const counter = { on: "/go", state: 0, handle: (_: unknown, ctx: { state: number }) => ctx.state++ }
    const before = await start({ data, actors: { counter: defineActor(counter) } })
    await before.publish({ topic: "/go" })
    await before.close()
    const eva = await start({
      data,
      actors: { counter: defineActor({ ...counter, version: 2, migrate: (n) => n, ...(faulty as object) }) },
    })
    await eva.publish({ topic: "/go" })
    expect((await dead(eva))[0]!.error.message).toMatch(message)
    await eva.close()
    expect(await (await start({ data, actors: { counter: defineActor(counter) } })).state("counter")).toBe(1)
  },
)

test("a step or an invocation that fails before it is awaited fails only its own handler", async () => {
  const actor = defineActor({
    retry: { attempts: 1 },
    async handle(_, ctx) {
      const slow = ctx.step("slow", () => sleep(50))
      const others = [
        ctx.step("fails", () => Promise.reject(fatal("first"))),
        ctx.invoke({ target: { agent: "nobody" } }),
        ctx.cancel("none"),
      ]
      await slow
      for (const other of others) await other
    },
  })
  const eva = await start({ actors: { actor } })
  expect(await eva.invoke({ target: { agent: "actor" } })).toMatchObject({ error: { message: "first" } })
})

test("an error's secrets are never stored, and only its dead letter has its stack", async () => {
  const secret = "made-up-key-0123456789abcdef"
  vi.stubEnv("PAY_API_KEY", secret)
  onTestFinished(() => void vi.unstubAllEnvs())
  const leak = (): never => {
    const cause = new Error(`curl -u ${secret}`)
    throw new EvaError({ kind: "internal", message: `Refused ${secret}`, context: { url: `/pay/${secret}` }, cause })
  }
  const pay = defineActor({
    handle: (_, { step }) =>
      step("a", leak)
        .catch(() => step("a", () => 1))
        .then(leak),
  })
  const eva = await start({ actors: { pay } })
  await eva.invoke({ target: { agent: "pay" }, replyTo: "/reply" })
  const [letter] = await dead(eva)
  await idle(eva)
  expect(letter!.error).toMatchObject({
    message: "Refused [redacted]",
    cause: expect.stringContaining("user-code.test.ts"),
  })
  expect(JSON.stringify([letter, await logged(eva), await logged(eva, "/eva/**")])).not.toContain(secret)
  expect(await payloads(eva, "/reply")).not.toHaveProperty("0.error.cause")
})
