import { offering, required } from "@evabus/channel"
import { EvaError, invalid, parseFields } from "@evabus/core"
import * as Schema from "effect/Schema"
import { bridge, type ChatChannel } from "./Bridge.ts"
import { caller, expectHost } from "./Http.ts"
import { baseUrl, type ChatOptions, chatParsers, expectInstalled } from "./Options.ts"
import { fileLink, type Message, parser, type Part, Text } from "./Platform.ts"

/** The limit of a block's text. */
const MAX_PART_CHARACTERS = 3000
/** Slack tells the user that a press has failed unless it is answered in three seconds. */
const NOTICE_TIMEOUT_MILLIS = 2000
/** Slack reports these with status 200, and they pass. */
const PASSING = [
  "ratelimited",
  "rate_limited",
  "service_unavailable",
  "internal_error",
  "fatal_error",
  "request_timeout",
]

export interface SlackOptions extends ChatOptions {
  readonly botToken: string | undefined
  readonly signingSecret: string | undefined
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
      subtype: Text,
      bot_id: Schema.optional(Schema.NullOr(Schema.String)),
      user: Text,
      text: Text,
      files: Schema.optional(Schema.Array(Schema.Struct({ url_private: Text, mimetype: Text, name: Text }))),
    }),
  }),
)

// A direct message is one conversation. Elsewhere each message may start a thread.
const addressOf = (channel: string, thread: string | undefined): string => (thread ? `${channel}:${thread}` : channel)

const readMessage = async (body: unknown): Promise<Message | undefined> => {
  if (!["app_mention", "message"].includes(parseKind(body).event?.type ?? "")) return undefined
  const { event, authorizations } = parseMessage(body)
  const { channel, ts, thread_ts: thread, user, subtype = "", text = "", files = [] } = event
  if (!user || event.bot_id || !["", "file_share", "thread_broadcast"].includes(subtype)) return undefined
  const { slackMrkdwnToMarkdown } = await import("@chat-adapter/slack/format")
  const isDirect = event.channel_type === "im" || channel.startsWith("D")
  const words = text.replaceAll(/<@(\w+)(?:\|[^<>]*)?>/gu, (mention, id) =>
    id === authorizations?.[0]?.user_id ? "" : mention,
  )
  return {
    address: addressOf(channel, isDirect ? thread : (thread ?? ts)),
    // Not the event's ID: a mention comes both as `app_mention` and as `message`.
    id: ts,
    user: { id: user },
    text: slackMrkdwnToMarkdown(words).trim(),
    files: files.flatMap(({ url_private: url, mimetype, name }) => (url ? [fileLink(url, mimetype, name)] : [])),
    isOverheard: !isDirect && event.type !== "app_mention" && words === text,
  }
}

const ENTITIES: Readonly<Record<string, string>> = { "&": "&amp;", "<": "&lt;", ">": "&gt;" }
const escape = (text: string): string => text.replaceAll(/[&<>]/gu, (character) => ENTITIES[character]!)

const contentOf = ({ text, verbatim, buttons }: Part): Record<string, unknown> => {
  const plain = (words: string): object => ({ type: "plain_text", text: words, emoji: false })
  const elements = buttons.map(({ label, value }) => ({ type: "button", text: plain(label), action_id: value, value }))
  const blocks = [
    { type: "section", text: plain(text) },
    ...(buttons.length > 0 ? [{ type: "actions", elements }] : []),
  ]
  if (verbatim || buttons.length > 0) return { text: escape(text), mrkdwn: false, blocks }
  // Slack's bold has one star. Code is matched only to be left alone.
  return { text: escape(text).replaceAll(/(```[^]*?(?:```|$)|`[^`\n]*`)|\*(\*[^*\n]+\*)\*/gu, "$1$2") }
}

/** A Slack app: mentions, the threads that they start, and direct messages. Events and interactivity share one URL. */
export const slack = (options: SlackOptions): ChatChannel<typeof Target.Type> => {
  const {
    botToken: token,
    signingSecret,
    apiUrl,
  } = parseFields("slack", options, {
    ...chatParsers,
    botToken: (given) => required("The botToken of slack", given),
    signingSecret: (given) => required("The signingSecret of slack", given),
    apiUrl: (url) => `${baseUrl("The apiUrl of slack", url ?? "https://slack.com/api")}/`,
  })
  expectInstalled("@chat-adapter/slack")

  const call = async (method: string, body: Record<string, unknown>, signal?: AbortSignal): Promise<void> => {
    const { callSlackApi } = await import("@chat-adapter/slack/api")
    const fetch = caller("Slack", { posts: true, signal })
    const quiet = { parse: "none", link_names: false, unfurl_links: false, unfurl_media: false }
    const { ok, error = "" } = await callSlackApi(
      method,
      { ...body, ...quiet },
      { token, apiUrl, fetch, contentType: "json" },
    )
    const kind = PASSING.includes(error) ? "unavailable" : "invalid_argument"
    if (!ok) throw new EvaError({ kind, message: `Slack refused ${method}: ${error}.`, providerCode: error })
  }

  return bridge(
    {
      name: "slack",
      maxCharacters: MAX_PART_CHARACTERS,
      sizeOf: (text) => escape(text).length,
      auth: offering("X-Slack-Signature", async (request) => {
        const { verifySlackRequest } = await import("@chat-adapter/slack/webhook")
        return verifySlackRequest(request, { signingSecret }).then(
          () => ({ id: "slack" }),
          () => false as const,
        )
      }),
      async read(request) {
        const { parseSlackWebhookBody } = await import("@chat-adapter/slack/webhook")
        const body = await request.text()
        if (body.trimStart().startsWith("{")) {
          const json: unknown = JSON.parse(body)
          const { type, challenge }: { type?: unknown; challenge?: unknown } = Object(json)
          return type === "url_verification" ? Response.json({ challenge }) : readMessage(json)
        }
        const payload = parseSlackWebhookBody(body, { headers: request.headers })
        if (payload.kind !== "block_actions") return undefined
        const { channelId: channel, userId: user, threadTs, messageTs, actions } = payload
        if (!channel || !user) throw invalid("The press names no channel or no user.")
        const thread = threadTs === messageTs ? undefined : threadTs
        return {
          address: addressOf(channel, thread),
          user: { id: user },
          button: actions[0]?.value ?? "",
          async respond(refusal) {
            const notice = { channel, user, thread_ts: thread, text: escape(refusal ?? "") }
            if (refusal)
              await call("chat.postEphemeral", notice, AbortSignal.timeout(NOTICE_TIMEOUT_MILLIS)).catch(() => {})
            return new Response()
          },
        }
      },
      addressOf(target) {
        const { channel, thread } = parseTarget(target)
        return addressOf(channel, thread)
      },
      post(address, part, { signal }) {
        const [channel, thread] = address.split(":")
        return call("chat.postMessage", { channel, thread_ts: thread, ...contentOf(part) }, signal)
      },
      async fetchFile(url) {
        expectHost(url, /^files\.slack(?:-gov)?\.com$/u, apiUrl)
        const response = await caller("Slack", { downloads: true })(url, {
          headers: { authorization: `Bearer ${token}` },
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
