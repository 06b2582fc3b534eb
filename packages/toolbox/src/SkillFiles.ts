import { invalid, notFound, quote, tooLarge } from "@evabus/core"
import { readdir, readFile, realpath, stat } from "node:fs/promises"
import { isAbsolute, join, relative, resolve, sep } from "node:path"

const MAX_FILE_BYTES = 8 * 1024 * 1024
const MAX_LISTED_FILES = 200

/** `..` starts with a dot as well, so one rule keeps out both what lies above and `.env` or `.git`. */
const isShown = (path: string): boolean => !isAbsolute(path) && !path.split(sep).some((part) => part.startsWith("."))

/** The real path of a file that is inside `dir` once every link is resolved. */
const locate = async (dir: string, path: string): Promise<{ real: string; size: number } | undefined> => {
  try {
    const root = await realpath(dir)
    const real = await realpath(resolve(root, path))
    const found = isShown(relative(root, real)) && (await stat(real))
    return found && found.isFile() ? { real, size: found.size } : undefined
  } catch {
    // The system's own error would name a path of the host.
    return undefined
  }
}

export const readSkillFile = async (dir: string | undefined, path: string): Promise<Uint8Array> => {
  const file = dir === undefined ? undefined : await locate(dir, path)
  if (!file) throw notFound(`This skill has no file ${quote(path)}.`)
  if (file.size > MAX_FILE_BYTES) throw tooLarge(`The file ${quote(path)}`, MAX_FILE_BYTES)
  return readFile(file.real)
}

export const decodeText = (path: string, bytes: Uint8Array): string => {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes)
  } catch {
    throw invalid(`The file ${quote(path)} is not UTF-8 text.`)
  }
}

/**
 * The files beside `SKILL.md`, the shallowest first. Links to folders are not followed, since they may form a cycle.
 */
export const listSkillFiles = async (dir: string | undefined): Promise<Array<string>> => {
  if (dir === undefined) return []
  const files: Array<string> = []
  const folders = [""]
  for (const folder of folders) {
    const entries = await readdir(join(dir, folder), { withFileTypes: true }).catch(() => [])
    for (const entry of entries.toSorted((a, b) => (a.name < b.name ? -1 : 1))) {
      const path = folder + entry.name
      if (!isShown(entry.name) || entry.name === "node_modules" || path === "SKILL.md") continue
      if (entry.isDirectory()) folders.push(`${path}/`)
      else if (entry.isFile() || (await locate(dir, path))) files.push(path)
      if (files.length === MAX_LISTED_FILES) return files
    }
  }
  return files
}
