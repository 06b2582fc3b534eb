import { defineAgent, defineMemory, none, scriptedModel } from "@evabus/runtime"
import { expect, test } from "vitest"
import { asBearer, ask, bodyOf, type Credentials, serve } from "./harness.ts"

test("anonymous callers share no notes", async () => {
  const model = scriptedModel(({ tools }) => `Has memory: ${JSON.stringify(tools).includes("notes__")}`)
  const support = defineAgent({ model, memory: { notes: defineMemory({}) } })
  const { eva, url } = await serve({ auth: none(), agents: { support } })
  const turn = async (credentials: Credentials): Promise<string> => {
    const { sessionId, continuationToken } = await bodyOf(ask(url, "POST /v1/session", credentials, {}))
    return (
      await ask(url, `POST /v1/session/${sessionId}/turn`, credentials, { continuationToken, message: "hi" })
    ).text()
  }
  expect(await turn({})).toContain("Has memory: false")
  expect(await turn(asBearer((await eva.tokens.create({ principal: { id: "ada" } })).token))).toContain(
    "Has memory: true",
  )
})
