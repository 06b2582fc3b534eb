import { defineAgent, defineChannel, defineSchedule, none, POST, type RuntimeOptions } from "@evabus/runtime"
import { createHmac } from "node:crypto"
import { expect, expectTypeOf, test } from "vitest"
import { echo, folder, payloads, serve, until, withChat } from "./harness.ts"

const auth = none()
const channel = (options: object) => defineChannel({ auth, ...options })
const at = (path: string) => channel({ routes: [POST(path, () => {})] })
const scheduled = (options: object): RuntimeOptions =>
  withChat(at("/a"), { schedules: { daily: defineSchedule({ cron: "@daily", message: "Hi", ...options }) } })
const withChild = (options: object): RuntimeOptions =>
  withChat(at("/a"), { subagents: { child: defineAgent({ model: echo, description: "Helps.", ...options }) } })

test.each<[string, RuntimeOptions]>([
  ["auth is required", withChat(channel({ auth: undefined }))],
  ['Did you mean "deliver"?', withChat(channel({ delivr() {} }))],
  ['Did you mean "turn.completed"?', withChat(channel({ events: { "turn.complete"() {} } }))],
  ["state must be plain JSON", withChat(channel({ state: { seen: new Set() } }))],
  ["could hide one of the daemon's own", withChat(at("/v1/events"))],
  ['"/a2a/support" could hide', withChat(at("/a2a/support"))],
  ["must look like /hooks/:name", withChat(at("hook"))],
  [
    "POST /t/:b is a route of the channel other already",
    { ...withChat(at("/t/:b")), channels: { other: at("/t/:a") } },
  ],
  ["Two channels are named support.chat", { ...withChat(at("/a")), channels: { "support.chat": at("/b") } }],
  ["No session would reach this", { channels: { lone: channel({ deliver() {} }) } }],
  ["A subagent has no channels", withChild({ channels: { chat: at("/b") } })],
  ["A subagent has no schedules", withChild({ schedules: {} })],
  ["shown where its parent's are", withChild({ approvals: { channel: "chat" } })],
  ['There is no channel "chats". Did you mean "chat"?', withChat(at("/a"), { approvals: { channel: "chats" } })],
  ["cannot show an approval", withChat(at("/a"), { approvals: { channel: "chat" } })],
  ["target needs approvals.channel", withChat(at("/a"), { approvals: { target: "ops" } })],
  ["has no receive", scheduled({ channel: "chat" })],
  ["not one of this project's", scheduled({ channel: at("/b") })],
  ["target needs a channel", scheduled({ target: "ops" })],
  ["message must be text", scheduled({ message: " " })],
  ["message needs a channel here", { schedules: { lone: defineSchedule({ cron: "@daily", message: "Hi" }) } }],
])("the start is refused: %s", async (message, options) => {
  await expect(serve(options)).rejects.toThrow(message)
})

test("channels/ is loaded from a project and from its agents", async () => {
  const { eva, post } = await serve({
    dir: folder({
      "channels/github.ts": `import { defineChannel, githubSignature, POST } from "evabus"
        export default defineChannel({
          auth: githubSignature({ secret: "s" }),
          routes: [POST("/github", (request, { publish }) => { publish({ topic: "/pushed", payload: 1 }) })],
        })`,
      "agents/support/agent.ts": `import { defineAgent } from "evabus"
        import chat from "./channels/chat.ts"
        export default defineAgent({ model: "scripted/echo", approvals: { channel: chat, target: "ops" } })`,
      "agents/support/channels/chat.ts": `import { defineChannel, none, POST } from "evabus"
        export default defineChannel({
          auth: none(),
          routes: [POST("/chat", async (_, { from }) => void (await from("t").send("hi")))],
          events: { "input.requested"() {} },
        })`,
    }),
  })
  const signature = `sha256=${createHmac("sha256", "s").update("{}").digest("hex")}`
  expect((await post("/github", "{}", { "x-hub-signature-256": signature })).status).toBe(202)
  expect(await payloads(eva, "/pushed")).toEqual([1])
  await post("/chat")
  await until(async () => (await payloads(eva, "/eva/session/support/turn.completed")).length === 1)
})

test("a fault in a channel's file is reported at its line", async () => {
  const source =
    'import { defineChannel, none } from "evabus"\nexport default defineChannel({\n  auth: none(),\n  cors: {},\n})'
  await expect(serve({ dir: folder({ "channels/web.ts": source }) })).rejects.toThrow("channels/web.ts:4: cors.origins")
})

test("to() and a schedule are typed by receive, and send by the channel's state", () => {
  const chat = defineChannel({
    auth,
    state: { thread: "" },
    receive: ({ target }: { target: { room: string } }) => target.room,
    deliver: (_, { state, target }) => {
      expectTypeOf(state).toEqualTypeOf<{ thread: string }>()
      expectTypeOf(target).toEqualTypeOf<{ room: string } | undefined>()
    },
    routes: [
      POST("/a", async (_, { from }) => {
        await from("t").send("hi", { state: { thread: "1" } })
        // @ts-expect-error -- not this channel's state
        await from("t").send("hi", { state: { thread: 1 } })
      }),
    ],
  })
  POST("/b", (_, { to }) => {
    to(chat, { room: "ops" })
    // @ts-expect-error -- not what its receive takes
    to(chat, "ops")
    // @ts-expect-error -- it has no receive
    to(defineChannel({ auth }), "ops")
  })
  defineSchedule({ cron: "@daily", message: "Hi", channel: chat, target: { room: "ops" } })
  // @ts-expect-error -- not what its receive takes
  defineSchedule({ cron: "@daily", message: "Hi", channel: chat, target: "ops" })
  expectTypeOf(chat.Target).toEqualTypeOf<{ room: string } | undefined>()
})
