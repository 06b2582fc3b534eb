import { denied, invalid, quote } from "@evabus/core"
import { type FileRules, judgePath } from "@evabus/policy"
import { lstat, readlink } from "node:fs/promises"
import { join } from "node:path"

const MAX_LINKS = 40
const MAX_PATH_CHARACTERS = 4096

/** Removes the prefix from a path that starts at the workspace's root, under either of the root's names. */
export const withoutTop = (root: string, path: string): string => {
  const top = [root, "/workspace"].find((each) => `${path}/`.startsWith(`${each}/`))
  return top === undefined ? path : path.slice(top.length).replace(/^\/+/u, "")
}

export const orMissing = (error: NodeJS.ErrnoException): undefined => {
  if (error.code !== "ENOENT") throw error
}

/**
 * Where `given` leads, relative to `root`, if the file policy lets it. Links are followed one at a time and as a command
 * would follow them, since `/workspace` means nothing to the host, and since what they lead to may not exist yet.
 */
export const resolvePath = async (root: string, rules: FileRules, given: string): Promise<string> => {
  if (typeof given !== "string" || given.includes("\0") || given.length > MAX_PATH_CHARACTERS)
    throw invalid(`A path must be text without NUL, of at most ${MAX_PATH_CHARACTERS} characters.`)
  const expectAllowed = (path: string): void => {
    const { decision, reason = "" } = judgePath(rules, path)
    if (decision === "allow") return
    throw denied(`${quote(given)} is refused. ${reason}`)
  }
  const done: Array<string> = []
  const ahead: Array<string> = []
  const follow = (path: string): void => {
    const inside = withoutTop(root, path)
    if (inside.startsWith("/")) expectAllowed(inside)
    if (inside !== path) done.length = 0
    ahead.unshift(...inside.split("/").filter((name) => name !== "" && name !== "."))
  }

  follow(given)
  for (let links = 0, name = ahead.shift(); name !== undefined; name = ahead.shift()) {
    if (name === ".." && done.pop() !== undefined) continue
    expectAllowed(name)
    const path = join(root, ...done, name)
    if (!(await lstat(path).catch(orMissing))?.isSymbolicLink()) done.push(name)
    else if (++links > MAX_LINKS) throw invalid(`${quote(given)} leads through too many links.`)
    else follow(await readlink(path))
  }
  return done.join("/")
}
