import { type ChannelArgs, defineChannel, EvaError, forwarded, none, POST } from "@evabus/runtime"
import * as Effect from "effect/Effect"
import { expect, onTestFinished, test, vi } from "vitest"
import { head, json, payloads, serve, until, withChat } from "./harness.ts"

const cycle: Record<string, unknown> = {}
cycle["self"] = cycle
const { proxy: revokedProxy, revoke } = Proxy.revocable({}, {})
revoke()

const THROWN: Array<[string, unknown]> = [
  ["an Error", new Error("It broke.")],
  ["undefined", undefined],
  ["a BigInt", 1n],
  ["a cycle", cycle],
  ["a revoked Proxy", revokedProxy],
  [
    "an EvaError whose context is not JSON",
    new EvaError({ kind: "internal", message: "No.", context: { n: 1n } as never }),
  ],
]

/** Code that throws `value`, and code that rejects with it. */
const failing = (value: unknown): Array<() => Promise<never>> => [
  () => {
    throw value
  },
  () => Promise.reject(value),
]

/** All that is logged from now on. */
const logged = (): (() => string) => {
  const log = vi.spyOn(console, "error").mockImplementation(() => {})
  onTestFinished(() => log.mockRestore())
  return () => log.mock.calls.join("\n")
}

const say = POST("/say", (_, { from }) => void from("a").send("hi"))

test.each(THROWN)(
  "an authenticator that throws %s lets nobody in, and a route that does answers 500",
  async (_, value) => {
    const log = logged()
    const routes = failing(value).map((handle, index) => POST(`/${index}`, handle))
    const channels = {
      open: defineChannel({ auth: none(), routes }),
      shut: defineChannel({ auth: failing(value), routes: [say] }),
    }
    const { post } = await serve({ channels, auth: failing(value), logLevel: "warn" })
    expect([(await post("/say")).status, (await post("/v1/session")).status]).toEqual([401, 401])
    expect(log()).toContain("An auth function failed")
    for (const path of ["/0", "/1"]) {
      const response = await post(path)
      expect([response.status, await json(response)]).toEqual([
        500,
        { error: { kind: "internal", retryable: false, message: expect.stringMatching(/^The route failed|^No\./u) } },
      ])
    }
  },
)

test("an authenticator that returns no principal lets nobody in", async () => {
  const results = [
    true,
    "ada",
    1,
    {},
    { id: "" },
    { id: "a", attributes: cycle },
    { id: "a", roles: "admin" },
    new Response(),
    revokedProxy,
  ]
  const auth = results.map((result) => () => result as never)
  const { eva, post } = await serve(withChat(defineChannel({ auth, routes: [say] })))
  expect([(await post("/say")).status, await head(eva)]).toEqual([401, 0])
})

test("the log says why a forwarder could not be checked", async () => {
  const log = logged()
  const auth = forwarded({ by: failing(new Error("The issuer is down.")) })
  const { post } = await serve({ auth, logLevel: "warn" })
  expect((await post("/v1/session", {}, { "eva-principal": "ada" })).status).toBe(401)
  expect(log()).toContain("The issuer is down.")
})

test.each<[string, () => unknown]>([
  ["a value of type object", () => ({ status: 403 })],
  ["a value of type object", () => Effect.void],
  ["a value of type boolean", () => false],
  ["Response.error()", () => Response.error()],
  [
    "a Response whose body was read",
    async () => ((response) => response.text().then(() => response))(new Response("x")),
  ],
])("a route that starts nothing and returns %s answers 500, and the log says so", async (cause, handle) => {
  const log = logged()
  const channels = { hook: defineChannel({ auth: none(), routes: [POST("/hook", handle as never)] }) }
  expect((await (await serve({ channels, logLevel: "warn" })).post("/hook")).status).toBe(500)
  expect(log()).toContain(`It returned ${cause}`)
})

test("a route that returns its receipt answers 202, and one that throws has stored what it started", async () => {
  const routes = [
    POST("/receipt", (_, { publish }) => publish({ topic: "/in", payload: 1 }) as never),
    POST("/throw", (_, { publish }) => {
      void publish({ topic: "/in", payload: 2 })
      throw new Error("It broke.")
    }),
  ]
  const { eva, post } = await serve({ channels: { hook: defineChannel({ auth: none(), routes }) } })
  expect([(await post("/receipt")).status, (await post("/throw")).status]).toEqual([202, 500])
  expect(await payloads(eva, "/in")).toEqual([1, 2])
})

test("a fetchFile that returns neither a Response nor bytes is named, and nothing is stored", async () => {
  const file = { type: "file", mediaType: "text/plain", url: "a.txt" } as const
  const routes = [POST("/file", (_, { from }) => void from("a").send([file]))]
  for (const result of [undefined, "text", { length: 0 }]) {
    const { eva, post } = await serve(
      withChat(defineChannel({ auth: none(), routes, fetchFile: () => result as never })),
    )
    expect((await json(await post("/file"))).error.message).toContain("fetchFile must return")
    expect(await head(eva)).toBe(0)
  }
})

test("a call that nobody awaits fails its request, or is logged once the request is over", async () => {
  const log = logged()
  let kept: ChannelArgs<unknown> | undefined
  const routes = [
    POST("/look", (_, args) => void args.resolveSession("a")),
    POST("/keep", (_, args) => void (kept = args)),
  ]
  const { post } = await serve({ channels: { hook: defineChannel({ auth: none(), routes }) }, logLevel: "warn" })
  expect([(await post("/look")).status, (await post("/keep")).status]).toEqual([400, 202])
  void kept!.publish({ topic: "no slash" })
  await expect.poll(log).toContain("after the code that made it had returned")
})

test.each<[string, () => unknown]>([
  ...THROWN.flatMap(([name, value]) =>
    failing(value).map((code, index): [string, () => unknown] => [
      `${index === 0 ? "throws" : "rejects with"} ${name}`,
      code,
    ]),
  ),
  ["returns a response that is not ok", () => new Response(null, { status: 500 })],
  ["returns an Effect that fails", () => Effect.fail(new Error("It broke."))],
])(
  "deliver, an event's handler or receive that %s leaves a dead letter, whose retry goes through",
  async (_, misbehave) => {
    let isBroken = true
    const done: Array<string> = []
    const code = (name: string) => (): unknown => (isBroken ? misbehave() : done.push(name))
    const chat = defineChannel({
      auth: none(),
      retry: { attempts: 1 },
      routes: [
        say,
        POST("/pass", (_request, { to, principal }): void => void to(chat, null).send("hi", { principal })),
      ],
      deliver: code("deliver"),
      events: { "turn.started": code("events") },
      receive: (_input: { target: null }) => code("receive")(),
    })
    const { eva, post } = await serve(withChat(chat))
    await Promise.all([post("/say"), post("/pass")])
    await until(async () => (await eva.deadLetters()).items.length === 3)
    isBroken = false
    for (const { id } of (await eva.deadLetters()).items) await eva.retryDeadLetter(id)
    await expect.poll(() => done.toSorted()).toEqual(["deliver", "events", "receive"])
  },
)

test("a channel's state that is set to null stays null", async () => {
  const seen: Array<unknown> = []
  const chat = defineChannel<string | null>({
    auth: none(),
    state: "draft",
    routes: [POST("/say", (_, { from }) => void from("a").send("hi"))],
    events: { "turn.started": (_, ctx) => void (ctx.state = null) },
    deliver: (_, { state }) => seen.push(state),
  })
  await (await serve(withChat(chat))).post("/say")
  await expect.poll(() => seen).toEqual([null])
})
