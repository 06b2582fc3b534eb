import { derivedId } from "@evabus/agent-runtime"
import { type FileLink, offering, required, same } from "@evabus/channel"
import { EvaError, invalid, isEvaError, mediaTypeOfName, parseFields, parseForeignJson } from "@evabus/core"
import * as Schema from "effect/Schema"
import { createDecipheriv, hash } from "node:crypto"
import { bridge, type ChatChannel } from "./Bridge.ts"
import { FEISHU_SDK, holdLongConnection } from "./FeishuSocket.ts"
import { cached, caller, callJson, formWith } from "./Http.ts"
import { type Span, toSpans } from "./Markdown.ts"
import { baseUrl, type ChatOptions, chatParsers, expectPeer, ifNamed } from "./Options.ts"
import { type Attempt, fileLink, type Incoming, type Link, parser, type Part, type Platform, Text } from "./Platform.ts"

/** A card or a rich text may have 30 kB, and its JSON is encoded twice. */
const MAX_CONTENT_BYTES = 20_000
/** A token that Feishu hands out lasts half an hour or more. */
const TOKEN_REUSE_MILLIS = 10 * 60_000
const LOOKUP_TIMEOUT_MILLIS = 3000
const IV_BYTES = 16
/** Limits on an app's calls and on a chat's messages, which may come with the status 400. */
const RATE_LIMITED = ["99991400", "230020"]
/** A file of more than 30 MB, which also comes with the status 400. */
const FILE_TOO_LARGE = "234006"

export interface FeishuOptions extends ChatOptions {
  readonly appId: string | undefined
  readonly appSecret: string | undefined
  /** A webhook's events are signed and encrypted with it. Without it the bot holds a long connection, and needs no public URL. */
  readonly encryptKey?: string | undefined
  /** For Lark, `https://open.larksuite.com`. */
  readonly apiUrl?: string | undefined
}

const Target = Schema.Struct({ chat: Schema.NonEmptyString, thread: Text })
const parseTarget = parser("A Feishu target, { chat, thread? },", Target)

const Id = Schema.Struct({ open_id: Schema.String })
const parseEnvelope = parser("The request", Schema.Struct({ encrypt: Schema.String }))
const parseEvent = parser(
  "The event",
  Schema.Struct({
    type: Text,
    challenge: Text,
    header: Schema.optional(Schema.Struct({ event_type: Schema.String })),
    event: Schema.optional(Schema.Unknown),
  }),
)
const parseMessage = parser(
  "The message",
  Schema.Struct({
    sender: Schema.Struct({ sender_id: Schema.optional(Schema.Struct({ open_id: Text })), sender_type: Schema.String }),
    message: Schema.Struct({
      message_id: Schema.String,
      chat_id: Schema.String,
      chat_type: Schema.String,
      root_id: Text,
      thread_id: Text,
      message_type: Schema.String,
      content: Schema.String,
      mentions: Schema.optional(
        Schema.Array(Schema.Struct({ key: Schema.String, id: Schema.Struct({ open_id: Text }), name: Text })),
      ),
    }),
  }),
)
const Element = Schema.Struct({ tag: Text, text: Text, href: Text, user_id: Text, image_key: Text })
const parseContent = parser(
  "The message's content",
  Schema.Struct({
    ...Element.fields,
    title: Text,
    file_key: Text,
    file_name: Text,
    content: Schema.optional(Schema.Array(Schema.Array(Element))),
  }),
)
const parsePress = parser(
  "The press",
  Schema.Struct({
    operator: Id,
    action: Schema.Struct({ value: Schema.Struct({ button: Schema.String, address: Schema.String }) }),
  }),
)
const parseAnswer = parser(
  "Feishu's answer",
  Schema.Struct({
    code: Schema.Int,
    msg: Text,
    tenant_access_token: Text,
    bot: Schema.optional(Id),
    data: Schema.optional(
      Schema.Struct({ file_key: Text, reaction_id: Text, user: Schema.optional(Schema.Struct({ name: Text })) }),
    ),
  }),
)

const addressOf = ({ chat, thread }: typeof Target.Type): string => (thread ? `${chat}:${thread}` : chat)

const decrypt = (body: string, encryptKey: string): ReturnType<typeof parseEvent> => {
  const bytes = Buffer.from(parseEnvelope(parseForeignJson(body)).encrypt, "base64")
  const decipher = createDecipheriv("aes-256-cbc", hash("sha256", encryptKey, "buffer"), bytes.subarray(0, IV_BYTES))
  const text = Buffer.concat([decipher.update(bytes.subarray(IV_BYTES)), decipher.final()]).toString()
  return parseEvent(parseForeignJson(text))
}

const readMessage = async (event: unknown, ownId: () => Promise<string | undefined>): Promise<Incoming> => {
  const { sender, message } = parseMessage(event)
  const { message_id: id, chat_id: chat, mentions = [] } = message
  const user = sender.sender_type === "user" ? sender.sender_id?.open_id : undefined
  if (!user || !["text", "post", "image", "file"].includes(message.message_type)) return undefined
  const bot = mentions.length > 0 ? await ownId() : undefined
  const {
    title,
    content: lines,
    file_key: file,
    file_name: name,
    ...only
  } = parseContent(parseForeignJson(message.content))
  const rows = lines ?? [[only]]
  const words = rows.map((row) =>
    row.map(({ text = "", href, user_id: mention = "" }) => mention + text + (href ? ` (${href})` : "")).join(""),
  )
  const text = [title ?? "", ...words].join("\n").replaceAll(/@_user_\d+/gu, (key) => {
    const mention = mentions.find((each) => each.key === key)
    return mention?.id.open_id === bot ? "" : `@${mention?.name}`
  })
  const resource = (key: string, type: string): string => `${id}/resources/${encodeURIComponent(key)}?type=${type}`
  const files: Array<FileLink> = [
    ...rows.flat().flatMap(({ image_key: key }) => (key ? [fileLink(resource(key, "image"), "image/jpeg")] : [])),
    ...(file ? [fileLink(resource(file, "file"), mediaTypeOfName(name ?? ""), name)] : []),
  ]
  const isForUs = message.chat_type === "p2p" || mentions.some((mention) => mention.id.open_id === bot)
  if (!isForUs && !message.thread_id) return undefined
  const address = addressOf({ chat, thread: message.thread_id && (message.root_id || id) })
  return { address, id, user: { id: user }, text: text.trim(), files, isOverheard: !isForUs }
}

const readPress = (event: unknown): Incoming => {
  const { operator, action } = parsePress(event)
  return {
    ...action.value,
    user: { id: operator.open_id },
    respond: (refusal) => Response.json(refusal ? { toast: { type: "error", content: refusal } } : {}),
  }
}

/** Rich text is made of elements, so none of its words can be a mention. */
const linesOf = (spans: ReadonlyArray<Span>): Array<Array<object>> => {
  const lines: Array<Array<object>> = [[]]
  for (const { text, bold, italic, strike, language, url } of spans) {
    if (language !== undefined) {
      lines.push([{ tag: "code_block", text, language: language.toUpperCase() || undefined }], [])
      continue
    }
    const style = [bold && "bold", italic && "italic", strike && "lineThrough"].filter(Boolean)
    lines.at(-1)!.push(url ? { tag: "a", text, href: url, style } : { tag: "text", text, style })
  }
  return lines.filter((line) => line.length > 0)
}

/** A press does not say which thread its card is in, so each button carries the address. */
const contentOf = ({ text, verbatim, buttons }: Part, address: string): readonly [type: string, content: object] => {
  if (!verbatim && buttons.length === 0) return ["post", { zh_cn: { content: linesOf(toSpans(text)) } }]
  const plain = (content: string): object => ({ tag: "plain_text", content })
  const elements = [
    { tag: "div", text: plain(text) },
    ...buttons.map(({ label, value }) => ({
      tag: "button",
      text: plain(label),
      behaviors: [{ type: "callback", value: { button: value, address } }],
    })),
  ]
  return ["interactive", { schema: "2.0", body: { elements } }]
}

/** A Feishu or Lark app's bot: direct chats, mentions in groups, and the threads that it is in. */
export const feishu = (options: FeishuOptions): ChatChannel<typeof Target.Type> => {
  const { appId, appSecret, encryptKey, apiUrl } = parseFields("feishu", options, {
    ...chatParsers,
    appId: (given) => required("The appId of feishu", given),
    appSecret: (given) => required("The appSecret of feishu", given),
    encryptKey: ifNamed(options, "encryptKey", "feishu"),
    apiUrl: (url) => baseUrl("The apiUrl of feishu", url ?? "https://open.feishu.cn"),
  })
  if (encryptKey === undefined) {
    expectPeer(FEISHU_SDK, "Without encryptKey, feishu")
    if (!/^cli_[\da-f]{16}$/iu.test(appId)) throw invalid("The appId of feishu must be cli_ and 16 hex digits.")
  }

  type Call = Parameters<typeof callJson>[2]
  const send = async (path: string, call: Call): Promise<ReturnType<typeof parseAnswer>> => {
    try {
      const answer = parseAnswer(await callJson("Feishu", `${apiUrl}/open-apis/${path}`, call))
      if (answer.code === 0) return answer
      const message = `Feishu refused a call: ${answer.code} ${answer.msg}`
      throw new EvaError({ kind: "invalid_argument", message, providerCode: String(answer.code) })
    } catch (error) {
      if (!isEvaError(error)) throw error
      const { providerCode = "", message, context } = error
      if (providerCode === FILE_TOO_LARGE) throw new EvaError({ kind: "unsupported", message, context })
      throw RATE_LIMITED.includes(providerCode) ? new EvaError({ kind: "resource_exhausted", message, context }) : error
    }
  }
  const signIn = cached(TOKEN_REUSE_MILLIS, async () => {
    const answer = await send("auth/v3/tenant_access_token/internal", {
      body: { app_id: appId, app_secret: appSecret },
    })
    return { authorization: `Bearer ${answer.tenant_access_token}` }
  })
  const call = async (path: string, given: Call = {}): ReturnType<typeof send> =>
    send(path, { ...given, headers: await signIn() })
  const ownId = cached(Infinity, async () => (await call("bot/v3/info")).bot?.open_id)

  const post = async (
    address: string,
    [type, content]: ReturnType<typeof contentOf>,
    attempt: Attempt,
  ): Promise<void> => {
    const [chat, thread] = address.split(":")
    const { signal, idempotencyKey } = attempt
    // For an hour, Feishu drops a message whose `uuid` it has seen.
    const message = {
      msg_type: type,
      content: JSON.stringify(content),
      uuid: idempotencyKey && derivedId(idempotencyKey),
    }
    const [path, place] = thread
      ? [`im/v1/messages/${encodeURIComponent(thread)}/reply`, { reply_in_thread: true }]
      : ["im/v1/messages?receive_id_type=chat_id", { receive_id: chat }]
    await call(path, { body: { ...place, ...message }, posts: true, signal })
  }

  const readers: Readonly<Record<string, (event: unknown) => Incoming | Promise<Incoming>>> = {
    "im.message.receive_v1": (event) => readMessage(event, ownId),
    "card.action.trigger": readPress,
  }

  /** The SDK's own check signs the parsed body again, and cannot tell its caller that a signature was wrong. */
  const webhookOf = (key: string): Platform<never>["webhook"] => ({
    auth: offering("X-Lark-Signature", async (request) => {
      const body = await request.text()
      const header = (name: string): string => request.headers.get(`x-lark-${name}`) ?? ""
      const expected = hash("sha256", header("request-timestamp") + header("request-nonce") + key + body)
      // The check of a new URL is encrypted, but not signed.
      const isCheck = (): boolean => !header("signature") && decrypt(body, key).type === "url_verification"
      return (same(header("signature"), expected) || isCheck()) && { id: "feishu" }
    }),
    async read(request) {
      const { type, challenge, header, event } = decrypt(await request.text(), key)
      return type === "url_verification" ? Response.json({ challenge }) : readers[header?.event_type ?? ""]?.(event)
    },
  })

  const connect = async (link: Link): Promise<void> => {
    // Asked first, since a refusal while a message is read would pass for a refusal of that message.
    await ownId()
    await holdLongConnection({ appId, appSecret, domain: apiUrl }, readers, link)
  }

  return bridge(
    {
      name: "feishu",
      maxCharacters: MAX_CONTENT_BYTES,
      sizeOf: (part) => Buffer.byteLength(JSON.stringify(JSON.stringify(contentOf({ ...part, buttons: [] }, "")))),
      webhook: encryptKey === undefined ? undefined : webhookOf(encryptKey),
      connect: encryptKey === undefined ? connect : undefined,
      addressOf: (target) => addressOf(parseTarget(target)),
      post: (address, part, attempt) => post(address, contentOf(part, address), attempt),
      async upload(address, file, attempt) {
        const body = formWith({ file_type: "stream", file_name: file.name }, "file", file)
        const { data } = await call("im/v1/files", { body, signal: attempt.signal })
        await post(address, ["file", { file_key: data?.file_key }], attempt)
      },
      async react(_, message) {
        const path = `im/v1/messages/${message}/reactions`
        const { data } = await call(path, { body: { reaction_type: { emoji_type: "Typing" } } })
        return () => call(`${path}/${data?.reaction_id}`, { method: "DELETE" })
      },
      async profileOf(id) {
        const signal = AbortSignal.timeout(LOOKUP_TIMEOUT_MILLIS)
        return (await call(`contact/v3/users/${encodeURIComponent(id)}`, { signal })).data?.user
      },
      async fetchFile(resource) {
        if (!/^[\w-]+\/resources\//u.test(resource)) throw invalid("It is not on the platform's own servers.")
        return caller("Feishu", { downloads: true })(`${apiUrl}/open-apis/im/v1/messages/${resource}`, {
          headers: await signIn(),
        })
      },
    },
    options,
  )
}
