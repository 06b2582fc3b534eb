import { type Client, createClient } from "@evabus/client"
import { EvaError, invalid, quote, unavailable } from "@evabus/core"
import { announced, setting, storedToken } from "./Folder.ts"

const PROBE_TIMEOUT_MILLIS = 10_000

const parseUrl = (text: string): string => {
  const url = URL.parse(text)
  if (url?.protocol !== "http:" && url?.protocol !== "https:") {
    throw invalid(`EVA_URL must be like http://127.0.0.1:7420, not ${quote(text)}.`)
  }
  if (url.username || url.password) throw invalid("EVA_URL cannot hold credentials. Put the token in EVA_TOKEN.")
  return url.origin + url.pathname.replace(/\/+$/u, "")
}

/** The daemon's URL, and whether it is the one that serves `dir`. */
const locate = (dir: string): { readonly url: string; readonly isLocal: boolean } => {
  const local = announced(dir)
  const chosen = setting(dir, "EVA_URL")
  if (chosen !== undefined) {
    const url = parseUrl(chosen)
    const isLocal = local?.alive === true && [url, url.replace("//localhost:", "//127.0.0.1:")].includes(local.url)
    return { url: isLocal ? local.url : url, isLocal }
  }
  if (local?.alive) return { url: local.url, isLocal: true }
  const what = local ? `The daemon of ${dir} (process ${local.pid}) is no longer running` : `No daemon serves ${dir}`
  throw unavailable(`${what}. Start one with "eva serve", or name one with --dir or EVA_URL.`)
}

export const servesFolder = (dir: string): boolean => setting(dir, "EVA_URL") === undefined || locate(dir).isLocal

// The client rides out a restart by retrying; a person at a prompt wants to hear at once that nobody is there.
const probe = async (url: string): Promise<void> => {
  try {
    const response = await fetch(`${url}/v1/health`, { signal: AbortSignal.timeout(PROBE_TIMEOUT_MILLIS) })
    await response.body?.cancel()
  } catch (error) {
    const reason = EvaError.from(error instanceof Error ? (error.cause ?? error) : error).message
    throw unavailable(`No daemon answers at ${url} (${reason}). Is "eva serve" running?`)
  }
}

/** Calls `use` with a client of the daemon that EVA_URL names, or else of the one that serves `dir`. */
export const withDaemon = async <A>(dir: string, use: (eva: Client, url: string) => Promise<A>): Promise<A> => {
  const { url, isLocal } = locate(dir)
  await probe(url)
  const token = setting(dir, "EVA_TOKEN") ?? (isLocal ? storedToken(dir) : undefined)
  if (!token) {
    const why = isLocal ? "There is none in .eva/." : "The one in .eva/ is sent only to the daemon of its own folder."
    throw new EvaError({ kind: "unauthenticated", message: `Set EVA_TOKEN to the token of ${url}. ${why}` })
  }
  const eva = createClient({ url, token })
  try {
    return await use(eva, url)
  } finally {
    await eva.close()
  }
}
