import type { Body, Call } from "./Fakes.ts"

/** What a platform's API takes. The path of an aside, which is a sign of progress or a look-up, begins with its method. */
export interface Rules {
  post(this: void, call: Call): boolean
  aside(this: void, call: Call): boolean
}

const fits = (text: unknown, max: number): boolean =>
  typeof text === "string" && text.trim() !== "" && text.length <= max && text.isWellFormed()

const isSlackBlock = ({ type, text, elements }: Body): boolean =>
  type === "section"
    ? fits(text.text, 3000)
    : type === "actions" &&
      elements.length <= 25 &&
      new Set(elements.map((button: Body) => button.action_id)).size === elements.length &&
      elements.every((button: Body) => fits(button.text.text, 75) && fits(button.action_id, 255))

const SLACK_ASIDES: Readonly<Record<string, RegExp>> = {
  "POST /reactions.add": /^channel=C1&timestamp=\d+\.\d+&name=\w+$/u,
  "POST /reactions.remove": /^channel=C1&timestamp=\d+\.\d+&name=\w+$/u,
  "POST /users.info": /^user=\w+$/u,
  "POST /conversations.replies": /^channel=C1&ts=\d+\.\d+/u,
  "POST /conversations.history": /^channel=\w+/u,
}

export const slackRules: Rules = {
  post: ({ authorization, body }) =>
    authorization === "Bearer xoxb" &&
    body.channel === "C1" &&
    fits(body.text, 4000) &&
    (body.blocks ?? []).every(isSlackBlock),
  aside: ({ authorization, path, body }) => authorization === "Bearer xoxb" && SLACK_ASIDES[path]?.test(body) === true,
}

/** Telegram's own parser takes fewer hosts and ports than `URL` does, and one bad link fails the message. */
const isTelegramUrl = (url: string): boolean => {
  const { hostname = "", port } = URL.parse(url) ?? {}
  return hostname.includes(".") && /^[\w.!$,~*'();&+=-]+$/u.test(hostname) && port !== "0"
}

/** Offsets count UTF-16 units, and code shares no character with another entity. */
const areEntities = ({ text, entities = [] }: Body): boolean =>
  entities.length <= 100 &&
  entities.every((one: Body) => {
    const end = one.offset + one.length
    const overlaps = (other: Body) => other !== one && other.offset < end && one.offset < other.offset + other.length
    if (one.length < 1 || end > text.length || !text.slice(one.offset, end).isWellFormed()) return false
    if (one.type === "code" || one.type === "pre") return !entities.some(overlaps)
    return one.type === "text_link" ? isTelegramUrl(one.url) : ["bold", "italic", "strikethrough"].includes(one.type)
  })

export const telegramRules: Rules = {
  post: ({ body }) =>
    body.chat_id === "-5" &&
    fits(body.text, 4096) &&
    areEntities(body) &&
    (body.reply_markup?.inline_keyboard.flat() ?? []).every((key: Body) => Buffer.byteLength(key.callback_data) <= 64),
  aside: ({ path, body }) =>
    path === "POST /bot1:a/sendChatAction" && body.chat_id === "-5" && body.action === "typing",
}

const isDiscordRow = ({ type, components }: Body): boolean =>
  type === 1 &&
  components.length <= 5 &&
  components.every((button: Body) => button.type === 2 && fits(button.label, 80) && fits(button.custom_id, 100))

const isFromBot = ({ authorization, userAgent = "" }: Call): boolean =>
  authorization === "Bot t" && /^DiscordBot \(.+, .+\)/u.test(userAgent)

export const discordRules: Rules = {
  post(call) {
    const { body } = call
    if (typeof body === "string")
      return isFromBot(call) && /"nonce":"\w{1,25}","enforce_nonce":true[^]*name="files\[0\]"; filename=/u.test(body)
    const { content, nonce = "-", components } = body
    return (
      isFromBot(call) &&
      fits(content, 2000) &&
      fits(nonce, 25) &&
      components.length <= 5 &&
      components.every(isDiscordRow)
    )
  },
  aside: (call) => isFromBot(call) && call.path === "POST /channels/42/typing",
}

export const teamsRules: Rules = {
  post: ({ authorization, body }) =>
    authorization === "Bearer t" && body.type === "message" && JSON.stringify(body).length <= 14_000,
  aside: ({ authorization, path }) => authorization === "Bearer t" && path === "POST /v3/conversations/c/activities",
}

export const gitHubRules: Rules = {
  post: ({ authorization, body }) => authorization === "Bearer t" && fits(body.body, 65_536),
  aside: ({ authorization, path, body }) =>
    authorization === "Bearer t" &&
    (/^POST \/repos\/o\/r\/issues\/comments\/\d+\/reactions$/u.test(path)
      ? body.content === "eyes"
      : /^DELETE \/repos\/o\/r\/issues\/comments\/\d+\/reactions\/5$/u.test(path)),
}

const isRichText = ({ tag, text, href, style = [] }: Body): boolean =>
  typeof text === "string" &&
  (tag === "a" ? URL.canParse(href) : tag === "text" || tag === "code_block") &&
  style.every((each: string) => ["bold", "italic", "underline", "lineThrough"].includes(each))

const isCardElement = ({ tag, text, behaviors }: Body): boolean =>
  text.tag === "plain_text" &&
  (tag === "button" ? behaviors[0].type === "callback" && typeof behaviors[0].value === "object" : tag === "div")

const FEISHU_CONTENTS: Readonly<Record<string, (content: Body) => boolean>> = {
  post: ({ zh_cn: { content } }) => content.length > 0 && content.flat().every(isRichText),
  interactive: ({ schema, body }) => schema === "2.0" && body.elements.every(isCardElement),
  file: (content) => content.file_key === "file_1",
}

export const feishuRules: Rules = {
  post: ({ authorization, body }) =>
    authorization === "Bearer t" &&
    body.receive_id === "oc_1" &&
    Buffer.byteLength(JSON.stringify(body)) <= 30_000 &&
    fits(body.uuid ?? "-", 50) &&
    FEISHU_CONTENTS[body.msg_type]?.(JSON.parse(body.content)) === true,
  aside: ({ authorization, path, body }) =>
    authorization === "Bearer t" &&
    (/^POST \/open-apis\/im\/v1\/messages\/om_\d+\/reactions$/u.test(path)
      ? body.reaction_type.emoji_type === "Typing"
      : /^(?:DELETE \/open-apis\/im\/v1\/messages\/om_\d+\/reactions\/5|GET \/open-apis\/contact\/v3\/users\/\w+)$/u.test(
          path,
        )),
}
