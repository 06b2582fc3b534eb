import { offering, required, same } from "@evabus/channel"
import { ifGiven, invalid, parseFields } from "@evabus/core"
import * as Schema from "effect/Schema"
import { bridge, type ChatChannel } from "./Bridge.ts"
import { cached, caller, callJson, formWith, postJson } from "./Http.ts"
import { type Span, toSpans } from "./Markdown.ts"
import { type Allow, baseUrl, type ChatOptions, chatParsers, expectAllow, ifNamed } from "./Options.ts"
import { fileLink, type Incoming, type Link, type Message, parser, type Part, type Platform, Text } from "./Platform.ts"
import { withoutMentions } from "./Text.ts"

const MAX_PART_CHARACTERS = 4096
/** Telegram ignores any more, and a link would lose its URL. */
const MAX_ENTITIES = 100
const MAX_NOTICE_CHARACTERS = 200
/** The sign fades after five seconds. */
const TYPING_MILLIS = 4000
/** The wait is below the time-out of a call, and this many of the longest updates fit in one answer. */
const POLL = { timeout: 25, limit: 10, allowed_updates: ["message", "callback_query"] }

export interface TelegramOptions extends ChatOptions {
  readonly botToken: string | undefined
  /**
   * The `secret_token` that was given to `setWebhook`, of letters, digits, `_` and `-`. Without it the bot polls, and needs no
   * public URL.
   */
  readonly secretToken?: string | undefined
  /** The bot's own, without the `@`. Without it, Telegram is asked. */
  readonly username?: string | undefined
  readonly allow: Allow
  readonly apiUrl?: string | undefined
}

const Target = Schema.Struct({
  chat: Schema.Union([Schema.Int, Schema.NonEmptyString]),
  topic: Schema.optional(Schema.Int),
})
const parseTarget = parser("A Telegram target, { chat, topic? },", Target)

const User = Schema.Struct({
  id: Schema.Int,
  is_bot: Schema.optional(Schema.Boolean),
  username: Text,
  first_name: Text,
})
const File = Schema.Struct({ file_id: Schema.String, mime_type: Text, file_name: Text })
const Sent = Schema.Struct({
  message_id: Schema.Int,
  chat: Schema.Struct({ id: Schema.Int, type: Schema.String }),
  from: Schema.optional(User),
  sender_chat: Schema.optional(Schema.Unknown),
  is_topic_message: Schema.optional(Schema.Boolean),
  message_thread_id: Schema.optional(Schema.Int),
  direct_messages_topic: Schema.optional(Schema.Struct({ topic_id: Schema.Int })),
  reply_to_message: Schema.optional(Schema.Struct({ from: Schema.optional(User) })),
  text: Text,
  caption: Text,
  photo: Schema.optional(Schema.Array(File)),
  document: Schema.optional(File),
  voice: Schema.optional(File),
  audio: Schema.optional(File),
  video: Schema.optional(File),
})
const Query = Schema.Struct({ id: Schema.String, from: User, data: Text, message: Schema.optional(Sent) })
const parseUpdate = parser(
  "The update",
  Schema.Struct({ message: Schema.optional(Sent), callback_query: Schema.optional(Query) }),
)
const parseUpdates = parser(
  "The answer to getUpdates",
  Schema.Struct({
    result: Schema.Array(
      Schema.StructWithRest(Schema.Struct({ update_id: Schema.Int }), [Schema.Record(Schema.String, Schema.Unknown)]),
    ),
  }),
)
const parseMe = parser("The answer to getMe", Schema.Struct({ result: Schema.Struct({ username: Schema.String }) }))
const parseFile = parser(
  "The answer to getFile",
  Schema.Struct({ result: Schema.Struct({ file_path: Schema.String }) }),
)

const addressOf = ({ chat, topic }: typeof Target.Type): string => (topic ? `${chat}:${topic}` : `${chat}`)
const placeOf = ({ chat, direct_messages_topic: direct, ...sent }: typeof Sent.Type): string =>
  // All who write to a channel are in one chat, each with a topic of their own.
  direct
    ? `${chat.id}::${direct.topic_id}`
    : addressOf({ chat: chat.id, topic: sent.is_topic_message ? sent.message_thread_id : undefined })

const readMessage = (sent: typeof Sent.Type, username: string): Message | undefined => {
  const { from, chat, photo, text = sent.caption ?? "" } = sent
  const isOurs = (name: string | undefined): boolean => name?.toLowerCase() === username.toLowerCase()
  const words = text.replaceAll(/@(\w+)/gu, (mention, name: string) => (isOurs(name) ? "" : mention))
  // In privacy mode, a command is the only way to address a bot first. One that names another bot is not ours.
  const isCommand = /^\/\w+(?:\s|$)/u.test(words)
  const isForUs =
    chat.type === "private" || isCommand || words !== text || isOurs(sent.reply_to_message?.from?.username)
  // A message on behalf of a chat names a made-up user, whom all such senders share.
  if (!from || from.is_bot || sent.sender_chat || !isForUs) return undefined
  // A photo comes in several sizes, the largest last.
  const file = photo?.at(-1) ?? sent.document ?? sent.voice ?? sent.audio ?? sent.video
  return {
    address: placeOf(sent),
    id: String(sent.message_id),
    user: { id: String(from.id), name: from.username, displayName: from.first_name },
    // Telegram sends this when someone first opens the chat.
    text: words.trim() === "/start" ? "/help" : words.trim(),
    files: file ? [fileLink(file.file_id, photo ? "image/jpeg" : file.mime_type, file.file_name)] : [],
  }
}

const placeAt = (address: string): Record<string, string | number | undefined> => {
  const [chat = "", topic, direct] = address.split(":")
  return {
    chat_id: chat,
    message_thread_id: topic ? Number(topic) : undefined,
    direct_messages_topic_id: direct ? Number(direct) : undefined,
  }
}

const stylesOf = ({ bold, italic, strike, code, language, url }: Span): Array<object> => {
  // Code cannot lie within another entity.
  if (language !== undefined) return [{ type: "pre", language: language || undefined }]
  if (code && !url) return [{ type: "code" }]
  const styles = [bold && "bold", italic && "italic", strike && "strikethrough"].flatMap((type) =>
    type ? [{ type }] : [],
  )
  return url ? [...styles, { type: "text_link", url }] : styles
}

/** Text with entities, which unlike a `parse_mode` cannot be refused as malformed. */
const contentOf = ({ text: source, verbatim }: Part, isGroup: boolean): { text: string; entities?: Array<object> } => {
  let text = ""
  const entities = (verbatim ? [{ text: source }] : toSpans(source)).flatMap((span: Span) => {
    const isCode = span.language !== undefined || (span.code && !span.url)
    const offset = text.length
    // An `@` at the end of one span could join a name at the start of the next.
    text += isGroup && !isCode ? withoutMentions(`${span.text}_`).slice(0, -1) : span.text
    return stylesOf(span).map((style) => ({ ...style, offset, length: text.length - offset }))
  })
  return entities.length > 0 ? { text, entities } : { text }
}

/** A Telegram bot: private chats, and commands, mentions and replies in groups. */
export const telegram = (options: TelegramOptions): ChatChannel<typeof Target.Type> => {
  const {
    botToken: token,
    secretToken: secret,
    username,
    apiUrl: api,
  } = parseFields("telegram", options, {
    ...chatParsers,
    botToken: (given) => required("The botToken of telegram", given),
    secretToken: ifNamed(options, "secretToken", "telegram"),
    username: ifGiven((given: string) => required("The username of telegram", given).replace(/^@/u, "")),
    apiUrl: (url) => baseUrl("The apiUrl of telegram", url ?? "https://api.telegram.org"),
  })
  expectAllow("telegram", options)
  if (secret !== undefined && !/^[\w-]{1,256}$/u.test(secret))
    throw invalid("The secretToken of telegram must be at most 256 of A-Z, a-z, 0-9, _ and -, as setWebhook requires.")

  const urlOf = (method: string): string => `${api}/bot${token}/${method}`
  const ownName = cached(
    Infinity,
    async () => username ?? parseMe(await callJson("Telegram", urlOf("getMe"))).result.username,
  )

  const readUpdate = (update: unknown, name: string): Incoming => {
    const { message, callback_query: query } = parseUpdate(update)
    if (!query?.message) return message && readMessage(message, name)
    return {
      address: placeOf(query.message),
      user: { id: String(query.from.id), name: query.from.username },
      button: query.data ?? "",
      async respond(refusal) {
        const body = { callback_query_id: query.id, text: refusal?.slice(0, MAX_NOTICE_CHARACTERS) }
        if (secret !== undefined) return Response.json({ method: "answerCallbackQuery", ...body })
        // The press is settled, and a query that has grown old can no longer be answered.
        await callJson("Telegram", urlOf("answerCallbackQuery"), { body }).catch(() => {})
        return new Response()
      },
    }
  }

  /** Telegram keeps an update until a later poll's offset is past it, so nothing need be stored here. */
  const poll = async ({ signal, accept }: Link): Promise<void> => {
    const name = await ownName()
    for (let offset: number | undefined; !signal.aborted;) {
      const { result } = parseUpdates(
        await callJson("Telegram", urlOf("getUpdates"), { body: { ...POLL, offset }, signal }),
      )
      for (const update of result) await accept(() => readUpdate(update, name))
      // After a quiet week the IDs start at random, so an offset is not kept once it has been confirmed.
      const last = result.at(-1)
      offset = last && last.update_id + 1
    }
  }

  const webhookOf = (expected: string): Platform<never>["webhook"] => ({
    auth: offering(
      "X-Telegram-Bot-Api-Secret-Token",
      ({ headers }) => same(headers.get("x-telegram-bot-api-secret-token") ?? "", expected) && { id: "telegram" },
    ),
    read: async (request) => readUpdate(await request.json(), await ownName()),
  })

  return bridge(
    {
      name: "telegram",
      maxCharacters: MAX_PART_CHARACTERS,
      sizeOf(part) {
        const { text, entities = [] } = contentOf(part, true)
        return Math.max(text.length, (entities.length * MAX_PART_CHARACTERS) / MAX_ENTITIES)
      },
      webhook: secret === undefined ? undefined : webhookOf(secret),
      connect: secret === undefined ? poll : undefined,
      addressOf: (target) => addressOf(parseTarget(target)),
      post(address, part, { signal }) {
        const keyboard = part.buttons.map(({ label, value }) => [{ text: label, callback_data: value }])
        const body = {
          ...placeAt(address),
          // Only a private chat has a positive ID, and there a mention reaches nobody else.
          ...contentOf(part, !/^\d/u.test(address)),
          link_preview_options: { is_disabled: true },
          reply_markup: keyboard.length > 0 ? { inline_keyboard: keyboard } : undefined,
        }
        return postJson("Telegram", urlOf("sendMessage"), { body, signal })
      },
      upload: (address, file, { signal }) =>
        postJson("Telegram", urlOf("sendDocument"), { body: formWith(placeAt(address), "document", file), signal }),
      typing: {
        everyMillis: TYPING_MILLIS,
        // A channel's direct messages have no such sign.
        send: async (address, signal) =>
          address.includes("::") ||
          callJson("Telegram", urlOf("sendChatAction"), { body: { ...placeAt(address), action: "typing" }, signal }),
      },
      async fetchFile(id) {
        const found = await caller("Telegram")(`${api}/bot${token}/getFile?file_id=${encodeURIComponent(id)}`)
        const path = parseFile(await found.json()).result.file_path
        return caller("Telegram", { downloads: true })(`${api}/file/bot${token}/${path}`)
      },
    },
    options,
  )
}
