import { defineChannel, type Model, none, POST } from "@evabus/runtime"
import { expect, test } from "vitest"
import { echo, serve, until, withChat } from "./harness.ts"

test("a reply that the output limit cut off says so where it is posted", async () => {
  const content = [{ type: "text", text: "You may take up to 1" }] as const
  const model: Model = {
    ...echo,
    generate: async () => ({ content, finish: "length", usage: { input: 1, output: 9 } }),
  }
  const replies: Array<unknown> = []
  const chat = defineChannel({
    auth: none(),
    routes: [
      POST("/chat", async (_, { from }) => {
        await from("ada").send("How many?")
      }),
    ],
    deliver: (reply) => void replies.push(reply),
  })
  const { post } = await serve(withChat(chat, { model }))
  await post("/chat")
  await until(() => replies.length === 2)
  expect(replies).toMatchObject([
    { text: "You may take up to 1\n\n[This reply was cut off.]", cutOff: true },
    { error: { kind: "resource_exhausted" } },
  ])
})
