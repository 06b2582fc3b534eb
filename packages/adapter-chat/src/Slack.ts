import { authTime, offering, required } from "@evabus/channel"
import { EvaError, invalid, isEvaError, parseFields } from "@evabus/core"
import * as Schema from "effect/Schema"
import { bridge, type ChatChannel } from "./Bridge.ts"
import { caller, expectHost } from "./Http.ts"
import { type Span, toSpans } from "./Markdown.ts"
import { baseUrl, type ChatOptions, chatParsers, expectPeer, ifNamed } from "./Options.ts"
import {
  fileLink,
  type Incoming,
  jsonOrPayload,
  type Link,
  type Message,
  parser,
  type Part,
  type Platform,
  Text,
} from "./Platform.ts"
import { holdSocketMode, SLACK_SDK } from "./SlackSocket.ts"
import { fenced } from "./Text.ts"

/** The limit of a block's text. */
const MAX_PART_CHARACTERS = 3000
/** Slack tells the user that a press or a command has failed unless it is answered in three seconds. */
const NOTICE_TIMEOUT_MILLIS = 2000
/** Slack reports these with status 200. They are worth another try. */
const TRANSIENT = [
  "ratelimited",
  "rate_limited",
  "service_unavailable",
  "internal_error",
  "fatal_error",
  "request_timeout",
]

const REFUSED_TOKEN = ["invalid_auth", "not_authed", "token_revoked", "account_inactive", "not_allowed_token_type"]
const NOT_A_MEMBER = ["not_in_channel", "channel_not_found"]
/** A message waits for its speaker's name no longer than this. */
const LOOKUP_TIMEOUT_MILLIS = 3000
const QUIET = { parse: "none", link_names: false, unfurl_links: false, unfurl_media: false }

export interface SlackOptions extends ChatOptions {
  readonly botToken: string | undefined
  /** For a webhook. */
  readonly signingSecret?: string | undefined
  /** For Socket Mode, which needs no public URL. It starts with `xapp-`. */
  readonly appToken?: string | undefined
  readonly apiUrl?: string | undefined
}

const Target = Schema.Struct({ channel: Schema.NonEmptyString, thread: Text })
const parseTarget = parser("A Slack target, { channel, thread? },", Target)

const parseKind = parser("The event", Schema.Struct({ event: Schema.optional(Schema.Struct({ type: Schema.String })) }))
const parseMessage = parser(
  "The message",
  Schema.Struct({
    authorizations: Schema.optional(Schema.Array(Schema.Struct({ user_id: Schema.String }))),
    event: Schema.Struct({
      type: Schema.String,
      channel: Schema.String,
      ts: Schema.String,
      channel_type: Text,
      thread_ts: Text,
      parent_user_id: Text,
      subtype: Text,
      bot_id: Schema.optional(Schema.NullOr(Schema.String)),
      user: Text,
      text: Text,
      files: Schema.optional(Schema.Array(Schema.Struct({ url_private: Text, mimetype: Text, name: Text }))),
    }),
  }),
)

const parsePress = parser(
  "The press",
  Schema.Struct({
    user: Schema.Struct({ id: Schema.String }),
    channel: Schema.Struct({ id: Schema.String }),
    message: Schema.optional(Schema.Struct({ ts: Text, thread_ts: Text })),
    actions: Schema.Array(Schema.Struct({ value: Text })),
  }),
)
const parseSlashCommand = parser(
  "The slash command",
  Schema.Struct({
    command: Schema.String,
    text: Text,
    channel_id: Schema.String,
    user_id: Schema.String,
    trigger_id: Schema.String,
  }),
)
const parseAnswer = parser(
  "Slack's answer",
  Schema.Struct({
    url: Text,
    upload_url: Text,
    file_id: Text,
    user: Schema.optional(Schema.Struct({ name: Text, real_name: Text, tz: Text })),
    messages: Schema.optional(Schema.Array(Schema.Struct({ text: Text }))),
  }),
)

// A direct message is one conversation. Elsewhere each message may start a thread.
const addressOf = (channel: string, thread: string | undefined): string => (thread ? `${channel}:${thread}` : channel)

const ENTITIES: Readonly<Record<string, string>> = { "&": "&amp;", "<": "&lt;", ">": "&gt;" }
const escape = (text: string): string => text.replaceAll(/[&<>]/gu, (character) => ENTITIES[character]!)

/** A message as it was typed. Its marks stay as they are, since `*` and `~` may as well be a cron line's or a path's. */
const asTyped = (mrkdwn: string): string =>
  mrkdwn
    .replaceAll(/<([^<>|]+)(?:\|([^<>]*))?>/gu, (_, target: string, label?: string) => {
      if (target.startsWith("!")) return label || `@${target.slice(1)}`
      if (/^[@#]/u.test(target)) return label ? target[0] + label : target
      // Slack makes a link of a bare host or address.
      const isBare = [label, `http://${label}`, `mailto:${label}`].includes(target)
      return label && !isBare ? `[${label}](${target})` : label || target
    })
    .replaceAll("&lt;", "<")
    .replaceAll("&gt;", ">")
    .replaceAll("&amp;", "&")
    .trim()

const readMessage = (body: unknown): Message | undefined => {
  if (!["app_mention", "message"].includes(parseKind(body).event?.type ?? "")) return undefined
  const { event, authorizations } = parseMessage(body)
  const { channel, ts, thread_ts: thread, user, subtype = "", text = "", files = [] } = event
  if (!user || event.bot_id || !["", "file_share", "thread_broadcast"].includes(subtype)) return undefined
  const isDirect = event.channel_type === "im" || channel.startsWith("D")
  const words = text.replaceAll(/<@(\w+)(?:\|[^<>]*)?>/gu, (mention, id) =>
    id === authorizations?.[0]?.user_id ? "" : mention,
  )
  const isOverheard = !isDirect && event.type !== "app_mention" && words === text
  if (isOverheard && !thread) return undefined
  return {
    address: addressOf(channel, isDirect ? thread : (thread ?? ts)),
    // Not the event's ID: a mention comes both as `app_mention` and as `message`.
    id: ts,
    user: { id: user },
    text: asTyped(words),
    files: files.flatMap(({ url_private: url, mimetype, name }) => (url ? [fileLink(url, mimetype, name)] : [])),
    isOverheard,
    isUnderOwnPost: event.parent_user_id !== undefined && event.parent_user_id === authorizations?.[0]?.user_id,
  }
}

const spanOf = ({ text, bold, italic, strike, code, language, url }: Span): string => {
  if (language !== undefined) return fenced(escape(text))
  const marks = [bold && "*", italic && "_", strike && "~"].filter(Boolean)
  // With `parse: "none"`, Slack does not link a bare address itself.
  const isAddress = !code && /^https?:\/\/[^\s"<>|]+$/u.test(text)
  // A mark counts only next to a word, and within one line.
  return escape(text).replaceAll(/\S(?:.*\S)?/gu, (words) => {
    const shown = code ? `\`${words}\`` : words
    const linked = url ? `<${escape(url).replaceAll("|", "%7C")}|${shown}>` : isAddress ? `<${shown}>` : shown
    return marks.join("") + linked + marks.toReversed().join("")
  })
}

const contentOf = ({ text, verbatim, buttons }: Part): { readonly text: string } & Record<string, unknown> => {
  if (!verbatim && buttons.length === 0) return { text: toSpans(text).map(spanOf).join("") }
  const plain = (words: string): object => ({ type: "plain_text", text: words, emoji: false })
  const elements = buttons.map(({ label, value }) => ({ type: "button", text: plain(label), action_id: value, value }))
  const blocks = [
    { type: "section", text: plain(text) },
    ...(buttons.length > 0 ? [{ type: "actions", elements }] : []),
  ]
  return { text: escape(text), mrkdwn: false, blocks }
}

/** A Slack app: mentions, the threads that they start, direct messages and slash commands. All share one way in. HTML files are left out. */
export const slack = (options: SlackOptions): ChatChannel<typeof Target.Type> => {
  const { botToken, signingSecret, appToken, apiUrl } = parseFields("slack", options, {
    ...chatParsers,
    botToken: (given) => required("The botToken of slack", given),
    signingSecret: ifNamed(options, "signingSecret", "slack"),
    appToken: ifNamed(options, "appToken", "slack"),
    apiUrl: (url) => `${baseUrl("The apiUrl of slack", url ?? "https://slack.com/api")}/`,
  })
  if (!signingSecret && !appToken)
    throw invalid("slack needs appToken for Socket Mode, or signingSecret for a webhook.")
  if (appToken) expectPeer(SLACK_SDK, "Slack's Socket Mode")

  const call = async (
    method: string,
    body: Record<string, unknown>,
    { signal, token = botToken }: { signal?: AbortSignal | undefined; token?: string } = {},
  ): Promise<ReturnType<typeof parseAnswer>> => {
    const { callSlackApi } = await import("@chat-adapter/slack/api")
    const isChat = method.startsWith("chat.")
    const fetch = caller("Slack", { posts: isChat || method === "files.completeUploadExternal", signal })
    // Every method takes a form, and only some take JSON.
    const answer = await callSlackApi(method, body, { token, apiUrl, fetch, contentType: isChat ? "json" : "form" })
    if (answer.ok) return isChat ? {} : parseAnswer(answer)
    const { error = "" } = answer
    const lasting = REFUSED_TOKEN.includes(error) ? "unauthenticated" : "invalid_argument"
    const kind = TRANSIENT.includes(error) ? "unavailable" : lasting
    throw new EvaError({ kind, message: `Slack refused ${method}: ${error}.`, providerCode: error })
  }

  const lookUp = (method: string, body: Record<string, unknown>): ReturnType<typeof call> =>
    call(method, body, { signal: AbortSignal.timeout(LOOKUP_TIMEOUT_MILLIS) })

  /** Slack takes no app's command in a thread, so the conversation is the channel's own. */
  const readSlashCommand = async (payload: unknown): Promise<Incoming> => {
    const { command, text: typed = "", channel_id: channel, user_id: user, trigger_id: id } = parseSlashCommand(payload)
    const ephemeral = (text: string): Response => Response.json({ response_type: "ephemeral", text: escape(text) })
    // A command can be typed anywhere, but the bot can answer only where it is a member.
    const signal = AbortSignal.timeout(NOTICE_TIMEOUT_MILLIS / 2)
    const isAbsent = await call("conversations.history", { channel, limit: 1 }, { signal }).then(
      () => false,
      (error: unknown) => isEvaError(error) && NOT_A_MEMBER.includes(error.providerCode ?? ""),
    )
    if (isAbsent) return ephemeral("I am not in this conversation. Invite me, or write to me directly.")
    const text = asTyped(typed)
    return {
      address: channel,
      id,
      user: { id: user },
      text,
      files: [],
      // Slack has its own /status, so the app's one command may carry any other, as in `/eva status`.
      prefixes: [`${command} `, "/", ""],
      respond: (refusal) => ephemeral(refusal ?? `${command} ${text}`.trim()),
    }
  }

  const readPayload = async (payload: unknown): Promise<Incoming> => {
    const { type, challenge, command }: Record<string, unknown> = Object(payload)
    if (command !== undefined) return readSlashCommand(payload)
    if (type === "url_verification") return Response.json({ challenge })
    if (type !== "block_actions") return readMessage(payload)
    const { channel, user, message, actions } = parsePress(payload)
    const thread = message?.thread_ts === message?.ts ? undefined : message?.thread_ts
    return {
      address: addressOf(channel.id, thread),
      user,
      button: actions[0]?.value ?? "",
      async respond(refusal) {
        const notice = { ...QUIET, channel: channel.id, user: user.id, thread_ts: thread, text: escape(refusal ?? "") }
        const signal = AbortSignal.timeout(NOTICE_TIMEOUT_MILLIS)
        if (refusal) await call("chat.postEphemeral", notice, { signal }).catch(() => {})
        return new Response()
      },
    }
  }

  const webhookOf = (secret: string): Platform<never>["webhook"] => ({
    auth: offering("X-Slack-Signature", async (request) => {
      const { verifySlackRequest } = await import("@chat-adapter/slack/webhook")
      return verifySlackRequest(request, { signingSecret: secret, now: authTime }).then(
        () => ({ id: "slack" }),
        () => false as const,
      )
    }),
    read: async (request) => readPayload(await jsonOrPayload(request)),
  })

  const socketMode = async (token: string, link: Link): Promise<void> => {
    const { url = "" } = await call("apps.connections.open", {}, { signal: link.signal, token })
    await holdSocketMode({ appToken: token, url }, readPayload, link)
  }

  return bridge(
    {
      name: "slack",
      maxCharacters: MAX_PART_CHARACTERS,
      sizeOf: (part) => contentOf(part).text.length,
      webhook: signingSecret === undefined ? undefined : webhookOf(signingSecret),
      connect: appToken === undefined ? undefined : (link) => socketMode(appToken, link),
      addressOf(target) {
        const { channel, thread } = parseTarget(target)
        return addressOf(channel, thread)
      },
      async post(address, part, { signal }) {
        const [channel, thread] = address.split(":")
        await call("chat.postMessage", { ...QUIET, channel, thread_ts: thread, ...contentOf(part) }, { signal })
      },
      async upload(address, { name, bytes }, { signal }) {
        const [channel, thread] = address.split(":")
        const place = await call("files.getUploadURLExternal", { filename: name, length: bytes.length }, { signal })
        await (await caller("Slack", { signal })(place.upload_url ?? "", { method: "POST", body: bytes })).text()
        const files = JSON.stringify([{ id: place.file_id }])
        await call("files.completeUploadExternal", { files, channel_id: channel, thread_ts: thread }, { signal })
      },
      async react(address, timestamp) {
        // A slash command leaves no message to mark.
        if (!/^\d+\.\d+$/u.test(timestamp)) return undefined
        const reaction = { channel: address.split(":")[0], timestamp, name: "eyes" }
        await call("reactions.add", reaction)
        return () => call("reactions.remove", reaction)
      },
      async profileOf(id) {
        const { user } = await lookUp("users.info", { user: id })
        return { name: user?.real_name || user?.name, timeZone: user?.tz }
      },
      async threadStart(address) {
        const [channel, ts] = address.split(":")
        return asTyped((await lookUp("conversations.replies", { channel, ts, limit: 1 })).messages?.[0]?.text ?? "")
      },
      async fetchFile(url) {
        expectHost(url, /^files\.slack(?:-gov)?\.com$/u, apiUrl)
        const response = await caller("Slack", { downloads: true })(url, {
          headers: { authorization: `Bearer ${botToken}` },
        })
        // A token that may not read files gets the sign-in page, with status 200.
        if (!response.headers.get("content-type")?.startsWith("text/html")) return response
        await response.body?.cancel()
        throw invalid("Slack sent a web page in place of the file. The app needs the scope files:read.")
      },
    },
    options,
  )
}
