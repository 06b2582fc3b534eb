import { Chat } from "@ai-sdk/react"
import { isAnswered } from "@evabus/client"
import { always, createRuntime, defineAgent, defineTool, scriptedModel } from "@evabus/runtime"
import { DefaultChatTransport, isToolUIPart, type UIMessage } from "ai"
import { expect, test } from "vitest"
import { startPostgres } from "../../adapter-postgres/test/Server.ts"
import { folder } from "../../runtime/test/helpers.ts"
import { PATIENTLY } from "./Nodes.ts"

test("a chat goes on whichever node answers each request, and two first messages make one session", async () => {
  await using postgres = await startPostgres()
  let refunds = 0
  const support = defineAgent({
    model: scriptedModel(({ lastText, toolResults }) =>
      lastText === "Refund" && toolResults.length === 0 ? { toolCalls: [{ name: "refund" }] } : `After ${refunds}.`,
    ),
    tools: { refund: defineTool({ description: "Pay", approval: always(), execute: () => ++refunds }) },
    approvals: { approvers: ["owner"] },
  })
  const shared = { database: await postgres.database(), data: folder(), agents: { support } }
  await using a = await createRuntime({ ...shared, cluster: "a:7101" })
  await using b = await createRuntime({ ...shared, cluster: "b:7101" })
  let turn = 0
  const next = () => (turn++ % 2 ? a : b).as({ id: "ann", tenant: "acme" })
  const transport = new DefaultChatTransport({
    api: "http://app.invalid/v1/chat/support",
    fetch: (url, init) => next().fetch(new Request(url, init)),
  })
  const history = () => next().chats.get("support", "c1")
  const open = async () =>
    new Chat<UIMessage>({
      id: "c1",
      transport,
      messages: (await history()).messages,
      sendAutomaticallyWhen: isAnswered,
    })

  await Promise.all([await open(), await open()].map((page) => page.sendMessage({ text: "Hi" })))
  expect((await next().sessions.list()).items).toMatchObject([{ chat: "c1", turns: 2 }])

  await (await open()).sendMessage({ text: "Refund" })
  const chat = await open()
  await chat.resumeStream()
  await chat.addToolApprovalResponse({ id: chat.lastMessage!.parts.find(isToolUIPart)!.approval!.id, approved: true })
  await expect
    .poll(() => [chat.status, chat.lastMessage!.parts.at(-1)], PATIENTLY)
    .toMatchObject(["ready", { text: "After 1." }])
  await chat.regenerate({ messageId: chat.messages[3]!.id })
  expect(chat.messages).toHaveLength(4)
  for (const _ of [a, b]) expect((await history()).messages).toEqual(chat.messages)

  await next()
    .sessions.open((await history()).sessionId!)
    .delete()
  for (const _ of [a, b]) expect((await history()).messages).toEqual([])
})
