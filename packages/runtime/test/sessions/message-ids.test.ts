import { createClient } from "@evabus/client"
import { expect, test } from "vitest"
import { defineAgent, type Model, scriptedModel } from "../../src/index.ts"
import { start, until } from "../helpers.ts"

test.each(["the owner", "the operator"])(
  "two senders who choose one message ID each get their own turn, where %s is first",
  async (first) => {
    const gate = Promise.withResolvers<void>()
    const echo = scriptedModel(({ lastText }) => `re: ${lastText}`)
    const model: Model = { ...echo, generate: (...call) => gate.promise.then(() => echo.generate(...call)) }
    const eva = await start({ agents: { support: defineAgent({ model }) } })
    const { url } = await eva.listen({ port: 0 })
    const { token } = await eva.tokens.create({ principal: { id: "ann" } })
    const owner = await createClient({ url, token }).sessions.create({ message: "busy" })
    const operator = eva.sessions.open(owner.id)
    const [early, late] = first === "the owner" ? [owner, operator] : [operator, owner]

    const queued = (count: number): Promise<unknown> =>
      until(async () => (await operator.state().then(({ turn, queue }) => turn && queue.length)) === count)
    const turns = [early.send("early", { id: "1" })]
    await queued(1)
    turns.push(late.send("late", { id: "1" }))
    await queued(2)
    gate.resolve()

    expect((await Promise.all(turns)).map(({ text }) => text)).toEqual(["re: early", "re: late"])
    expect((await late.send("late", { id: "1" })).text).toBe("re: late")
  },
)
