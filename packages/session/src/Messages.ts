import { ContentPart, exceedsBytes, invalid, type MessageInput, type SessionData, tooLarge } from "@evabus/core"
import * as Schema from "effect/Schema"

const decodeParts = Schema.decodeUnknownResult(Schema.NonEmptyArray(ContentPart), { onExcessProperty: "error" })

/** Checks a message, and gives it as a `user.message` holds it. */
export const parseMessage = (
  message: MessageInput,
  maxBytes: number,
): Pick<SessionData["user.message"], "text" | "content"> => {
  if (typeof message !== "string" && !Array.isArray(message))
    throw invalid("A message must be text, or a list of parts.")
  const sizable =
    typeof message === "string"
      ? message
      : message.map((part) => `${part?.text ?? ""}${part?.data ?? ""}${part?.name ?? ""}`).join("")
  if (exceedsBytes(sizable, maxBytes)) throw tooLarge("The message", maxBytes)
  const parts = typeof message === "string" ? undefined : decodeParts(message)
  if (parts?._tag === "Failure") {
    throw invalid(
      `A part is { type: "text", text } or { type: "image" or "file", mediaType, data in base64, name? }. ${parts.failure.message.slice(0, 300)}`,
    )
  }
  const content = parts?.success.filter((part) => part.type !== "text" || part.text.trim() !== "")
  const text = content?.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n\n") ?? sizable
  const hasFiles = content?.some((part) => part.type !== "text")
  if (text.trim() === "" && !hasFiles) throw invalid("The message is empty.")
  return { text, ...(hasFiles && { content }) }
}
