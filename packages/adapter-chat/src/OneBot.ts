import { offering, same } from "@evabus/channel"
import { EvaError, ifGiven, invalid, parseFields } from "@evabus/core"
import * as Schema from "effect/Schema"
import { createHmac } from "node:crypto"
import { bridge, type ChatChannel } from "./Bridge.ts"
import { caller, callJson, expectHost } from "./Http.ts"
import { toSpans, withUrls } from "./Markdown.ts"
import { type Listen, ReverseSocket } from "./OneBotSocket.ts"
import { type Allow, baseUrl, type ChatOptions, chatParsers, expectAllow, ifNamed } from "./Options.ts"
import { fileLink, type Incoming, parser, type Part, type Platform, Text } from "./Platform.ts"
import { BUTTON } from "./Requests.ts"

/** The standard names no limit. QQ refuses a message of much more than this. */
const MAX_PART_CHARACTERS = 3000
const MAX_PORT = 65_535
/** The answers `ok` and `async`. */
const ACCEPTED = [0, 1]

export interface OneBotOptions extends ChatOptions {
  /** Where the implementation's reverse WebSocket connects. `host` defaults to 127.0.0.1. */
  readonly listen?: { readonly port: number; readonly host?: string | undefined } | undefined
  /** The implementation's. The reverse WebSocket must show it, and it is sent to `apiUrl`. */
  readonly accessToken?: string | undefined
  /** What HTTP posts are signed with. It turns the webhook on. */
  readonly secret?: string | undefined
  /** The implementation's HTTP API, for replies where no socket is connected. A cluster needs it, since only one node has the socket. */
  readonly apiUrl?: string | undefined
  readonly allow: Allow
}

const Id = Schema.Union([Schema.Int, Schema.String.check(Schema.isPattern(/^-?\d+$/u))])
const Target = Schema.Union([Schema.Struct({ group: Id }), Schema.Struct({ user: Id })])
const parseTarget = parser("A OneBot target, { group } or { user },", Target)

const Segment = Schema.Struct({
  type: Schema.String,
  data: Schema.NullOr(
    Schema.Struct({ text: Text, url: Text, qq: Schema.optional(Schema.Union([Schema.Int, Schema.String])) }),
  ),
})
const parseMessage = parser(
  "The message",
  Schema.Struct({
    time: Schema.Int,
    self_id: Id,
    message_id: Id,
    message_type: Schema.String,
    sub_type: Text,
    user_id: Id,
    group_id: Schema.optional(Id),
    message: Schema.Union([Schema.String, Schema.Array(Segment)]),
    sender: Schema.optional(Schema.Struct({ nickname: Text, card: Schema.optional(Schema.NullOr(Schema.String)) })),
  }),
)
const parseAnswer = parser("OneBot's answer", Schema.Struct({ retcode: Schema.Int, message: Text }))

const ESCAPES: Readonly<Record<string, string>> = { "&amp;": "&", "&#91;": "[", "&#93;": "]", "&#44;": "," }
const unescape = (text: string): string => text.replaceAll(/&(?:amp|#91|#93|#44);/gu, (entity) => ESCAPES[entity]!)

/** Implementations send a message as a list, or as text with codes such as `[CQ:at,qq=1]`. */
const segmentsOf = (message: string): Array<typeof Segment.Type> =>
  message.split(/\[CQ:([^[\]]*)\]/u).map((piece, index) => {
    if (index % 2 === 0) return { type: "text", data: { text: unescape(piece) } }
    const [type = "", ...fields] = piece.split(",")
    return { type, data: Object.fromEntries(fields.map((field) => field.split(/=(.*)/su, 2).map(unescape))) }
  })

const readEvent = (event: unknown): Incoming => {
  if (Object(event).post_type !== "message") return undefined
  const { time, message, sender, ...sent } = parseMessage(event)
  const [bot, user] = [String(sent.self_id), String(sent.user_id)]
  const segments = typeof message === "string" ? segmentsOf(message) : message
  const isGroup = sent.message_type === "group"
  const isForUs = !isGroup || segments.some(({ type, data }) => type === "at" && String(data?.qq) === bot)
  // All who are anonymous share one ID.
  if (!isForUs || user === bot || sent.sub_type === "anonymous") return undefined
  const words = segments.map(({ type, data }) => {
    if (type === "at") return String(data?.qq) === bot ? "" : `@${data?.qq}`
    return type === "text" ? data?.text : ""
  })
  const text = words.join("").trim()
  const fromUser = {
    address: isGroup ? `group:${sent.group_id}` : `user:${user}`,
    user: { id: user, name: sender?.nickname, displayName: sender?.card ?? undefined },
  }
  if (BUTTON.test(text)) return { ...fromUser, button: text }
  const files = segments.flatMap(({ type, data }) =>
    type === "image" && data?.url ? [fileLink(data.url, "image/jpeg")] : [],
  )
  // A message's ID has 32 bits, and starts afresh with some implementations.
  return { ...fromUser, id: `${time}:${sent.message_id}`, text, files }
}

/** QQ has no buttons for such a bot, so each is a line to send back. */
const textOf = ({ text, verbatim, buttons }: Part): string =>
  [
    verbatim ? text : withUrls(toSpans(text)),
    ...(buttons.length > 0 ? ["", "Reply with one of these, and in a group mention me:"] : []),
    ...buttons.map(({ label, value }) => `${label}: ${value}`),
  ].join("\n")

const parseListen = (listen: NonNullable<OneBotOptions["listen"]>): Listen =>
  parseFields("listen", listen, {
    port(port) {
      if (Number.isInteger(port) && port >= 1 && port <= MAX_PORT) return port
      throw invalid(`listen.port must be a whole number from 1 to ${MAX_PORT}.`)
    },
    host(host = "127.0.0.1") {
      // Node would take an empty host to mean every interface.
      if (typeof host === "string" && host !== "") return host
      throw invalid(`listen.host must be an address, such as "127.0.0.1".`)
    },
  })

const webhookOf = (secret: string): Platform<never>["webhook"] => ({
  auth: offering("X-Signature", async (request) => {
    const expected = `sha1=${createHmac("sha1", secret)
      .update(await request.bytes())
      .digest("hex")}`
    return same(request.headers.get("x-signature") ?? "", expected) && { id: "onebot" }
  }),
  read: async (request) => readEvent(await request.json()),
})

/** A QQ account behind a OneBot 11 implementation: private chats, and mentions in groups. Its replies are plain text. */
export const onebot = (options: OneBotOptions): ChatChannel<typeof Target.Type> => {
  const { listen, accessToken, secret, apiUrl } = parseFields("onebot", options, {
    ...chatParsers,
    listen: ifGiven(parseListen),
    accessToken: ifNamed(options, "accessToken", "onebot"),
    secret: ifNamed(options, "secret", "onebot"),
    apiUrl: ifGiven((url: string) => baseUrl("The apiUrl of onebot", url)),
  })
  expectAllow("onebot", options)
  if (listen ? !accessToken : !secret || !apiUrl)
    throw invalid("onebot needs listen and accessToken for a reverse WebSocket, or secret and apiUrl for HTTP posts.")
  const socket = new ReverseSocket()

  const send = async (address: string, segment: object, signal?: AbortSignal): Promise<void> => {
    const [kind, id] = address.split(":")
    const action = kind === "group" ? "send_group_msg" : "send_private_msg"
    // A list, so that no text can be taken for a code.
    const body = { [`${kind}_id`]: Number(id), message: [segment] }
    const headers: Record<string, string> = accessToken ? { authorization: `Bearer ${accessToken}` } : {}
    const { retcode, message = "" } = parseAnswer(
      socket.isConnected || !apiUrl
        ? await socket.call(action, body)
        : await callJson("OneBot", `${apiUrl}/${action}`, { body, headers, posts: true, signal }),
    )
    if (!ACCEPTED.includes(retcode)) throw invalid(`OneBot refused ${action}: ${retcode} ${message}`)
  }

  return bridge(
    {
      name: "onebot",
      maxCharacters: MAX_PART_CHARACTERS,
      sizeOf: (part) => textOf({ ...part, buttons: [] }).length,
      webhook: secret === undefined ? undefined : webhookOf(secret),
      connect: listen && accessToken ? (link) => socket.serve(listen, accessToken, readEvent, link) : undefined,
      addressOf(given) {
        const target = parseTarget(given)
        return "group" in target ? `group:${target.group}` : `user:${target.user}`
      },
      post: (address, part, { signal }) => send(address, { type: "text", data: { text: textOf(part) } }, signal),
      async upload(address, { mediaType, bytes }, { signal }) {
        if (!mediaType.startsWith("image/"))
          throw new EvaError({ kind: "unsupported", message: "OneBot 11 can send no file but an image." })
        await send(
          address,
          { type: "image", data: { file: `base64://${Buffer.from(bytes).toString("base64")}` } },
          signal,
        )
      },
      fetchFile(url) {
        expectHost(url, /(?:^|\.)(?:qpic\.cn|qq\.com\.cn|qq\.com)$/u, apiUrl ?? "https://gchat.qpic.cn")
        return caller("OneBot", { downloads: true })(url)
      },
    },
    options,
  )
}
