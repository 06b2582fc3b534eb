import { always, defineCommand, defineTool, scriptedModel } from "@evabus/runtime"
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

test.each([
  ["a held connection", true],
  ["a webhook", false],
])("on %s, a message of a tenant that is being deleted is acknowledged and dropped", async (_, polls) => {
  const fake = await onTelegram(polls, { allow: ({ id }) => ({ id, tenant: `t${id}` }) })
  const [entered, release] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()]
  // The deletion waits for this command.
  const busy = defineCommand({ description: "Waits.", run: () => (entered.resolve(), release.promise) })
  const eva = await start(fake.channel, { commands: { busy } })
  await fake.say(eva, 1, "/busy", 7)
  await entered.promise
  const deleted = eva.tenants.delete("t7")
  await until(() => expect(eva.publish({ topic: "/a", tenant: "t7" })).rejects.toThrow("being deleted"))
  await fake.say(eva, 2, "gone", 7)
  await fake.say(eva, 3, "other", 8)
  expect(await posted(fake, 0)).toBe("other")
  release.resolve()
  await deleted
  expect((await eva.sessions.list()).items).toMatchObject([{ tenant: "t8" }])
})
