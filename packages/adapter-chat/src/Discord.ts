import { derivedId } from "@evabus/agent-runtime"
import { offering, required } from "@evabus/channel"
import { invalid, parseFields } from "@evabus/core"
import * as Arr from "effect/Array"
import * as Schema from "effect/Schema"
import { createPublicKey, type KeyObject, verify } from "node:crypto"
import { bridge, type ChatChannel } from "./Bridge.ts"
import { caller, expectHost, postJson } from "./Http.ts"
import { type Allow, baseUrl, type ChatOptions, chatParsers, expectAllow } from "./Options.ts"
import { fileLink, parser, Text } from "./Platform.ts"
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
const STRING_OPTION = 3

export interface DiscordOptions extends ChatOptions {
  readonly botToken: string | undefined
  /** The application's, in hex. */
  readonly publicKey: string | undefined
  readonly allow: Allow
  readonly apiUrl?: string | undefined
}

const Snowflake = Schema.String.check(Schema.isPattern(/^\d+$/u))
const Target = Schema.Struct({ channel: Snowflake })
const parseTarget = parser("A Discord target, { channel },", Target)

const User = Schema.Struct({ id: Schema.String, username: Text })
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
    channel_id: Schema.optional(Snowflake),
    member: Schema.optional(Schema.Struct({ user: User })),
    user: Schema.optional(User),
    data: Schema.optional(
      Schema.Struct({
        custom_id: Text,
        options: Schema.optional(Schema.Array(Option)),
        resolved: Schema.optional(
          Schema.Struct({ attachments: Schema.optional(Schema.Record(Schema.String, Attachment)) }),
        ),
      }),
    ),
  }),
)

const wordsIn = (options: ReadonlyArray<Option> = []): Array<string> =>
  options.flatMap((option) => (option.type === STRING_OPTION ? [String(option.value)] : wordsIn(option.options)))

const quiet = { allowed_mentions: { parse: [] }, flags: FLAG.suppressEmbeds }

const aside = (content: string): Response =>
  Response.json({ type: RESPONSE.message, data: { ...quiet, content, flags: FLAG.ephemeral } })

const parsePublicKey = (given: string | undefined): KeyObject => {
  const hex = required("The publicKey of discord", given)
  if (!/^[\da-f]{64}$/iu.test(hex)) throw invalid("The publicKey of discord must be 64 hex digits.")
  const jwk = { kty: "OKP", crv: "Ed25519", x: Buffer.from(hex, "hex").toString("base64url") }
  return createPublicKey({ format: "jwk", key: jwk })
}

/** A Discord application: any of its slash commands is a message. Each channel or thread is a session. */
export const discord = (options: DiscordOptions): ChatChannel<typeof Target.Type> => {
  const {
    botToken,
    publicKey: key,
    apiUrl: api,
  } = parseFields("discord", options, {
    ...chatParsers,
    botToken: (given) => required("The botToken of discord", given),
    publicKey: parsePublicKey,
    apiUrl: (url) => baseUrl("The apiUrl of discord", url ?? "https://discord.com/api/v10"),
  })
  expectAllow("discord", options)
  const headers = { authorization: `Bot ${botToken}`, "user-agent": USER_AGENT }

  return bridge(
    {
      name: "discord",
      maxCharacters: MAX_PART_CHARACTERS,
      sizeOf: (text) => fenced(text).length,
      auth: offering("X-Signature-Ed25519", async (request) => {
        const timestamp = request.headers.get("x-signature-timestamp") ?? ""
        const signature = Buffer.from(request.headers.get("x-signature-ed25519") ?? "", "hex")
        const signed = Buffer.concat([Buffer.from(timestamp), await request.bytes()])
        const isFresh = Math.abs(Date.now() / 1000 - Number(timestamp)) <= MAX_SKEW_SECONDS
        return isFresh && verify(null, signed, key, signature) && { id: "discord" }
      }),
      async read(request) {
        const {
          id,
          type,
          channel_id: address,
          member,
          user = member?.user,
          data,
        } = parseInteraction(await request.json())
        if (type === INTERACTION.ping) return Response.json({ type: RESPONSE.pong })
        if (!address || !user) return undefined
        const spoken = { address, user: { id: user.id, name: user.username } }
        if (type === INTERACTION.component) {
          const respond = (refusal?: string): Response =>
            refusal ? aside(refusal) : Response.json({ type: RESPONSE.acknowledge })
          return { ...spoken, button: data?.custom_id ?? "", respond }
        }
        if (type !== INTERACTION.command) return undefined
        const text = wordsIn(data?.options).join("\n").trim()
        const files = Object.values(data?.resolved?.attachments ?? {}).map(
          ({ url, content_type: mediaType, filename }) => fileLink(url, mediaType?.split(";")[0], filename),
        )
        if (text === "" && files.length === 0) return aside("This command needs some text.")
        // Discord wants an answer in three seconds, and shows nobody what was typed. So the answer is a quotation.
        const content = `>>> ${text || "(a file)"}`.slice(0, MAX_PART_CHARACTERS).toWellFormed()
        const respond = (refusal?: string): Response =>
          refusal ? aside(refusal) : Response.json({ type: RESPONSE.message, data: { ...quiet, content } })
        return { ...spoken, id, text, files, respond }
      },
      addressOf: (target) => parseTarget(target).channel,
      post(channel, { text, verbatim, buttons }, { signal, idempotencyKey }) {
        const components = Arr.chunksOf(buttons, BUTTONS_IN_A_ROW).map((row) => ({
          type: COMPONENT.row,
          components: row.map(({ label, value }) => ({ type: COMPONENT.button, style: GREY, label, custom_id: value })),
        }))
        // For a few minutes, Discord then answers a repeat with the message that it already has.
        const once = idempotencyKey && {
          nonce: derivedId(idempotencyKey).slice(0, MAX_NONCE_CHARACTERS),
          enforce_nonce: true,
        }
        const body = { ...quiet, ...once, content: verbatim ? fenced(text) : text, components }
        return postJson("Discord", `${api}/channels/${channel}/messages`, { body, headers, signal })
      },
      async fetchFile(url) {
        expectHost(url, /^(?:cdn\.discordapp\.com|media\.discordapp\.net)$/u, api)
        return caller("Discord", { downloads: true })(url)
      },
    },
    options,
  )
}
