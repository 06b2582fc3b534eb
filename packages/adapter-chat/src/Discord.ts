import { derivedId, oneOf } from "@evabus/agent-runtime"
import { authTime, type FileLink, offering, required } from "@evabus/channel"
import { EvaError, invalid, parseFields } from "@evabus/core"
import * as Arr from "effect/Array"
import * as Schema from "effect/Schema"
import { createPublicKey, verify } from "node:crypto"
import { bridge, type ChatChannel } from "./Bridge.ts"
import { holdGateway } from "./DiscordGateway.ts"
import { caller, callJson, expectHost, formWith, jsonIn, postJson } from "./Http.ts"
import { type Allow, baseUrl, type ChatOptions, chatParsers, type ChatUser, expectAllow, ifNamed } from "./Options.ts"
import { type Attempt, fileLink, type Incoming, type Link, parser, type Part, type Platform, Text } from "./Platform.ts"
import { fenced } from "./Text.ts"

import manifest from "../../../package.json" with { type: "json" }

const MAX_PART_CHARACTERS = 2000
const MAX_SKEW_SECONDS = 300
const BUTTONS_IN_A_ROW = 5
const MAX_NONCE_CHARACTERS = 25
/** Discord may block a client that does not name itself in this form. */
const USER_AGENT = `DiscordBot (evabus, ${manifest.version})`

const INTERACTION = { ping: 1, command: 2, component: 3 }
const RESPONSE = { pong: 1, message: 4, acknowledge: 6 }
const FLAG = { suppressEmbeds: 4, ephemeral: 64 }
const COMPONENT = { row: 1, button: 2 }
const GREY = 2
const OPTION = { attachment: 11 }
/** The sign fades after ten seconds. */
const TYPING_MILLIS = 8000
/** An ordinary message, and a reply. The rest are Discord's own notices. */
const MESSAGE_TYPES = [0, 19]

export interface DiscordOptions extends ChatOptions {
  readonly botToken: string | undefined
  /** The application's, in hex, for an Interactions Endpoint URL. */
  readonly publicKey?: string | undefined
  /** Hears ordinary messages, and needs no public URL. Defaults to true unless there is a `publicKey`. */
  readonly gateway?: boolean | undefined
  readonly allow: Allow
  readonly apiUrl?: string | undefined
}

const Snowflake = Schema.String.check(Schema.isPattern(/^\d+$/u))
const Target = Schema.Struct({ channel: Snowflake })
const parseTarget = parser("A Discord target, { channel },", Target)

const User = Schema.Struct({
  id: Schema.String,
  username: Text,
  global_name: Schema.optional(Schema.NullOr(Schema.String)),
  bot: Schema.optional(Schema.Boolean),
})
const Attachment = Schema.Struct({ url: Schema.String, content_type: Text, filename: Text })
/** A subcommand, or a group of them, is an option that holds others. */
interface Option {
  readonly type: number
  readonly value?: unknown
  readonly options?: ReadonlyArray<Option> | undefined
}
const Option: Schema.Codec<Option> = Schema.Struct({
  type: Schema.Int,
  value: Schema.optional(Schema.Unknown),
  options: Schema.optional(Schema.Array(Schema.suspend(() => Option))),
})

const parseInteraction = parser(
  "The interaction",
  Schema.Struct({
    id: Schema.String,
    type: Schema.Int,
    token: Text,
    channel_id: Schema.optional(Snowflake),
    member: Schema.optional(Schema.Struct({ user: User })),
    user: Schema.optional(User),
    data: Schema.optional(
      Schema.Struct({
        name: Text,
        custom_id: Text,
        options: Schema.optional(Schema.Array(Option)),
        resolved: Schema.optional(
          Schema.Struct({ attachments: Schema.optional(Schema.Record(Schema.String, Attachment)) }),
        ),
      }),
    ),
  }),
)

const parseMessage = parser(
  "The message",
  Schema.Struct({
    id: Schema.String,
    type: Schema.Int,
    channel_id: Snowflake,
    guild_id: Text,
    author: User,
    content: Schema.String,
    mentions: Schema.Array(User),
    attachments: Schema.Array(Attachment),
  }),
)
const parseGateway = parser(
  "The answer to gateway/bot",
  Schema.Struct({
    url: Schema.String,
    session_start_limit: Schema.Struct({ remaining: Schema.Int, reset_after: Schema.Finite }),
  }),
)

const wordsIn = (options: ReadonlyArray<Option> = []): Array<string> =>
  options.flatMap(({ type, value, options: inner }) => {
    if (value === undefined || type === OPTION.attachment) return wordsIn(inner)
    return [typeof value === "string" ? value : JSON.stringify(value)]
  })

const userOf = ({ id, username, global_name: shown }: typeof User.Type): ChatUser => ({
  id,
  name: username,
  displayName: shown ?? undefined,
})

const linkOf = ({ url, content_type: mediaType, filename }: typeof Attachment.Type): FileLink =>
  fileLink(url, mediaType?.split(";")[0], filename)

const quiet = { allowed_mentions: { parse: [] }, flags: FLAG.suppressEmbeds }

/** For a few minutes, Discord answers a repeat of a nonce with the message that it already has. */
const once = ({ idempotencyKey: key }: Attempt): object =>
  key ? { nonce: derivedId(key).slice(0, MAX_NONCE_CHARACTERS), enforce_nonce: true } : {}

const ephemeral = (content: string): Response =>
  Response.json({ type: RESPONSE.message, data: { ...quiet, content, flags: FLAG.ephemeral } })

const readInteraction = (body: unknown): Incoming => {
  const { id, type, channel_id: address, member, user = member?.user, data } = parseInteraction(body)
  if (type === INTERACTION.ping) return Response.json({ type: RESPONSE.pong })
  if (!address || !user) return undefined
  const fromUser = { address, user: userOf(user) }
  if (type === INTERACTION.component) {
    const respond = (refusal?: string): Response =>
      refusal ? ephemeral(refusal) : Response.json({ type: RESPONSE.acknowledge })
    return { ...fromUser, button: data?.custom_id ?? "", respond }
  }
  if (type !== INTERACTION.command) return undefined
  const text = wordsIn(data?.options).join("\n").trim()
  const files = Object.values(data?.resolved?.attachments ?? {}).map(linkOf)
  // Discord wants an answer in three seconds, and shows nobody what was typed. So the answer is a quotation.
  const content = `>>> ${text || `/${data?.name}`}`.slice(0, MAX_PART_CHARACTERS).toWellFormed()
  const respond = (refusal?: string): Response =>
    refusal ? ephemeral(refusal) : Response.json({ type: RESPONSE.message, data: { ...quiet, content } })
  return { ...fromUser, id, text, files, prefixes: [`/${data?.name} `], respond }
}

const readMessage = (body: unknown, bot: string): Incoming => {
  const { id, type, channel_id: address, guild_id: guild, author, content, mentions, attachments } = parseMessage(body)
  const isForUs = guild === undefined || mentions.some((user) => user.id === bot)
  if (author.bot || !isForUs || !MESSAGE_TYPES.includes(type)) return undefined
  const text = content.replaceAll(/<@!?(\d+)>/gu, (mention, user) => (user === bot ? "" : mention)).trim()
  return { address, id, user: userOf(author), text, files: attachments.map(linkOf) }
}

const webhookOf = (hex: string): Platform<never>["webhook"] => {
  if (!/^[\da-f]{64}$/iu.test(hex)) throw invalid("The publicKey of discord must be 64 hex digits.")
  const jwk = { kty: "OKP", crv: "Ed25519", x: Buffer.from(hex, "hex").toString("base64url") }
  const key = createPublicKey({ format: "jwk", key: jwk })
  return {
    auth: offering("X-Signature-Ed25519", async (request) => {
      const timestamp = request.headers.get("x-signature-timestamp") ?? ""
      const signature = Buffer.from(request.headers.get("x-signature-ed25519") ?? "", "hex")
      const signed = Buffer.concat([Buffer.from(timestamp), await request.bytes()])
      const isFresh = Math.abs(authTime() / 1000 - Number(timestamp)) <= MAX_SKEW_SECONDS
      return isFresh && verify(null, signed, key, signature) && { id: "discord" }
    }),
    read: async (request) => readInteraction(await request.json()),
  }
}

const contentOf = ({ text, verbatim }: Part): string => (verbatim ? fenced(text) : text)

/** A Discord bot: direct messages, mentions and slash commands. Each channel or thread is a session. */
export const discord = (options: DiscordOptions): ChatChannel<typeof Target.Type> => {
  const {
    botToken,
    publicKey,
    gateway,
    apiUrl: api,
  } = parseFields("discord", options, {
    ...chatParsers,
    botToken: (given) => required("The botToken of discord", given),
    publicKey: ifNamed(options, "publicKey", "discord"),
    gateway: (given) => oneOf("gateway", given ?? !("publicKey" in options), [true, false]),
    apiUrl: (url) => baseUrl("The apiUrl of discord", url ?? "https://discord.com/api/v10"),
  })
  expectAllow("discord", options)
  if (!gateway && !publicKey) throw invalid("Without its gateway, discord needs publicKey.")
  const headers = { authorization: `Bot ${botToken}`, "user-agent": USER_AGENT }

  const connect = (link: Link): Promise<void> => {
    const { accept, signal } = link
    const findUrl = async (): Promise<string> => {
      const answer = await callJson("Discord", `${api}/gateway/bot`, { headers, signal })
      const { url, session_start_limit: limit } = parseGateway(answer)
      if (limit.remaining > 1) return url
      // Discord resets the token of a bot that uses up a day's sessions.
      const message = "The bot has begun as many sessions as Discord allows in a day."
      throw new EvaError({ kind: "resource_exhausted", message, context: { retryAfterMs: limit.reset_after } })
    }
    const dispatch = async (type: string, data: unknown, bot: string): Promise<boolean> => {
      let heard: Incoming
      if (type === "MESSAGE_CREATE") await accept(() => (heard = readMessage(data, bot)))
      if (type !== "INTERACTION_CREATE") return heard !== undefined
      const answer = await jsonIn(await accept(() => readInteraction(data)))
      if (answer === undefined) return false
      const { id, token } = parseInteraction(data)
      const callback = { body: answer, headers, signal }
      // It is stored, and an interaction that is replayed is too old to be answered.
      await callJson("Discord", `${api}/interactions/${id}/${token}/callback`, callback).catch(() => {})
      return true
    }
    return holdGateway({ token: botToken, findUrl, dispatch }, link)
  }

  return bridge(
    {
      name: "discord",
      maxCharacters: MAX_PART_CHARACTERS,
      sizeOf: (part) => contentOf(part).length,
      webhook: publicKey === undefined ? undefined : webhookOf(publicKey),
      connect: gateway ? connect : undefined,
      addressOf: (target) => parseTarget(target).channel,
      post(channel, part, attempt) {
        const components = Arr.chunksOf(part.buttons, BUTTONS_IN_A_ROW).map((row) => ({
          type: COMPONENT.row,
          components: row.map(({ label, value }) => ({ type: COMPONENT.button, style: GREY, label, custom_id: value })),
        }))
        const body = { ...quiet, ...once(attempt), content: contentOf(part), components }
        return postJson("Discord", `${api}/channels/${channel}/messages`, { body, headers, signal: attempt.signal })
      },
      upload: (channel, file, attempt) =>
        postJson("Discord", `${api}/channels/${channel}/messages`, {
          body: formWith({ payload_json: JSON.stringify({ ...quiet, ...once(attempt) }) }, "files[0]", file),
          headers,
          signal: attempt.signal,
        }),
      typing: {
        everyMillis: TYPING_MILLIS,
        send: (channel, signal) =>
          callJson("Discord", `${api}/channels/${channel}/typing`, { method: "POST", headers, signal }),
      },
      async fetchFile(url) {
        expectHost(url, /^(?:cdn\.discordapp\.com|media\.discordapp\.net)$/u, api)
        return caller("Discord", { downloads: true })(url)
      },
    },
    options,
  )
}
