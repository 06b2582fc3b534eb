import { authTime, credentials, type FileLink, offering, remoteKeys, required } from "@evabus/channel"
import { ifGiven, invalid, mediaTypeOfName, parseFields } from "@evabus/core"
import * as Schema from "effect/Schema"
import type { JWTVerifyGetKey } from "jose"
import { bridge, type ChatChannel } from "./Bridge.ts"
import { cached, caller, expectHost } from "./Http.ts"
import { withBoldHeadings } from "./Markdown.ts"
import { baseUrl, type ChatOptions, chatParsers } from "./Options.ts"
import { fileLink, parser, type Part, Text } from "./Platform.ts"
import { inertMarkdown } from "./Text.ts"

/** Teams counts the whole activity against 100 kB, in UTF-16. */
const MAX_PART_CHARACTERS = 6000
const TYPING_MILLIS = 3000
const MAX_SKEW_SECONDS = 300
/** Entra's tokens last an hour or more. */
const TOKEN_REUSE_MILLIS = 10 * 60_000
const ISSUER = "https://api.botframework.com"
const CONNECTOR = "https://smba.trafficmanager.net"

export interface TeamsOptions extends ChatOptions {
  readonly appId: string | undefined
  readonly appPassword: string | undefined
  /** Activities from any other tenant are ignored. */
  readonly tenantId: string | undefined
  readonly tokenUrl?: string | undefined
  readonly jwksUrl?: string | undefined
}

const Target = Schema.Struct({ serviceUrl: Schema.NonEmptyString, conversation: Schema.NonEmptyString })
const parseTarget = parser("A Teams target, { serviceUrl, conversation },", Target)

const parseActivity = parser(
  "The activity",
  Schema.Struct({
    id: Schema.String,
    recipient: Schema.Struct({ id: Schema.String }),
    entities: Schema.optional(
      Schema.Array(Schema.Struct({ text: Text, mentioned: Schema.optional(Schema.Struct({ id: Schema.String })) })),
    ),
    conversation: Schema.Struct({ conversationType: Text }),
  }),
)

const addressOf = ({ serviceUrl, conversation }: typeof Target.Type): string => `${serviceUrl} ${conversation}`

/** A token and its activity may differ in the case of their URL, and in its last slash. */
const comparable = (url: unknown): string => String(url).replace(/\/$/u, "").toLowerCase()

const filesOf = (file: {
  contentType?: string
  contentUrl?: string
  content?: unknown
  name?: string
}): Array<FileLink> => {
  const { downloadUrl, fileType }: { downloadUrl?: unknown; fileType?: unknown } = Object(file.content)
  if (typeof downloadUrl === "string") return [fileLink(downloadUrl, mediaTypeOfName(String(fileType)), file.name)]
  // Teams calls a pasted picture `image/*`, and serves it as PNG.
  if (!file.contentUrl || !file.contentType?.startsWith("image/")) return []
  return [fileLink(file.contentUrl, file.contentType.replace("*", "png"), file.name)]
}

/** Teams shows no headings in a text message. */
const markdownOf = (text: string): string => inertMarkdown(withBoldHeadings(text))

const activityOf = ({ text, verbatim, buttons }: Part): object => {
  if (buttons.length === 0 && verbatim) return { type: "message", textFormat: "plain", text }
  if (buttons.length === 0) return { type: "message", textFormat: "markdown", text: markdownOf(text) }
  const content = {
    type: "AdaptiveCard",
    version: "1.4",
    // A TextBlock would read Markdown.
    body: [{ type: "RichTextBlock", inlines: [{ type: "TextRun", text }] }],
    actions: buttons.map(({ label, value }) => ({ type: "Action.Submit", title: label, data: { actionId: value } })),
  }
  return { type: "message", attachments: [{ contentType: "application/vnd.microsoft.card.adaptive", content }] }
}

/** A Microsoft Teams bot of one tenant: personal chats, and mentions elsewhere. */
export const teams = (options: TeamsOptions): ChatChannel<typeof Target.Type> => {
  const { appId, appPassword, tenantId, tokenUrl, jwksUrl } = parseFields("teams", options, {
    ...chatParsers,
    appId: (given) => required("The appId of teams", given),
    appPassword: (given) => required("The appPassword of teams", given),
    tenantId: (given) => required("The tenantId of teams", given),
    tokenUrl: ifGiven((url) => baseUrl("The tokenUrl of teams", url)),
    jwksUrl: (url) => baseUrl("The jwksUrl of teams", url ?? "https://login.botframework.com/v1/.well-known/keys"),
  })
  const app = { appId, appPassword, tenantId }
  let keys: Promise<JWTVerifyGetKey> | undefined

  const token = cached(TOKEN_REUSE_MILLIS, async () => {
    const { resolveTeamsAccessToken } = await import("@chat-adapter/teams/api")
    return resolveTeamsAccessToken({ credentials: app, tokenUrl, fetch: caller("Microsoft's sign-in") })
  })

  const send = async (address: string, activity: object, signal: AbortSignal | undefined): Promise<void> => {
    const { callTeamsConnectorApi, TeamsApiError } = await import("@chat-adapter/teams/api")
    const [serviceUrl = "", conversation = ""] = address.split(" ")
    await callTeamsConnectorApi({
      serviceUrl,
      method: "POST",
      path: `v3/conversations/${encodeURIComponent(conversation)}/activities`,
      body: activity,
      credentials: { accessToken: token },
      fetch: caller("Teams", { posts: true, signal }),
    }).catch((error: unknown) => Promise.reject(error instanceof TeamsApiError ? invalid(error.message) : error))
  }

  return bridge(
    {
      name: "teams",
      maxCharacters: MAX_PART_CHARACTERS,
      sizeOf: ({ text, verbatim }) => (verbatim ? text : markdownOf(text)).length,
      webhook: {
        // The Chat SDK verifies only inside its whole app, and `jwt()` wants a `sub`, which these tokens lack.
        auth: offering("Bearer", async (request) => {
          const { jwtVerify } = await import("jose")
          const jwt = credentials(request, "bearer")
          if (jwt === undefined) return false
          const { payload } = await jwtVerify(jwt, await (keys ??= remoteKeys(jwksUrl)), {
            issuer: ISSUER,
            audience: app.appId,
            algorithms: ["RS256"],
            requiredClaims: ["exp", "serviceurl"],
            currentDate: new Date(authTime()),
            clockTolerance: MAX_SKEW_SECONDS,
          })
          // Our token goes to this URL, so it must be the one that Microsoft signed.
          const { serviceUrl, channelId }: { serviceUrl?: unknown; channelId?: unknown } = Object(await request.json())
          return (
            comparable(payload["serviceurl"]) === comparable(serviceUrl) && channelId === "msteams" && { id: "teams" }
          )
        }),
        async read(request) {
          const { parseTeamsWebhookBody } = await import("@chat-adapter/teams/webhook")
          const event = parseTeamsWebhookBody(await request.text(), { botAppId: app.appId })
          if (event.kind !== "message" && event.kind !== "card_action") return undefined
          if (!event.user || event.continuation?.tenantId !== app.tenantId) return undefined
          const { serviceUrl, conversationId } = event.continuation
          const fromUser = {
            address: addressOf({ serviceUrl, conversation: conversationId }),
            user: { id: event.user.aadObjectId ?? event.user.id, name: event.user.name },
          }
          if (event.kind === "card_action") return { ...fromUser, button: event.actionId ?? "" }
          const { id, recipient, entities = [], conversation } = parseActivity(event.raw)
          if (!event.isMention && conversation.conversationType !== "personal") return undefined
          const text = entities
            .filter(({ mentioned }) => mentioned?.id === recipient.id)
            .reduce((rest, mention) => rest.replaceAll(mention.text ?? "", ""), event.text)
          return { ...fromUser, id, text: text.trim(), files: event.attachments.flatMap(filesOf) }
        },
      },
      addressOf: (target) => addressOf(parseTarget(target)),
      post: (address, part, { signal }) => send(address, activityOf(part), signal),
      typing: {
        everyMillis: TYPING_MILLIS,
        // A team's channel shows no such sign, and each would count against the rate limit that all its threads share.
        send: async (address, signal) => address.includes(";messageid=") || send(address, { type: "typing" }, signal),
      },
      async fetchFile(url) {
        expectHost(url, /\.sharepoint\.com$/u, CONNECTOR)
        // A link to SharePoint carries its own permission.
        const download = caller("Teams", { downloads: true })
        if (new URL(url).origin !== CONNECTOR) return download(url)
        return download(url, { headers: { authorization: `Bearer ${await token()}` } })
      },
    },
    options,
  )
}
