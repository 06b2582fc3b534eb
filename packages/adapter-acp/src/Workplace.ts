import type { McpServer, NewSessionRequest } from "@agentclientprotocol/sdk"
import { denied, type Editor, expectHttpUrl, expectText, invalid, quote } from "@evabus/core"
import { randomUUID } from "node:crypto"
import { existsSync, realpathSync, statSync } from "node:fs"
import { isAbsolute } from "node:path"
import { type Note, removeNote, writeNote } from "./Editors.ts"

/** What a session's own sandbox is called, from the inside. */
export const SANDBOX = "/workspace"

/** With its prefix, a connection's name has 32 at most. */
const MAX_SERVER_NAME_CHARACTERS = 25

type Offer = Pick<NewSessionRequest, "cwd" | "additionalDirectories"> & { readonly mcpServers?: Array<McpServer> }

/** What becomes of the folder and the MCP servers that an editor offers. */
export interface Workplace {
  readonly takesServers: boolean
  /** For a new session: the `editor` to create it with. */
  begin(offer: Offer): string | undefined
  /** For a session that was made with `editor`. Throws unless it can go on here. */
  resume(offer: Offer, editor: Editor | undefined): void
  end(editorId: string): void
  /** The `cwd` to list a session under, if it belongs in a list of those in `cwd`. */
  listed(editor: Editor | undefined, cwd: string | undefined): string | undefined
}

/** Sessions keep the agent's sandbox. With a `refusal`, an editor that offers more is told so. */
export const sandboxed = (refusal?: string): Workplace => {
  const begin = ({ cwd, mcpServers = [], additionalDirectories = [] }: Offer): undefined => {
    const offersMore = mcpServers.length + additionalDirectories.length > 0 || (cwd !== SANDBOX && cwd !== "/")
    if (refusal && offersMore) throw denied(refusal)
  }
  return {
    takesServers: false,
    begin,
    resume(offer, editor) {
      begin(offer)
      if (editor) throw denied(`This session works in an editor's folder. Load it there, with "eva acp".`)
    },
    end() {},
    listed: (editor, cwd = SANDBOX) => (editor ? undefined : cwd),
  }
}

const parseFolder = (cwd: string): string => {
  if (!isAbsolute(cwd) || !statSync(cwd, { throwIfNoEntry: false })?.isDirectory())
    throw invalid(`cwd must be the absolute path of a folder, and ${quote(cwd)} is not.`)
  return realpathSync(cwd)
}

const byName = (pairs: ReadonlyArray<{ name: string; value: string }>): Record<string, string> =>
  Object.fromEntries(pairs.map(({ name, value }) => [name, value]))

const parseServer = (server: McpServer): Note["servers"][string] => {
  const what = `of the MCP server ${quote(server.name)}`
  if ("command" in server) {
    expectText(`The command ${what}`, server.command)
    return { command: server.command, args: server.args, env: byName(server.env) }
  }
  if (server.type !== "http") throw invalid(`The transport ${what} must be stdio or http.`)
  expectHttpUrl(`The url ${what}`, server.url)
  return { url: server.url, headers: byName(server.headers) }
}

const parseOffer = ({ cwd, mcpServers = [], additionalDirectories = [] }: Offer): Omit<Note, "pid"> => {
  if (additionalDirectories.length > 0) throw invalid("A session has one folder: leave out additionalDirectories.")
  const servers: Record<string, Note["servers"][string]> = {}
  for (const [index, server] of mcpServers.entries()) {
    const name = `editor-${server.name.replaceAll(/[^A-Za-z\d]+/gu, "-").slice(0, MAX_SERVER_NAME_CHARACTERS)}`
    servers[name in servers ? `editor-${index + 1}` : name] = parseServer(server)
  }
  return { folder: parseFolder(cwd), servers }
}

/** Sessions work in the editor's folder, with its servers. `data` is the runtime's data folder. */
export const inEditor = (data: string): Workplace => ({
  takesServers: true,
  begin(offer) {
    const id = randomUUID()
    writeNote(data, id, parseOffer(offer))
    return id
  },
  resume(offer, editor) {
    if (!editor) throw invalid(`This session works in the agent's sandbox. Load it with "eva acp --sandbox".`)
    const settings = parseOffer(offer)
    if (settings.folder !== editor.folder)
      throw invalid(`This session works in ${quote(editor.folder)}. Load it there.`)
    writeNote(data, editor.id, settings)
  },
  end: (id) => removeNote(data, id),
  listed(editor, cwd) {
    if (cwd === undefined) return editor?.folder
    return existsSync(cwd) && editor?.folder === parseFolder(cwd) ? cwd : undefined
  },
})
