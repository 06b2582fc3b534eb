import { type Channel, defineChannel, none, POST } from "@evabus/runtime"
import { expect, test } from "vitest"
import { facts, serve, until, withChat } from "./harness.ts"

test("two channels that hand over a message under one ID both reach the session", async () => {
  const chat = defineChannel({
    auth: none(),
    receive: ({ message, id }: { message: string; target: string; id: string }, { from }) =>
      from("ops").send(message, { id }),
  })
  const alerts = (name: string): Channel =>
    defineChannel({
      auth: none(),
      routes: [
        POST(`/${name}`, async (_, { to }) => {
          await to(chat, "ops").send(name, { id: "1", principal: { id: "bot" } })
        }),
      ],
    })
  const { eva, post } = await serve({ ...withChat(chat), channels: { disk: alerts("disk"), heat: alerts("heat") } })
  for (const path of ["/disk", "/heat", "/heat"]) await post(path)
  await until(async () => (await eva.status()).subscriptions.every(({ backlog }) => backlog === 0))
  expect(await facts(eva, "user.message")).toMatchObject([{ text: "disk" }, { text: "heat" }])
})
