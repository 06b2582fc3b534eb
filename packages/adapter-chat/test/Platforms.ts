import * as chat from "@evabus/adapter-chat"
import type { ChatOptions } from "@evabus/adapter-chat"
import type { Channel } from "@evabus/runtime"
import { exportJWK, generateKeyPair, SignJWT } from "jose"
import { createCipheriv, createHmac, hash, randomBytes } from "node:crypto"
import { once } from "node:events"
import type { IncomingMessage } from "node:http"
import type { Socket } from "node:net"
import { expect, onTestFinished } from "vitest"
import { WebSocket, WebSocketServer } from "ws"
import { freePort } from "../../runtime/test/ports.ts"
import {
  type Answer,
  type Body,
  type Call,
  deliver,
  fakeApi,
  hmac,
  logged,
  nowSeconds,
  type Reachable,
  until,
} from "./Fakes.ts"
import { decodeFrame, encodeFrame } from "./FeishuFrames.ts"
import { discordRules, feishuRules, gitHubRules, type Rules, slackRules, teamsRules, telegramRules } from "./Rules.ts"

type Api = Awaited<ReturnType<typeof fakeApi>>

/** One platform's side of one conversation. Its API refuses a post with the wrong path, token or size. */
export interface Fake {
  readonly channel: Channel
  /** How a project's file makes the same channel. */
  readonly recipe: { readonly platform: string; readonly options: object }
  readonly api: Api
  /** The bodies of the posts that it has taken. */
  posts(): Array<Body>
  textOf(post: Body): string
  /** The value of a post's Allow button. */
  allowOf(post: Body): Body
  /** Resolves once the message is acknowledged or, where nothing is, stored. */
  say(eva: Reachable, id: number, text: string, user?: number): Promise<unknown>
  press(eva: Reachable, user: number, value: Body): Promise<unknown>
  /** Refuses the next post for a while. Absent where the protocol has no such answer. */
  throttle?(): void
  /** Cuts the held connection. */
  drop?(): void
}

const options = (more: ChatOptions) => ({ allow: "anyone" as const, retry: { delay: "10 millis" as const }, ...more })

const made = <Name extends keyof typeof chat>(platform: Name, given: Parameters<(typeof chat)[Name]>[0]) => ({
  // oxlint-disable-next-line import/namespace -- the name's type is that of the keys
  channel: chat[platform](given as never),
  recipe: { platform, options: given },
})

/** `other` answers the calls that are not posts. */
const strictApi = async (
  isPost: (call: Call) => boolean,
  { post: isValid, aside }: Rules,
  other: (call: Call) => Answer | Promise<Answer> | undefined = () => undefined,
  [limited, ok]: [Answer, unknown?] = [{ status: 429, headers: { "retry-after": "0.05" } }],
) => {
  let isThrottled = false
  const api = await fakeApi((call) => {
    if (!isPost(call)) return other(call) ?? { status: 404 }
    if (isThrottled) return ((isThrottled = false), limited)
    return isValid(call) ? { body: ok } : { status: 400 }
  }, aside)
  return {
    api,
    posts: () => api.calls.filter(isPost).map(({ body }) => body),
    throttle: () => void (isThrottled = true),
  }
}

const accepted = async (response: Promise<Response>): Promise<Response> => {
  expect((await response).status).toBe(200)
  return response
}

const stored = (eva: Reachable, id: string | number): Promise<unknown> =>
  until(async () => {
    const messages = (await logged(eva, "/eva/channel/*/receive")).map(({ message }) => JSON.parse(message).messageId)
    expect(messages).toContain(String(id))
  })

const socketsOn = (api: Api, connected: (socket: WebSocket, request: IncomingMessage) => void) => {
  const { clients } = new WebSocketServer({ server: api.server }).on("connection", connected)
  const drop = (): void => clients.forEach((socket) => socket.terminate())
  onTestFinished(drop)
  return { clients, drop }
}

const onFrame = (socket: WebSocket, handle: (frame: Body) => void): void =>
  void socket.on("message", (data: Buffer) => handle(JSON.parse(data.toString())))

interface SlackFake extends Fake {
  /** Gives what the payload is acknowledged with. */
  send(eva: Reachable, payload: Body): Promise<unknown>
}

export const onSlack = async (hasSocket: boolean, more: ChatOptions = {}): Promise<SlackFake> => {
  const strict = await strictApi(
    ({ path }) => path === "/chat.postMessage",
    slackRules,
    ({ path, authorization, body }) => {
      if (path === "/chat.postEphemeral" || path === "/upload") return {}
      const form = Object.fromEntries(new URLSearchParams(body))
      if (path === "/files.completeUploadExternal" && form["files"] === '[{"id":"F1"}]' && form["channel_id"] === "C1")
        return {}
      if (path === "/files.getUploadURLExternal" && form["filename"] && Number(form["length"]) > 0)
        return { body: { ok: true, file_id: "F1", upload_url: `${url}/upload` } }
      const isOpen = path === "/apps.connections.open" && authorization === "Bearer xapp"
      return isOpen ? { body: { ok: true, url: url.replace("http", "ws") } } : undefined
    },
  )
  const url: string = strict.api.url
  const unacknowledged = new Map<string, { frame: string; acknowledged: (value?: unknown) => void }>()
  const { clients, drop } = socketsOn(strict.api, (socket) => {
    socket.send(JSON.stringify({ type: "hello" }))
    for (const { frame } of unacknowledged.values()) socket.send(frame)
    onFrame(socket, ({ envelope_id: id, payload }) => {
      unacknowledged.get(id)?.acknowledged(payload)
      unacknowledged.delete(id)
    })
  })
  const send = (eva: Reachable, payload: Body): Promise<unknown> => {
    const [json, time, id] = [JSON.stringify(payload), nowSeconds(), randomBytes(8).toString("hex")]
    const body = payload.event ? json : String(new URLSearchParams(payload.command ? payload : { payload: json }))
    const headers = {
      "x-slack-request-timestamp": `${time}`,
      "x-slack-signature": `v0=${hmac("s", `v0:${time}:${body}`)}`,
    }
    if (!hasSocket)
      return accepted(deliver(eva, "/slack", body, headers)).then(async (answer) =>
        JSON.parse((await answer.text()) || "{}"),
      )
    const type = payload.event ? "events_api" : payload.command ? "slash_commands" : "interactive"
    const frame = JSON.stringify({ type, envelope_id: id, payload })
    for (const socket of clients) socket.send(frame)
    return new Promise((acknowledged) => void unacknowledged.set(id, { frame, acknowledged }))
  }
  const secret = hasSocket ? { appToken: "xapp" } : { signingSecret: "s" }
  return {
    ...strict,
    ...(hasSocket && { drop }),
    send,
    ...made("slack", { botToken: "xoxb", apiUrl: url, ...secret, ...options(more) }),
    textOf: ({ text }) => text,
    allowOf: ({ blocks }) => blocks[1].elements[0].value,
    say: (eva, id, text, user = 7) =>
      send(eva, {
        type: "event_callback",
        authorizations: [{ user_id: "UBOT" }],
        event: {
          type: "app_mention",
          channel: "C1",
          user: `${user}`,
          ts: `${id}.1`,
          thread_ts: "0.1",
          text: `<@UBOT> ${text}`,
        },
      }),
    press: (eva, user, value) =>
      send(eva, { type: "block_actions", user: { id: `${user}` }, channel: { id: "C1" }, actions: [{ value }] }),
  }
}

export const onTelegram = async (polls: boolean, more: ChatOptions = {}): Promise<Fake> => {
  let [queue, count] = [[] as Array<{ update: Body; confirmed: (value?: unknown) => void }>, 0]
  let arrival = Promise.withResolvers<void>()
  const getUpdates = async ({ offset = 0, limit }: Body): Promise<Answer> => {
    for (const { update, confirmed } of queue) if (update.update_id < offset) confirmed()
    queue = queue.filter(({ update }) => update.update_id >= offset)
    if (queue.length === 0) await arrival.promise
    return { body: { ok: true, result: queue.slice(0, limit).map(({ update }) => update) } }
  }
  const strict = await strictApi(
    ({ path }) => path === "/bot1:a/sendMessage",
    telegramRules,
    ({ path, body }) => {
      if (path === "/bot1:a/getMe") return { body: { ok: true, result: { username: "eva_bot" } } }
      if (path === "/bot1:a/answerCallbackQuery" && body.callback_query_id) return {}
      if (path === "/bot1:a/sendDocument" && /name="chat_id"[^]*name="document"; filename=/u.test(body)) return {}
      return polls && path === "/bot1:a/getUpdates" ? getUpdates(body) : undefined
    },
    [{ status: 429, body: { ok: false, parameters: { retry_after: 0.05 } } }],
  )
  const send = (eva: Reachable, fields: object): Promise<unknown> => {
    const update = { update_id: ++count, ...fields }
    const headers = { "x-telegram-bot-api-secret-token": "s" }
    if (!polls) return accepted(deliver(eva, "/telegram", JSON.stringify(update), headers))
    return new Promise((confirmed) => {
      queue.push({ update, confirmed })
      arrival.resolve()
      arrival = Promise.withResolvers()
    })
  }
  let polling: Socket | undefined
  strict.api.server.on("request", ({ url, socket }) => {
    if (url?.endsWith("getUpdates")) polling = socket
  })
  const chat = { id: -5, type: "supergroup" }
  return {
    ...strict,
    ...(polls && { drop: () => polling?.destroy() }),
    ...made("telegram", {
      botToken: "1:a",
      apiUrl: strict.api.url,
      ...(!polls && { secretToken: "s" }),
      ...options(more),
    }),
    textOf: ({ text }) => text,
    allowOf: (post) => post.reply_markup.inline_keyboard[0][0].callback_data,
    // In privacy mode, Telegram delivers only commands.
    say: (eva, id, text, user = 7) =>
      send(eva, {
        message: {
          message_id: id,
          chat,
          from: { id: user, first_name: `User ${user}` },
          text: text.startsWith("/") ? text : `/ask ${text}`,
        },
      }),
    press: (eva, id, data) =>
      send(eva, { callback_query: { id: "q", from: { id }, data, message: { message_id: 1, chat } } }),
  }
}

export const onDiscord = async (): Promise<Fake> => {
  const answered = new Set<string>()
  const strict = await strictApi(
    ({ path }) => path === "/channels/42/messages",
    discordRules,
    ({ path }) => {
      if (path.startsWith("/interactions/")) return (answered.add(path), {})
      return path === "/gateway/bot"
        ? { body: { url, session_start_limit: { remaining: 1000, reset_after: 1 } } }
        : undefined
    },
  )
  const url: string = strict.api.url.replace("http", "ws")
  /** Only a resumed session is sent what it missed. */
  const events: Array<string> = []
  const live = new Set<WebSocket>()
  const dispatch = (t: string, d: object): void => {
    const frame = JSON.stringify({ op: 0, s: events.length + 1, t, d })
    events.push(frame)
    for (const socket of live) socket.send(frame)
  }
  const { drop } = socketsOn(strict.api, (socket, request) => {
    if (request.url !== "/?v=10&encoding=json") return socket.close(4012)
    socket.send(JSON.stringify({ op: 10, d: { heartbeat_interval: 41_250 } }))
    onFrame(socket, ({ op, d }) => {
      if (op === 1) return socket.send(JSON.stringify({ op: 11 }))
      if (d.token !== "t") return socket.close(4004)
      // GUILD_MESSAGES and DIRECT_MESSAGES, and none that is privileged.
      if (op === 2 && d.intents !== (1 << 9) + (1 << 12)) return socket.close(4014)
      if (op === 6 && d.session_id !== "s") return socket.send(JSON.stringify({ op: 9, d: false }))
      live.add(socket)
      if (op === 2) dispatch("READY", { session_id: "s", resume_gateway_url: url, user: { id: "1" } })
      else for (const frame of events.slice(d.seq)) socket.send(frame)
    })
  })
  return {
    ...strict,
    drop,
    ...made("discord", { botToken: "t", apiUrl: strict.api.url, ...options({}) }),
    textOf: ({ content }) => content,
    allowOf: ({ components }) => components[0].components[0].custom_id,
    async say(eva, id, text, user = 7) {
      await until(() => expect(events).not.toEqual([]))
      const place = { channel_id: "42", guild_id: "9", mentions: [{ id: "1" }], attachments: [] }
      dispatch("MESSAGE_CREATE", { ...place, id: `${id}`, type: 0, author: { id: `${user}` }, content: `<@1> ${text}` })
      await stored(eva, id)
    },
    press(_, user, value) {
      const member = { user: { id: `${user}` } }
      dispatch("INTERACTION_CREATE", {
        id: `${user}`,
        token: "k",
        type: 3,
        channel_id: "42",
        member,
        data: { custom_id: value },
      })
      return until(() => expect(answered).toContain(`/interactions/${user}/k/callback`))
    },
  }
}

const teamsKeys = generateKeyPair("RS256")

const onTeams = async (): Promise<Fake> => {
  const { publicKey, privateKey } = await teamsKeys
  const answers: Body = {
    "/keys": { body: { keys: [await exportJWK(publicKey)] } },
    "/token": { body: { access_token: "t" } },
  }
  const strict = await strictApi(
    ({ path }) => path === "/v3/conversations/c/activities",
    teamsRules,
    ({ path }) => answers[path],
  )
  const { url } = strict.api
  const send = async (eva: Reachable, user: number, fields: object): Promise<unknown> => {
    const claims = { iss: "https://api.botframework.com", aud: "app", exp: nowSeconds() + 60, serviceurl: url }
    const token = await new SignJWT(claims).setProtectedHeader({ alg: "RS256" }).sign(privateKey)
    const conversation = { id: "c", tenantId: "ours", conversationType: "personal" }
    const activity = { type: "message", id: "0", channelId: "msteams", serviceUrl: url, conversation, ...fields }
    const body = JSON.stringify({ ...activity, from: { id: `${user}` }, recipient: { id: "28:app" } })
    return accepted(deliver(eva, "/teams", body, { authorization: `Bearer ${token}` }))
  }
  const urls = { tokenUrl: `${url}/token`, jwksUrl: `${url}/keys` }
  return {
    ...strict,
    ...made("teams", { appId: "app", appPassword: "p", tenantId: "ours", ...urls, ...options({}) }),
    textOf: ({ text = "" }) => text,
    allowOf: ({ attachments }) => attachments[0].content.actions[0].data,
    say: (eva, id, text, user = 7) => send(eva, user, { id: `${id}`, text }),
    press: (eva, user, value) => send(eva, user, { value }),
  }
}

/** Its webhook has GitHub's default content type, and its users are members whose membership is private. */
const onGitHub = async (): Promise<Fake> => {
  const strict = await strictApi(
    ({ path }) => path === "/repos/o/r/issues/3/comments",
    gitHubRules,
    ({ path }) => (path === "/repos/o/r/collaborators/ada" ? { body: "" } : undefined),
  )
  const say: Fake["say"] = (eva, id, text, user = 7) => {
    const comment = {
      id,
      body: `@eva ${text}`,
      author_association: "CONTRIBUTOR",
      user: { id: user, login: "ada", type: "User" },
    }
    const payload = JSON.stringify({
      action: "created",
      repository: { full_name: "o/r" },
      issue: { number: 3 },
      comment,
    })
    const body = new URLSearchParams({ payload }).toString()
    const headers = { "x-github-event": "issue_comment", "x-hub-signature-256": `sha256=${hmac("s", body)}` }
    return accepted(deliver(eva, "/github", body, { ...headers, "content-type": "application/x-www-form-urlencoded" }))
  }
  return {
    ...strict,
    ...made("github", {
      token: "t",
      webhookSecret: "s",
      username: "eva",
      apiUrl: strict.api.url,
      retry: options({}).retry,
    }),
    textOf: ({ body }) => body.replace("<!-- evabus -->\n\n", ""),
    allowOf: ({ body }) => /Allow: `@eva (.+)`/u.exec(body)![1],
    say,
    press: (eva, user, value) => say(eva, 100 + user, value, user),
  }
}

export const toFeishu = (
  eva: Pick<Reachable, "fetch">,
  event: object,
  signedWith: string | null = "k",
): Promise<Response> => {
  const iv = randomBytes(16)
  const cipher = createCipheriv("aes-256-cbc", hash("sha256", "k", "buffer"), iv)
  const body = JSON.stringify({
    encrypt: Buffer.concat([iv, cipher.update(JSON.stringify(event)), cipher.final()]).toString("base64"),
  })
  const signature = hash("sha256", `12${signedWith}${body}`)
  const headers = { "x-lark-request-timestamp": "1", "x-lark-request-nonce": "2", "x-lark-signature": signature }
  return deliver(eva, "/feishu", body, signedWith === null ? {} : headers)
}

export const onFeishu = async (hasSocket = false): Promise<Fake> => {
  const answers: Body = {
    "/open-apis/auth/v3/tenant_access_token/internal": { body: { code: 0, tenant_access_token: "t" } },
    "/open-apis/bot/v3/info": { body: { code: 0, bot: { open_id: "ou_bot" } } },
  }
  const strict = await strictApi(
    ({ path }) => path === "/open-apis/im/v1/messages?receive_id_type=chat_id",
    feishuRules,
    ({ path, body }) => {
      if (path === "/open-apis/im/v1/files" && /"file_type"\s+stream[^]*"file_name"[^]*name="file"/u.test(body))
        return { body: { code: 0, data: { file_key: "file_1" } } }
      if (path !== "/callback/ws/endpoint") return answers[path]
      const data = { URL: `${url}/?device_id=1&service_id=2`, ClientConfig: { PingInterval: 120 } }
      return { body: body.AppID === appId && body.AppSecret === "s" ? { code: 0, data } : { code: 514 } }
    },
    [{ status: 400, body: { code: 99_991_400, msg: "request trigger frequency limit" } }, { code: 0 }],
  )
  const [appId, url]: [string, string] = ["cli_0123456789abcdef", strict.api.url.replace("http", "ws")]
  const unacknowledged = new Map<string, { frame: Uint8Array; acknowledged: (value?: unknown) => void }>()
  const { clients, drop } = socketsOn(strict.api, (socket) => {
    for (const { frame } of unacknowledged.values()) socket.send(frame)
    socket.on("message", (data: Buffer) => {
      const { headers, payload } = decodeFrame(data)
      const { code, data: answer = "" } = headers["type"] === "event" ? JSON.parse(payload) : {}
      if (code !== 200) return
      // What a callback answers is JSON in base64.
      unacknowledged
        .get(headers["message_id"]!)
        ?.acknowledged(JSON.parse(Buffer.from(answer, "base64").toString() || "{}"))
      unacknowledged.delete(headers["message_id"]!)
    })
  })
  const send = (eva: Reachable, type: string, event: object): Promise<unknown> => {
    const [body, id] = [{ schema: "2.0", header: { event_type: type }, event }, randomBytes(8).toString("hex")]
    if (!hasSocket)
      return accepted(toFeishu(eva, body)).then(async (answer) => JSON.parse((await answer.text()) || "{}"))
    // A card's callback is an event too. Feishu's own SDKs drop a frame of the type "card".
    const frame = encodeFrame({ type: "event", message_id: id, sum: "1", seq: "0" }, JSON.stringify(body))
    for (const socket of clients) socket.send(frame)
    return new Promise((acknowledged) => void unacknowledged.set(id, { frame, acknowledged }))
  }
  const way = hasSocket ? {} : { encryptKey: "k" }
  return {
    ...strict,
    ...(hasSocket && { drop }),
    ...made("feishu", { appId, appSecret: "s", ...way, apiUrl: strict.api.url, ...options({}) }),
    textOf: ({ content }) => (JSON.parse(content).zh_cn?.content.flat() ?? []).map(({ text }: Body) => text).join(""),
    allowOf: ({ content }) => JSON.parse(content).body.elements[1].behaviors[0].value,
    say: (eva, id, text, user = 7) =>
      send(eva, "im.message.receive_v1", {
        sender: { sender_id: { open_id: `${user}` }, sender_type: "user" },
        message: {
          message_id: `om_${id}`,
          chat_id: "oc_1",
          chat_type: "group",
          message_type: "text",
          content: JSON.stringify({ text: `@_user_1 ${text}` }),
          mentions: [{ key: "@_user_1", id: { open_id: "ou_bot" }, name: "Eva" }],
        },
      }),
    press: (eva, user, value) =>
      send(eva, "card.action.trigger", { operator: { open_id: `${user}` }, action: { value } }),
  }
}

const onOneBot = async (hasSocket: boolean): Promise<Fake> => {
  const isValid = ({ group_id: group, message }: Body): boolean => group === 5 && message[0].data.text.length <= 4500
  const { api, posts, throttle } = await strictApi(
    ({ path }) => path === "/send_group_msg",
    { post: ({ authorization, body }) => authorization === "Bearer t" && isValid(body), aside: () => false },
    undefined,
    [{ status: 429 }, { status: "ok", retcode: 0 }],
  )
  const [port, sent] = [await freePort(), [] as Array<Body>]
  let socket: WebSocket | undefined
  const connect = async (): Promise<WebSocket> => {
    if (socket?.readyState === WebSocket.OPEN) return socket
    const next = new WebSocket(`ws://127.0.0.1:${port}`, {
      headers: { authorization: "Bearer t", "x-client-role": "Universal" },
    })
    onFrame(next, ({ action, params, echo }) => {
      const isTaken = action === "send_group_msg" && isValid(params) && sent.push(params) > 0
      next.send(JSON.stringify({ retcode: isTaken ? 0 : 1400, echo }))
    })
    await once(next, "open")
    return (socket = next)
  }
  const send = async (eva: Reachable, id: number, text: string, user: number): Promise<unknown> => {
    const message = hasSocket
      ? [
          { type: "at", data: { qq: "1" } },
          { type: "text", data: { text } },
        ]
      : `[CQ:at,qq=1] ${text}`
    const event = { time: 1, self_id: 1, post_type: "message", message_type: "group", group_id: 5 }
    const body = JSON.stringify({ ...event, message_id: id, user_id: user, message })
    if (hasSocket) return (await until(connect)).send(body)
    return accepted(
      deliver(eva, "/onebot", body, { "x-signature": `sha1=${createHmac("sha1", "s").update(body).digest("hex")}` }),
    )
  }
  const textOf = ({ message }: Body): string => message[0].data.text
  const way = hasSocket ? { listen: { port } } : { secret: "s", apiUrl: api.url }
  return {
    api,
    ...(hasSocket ? { posts: () => sent, drop: () => socket?.terminate() } : { posts, throttle }),
    ...made("onebot", { accessToken: "t", ...way, ...options({}) }),
    textOf,
    allowOf: (post) => /Allow: (.+)/u.exec(textOf(post))![1],
    say: (eva, id, text, user = 7) => send(eva, id, text, user).then(() => stored(eva, `1:${id}`)),
    press: (eva, user, value) => send(eva, 100 + user, value, user),
  }
}

export const PLATFORMS: ReadonlyArray<{ name: string; make: () => Promise<Fake>; holds?: true }> = [
  { name: "slack by webhook", make: () => onSlack(false) },
  { name: "slack in Socket Mode", make: () => onSlack(true), holds: true },
  { name: "telegram by webhook", make: () => onTelegram(false) },
  { name: "telegram by polling", make: () => onTelegram(true), holds: true },
  { name: "discord by its gateway", make: onDiscord, holds: true },
  { name: "teams", make: onTeams },
  { name: "github", make: onGitHub },
  { name: "feishu by webhook", make: () => onFeishu() },
  { name: "feishu by its long connection", make: () => onFeishu(true), holds: true },
  { name: "onebot by HTTP", make: () => onOneBot(false) },
  { name: "onebot by reverse WebSocket", make: () => onOneBot(true), holds: true },
]

export const texts = (fake: Fake): Array<string> => fake.posts().map((post) => fake.textOf(post))

/** The text of post number `index`, once it has come. */
export const posted = (fake: Fake, index: number): Promise<string> =>
  until(
    () =>
      texts(fake)[index] ?? expect.fail(`No post ${index} after ${JSON.stringify([texts(fake), fake.api.refused])}`),
  )
