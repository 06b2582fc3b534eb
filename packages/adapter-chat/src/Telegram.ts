import { offering, required, same } from "@evabus/channel"
import { invalid, parseFields } from "@evabus/core"
import * as Schema from "effect/Schema"
import { bridge, type ChatChannel } from "./Bridge.ts"
import { caller, postJson } from "./Http.ts"
import { type Allow, baseUrl, type ChatOptions, chatParsers, expectAllow } from "./Options.ts"
import { fileLink, type Message, parser, Text } from "./Platform.ts"
import { withoutMentions } from "./Text.ts"

const MAX_PART_CHARACTERS = 4096
const MAX_NOTICE_CHARACTERS = 200

export interface TelegramOptions extends ChatOptions {
  readonly botToken: string | undefined
  /** The `secret_token` that was given to `setWebhook`. */
  readonly secretToken: string | undefined
  /** The bot's own, without the `@`. */
  readonly username: string | undefined
  readonly allow: Allow
  readonly apiUrl?: string | undefined
}

const Target = Schema.Struct({
  chat: Schema.Union([Schema.Int, Schema.NonEmptyString]),
  topic: Schema.optional(Schema.Int),
})
const parseTarget = parser("A Telegram target, { chat, topic? },", Target)

const User = Schema.Struct({ id: Schema.Int, is_bot: Schema.optional(Schema.Boolean), username: Text })
const File = Schema.Struct({ file_id: Schema.String, mime_type: Text, file_name: Text })
const Sent = Schema.Struct({
  message_id: Schema.Int,
  chat: Schema.Struct({ id: Schema.Int, type: Schema.String }),
  from: Schema.optional(User),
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
  const isForUs = chat.type === "private" || words !== text || isOurs(sent.reply_to_message?.from?.username)
  if (!from || from.is_bot || !isForUs) return undefined
  // A photo comes in several sizes, the largest last.
  const file = photo?.at(-1) ?? sent.document ?? sent.voice ?? sent.audio ?? sent.video
  return {
    address: placeOf(sent),
    id: String(sent.message_id),
    user: { id: String(from.id), name: from.username },
    text: words.trim(),
    files: file ? [fileLink(file.file_id, photo ? "image/jpeg" : file.mime_type, file.file_name)] : [],
  }
}

const parseSecretToken = (given: string | undefined): string => {
  const secret = required("The secretToken of telegram", given)
  if (/^[\w-]{1,256}$/u.test(secret)) return secret
  throw invalid("The secretToken of telegram must be at most 256 of A-Z, a-z, 0-9, _ and -, as setWebhook requires.")
}

/** A Telegram bot: private chats, and mentions and replies in groups. */
export const telegram = (options: TelegramOptions): ChatChannel<typeof Target.Type> => {
  const {
    botToken: token,
    secretToken: secret,
    username,
    apiUrl: api,
  } = parseFields("telegram", options, {
    ...chatParsers,
    botToken: (given) => required("The botToken of telegram", given),
    secretToken: parseSecretToken,
    username: (given) => required("The username of telegram", given).replace(/^@/u, ""),
    apiUrl: (url) => baseUrl("The apiUrl of telegram", url ?? "https://api.telegram.org"),
  })
  expectAllow("telegram", options)

  return bridge(
    {
      name: "telegram",
      maxCharacters: MAX_PART_CHARACTERS,
      sizeOf: (text) => withoutMentions(text).length,
      auth: offering(
        "X-Telegram-Bot-Api-Secret-Token",
        ({ headers }) => same(headers.get("x-telegram-bot-api-secret-token") ?? "", secret) && { id: "telegram" },
      ),
      async read(request) {
        const { message, callback_query: query } = parseUpdate(await request.json())
        if (!query?.message) return message && readMessage(message, username)
        return {
          address: placeOf(query.message),
          user: { id: String(query.from.id), name: query.from.username },
          button: query.data ?? "",
          respond: (refusal) =>
            Response.json({
              method: "answerCallbackQuery",
              callback_query_id: query.id,
              text: refusal?.slice(0, MAX_NOTICE_CHARACTERS),
            }),
        }
      },
      addressOf: (target) => addressOf(parseTarget(target)),
      post(address, { text, buttons }, { signal }) {
        const [chat = "", topic, direct] = address.split(":")
        const keyboard = buttons.map(({ label, value }) => [{ text: label, callback_data: value }])
        const body = {
          chat_id: chat,
          message_thread_id: topic ? Number(topic) : undefined,
          direct_messages_topic_id: direct ? Number(direct) : undefined,
          // Only a private chat has a positive ID, and there a mention reaches nobody else.
          text: /^\d/u.test(chat) ? text : withoutMentions(text),
          link_preview_options: { is_disabled: true },
          reply_markup: buttons.length > 0 ? { inline_keyboard: keyboard } : undefined,
        }
        return postJson("Telegram", `${api}/bot${token}/sendMessage`, { body, signal })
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
