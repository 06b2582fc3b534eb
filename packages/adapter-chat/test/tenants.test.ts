import { always, defineTool, scriptedModel } from "@evabus/runtime"
import { expect, test } from "vitest"
import { start, until } from "./Fakes.ts"
import { onTelegram, posted, texts } from "./Platforms.ts"

test("namesakes of two tenants in one chat have a session each, and neither's press decides the other's call", async () => {
  const allow = ({ id }: { id: string }) => ({ id: "ann", roles: ["oncall"], tenant: id === "7" ? "acme" : "globex" })
  const fake = await onTelegram(false, { allow })
  const wipes: Array<unknown> = []
  const wipe = defineTool({ description: "Wipes.", approval: always(), execute: (_, ctx) => wipes.push(ctx.tenant) })
  const model = scriptedModel(({ lastText, toolResults, messages }) =>
    lastText.includes("wipe") && toolResults.length === 0
      ? { toolCalls: [{ name: "wipe" }] }
      : `Heard ${messages.length}.`,
  )
  const eva = await start(fake.channel, { model, tools: { wipe }, approvals: { approvers: ["role:oncall"] } })
  await fake.say(eva, 1, "wipe", 7)
  await posted(fake, 0)
  await fake.say(eva, 2, "hello", 8)
  expect(await posted(fake, 1)).toBe("Heard 1.")

  const { sessionId, requestId } = (await eva.approvals.list()).items[0]!
  const button = fake.allowOf(fake.posts()[0])
  await fake.press(eva, 8, button)
  expect((await eva.approvals.list()).items).toMatchObject([{ sessionId, requestId, tenant: "acme" }])
  await fake.press(eva, 7, button)
  await until(() => expect(texts(fake)).toContain("Heard 3."))
  expect(wipes).toEqual(["acme"])
})
