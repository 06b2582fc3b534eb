import type { ContentPart } from "@evabus/core"
import type { ModelMessage } from "@evabus/session"
import { randomUUID } from "node:crypto"
import { isTextFile } from "./Attachments.ts"

// Each step from a message to a request's JSON would copy a file on the heap, at two bytes a character if any text
// beside it is outside Latin-1. So a short marker goes through those steps, and the file joins the body's bytes last.

const LARGE_CHARACTERS = 64 * 1024
const NOT_BASE64 = /[^\w+/=-]/u

export interface SetAside {
  readonly messages: ReadonlyArray<ModelMessage>
  /** The body for JSON that was made from `messages`. */
  toBody(this: void, json: string): string | Buffer<ArrayBuffer>
}

const isLarge = (part: ContentPart): boolean =>
  part.type !== "text" && part.data.length >= LARGE_CHARACTERS && !isTextFile(part)

const hasLarge = (message: ModelMessage): boolean => message.role === "user" && message.content.some(isLarge)

/** Puts a marker in place of the data of each large file that is sent as base64. */
export const setAsideFiles = (given: ReadonlyArray<ModelMessage>): SetAside => {
  if (!given.some(hasLarge)) return { messages: given, toBody: (json) => json }
  const [marker, files] = [randomUUID(), new Array<string>()]
  const mark = (part: ContentPart): ContentPart =>
    part.type === "text" || !isLarge(part) || NOT_BASE64.test(part.data)
      ? part
      : { ...part, data: `${marker}${files.push(part.data) - 1}${marker}` }
  return {
    messages: given.map((each) =>
      each.role === "user" && hasLarge(each) ? { ...each, content: each.content.map(mark) } : each,
    ),
    toBody(json) {
      const pieces = json.split(marker).map((piece, index) => (index % 2 === 0 ? piece : files[Number(piece)]!))
      const body = Buffer.alloc(pieces.reduce((sum, piece) => sum + Buffer.byteLength(piece), 0))
      let written = 0
      for (const piece of pieces) written += body.write(piece, written)
      return body
    },
  }
}
