import { defineChannel, defineTool, holdStore, none, POST } from "@evabus/runtime"
import { expect, test } from "vitest"
import { folder, serve, withChat } from "./harness.ts"

test("a held store refuses a route's call of a tool, and keeps none to run after the release", async () => {
  const chat = defineChannel({
    auth: none(),
    routes: [POST("/pay", async (_, { invokeTool }) => Response.json(await invokeTool("pay", {})))],
  })
  const pay = defineTool({ description: "Pays.", execute: () => 1 })
  const options = { data: folder(), ...withChat(chat, { tools: { pay } }) }
  await (await serve(options)).eva.close()
  await holdStore({ data: options.data })
  const { eva, post } = await serve(options)
  expect((await post("/pay")).status).toBe(503)
  expect(await eva.sessions.list()).toEqual({ items: [] })
})
