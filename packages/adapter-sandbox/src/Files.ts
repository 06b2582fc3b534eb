import { type EvaError, invalid, notFound, quote, tooLarge } from "@evabus/core"
import type { FileVersion, Found } from "@evabus/session"
import { isUtf8 } from "node:buffer"
import { randomUUID } from "node:crypto"
import { type BigIntStats, createReadStream } from "node:fs"
import { lstat, mkdir, open, readFile, rename, rm } from "node:fs/promises"
import { dirname, join } from "node:path"
import { orMissing } from "./Paths.ts"

const MAX_WHOLE_FILE_BYTES = 64 * 1024 * 1024
const MAX_LINE_BYTES = 8000
const MAX_PAGE_BYTES = 36_000
const CHUNK_BYTES = 1024 * 1024
const NEWLINE = 10

/** A path in a workspace that the file policy allows, and what is at that path. */
export interface Entry extends FileVersion {
  /** The path on the host. */
  readonly file: string
  readonly stats: BigIntStats | undefined
}

export const entryAt = async (root: string, path: string): Promise<Entry> => {
  const file = join(root, path)
  const stats = await lstat(file, { bigint: true }).catch(orMissing)
  return { path, file, stats, version: stats ? `${stats.ino}:${stats.size}:${stats.mtimeNs}` : null }
}

export const expectPresent = ({ path, stats }: Entry): BigIntStats => {
  if (!stats) throw notFound(`${quote(path)} does not exist.`)
  return stats
}

// Opening a named pipe would wait for good.
const expectFile = (entry: Entry): BigIntStats => {
  const stats = expectPresent(entry)
  if (stats.isFile()) return stats
  throw invalid(`${quote(entry.path || ".")} is ${stats.isDirectory() ? "a folder" : "not a regular file"}.`)
}

export const readBytes = (entry: Entry): Promise<Buffer> => {
  if (expectFile(entry).size > MAX_WHOLE_FILE_BYTES) throw tooLarge(quote(entry.path), MAX_WHOLE_FILE_BYTES)
  return readFile(entry.file)
}

const notText = ({ path }: Entry): EvaError => invalid(`${quote(path)} is not UTF-8 text.`)

export const readText = async (entry: Entry): Promise<string> => {
  const bytes = await readBytes(entry)
  // Decoding the file anyway would damage it when it is written back.
  if (!isUtf8(bytes)) throw notText(entry)
  return bytes.toString()
}

/** Reads no further than the page, and decodes nothing before it. */
export const readLines = async (entry: Entry, first: number, limit: number): Promise<Found<string>> => {
  expectFile(entry)
  const items: Array<string> = []
  let number = 1
  let pageBytes = 0
  let line = Buffer.alloc(0)
  let lineBytes = 0
  const endLine = (): void => {
    if (line.includes(0)) throw notText(entry)
    const isCut = lineBytes > line.length
    const text = new TextDecoder().decode(line, { stream: isCut })
    items.push(isCut ? `${text} [${lineBytes - line.length} more bytes]` : text.replace(/\r$/u, ""))
    pageBytes += line.length
    line = Buffer.alloc(0)
    lineBytes = 0
  }

  const chunks: AsyncIterable<Buffer> = createReadStream(entry.file, { highWaterMark: CHUNK_BYTES })
  for await (const chunk of chunks) {
    for (let start = 0; start < chunk.length;) {
      const newline = chunk.indexOf(NEWLINE, start)
      const end = newline === -1 ? chunk.length : newline
      if (number >= first) {
        const kept = chunk.subarray(start, Math.min(end, start + MAX_LINE_BYTES - line.length))
        if (items.length === limit || pageBytes + line.length + kept.length > MAX_PAGE_BYTES)
          return { items, more: true }
        line = Buffer.concat([line, kept])
        lineBytes += end - start
        if (newline !== -1) endLine()
      }
      if (newline !== -1) number++
      start = end + 1
    }
  }
  if (lineBytes > 0) endLine()
  return { items, more: false }
}

/** Through a new file and a rename, so that a crash leaves the old content or the new. */
export const replaceFile = async (entry: Entry, content: string | Uint8Array): Promise<void> => {
  const mode = entry.stats && Number(expectFile(entry).mode) & 0o777
  const folder = dirname(entry.file)
  await mkdir(folder, { recursive: true })
  const draft = join(folder, `.${randomUUID()}.tmp`)
  try {
    const handle = await open(draft, "wx")
    try {
      if (mode !== undefined) await handle.chmod(mode)
      await handle.writeFile(content)
      await handle.sync()
    } finally {
      await handle.close()
    }
    await rename(draft, entry.file)
  } catch (error) {
    await rm(draft, { force: true })
    throw error
  }
  const parent = await open(folder)
  await parent.sync().finally(() => parent.close())
}
