import type { Json } from "@evabus/core"
import type { CallToolResult, ContentBlock } from "@modelcontextprotocol/client"

const leftOut = (what: string, base64: string): string =>
  `[${what}, ${Buffer.byteLength(base64, "base64")} bytes: not shown]`

const textOf = (block: ContentBlock): string => {
  switch (block.type) {
    case "text":
      return block.text
    case "resource_link":
      return `${block.name}: ${block.uri}`
    case "resource":
      return "text" in block.resource ? block.resource.text : leftOut(block.resource.uri, block.resource.blob)
    default:
      return leftOut(block.mimeType, block.data)
  }
}

export const resultText = ({ content }: CallToolResult): string => content.map(textOf).join("\n")

/** A text this much shorter than the structured result is a summary of it, and not a copy. */
const SUMMARY_RATIO = 2
const WRAPPING_CHARACTERS = 32

/** The text, which is what servers write for a model, and the structured result where the text leaves it out. */
export const toOutput = (result: CallToolResult): Json => {
  const text = resultText(result)
  // It came as JSON.
  const data = result.structuredContent as Json | undefined
  if (data === undefined || result.content.some(({ type }) => type !== "text")) return text
  if (text === "") return data
  return JSON.stringify(data).length > text.length * SUMMARY_RATIO + WRAPPING_CHARACTERS ? { text, data } : text
}
