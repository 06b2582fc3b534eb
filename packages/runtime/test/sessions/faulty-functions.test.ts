import { describe, expect, test } from "vitest"
import {
  type AgentOptions,
  defineCapability,
  defineDynamic,
  defineHook,
  defineInstrumentation,
  defineMemory,
  defineOpenApiConnection,
  defineSandbox,
  defineSkill,
  defineTool,
  EvaError,
  none,
  scriptedModel,
  type ToolContext,
} from "../../src/index.ts"
import { dead, start, until } from "../helpers.ts"
import { calling, chat, dataOf, history, watched } from "./kit.ts"

// Vitest fails the run on an unhandled rejection or an uncaught exception, so each test here checks for those too.

const SECRET = "correct-horse-battery"
const options = { services: { billing: { apiKey: SECRET } } }
const retry = { attempts: 2, delay: 1 }

const cycle: Record<string, unknown> = {}
cycle["self"] = cycle
const { proxy, revoke } = Proxy.revocable({}, {})
revoke()

const thrown = {
  "an error with a secret": new Error(`No access for ${SECRET}`),
  "a context that is not JSON": new EvaError({ kind: "unavailable", message: SECRET, context: { n: 1n as never } }),
  "a BigInt": 1n,
  "a cycle": cycle,
  "a revoked Proxy": proxy,
  undefined,
}

const faults = Object.entries(thrown).flatMap(([what, value]): Array<[string, () => never]> => [
  [
    `throws ${what}`,
    () => {
      throw value
    },
  ],
  [`rejects with ${what}`, () => Promise.reject(value) as never],
])

const expectSafe = (shown: unknown): void => expect(JSON.stringify(shown)).not.toMatch(/correct-horse| {4}at /u)

const turnOf = async (agent: AgentOptions) => {
  const { eva, session } = await chat({ model: scriptedModel(() => "ok"), retry, ...agent }, options)
  const result = await session.send("Hi")
  expectSafe(await history(session))
  return { eva, session, ...result }
}

const using = (execute: (ctx: ToolContext) => unknown): AgentOptions => ({
  model: calling("use"),
  tools: { use: defineTool({ description: "Uses", execute: (_, ctx) => execute(ctx) }) },
})

describe.each(faults)("a function that %s", (_, fault) => {
  test("as a model's generate or a script, is retried and then ends the turn", async () => {
    const own = { id: "house/small", contextWindowTokens: 100_000, generate: fault }
    const { session, stopReason } = await turnOf({ model: own, fallback: [scriptedModel(fault)] })
    expect([stopReason, (await dataOf(session, "model.retried")).length]).toEqual(["error", 3])
  })

  test("as a choice or a memory's scope, ends the turn with its name before the model is asked", async () => {
    const model = watched(() => "ok")
    const skill = defineDynamic({ options: { a: defineSkill({ description: "A", content: "A" }) }, choose: fault })
    expect((await turnOf({ model, skills: { staff: skill } })).error?.message).toContain("choose of skills.staff")
    const memory = { notes: defineMemory({ scope: fault }) }
    expect((await turnOf({ model, memory })).error?.message).toContain(`scope of the memory "notes"`)
    expect(model.requests).toEqual([])
  })

  test("as a hook or onSpan, does not touch the turn", async () => {
    const { eva, stopReason } = await turnOf({
      hooks: { audit: defineHook({ on: "turn.completed", retry, handle: fault }) },
      instrumentation: { own: defineInstrumentation({ onSpan: fault }) },
    })
    expect([stopReason, await dead(eva)]).toMatchObject(["final", [{ agent: "a:hook:audit" }]])
  })

  test("as getToken, sends nothing and tells the model", async () => {
    const spec = { openapi: "3.1.0", paths: { "/me": { get: { operationId: "me" } } } }
    const crm = defineOpenApiConnection({ description: "A", spec, baseUrl: "http://127.0.0.1:1", getToken: fault })
    expect((await turnOf({ model: calling("crm__me"), connections: { crm } })).text).toContain("getToken failed")
  })

  test("as a sandbox's back end or the check of a write, fails the tool and writes nothing", async () => {
    const sandbox = defineSandbox({ backend: { isolated: true, run: fault } })
    const { text } = await turnOf({
      sandbox,
      ...using(async (ctx) => {
        const box = await ctx.getSandbox()
        const tries = await Promise.allSettled([box.run("true"), box.writeFile("a", "a", fault)])
        return [...tries.map(({ status }) => status), (await box.locate("a")).version]
      }),
    })
    expect(text).toBe(`["rejected","rejected",null]`)
  })

  test("as a capability, fails the call", async () => {
    const eva = await start({ ...options, capabilities: { job: defineCapability({ execute: fault }) } })
    const response = await eva.invoke({ target: { capability: "job" } })
    expect(response).toMatchObject({ error: { message: expect.stringContaining("job failed") } })
    expect(JSON.stringify([response, await dead(eva)])).not.toContain(SECRET)
  })
})

test.each([5, ["a"], Object.create(null), false])("a choice of %o is refused as no name", async (name) => {
  const model = defineDynamic({ options: { a: scriptedModel(["ok"]) }, choose: () => name })
  expect((await turnOf({ model })).error?.message).toContain("must give the name of an option")
})

test.each([5, {}, true, "undefined", "shop:undefined", "[object Object]"])(
  "a memory's scope of %o is refused, and is not one that callers share",
  async (owner) => {
    const memory = { notes: defineMemory({ scope: () => owner as never }) }
    expect((await turnOf({ memory })).error?.message).toContain(`scope of the memory "notes"`)
  },
)

test("a memory's scope may be async", async () => {
  const { eva } = await turnOf({
    model: calling({ name: "notes__save", input: { text: "Likes tea" } }),
    memory: { notes: defineMemory({ scope: async () => "acme" }) },
  })
  expect((await eva.memory.list()).items).toMatchObject([{ owner: "scope:acme" }])
})

test("a back end that gives no result, or an async change of a file, is named in the error", async () => {
  const sandbox = defineSandbox({ backend: { isolated: true, run: async () => "done" as never } })
  expect((await turnOf({ sandbox, ...using(async (ctx) => (await ctx.getSandbox()).run("true")) })).text).toContain(
    "back end must give",
  )
  const change = using(async (ctx) => {
    const box = await ctx.getSandbox()
    await box.writeFile("a", "a")
    return box.updateFile("a", () => Promise.reject(new Error("late")) as never)
  })
  expect((await turnOf(change)).text).toContain("must not be async")
})

test("a skill, a file of one or a search that a tool awaits late does not reject unhandled", async () => {
  const { text } = await turnOf({
    skills: { tone: defineSkill({ description: "A", content: "A" }) },
    policy: { tools: { web_search: "allow" } },
    ...using(async (ctx) => {
      const tone = await ctx.getSkill("tone")
      const started = [ctx.getSkill("none"), tone.text("none"), tone.bytes("none"), ctx.searchWeb("tide")]
      await (await ctx.getSandbox()).locate(".")
      return (await Promise.allSettled(started)).every(({ status }) => status === "rejected")
    }),
  })
  expect(text).toBe("true")
})

test("secrets that are given in code are hidden in a model's error", async () => {
  const secret = (name: string): string => `${name}-only-given-in-code`
  const names = ["provider", "adapter", "connection", "sandbox", "service", "operator", "model"]
  const model = {
    ...scriptedModel(() => Promise.reject(new Error(names.map(secret).join(" ")))),
    apiKey: secret("model"),
  }
  const [baseUrl, spec] = ["http://127.0.0.1:1", { openapi: "3.1.0", paths: {} }]
  const crm = defineOpenApiConnection({ description: "A", spec, baseUrl, headers: { "x-auth": secret("connection") } })
  const sandbox = defineSandbox({ network: { credentials: { "example.com": { "x-app": secret("sandbox") } } } })
  const { session } = await chat(
    { model, retry, connections: { crm }, sandbox },
    {
      token: secret("operator"),
      services: { mail: { options: { pass: secret("service") } } },
      providers: { local: { api: "openai-chat", baseUrl, apiKey: secret("provider") } },
      adapters: { shop: { type: "http", url: `${baseUrl}?token=${secret("adapter")}`, capabilities: { job: {} } } },
    },
  )
  expect((await session.send("Hi")).error?.message).toBe(names.map(() => "[redacted]").join(" "))
})

test("anonymous callers have no memory in common", async () => {
  const model = watched(() => "ok")
  const { eva } = await chat({ model, memory: { notes: defineMemory() } }, { auth: none() })
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: `{"message":"Hi"}` }
  await eva.fetch(new Request("http://localhost/v1/session", post))
  await until(() => model.requests.length > 0)
  expect(model.requests[0]!.tools.map(({ name }) => name)).not.toContain("notes__save")
})
