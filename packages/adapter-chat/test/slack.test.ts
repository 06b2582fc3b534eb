import { slack, type SlackOptions } from "@evabus/adapter-chat"
import { defineAgent, defineSchedule } from "@evabus/runtime"
import { createTestRuntime } from "@evabus/testing"
import { expect, test } from "vitest"
import {
  deliver,
  fakeApi,
  filesSent,
  hmac,
  HOSTILE,
  logged,
  nowSeconds,
  parrot,
  type Reachable,
  start,
  tempDir,
  until,
} from "./Fakes.ts"

const LONG = Array.from({ length: 1500 }, (_, index) => `${index}&👩‍👩‍👧`).join("")

const setUp = async (options: Partial<SlackOptions> = {}) => {
  const api = await fakeApi(({ path, body }) => {
    if (path.startsWith("/files/")) return { body: "picture" }
    return body.text.length > 4000 ? { status: 400 } : undefined
  })
  const retry = { delay: "10 millis", attempts: 3 } as const
  return { api, channel: slack({ botToken: "xoxb", signingSecret: "secret", apiUrl: api.url, retry, ...options }) }
}

const signed = (
  eva: Reachable,
  body: string,
  { secret = "secret", time = nowSeconds(), type = "application/json" } = {},
) =>
  deliver(eva, "/slack", body, {
    "content-type": type,
    // Every delivery says that it is a retry, as when the first was lost.
    "x-slack-retry-num": "1",
    "x-slack-request-timestamp": `${time}`,
    "x-slack-signature": `v0=${hmac(secret, `v0:${time}:${body}`)}`,
  })

const event = (text: string, fields: object = {}): string =>
  JSON.stringify({
    type: "event_callback",
    authorizations: [{ user_id: "UBOT" }],
    event: { type: "app_mention", channel: "C1", user: "U1", ts: "1.1", text: `<@UBOT> ${text}`, ...fields },
  })

const inThread = (text: string, ts: string, fields: object = {}): string =>
  event("", { type: "message", text, ts, thread_ts: "1.1", ...fields })

const press = (eva: Reachable, user: string, { value }: { value: string }) => {
  const message = { ts: "9.9", thread_ts: "1.1" }
  const payload = { type: "block_actions", user: { id: user }, channel: { id: "C1" }, message, actions: [{ value }] }
  return signed(eva, `payload=${encodeURIComponent(JSON.stringify(payload))}`, {
    type: "application/x-www-form-urlencoded",
  })
}

const unescape = (text: string): string => text.replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&")

test("a wrong or stale signature gets 401 and stores nothing", async () => {
  const eva = await start((await setUp()).channel)
  expect((await signed(eva, event("hi"), { secret: "other" })).status).toBe(401)
  expect((await signed(eva, event("hi"), { time: nowSeconds() - 600 })).status).toBe(401)
  expect((await deliver(eva, "/slack", event("hi"), {})).status).toBe(401)
  expect((await signed(eva, "{oops")).status).toBe(400)
  const handshake = await signed(eva, JSON.stringify({ type: "url_verification", challenge: "c" }))
  expect(await handshake.json()).toEqual({ challenge: "c" })
  expect(await logged(eva)).toEqual([])
})

test("a thread is a session of whoever began it, and bots and other threads are not heard", async () => {
  const { api, channel } = await setUp()
  const eva = await start(channel)
  await signed(eva, event("one"))
  await signed(eva, inThread("echo", "1.2", { bot_id: "B1" }))
  await signed(eva, inThread("private", "2.2", { thread_ts: "2.1" }))
  await signed(eva, inThread("two", "1.3", { user: "U2" }))
  await api.posted(1)
  expect(api.calls).toMatchObject(
    ["one", "two"].map((text) => ({
      path: "/chat.postMessage",
      authorization: "Bearer xoxb",
      body: { channel: "C1", thread_ts: "1.1", text },
    })),
  )
  expect((await eva.sessions.list()).items).toMatchObject([{ owner: "slack:U1" }])
  expect(JSON.stringify(await logged(eva))).not.toContain("private")
})

test("one message, sent three times and across a restart, is stored before the answer and makes one turn", async () => {
  const [{ api, channel }, data] = [await setUp(), tempDir()]
  const first = await start(channel, {}, data)
  const responses = await Promise.all([signed(first, event("once")), signed(first, event("once", { type: "message" }))])
  expect(responses.map(({ status }) => status)).toEqual([200, 200])
  expect(await logged(first, "/eva/channel/*/receive")).toHaveLength(1)
  await first.close()
  const second = await start(channel, {}, data)
  expect((await signed(second, event("once"))).status).toBe(200)
  await signed(second, inThread("end", "1.2"))
  await api.posted(1)
  expect(api.calls.map(({ body }) => body.text)).toEqual(["once", "end"])
})

test("a long reply that meets a 429 arrives whole, in order, and no sooner than Retry-After", async () => {
  const { api, channel } = await setUp()
  api.faults.push(
    undefined,
    { status: 429, headers: { "retry-after": "1" } },
    { body: { ok: false, error: "ratelimited" } },
  )
  await signed(await start(channel), event(LONG.replaceAll("&", "&amp;")))
  await until(() => expect(unescape(api.calls.map(({ body }) => body.text).join(""))).toBe(LONG))
  expect(api.calls.length).toBeGreaterThan(4)
  expect(api.refused[1]!.time - api.refused[0]!.time).toBeGreaterThanOrEqual(990)
  expect(api.calls.filter(({ body }) => !/^[\d&👩]/u.test(body.text) || body.text.endsWith("\u200d"))).toEqual([])
})

test("after a crash on the webhook's answer and one between two parts, the reply arrives whole, once", async () => {
  const { api, channel } = await setUp()
  api.faults.push(undefined, { status: 429, headers: { "retry-after": "60" } })
  const helper = defineAgent({ model: parrot, instructions: "Help.", channels: { channel } })
  await using eva = await createTestRuntime({ agents: { helper }, now: Date.now(), patience: "30 seconds" })
  const text = "word ".repeat(1500).trim()
  await signed(eva, event(text))
  await eva.crash()
  await eva.restart()
  await eva.advance("30 seconds")
  expect(api.calls).toHaveLength(1)
  await eva.crash()
  await eva.restart()
  await eva.advance("1 minute")
  expect(api.calls.map(({ body }) => body.text).join("")).toBe(text)
})

test("a final failure is a dead letter, whose retry posts only the parts that are missing", async () => {
  const { api, channel } = await setUp()
  api.faults.push(undefined, { body: { ok: false, error: "not_in_channel" } })
  const eva = await start(channel)
  const text = "word ".repeat(1500).trim()
  await signed(eva, event(text))
  const letter = await until(async () => (await eva.deadLetters()).items[0] ?? expect.fail())
  expect(letter.error.message).toContain("not_in_channel")
  await eva.retryDeadLetter(letter.id)
  await until(() => expect(api.calls.map(({ body }) => body.text).join("")).toBe(text))
})

test("a post that may have arrived waits for a person", async () => {
  const { api, channel } = await setUp()
  api.faults.push("drop")
  const eva = await start(channel)
  await signed(eva, event("hi"))
  await until(async () => expect((await eva.deadLetters()).items[0]?.error.message).toContain("Outcome unknown"))
  expect(await eva.bulk.count({ action: "retry" })).toMatchObject({ count: 0, outcomeUnknown: 1 })
  expect(api.calls).toHaveLength(1)
})

test("mentions, HTML and images in a reply stay text", async () => {
  const { api, channel } = await setUp()
  await channel.post({ channel: "C1" }, `${HOSTILE} **bold** \`**code**\``)
  const body = await api.posted(0)
  expect(body).toMatchObject({ parse: "none", link_names: false, unfurl_links: false, unfurl_media: false })
  expect(body.text).not.toMatch(/<(?!http)/u)
  expect(unescape(body.text)).toBe(`${HOSTILE.replace(/!\[a.*/u, "")}<http://127.0.0.1/x.png|a> *bold* \`**code**\``)
})

test("only an approver's button runs the tool, and only once", async () => {
  const { api, channel } = await setUp()
  const eva = await start(channel, { approvals: { approvers: ["slack:UBOSS"] } })
  await signed(eva, event("refund"))
  const { blocks } = await api.posted(0)
  expect(blocks[0].text).toMatchObject({ type: "plain_text", text: expect.stringContaining("\\u202e") })
  const [allow, deny] = blocks[1].elements
  await press(eva, "U1", allow)
  expect(api.calls[1]).toMatchObject({
    path: "/chat.postEphemeral",
    body: { user: "U1", text: expect.stringContaining("approvers") },
  })
  await Promise.all([press(eva, "UBOSS", allow), press(eva, "UBOSS", allow)])
  expect([(await api.posted(2)).text, (await api.posted(3)).text]).toEqual([
    "Allowed by slack:UBOSS.",
    "Result: refunded",
  ])
  await press(eva, "UBOSS", deny)
  expect((await api.posted(4)).text).toContain("settled otherwise")
  expect(await logged(eva, "/eva/session/*/tool.started")).toHaveLength(1)
})

test("a question takes a button or a typed answer, which starts no turn when it comes again", async () => {
  const { api, channel } = await setUp()
  const eva = await start(channel)
  await signed(eva, event("ask"))
  await press(eva, "U2", (await api.posted(0)).blocks[1].elements[1])
  expect((await api.posted(2)).text).toBe("Result: blue")
  await signed(eva, inThread("ask", "1.2"))
  await api.posted(3)
  await signed(eva, inThread("green", "1.3"))
  expect((await api.posted(5)).text).toBe("Result: green")
  await signed(eva, inThread("green", "1.3"))
  await signed(eva, inThread("end", "1.4"))
  expect((await api.posted(6)).text).toBe("end")
})

test("a file becomes a part, and one that is refused leaves the words and a note", async () => {
  const [{ api, channel }, elsewhere] = [await setUp({ uploadPolicy: { mediaTypes: ["image/*"] } }), await fakeApi()]
  const eva = await start(channel)
  const files = (url: string, mimetype: string) => ({ files: [{ url_private: `${url}/files/a`, mimetype, name: "a" }] })
  await signed(eva, event("look", files(api.url, "image/png")))
  await signed(eva, inThread("zip", "1.2", files(api.url, "application/zip")))
  await signed(eva, inThread("foreign", "1.3", files(elsewhere.url, "image/png")))
  await api.posted(3)
  const [first, second, third] = await logged(eva, "/eva/session/*/user.message")
  expect([first.content[1].type, await filesSent(eva)]).toEqual(["image", ["picture"]])
  expect(second.text).toMatch(/^zip\s+\[Not attached: "a". This channel takes no files/u)
  expect(third.text).toContain("not on the platform's own servers")
  expect(api.calls[0]).toMatchObject({ path: "/files/a", authorization: "Bearer xoxb" })
  expect(elsewhere.calls).toEqual([])
})

test("Slack's sign-in page is not taken for the file", async () => {
  const { api, channel } = await setUp()
  api.faults.push({ headers: { "content-type": "text/html; charset=utf-8" }, body: "<html>" })
  const files = [{ url_private: `${api.url}/files/a`, mimetype: "image/png" }]
  await signed(await start(channel), event("look", { files }))
  expect((await api.posted(0)).text).toContain("files:read")
})

test("a press is answered though the notice of its refusal hangs", async () => {
  const { api, channel } = await setUp()
  const eva = await start(channel, { approvals: { approvers: ["slack:UBOSS"] } })
  await signed(eva, event("refund"))
  const [allow] = (await api.posted(0)).blocks[1].elements
  api.faults.push("hang")
  expect((await press(eva, "U1", allow)).status).toBe(200)
}, 20_000)

test("a schedule's answer, and the approvals of a session that a topic began, go to their targets", async () => {
  const { api, channel } = await setUp()
  const eva = await start(channel, {
    on: "/orders",
    approvals: { approvers: ["slack:UBOSS"], channel: "chat", target: { channel: "COPS" } },
    schedules: {
      digest: defineSchedule({ cron: "0 2 1 1 *", message: "news", channel: "chat", target: { channel: "CNEWS" } }),
    },
  })
  await eva.schedules.run("helper.digest")
  expect(await api.posted(0)).toMatchObject({ channel: "CNEWS", text: "news" })
  await eva.publish({ topic: "/orders", payload: "refund" })
  await press(eva, "UBOSS", (await api.posted(1)).blocks[1].elements[1])
  expect(await api.posted(2)).toMatchObject({ channel: "COPS", text: "Denied by slack:UBOSS." })
})

test("a missing secret, an unknown option or a bad target is named", async () => {
  expect(() => slack({ botToken: "x", signingSecret: "" })).toThrow("signingSecret of slack is missing")
  await expect(setUp({ alow: [] } as never)).rejects.toThrow("allow")
  await expect((await setUp()).channel.post("C1" as never, "hi")).rejects.toThrow("A Slack target")
})
