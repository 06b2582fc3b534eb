import { defineChannel, defineHook, EvaError, none, POST } from "@evabus/runtime"
import { expect, test } from "vitest"
import { payloads, serve, until, withChat } from "./harness.ts"

test("a deleted session's unsent reply and its hook's dead letter can still be retried, and are erased after that", async () => {
  let isDown = true
  const done: Array<string> = []
  const attempt = (what: string): void => {
    if (isDown) throw new EvaError({ kind: "permission_denied", message: "Refused." })
    done.push(what)
  }
  const chat = defineChannel({
    auth: none(),
    routes: [
      POST("/chat", async (_, { from }) => {
        await from("ada").send("hello")
      }),
    ],
    deliver: ({ text }, { address }) => attempt(`${address}: ${text}`),
  })
  const audit = defineHook({ on: "user.message", handle: ({ data }) => attempt(`audit: ${data.text}`) })
  const { eva, post } = await serve(withChat(chat, { hooks: { audit } }))
  await post("/chat")
  await until(async () => (await eva.deadLetters()).items.length === 2)
  const { items } = await eva.sessions.list()
  expect((await eva.admin.deleteSession(items[0]!.sessionId)).waiting).toBeGreaterThan(0)

  isDown = false
  for (const { id } of (await eva.deadLetters()).items) await eva.retryDeadLetter(id)
  await until(async () => (await payloads(eva, "/**")).length === 0)
  expect(done.toSorted()).toEqual(["ada: re: hello", "audit: hello"])
})
