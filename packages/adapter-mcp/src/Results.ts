import type { Json } from "@evabus/core"
import { type Attach, describeFile } from "@evabus/toolbox"
import type { CallToolResult, ContentBlock } from "@modelcontextprotocol/client"

const textOf = (block: ContentBlock, attach: Attach | undefined): string => {
  switch (block.type) {
    case "text":
      return block.text
    case "resource_link":
      return `${block.name}: ${block.uri}`
    case "resource":
      return "text" in block.resource
        ? block.resource.text
        : describeFile(block.resource.uri, block.resource.mimeType ?? "", block.resource.blob, attach)
    default:
      return describeFile(block.mimeType, block.mimeType, block.data, attach)
  }
}

export const resultText = ({ content }: CallToolResult, attach?: Attach): string =>
  content.map((block) => textOf(block, attach)).join("\n")

/** A text this much shorter than the structured result is a summary of it, and not a copy. */
const SUMMARY_RATIO = 2
const WRAPPING_CHARACTERS = 32

/** The text, which is what servers write for a model, and the structured result where the text leaves it out. */
export const toOutput = (result: CallToolResult, attach?: Attach): Json => {
  const text = resultText(result, attach)
  // It came as JSON.
  const data = result.structuredContent as Json | undefined
  if (data === undefined || result.content.some(({ type }) => type !== "text")) return text
  if (text === "") return data
  return JSON.stringify(data).length > text.length * SUMMARY_RATIO + WRAPPING_CHARACTERS ? { text, data } : text
}
