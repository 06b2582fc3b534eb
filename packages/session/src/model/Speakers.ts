import { bus, type Message, operator, type Principal, type SessionState, visible } from "@evabus/core"

type UserMessage = Extract<Message, { role: "user" }>

const MAX_NAME_CHARACTERS = 64

/** Whether more than one person has a voice in the conversation. The operator's and the runtime's messages are no person's. */
export const isShared = ({ messages }: SessionState): boolean =>
  messages.some(
    (message) => message.role === "user" && message.speaker && ![operator.id, bus.id].includes(message.speaker.id),
  )

const attribute = (text: string): string => visible(JSON.stringify(text)).replaceAll(/[<>]/gu, "")

/** A name cannot end the tag, start a line, or pass for an ID. */
const speakerTag = ({ id, name }: Pick<Principal, "id" | "name">): string => {
  const shown = name ? ` unverified-name=${attribute(name.slice(0, MAX_NAME_CHARACTERS).toWellFormed())}` : ""
  return `<speaker id=${attribute(id)}${shown}/>`
}

/** The message after a tag that says who wrote it. Its own text cannot hold such a tag. */
export const withSpeaker = ({ content, speaker }: UserMessage, owner: Principal): UserMessage => ({
  role: "user",
  content: [
    { type: "text", text: speakerTag(speaker ?? owner) },
    ...content.map((part) =>
      part.type === "text" ? { ...part, text: part.text.replaceAll(/<(?=\s*speaker\b)/giu, "&lt;") } : part,
    ),
  ],
})
