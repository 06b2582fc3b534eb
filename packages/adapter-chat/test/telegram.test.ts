import { telegram } from "@evabus/adapter-chat"
import { EvaError, type Runtime, scriptedModel } from "@evabus/runtime"
import { expect, test } from "vitest"
import { deliver, fakeApi, filesSent, HOSTILE, logged, start, tempDir, until } from "./Fakes.ts"

const secrets = { botToken: "1:hush", secretToken: "secret", username: "eva_bot" }

const setUp = async () => {
  const api = await fakeApi(({ path, body }) => {
    if (path === "/bot1:hush/getFile?file_id=big") return { body: { ok: true, result: { file_path: "photos/1.jpg" } } }
    if (path === "/file/bot1:hush/photos/1.jpg") return { body: "picture" }
    return path === "/bot1:hush/sendMessage" && body.text.length <= 4096 ? undefined : { status: 400 }
  })
  const retry = { delay: "10 millis", attempts: 2 } as const
  return { api, channel: telegram({ ...secrets, allow: ["7", "8"], apiUrl: api.url, retry }) }
}

const update = (eva: Runtime, body: object, secret = "secret") =>
  deliver(eva, "/telegram", JSON.stringify({ update_id: 1, ...body }), { "x-telegram-bot-api-secret-token": secret })

const sent = (id: number, text: string | undefined, fields: object = {}) => ({
  message: { message_id: id, chat: { id: 7, type: "private" }, from: { id: 7, is_bot: false }, text, ...fields },
})

test("a wrong secret gets 401, a stranger is ignored, and neither stores anything", async () => {
  const eva = await start((await setUp()).channel)
  expect((await update(eva, sent(1, "hi"), "other")).status).toBe(401)
  expect((await update(eva, sent(1, "hi", { from: { id: 9 } }))).status).toBe(200)
  expect(await logged(eva)).toEqual([])
  expect(() => telegram(secrets as never)).toThrow("telegram needs allow")
  expect(() => telegram({ ...secrets, allow: [], secretToken: "a+b=" })).toThrow("as setWebhook requires")
})

test("an update that comes three times, across a restart, makes one turn", async () => {
  const [{ api, channel }, data] = [await setUp(), tempDir()]
  const first = await start(channel, {}, data)
  await Promise.all([update(first, sent(1, "once")), update(first, sent(1, "once"))])
  await first.close()
  const second = await start(channel, {}, data)
  await update(second, sent(1, "once"))
  await update(second, sent(2, "end"))
  await api.posted(1)
  expect(api.calls.map(({ body }) => body.text)).toEqual(["once", "end"])
})

test("a long reply waits out retry_after, and arrives whole and in order", async () => {
  const { api, channel } = await setUp()
  api.faults.push(undefined, { status: 429, body: { ok: false, error_code: 429, parameters: { retry_after: 1 } } })
  const text = Array.from({ length: 2000 }, (_, index) => `${index}😀`).join("")
  await update(await start(channel), sent(1, text))
  await until(() => expect(api.calls.map(({ body }) => body.text).join("")).toBe(text))
  expect(api.calls[1]!.time - api.refused[0]!.time).toBeGreaterThanOrEqual(990)
})

test("a person is told while the turn waits for its model", async () => {
  const { api, channel } = await setUp()
  const busy = new EvaError({ kind: "resource_exhausted", message: "Busy.", context: { retryAfterMs: 60_000 } })
  const eva = await start(channel, { model: scriptedModel(() => Promise.reject(busy)) })
  await update(eva, sent(1, "hi"))
  await until(() =>
    expect(api.calls.map(({ body }) => body.text)).toEqual([expect.stringContaining("cannot reach my model")]),
  )
})

test("a platform that stays down makes a dead letter, which does not show the token", async () => {
  const { api, channel } = await setUp()
  api.faults.push({ status: 502 }, { status: 502 })
  const eva = await start(channel)
  await update(eva, sent(1, "hi"))
  await until(async () => expect((await eva.deadLetters()).items).toMatchObject([{ attempts: 2 }]))
  expect(JSON.stringify(await eva.deadLetters())).not.toContain("hush")
})

test("in a group it hears only its mentions, and its reply notifies nobody", async () => {
  const { api, channel } = await setUp()
  const eva = await start(channel)
  const group = { chat: { id: -5, type: "supergroup" }, is_topic_message: true, message_thread_id: 3 }
  await update(eva, sent(1, "@eva_bot2 chatter", group))
  await update(eva, sent(2, `@Eva_Bot ${HOSTILE}`, group))
  const { text, entities, ...rest } = await api.posted(0)
  expect(rest).toEqual({ chat_id: "-5", message_thread_id: 3, link_preview_options: { is_disabled: true } })
  expect(text).not.toMatch(/@\w/u)
  expect(text.replaceAll("\u200b", "")).toBe(HOSTILE.replace(/!\[a.*/u, "a"))
  expect(entities).toEqual([{ type: "text_link", url: "http://127.0.0.1/x.png", offset: text.length - 1, length: 1 }])
})

test("a photo becomes an image part", async () => {
  const { api, channel } = await setUp()
  const eva = await start(channel)
  await update(eva, sent(1, undefined, { caption: "look", photo: [{ file_id: "small" }, { file_id: "big" }] }))
  await api.posted(2)
  expect(await logged(eva, "/eva/session/*/user.message")).toMatchObject([{ content: [{}, { type: "image" }] }])
  expect(await filesSent(eva)).toEqual(["picture"])
})

test("a file lookup over the size limit is refused, and a file of that size is taken", async () => {
  const { api, channel } = await setUp()
  const eva = await start(channel)
  const large = "x".repeat(2 ** 21)
  api.faults.push({ body: { ok: true, result: { file_path: "photos/1.jpg" }, large } })
  await update(eva, sent(1, undefined, { photo: [{ file_id: "big" }] }))
  expect((await api.posted(0)).text).toContain("larger than the limit of 1048576 bytes")

  api.faults.push(undefined, { body: large })
  await update(eva, sent(2, undefined, { photo: [{ file_id: "big" }] }))
  await until(async () => expect((await filesSent(eva)).includes(large)).toBe(true))
})

test("a refusal over the size limit is left unread, and its status still counts", async () => {
  const { api, channel } = await setUp()
  const refusal = { status: 502, body: "x".repeat(2 ** 21) }
  api.faults.push(refusal, refusal)
  const eva = await start(channel)
  await update(eva, sent(1, "hi"))
  const error = { message: expect.stringMatching(/502: .*larger than the limit/u) }
  await until(async () => expect((await eva.deadLetters()).items).toMatchObject([{ attempts: 2, error }]))
})

test("a button fits in 64 bytes, and only an approver's press counts", async () => {
  const { api, channel } = await setUp()
  const eva = await start(channel, { approvals: { approvers: ["telegram:8"] } })
  await update(eva, sent(1, "refund"))
  const data: string = (await api.posted(0)).reply_markup.inline_keyboard[0][0].callback_data
  expect(data.length).toBeLessThanOrEqual(64)
  const press = async (id: number) =>
    (await update(eva, { callback_query: { id: "q", from: { id }, data, ...sent(2, "") } })).json()
  expect(await press(7)).toMatchObject({ method: "answerCallbackQuery", text: expect.stringContaining("approvers") })
  expect(await press(8)).toEqual({ method: "answerCallbackQuery", callback_query_id: "q" })
  expect((await api.posted(2)).text).toBe("Result: refunded")
})

test("each who writes to a channel has a session, and gets the reply in their own topic", async () => {
  const { api, channel } = await setUp()
  const eva = await start(channel)
  for (const [index, id] of [7, 8].entries()) {
    const fields = { chat: { id: -5, type: "supergroup" }, from: { id }, direct_messages_topic: { topic_id: id } }
    await update(eva, sent(id, "@eva_bot hi", fields))
    expect(await api.posted(index)).toMatchObject({ chat_id: "-5", direct_messages_topic_id: id })
  }
  expect((await eva.sessions.list()).items).toHaveLength(2)
})

test("a picture is labelled by its bytes, whatever the platform calls it", async () => {
  const { api, channel } = await setUp()
  const eva = await start(channel)
  api.faults.push(undefined, { body: "GIF89a" })
  await update(eva, sent(1, undefined, { photo: [{ file_id: "big" }] }))
  await until(async () =>
    expect(await logged(eva, "/eva/session/*/user.message")).toMatchObject([{ content: [{ mediaType: "image/gif" }] }]),
  )
})
