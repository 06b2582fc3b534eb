import { type Channel, defineChannel, none, POST } from "@evabus/runtime"
import { expect, test } from "vitest"
import { facts, payloads, serve, until, withChat } from "./harness.ts"

test("deleting a session erases the messages that reached it through receive, and no other session's", async () => {
  const chat: Channel<string> = defineChannel({
    auth: none(),
    routes: [
      POST("/chat/:name", async (_, { to, params: { name = "" } }) => {
        await to(chat, name).send(`secret of ${name}`, { principal: { id: name } })
      }),
    ],
    receive: ({ message, target, id }, { from }) => from(target).send(message, { id }),
  })
  const { eva, post } = await serve(withChat(chat))
  await Promise.all([post("/chat/ada"), post("/chat/bob")])
  await until(async () => (await facts(eva, "turn.completed")).length === 2)
  const { items } = await eva.sessions.list({ key: "support.chat:ada" })
  await eva.admin.deleteSession(items[0]!.sessionId)

  await expect.poll(async () => JSON.stringify(await payloads(eva, "/**"))).not.toContain("secret of ada")
  expect(await payloads(eva, "/eva/channel/*/receive")).toMatchObject([{ message: "secret of bob" }])
})
