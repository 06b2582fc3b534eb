import { discord, github, teams } from "@evabus/adapter-chat"
import { exportJWK, generateKeyPair, SignJWT } from "jose"
import { generateKeyPairSync, sign } from "node:crypto"
import { expect, test } from "vitest"
import { deliver, fakeApi, hmac, HOSTILE, logged, nowSeconds, start, until } from "./Fakes.ts"

const retry = { delay: "10 millis" } as const

const onDiscord = async () => {
  const api = await fakeApi(({ body }) => (body.content.length > 2000 ? { status: 400 } : undefined))
  const keys = generateKeyPairSync("ed25519")
  const publicKey = Buffer.from(keys.publicKey.export({ format: "jwk" }).x!, "base64url").toString("hex")
  const channel = discord({
    botToken: "token",
    publicKey,
    allow: () => ({ id: "ada", roles: ["boss"] }),
    apiUrl: api.url,
    retry,
  })
  const eva = await start(channel, { approvals: { approvers: ["role:boss"] } })
  const send = (fields: object, time = nowSeconds(), key = keys.privateKey) => {
    const body = JSON.stringify({ id: "1", channel_id: "42", member: { user: { id: "7" } }, ...fields })
    const signature = sign(null, Buffer.from(time + body), key).toString("hex")
    return deliver(eva, "/discord", body, { "x-signature-timestamp": `${time}`, "x-signature-ed25519": signature })
  }
  return { api, eva, send }
}

const command = (id: string, value: string) => ({ id, type: 2, data: { name: "ask", options: [{ type: 3, value }] } })

test("Discord: from a signed command to a quiet reply in parts, and a button", async () => {
  const { api, eva, send } = await onDiscord()
  const other = generateKeyPairSync("ed25519")
  expect((await send(command("1", "hi"), nowSeconds() - 600)).status).toBe(401)
  expect((await send(command("1", "hi"), nowSeconds(), other.privateKey)).status).toBe(401)
  expect(await (await send({ type: 1 })).json()).toEqual({ type: 1 })
  expect(await logged(eva)).toEqual([])

  await send(command("1", "refund"))
  const { content, components } = await api.posted(0)
  expect(content.match(/```/gu)).toHaveLength(2)
  expect(await (await send({ type: 3, data: components[0].components[0] })).json()).toEqual({ type: 6 })
  expect((await api.posted(2)).content).toBe("Result: refunded")

  const text = HOSTILE.repeat(50)
  const quiet = { allowed_mentions: { parse: [] }, flags: 4 }
  expect(await (await send(command("2", text))).json()).toMatchObject({ type: 4, data: quiet })
  await until(() =>
    expect(
      api.calls
        .slice(3)
        .map(({ body }) => body.content)
        .join(""),
    ).toBe(text),
  )
  for (const call of api.calls)
    expect(call).toMatchObject({ path: "/channels/42/messages", authorization: "Bot token", body: quiet })
})

test("Discord: a subcommand's text is heard, and a part that is sent again keeps its nonce", async () => {
  const { api, send } = await onDiscord()
  api.faults.push({ status: 502 })
  const text = "word ".repeat(500).trim()
  await send({ type: 2, data: { options: [{ type: 2, options: [{ type: 1, options: [{ type: 3, value: text }] }] }] } })
  const [first, second] = [await api.posted(0), await api.posted(1)]
  expect(first.content + second.content).toBe(text)
  expect(first).toMatchObject({ enforce_nonce: true, nonce: api.refused[0]!.body.nonce })
  expect(first.nonce).toMatch(/^.{1,25}$/u)
  expect(second.nonce).not.toBe(first.nonce)
  expect(api.calls[0]!.userAgent).toMatch(/^DiscordBot \(.+, [\d.]+\)$/u)
})

test("Teams: from a signed activity to an inert reply, and a button", async () => {
  const { publicKey, privateKey } = await generateKeyPair("RS256")
  const keys = [await exportJWK(publicKey)]
  const login = await fakeApi(({ path }) => ({ body: path === "/keys" ? { keys } : { access_token: "granted" } }))
  const api = await fakeApi()
  const urls = { tokenUrl: `${login.url}/token`, jwksUrl: `${login.url}/keys` }
  const eva = await start(teams({ appId: "app", appPassword: "hush", tenantId: "ours", retry, ...urls }), {
    approvals: { approvers: ["owner"] },
  })
  const send = async (fields: object, claims: object = {}) => {
    const token = await new SignJWT({
      iss: "https://api.botframework.com",
      aud: "app",
      exp: nowSeconds() + 60,
      serviceurl: api.url,
      ...claims,
    })
      .setProtectedHeader({ alg: "RS256" })
      .sign(privateKey)
    const activity = {
      type: "message",
      id: "1",
      channelId: "msteams",
      serviceUrl: api.url,
      from: { id: "29:a", aadObjectId: "ada" },
      recipient: { id: "28:app" },
      conversation: { id: "19:c;messageid=1", tenantId: "ours", conversationType: "channel" },
      entities: [{ type: "mention", text: "<at>Eva</at>", mentioned: { id: "28:app" } }],
      text: `<at>Eva</at> ${HOSTILE}`,
      ...fields,
    }
    return (await deliver(eva, "/teams", JSON.stringify(activity), { authorization: `Bearer ${token}` })).status
  }

  login.faults.push({ body: { keys, padding: " ".repeat(2 ** 21) } })
  expect(await send({})).toBe(401)
  for (const claims of [{ aud: "other" }, { exp: nowSeconds() - 600 }, { serviceurl: login.url }])
    expect(await send({}, claims)).toBe(401)
  expect(await send({ channelData: { tenant: { id: "theirs" } } })).toBe(200)
  expect(await logged(eva)).toEqual([])

  login.faults.push({ status: 503 })
  api.faults.push({ status: 412 })
  expect([await send({}), await send({}, { serviceurl: `${api.url}/` })]).toEqual([200, 200])
  expect(await api.posted(0)).toEqual({
    type: "message",
    textFormat: "markdown",
    text: expect.not.stringMatching(/<|!\[|@\w/u),
  })
  expect(api.calls[0]).toMatchObject({
    path: "/v3/conversations/19%3Ac%3Bmessageid%3D1/activities",
    authorization: "Bearer granted",
  })
  await send({ id: "2", text: "refund" })
  await send({ id: "3", text: undefined, value: (await api.posted(1)).attachments[0].content.actions[0].data })
  expect((await api.posted(3)).text).toBe("Result: refunded")
  expect(login.calls.map(({ path }) => path)).toEqual(["/keys", "/token"])
  // A team's channel shows no typing sign.
  expect(api.asides).toEqual([])
})

const gitHub = async () => {
  const api = await fakeApi(({ path }) => (path.endsWith("/collaborators/ada") ? { status: 404 } : undefined))
  return {
    api,
    channel: github({
      token: (repository) => `for-${repository}`,
      webhookSecret: "secret",
      username: "eva",
      apiUrl: api.url,
      retry,
    }),
  }
}

test("GitHub: from an insider's signed mention to a comment, and an approval by comment", async () => {
  const { api, channel } = await gitHub()
  const eva = await start(channel, { approvals: { approvers: ["github:7"] } })
  const send = async (id: number, text: string, { secret = "secret", association = "MEMBER" } = {}) => {
    const comment = { id, body: text, author_association: association, user: { id: 7, login: "ada", type: "User" } }
    const body = JSON.stringify({ action: "created", repository: { full_name: "o/r" }, issue: { number: 3 }, comment })
    const headers = { "x-github-event": "issue_comment", "x-hub-signature-256": `sha256=${hmac(secret, body)}` }
    return (await deliver(eva, "/github", body, headers)).status
  }

  expect(await send(1, "@eva hi", { secret: "other" })).toBe(401)
  expect([await send(1, "@eva hi", { association: "NONE" }), await send(1, "@eva-two hi")]).toEqual([200, 200])
  expect(await logged(eva)).toEqual([])

  api.faults.push({ status: 403, headers: { "retry-after": "0" } })
  await send(2, "@eva refund")
  const { body } = await api.posted(0)
  expect(api.calls[0]).toMatchObject({ path: "/repos/o/r/issues/3/comments", authorization: "Bearer for-o/r" })
  // GitHub reports the bot's own comment too.
  await send(3, body)
  await send(4, /Allow: `(.+)`/u.exec(body)![1]!)
  expect((await api.posted(2)).body).toMatch(/\nResult: refunded$/u)
  expect(await logged(eva, "/eva/channel/*/receive")).toHaveLength(1)
})

test("GitHub: a secondary rate limit with no Retry-After asks for a minute, and another 403 is final", async () => {
  const { api, channel } = await gitHub()
  const headers = { "x-github-request-id": "1", "x-ratelimit-remaining": "4000" }
  const refusedWith = (message: string) => {
    api.faults.push({ status: 403, headers, body: { message } })
    return expect(channel.post({ repository: "o/r", issue: 1 }, "hi")).rejects
  }
  await refusedWith("You have exceeded a secondary rate limit.").toMatchObject({
    retryable: true,
    context: { retryAfterMs: 60_000 },
  })
  await refusedWith("Resource not accessible by integration").toMatchObject({ retryable: false })
})

test.each([
  ["@ada, @org/team and _@bo_ but a@b.example", "@\u200bada, @\u200borg/team and _@\u200bbo_ but a@b.example"],
  ["&#64;ada <img src=x> ![a](x.png)", "&amp;#64;ada &lt;img src=x> !\u200b[a](x.png)"],
  ["`@Input() a<b`\n\n```ts\n@Get() <T>\n```", "`@Input() a<b`\n\n```ts\n@Get() <T>\n```"],
  ["a | b\n-|-\n `x | @ada`", "a | b\n-|-\n &#96;x | @\u200bada&#96;"],
  ["<div>\n```\n\n```\n@ada", "&lt;div>\n```\n\n```\n@\u200bada"],
])("on GitHub, %j notifies nobody and loads nothing", async (text, shown) => {
  const { api, channel } = await gitHub()
  await channel.post({ repository: "o/r", issue: 1 }, text)
  expect((await api.posted(0)).body).toBe(`<!-- evabus -->\n\n${shown}`)
})
