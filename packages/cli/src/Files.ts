import { readFile, stat } from "node:fs/promises"
import { basename } from "node:path"
import { isUtf8 } from "node:buffer"
import { EvaError, type FilePart, filesOf, invalid, type Session, type SessionFact, tooLarge } from "@evabus/core"
import * as Mime from "effect/http/Mime"
import * as Option from "effect/Option"

/** Well within the longest string that Node can hold. The agent's own limit is usually lower. */
const MAX_FILE_BYTES = 256 * 1024 * 1024

/** Source code has endings that stand for other things, such as `.ts` for video, so text is known by its bytes. */
const mediaTypeOf = (path: string, content: Buffer): string => {
  const named = Option.getOrElse(Mime.getType(path), () => "application/octet-stream")
  const isText = named !== "application/pdf" && isUtf8(content) && !content.includes(0)
  return isText && !named.startsWith("text/") ? "text/plain" : named
}

/** A file on this machine, as a part of a message. */
export const readPart = async (path: string): Promise<FilePart> => {
  const unreadable = (error: unknown): never => {
    throw invalid(`${path} cannot be read: ${EvaError.from(error).message}.`)
  }
  if ((await stat(path).catch(unreadable)).size > MAX_FILE_BYTES) throw tooLarge(path, MAX_FILE_BYTES)
  const content = await readFile(path).catch(unreadable)
  if (content.length === 0) throw invalid(`${path} is empty.`)
  const mediaType = mediaTypeOf(path, content)
  const type = mediaType.startsWith("image/") ? "image" : "file"
  return { type, mediaType, name: basename(path), data: content.toString("base64") }
}

/** Puts files into an export, each as `data` in the first event that names it. */
export class ExportedFiles {
  readonly #written = new Set<string>()

  /** `line` is the JSON of `event`. It comes back in pieces, since a fork's first event names all of its history's files. */
  async *fill(session: Session, event: SessionFact, line: string): AsyncGenerator<string> {
    let position = 0
    for (const file of filesOf(event)) {
      if (this.#written.has(file.id)) continue
      // A deleted session's events stay until their subscribers have them, and its files are gone at once.
      const bytes = await session.file(file.id).catch((error: unknown) => {
        if (EvaError.from(error).kind !== "not_found") throw error
      })
      if (!bytes) continue
      this.#written.add(file.id)
      const json = JSON.stringify(file)
      const end = line.indexOf(json, position) + json.length - 1
      yield `${line.slice(position, end)},"data":"${Buffer.from(bytes.buffer).toString("base64")}"`
      position = end
    }
    yield `${line.slice(position)}\n`
  }
}
