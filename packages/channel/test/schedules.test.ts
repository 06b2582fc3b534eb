import { createClient } from "@evabus/client"
import { defineAgent, defineChannel, defineSchedule, defineTopic, none } from "@evabus/runtime"
import { expect, test } from "vitest"
import { echo, facts, folder, payloads, serve, token, until, withChat } from "./harness.ts"

test("a schedule speaks to its agent in plain text, whatever it hears otherwise, and the answer goes to reply", async () => {
  const support = defineAgent({
    model: echo,
    on: defineTopic("/tickets", { type: "object" }),
    message: () => "a ticket",
    reply: "/answered",
    schedules: { tick: defineSchedule({ cron: "* * * * * *", message: "Sum up.", key: "digest" }) },
  })
  const { eva } = await serve({ agents: { support } })
  await until(async () => (await payloads(eva, "/answered")).length >= 2)
  expect((await payloads(eva, "/answered"))[0]).toMatchObject({ status: "completed", output: "re: Sum up." })
  expect(await facts(eva, "session.created")).toHaveLength(1)
  expect((await eva.info()).unheard.map(({ from }) => from)).toEqual(["support"])
  expect((await eva.info()).edges).toEqual([
    { from: "schedule:support.tick", to: "support", via: "/eva/schedule/support" },
  ])
})

test("a schedule delivers through a channel, and the client lists and fires it", async () => {
  const replies: Array<string> = []
  const chat = defineChannel({
    auth: none(),
    receive: ({ message, target, id }: { message: string; target: string; id: string }, { from }) =>
      from(target).send(message, { id }),
    deliver: ({ text }, { address }) => replies.push(`${address} ${text}`),
  })
  const { url, eva, post } = await serve({
    ...withChat(chat, {
      schedules: { news: defineSchedule({ cron: "@yearly", message: "News?", channel: chat, target: "ops" }) },
    }),
    schedules: {
      leap: defineSchedule({ cron: "0 0 29 2 *", message: "Leap!", channel: "support.chat", target: "all" }),
    },
  })
  const client = createClient({ url, token })
  const listed = await client.schedules.list()
  expect(listed).toEqual(await eva.schedules.list())
  expect(listed.map(({ name }) => name).toSorted()).toEqual(["leap", "support.news"])
  expect(listed[0]!.next).toBeLessThan(listed[1]!.next)

  const once = { idempotencyKey: "click" }
  const fired = await client.schedules.run("support.news", once)
  expect(await eva.schedules.run("support.news", once)).toEqual({ ...fired, duplicate: true })
  await eva.schedules.run("leap")
  await until(() => replies.length === 2)
  expect(replies.toSorted()).toEqual(["all re: Leap!", "ops re: News?"])
  await expect(client.schedules.run("support.new")).rejects.toThrow('Did you mean "support.news"?')
  expect((await post("/v1/schedules/leap/run")).status).toBe(401)
})

const project = (files: Record<string, string>): { dir: string } => ({
  dir: folder({ "eva.yaml": "model: scripted/echo", "agent/instructions.md": "Help.", ...files }),
})

test("Markdown schedules load from nested folders, as people save them", async () => {
  const { eva } = await serve(
    project({
      "agent/schedules/reports/daily.md":
        "\uFEFF---\r\ncron: @yearly\r\ntimeZone: Asia/Tokyo\r\n---\r\n\r\nSum up.\r\n",
      "agent/schedules/often.md": "---\ncron: */5 * 29 2 * # rarely\n---\nLook.",
      "agent/schedules/README.md": "For people.",
    }),
  )
  expect((await eva.info()).schedules).toMatchObject([
    { name: "agent.often", cron: "*/5 * 29 2 *" },
    { name: "agent.reports.daily", timeZone: "Asia/Tokyo" },
  ])
  await eva.schedules.run("agent.reports.daily")
  await until(async () => (await facts(eva, "turn.completed")).length === 1)
  expect(await facts(eva, "user.message")).toMatchObject([{ text: "Sum up." }])
})

test.each([
  ["Sum up.", "x.md:1: a schedule starts with front matter"],
  ["---\ntimeZone: UTC\ncron: 61 * * * *\n---\nHi", "x.md:3: cron"],
  ["---\ncron: 0 9 * * *\ntimezone: UTC\n---\nHi", 'Did you mean "timeZone"?'],
  ["---\ncron: 0 9 * * *\n---\n", "message must be text"],
])("a Markdown schedule's fault is reported where it is: %#", async (text, message) => {
  await expect(serve(project({ "agent/schedules/x.md": text }))).rejects.toThrow(message)
})
