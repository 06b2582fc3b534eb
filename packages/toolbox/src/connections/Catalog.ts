import { EvaError, invalid, quote } from "@evabus/core"
import { type AnyTool, checkTool } from "@evabus/session"
import type { ConnectionOptions, Dropped, Listing, RemoteTool } from "./Connection.ts"
import { toolName, wildcard } from "./Names.ts"

import type MiniSearch from "minisearch"

/** A connection with more tools than this is reached through `connection_search`. */
const MAX_OFFERED_TOOLS = 30
const MAX_SCHEMA_CHARACTERS = 100_000

export interface Shelf {
  readonly connection: string
  readonly lists: ConnectionOptions["tools"]
  toTool(this: void, remote: RemoteTool): AnyTool
  warn(this: void, message: string): void
}

/** `getUserById` and `get_user_by_id` have the same words. */
const words = (text: string): Array<string> => text.split(/[^\p{L}\p{N}]+|(?<=\p{Ll})(?=\p{Lu})/u)

/** One listing of a connection's tools, under the names that the model uses. */
export class Catalog {
  readonly #shelf: Shelf
  readonly #remote = new Map<string, RemoteTool>()
  readonly #tools = new Map<string, AnyTool | undefined>()
  #index: Promise<MiniSearch> | undefined

  constructor({ tools, dropped }: Listing, shelf: Shelf) {
    this.#shelf = shelf
    const { connection, lists: { allow = ["*"], block = [] } = {} } = shelf
    // A list may also use the name that the model sees. Otherwise a `block` with that name would silently block
    // nothing.
    const matcher = (pattern: string): ((tool: { readonly name: string }) => boolean) => {
      const wanted = wildcard(pattern)
      return ({ name }) => wanted.test(name) || wanted.test(toolName(connection, name))
    }
    const [allowed, blocked] = [allow.map(matcher), block.map(matcher)]
    const isWanted = (tool: { readonly name: string }): boolean =>
      allowed.some((matches) => matches(tool)) && !blocked.some((matches) => matches(tool))
    for (const pattern of [...allow, ...block]) {
      if (pattern !== "*" && ![...tools, ...dropped].some(matcher(pattern)))
        shelf.warn(`Its list of tools has ${quote(pattern)}, which matches none.`)
    }

    for (const each of dropped.filter(isWanted)) this.#drop(each)
    for (const tool of tools.filter(isWanted)) {
      const name = toolName(connection, tool.name)
      if (this.#remote.has(name)) this.#drop({ name: tool.name, reason: "Another tool has its name." })
      else this.#remote.set(name, tool)
    }
  }

  get isLarge(): boolean {
    return this.#remote.size > MAX_OFFERED_TOOLS
  }

  names(): Array<string> {
    return [...this.#remote.keys()]
  }

  /** A schema is compiled when its tool is first wanted, so a tool that nobody finds costs nothing. */
  tool(name: string): AnyTool | undefined {
    const remote = this.#remote.get(name)
    if (!remote || this.#tools.has(name)) return this.#tools.get(name)
    try {
      if (JSON.stringify(remote.inputSchema).length > MAX_SCHEMA_CHARACTERS)
        throw invalid(`Its schema is longer than the limit of ${MAX_SCHEMA_CHARACTERS} characters.`)
      this.#tools.set(name, checkTool(this.#shelf.toTool(remote)))
    } catch (error) {
      this.#tools.set(name, undefined)
      this.#drop({ name: remote.name, reason: EvaError.from(error).message })
    }
    return this.#tools.get(name)
  }

  /** With no words to look for, every tool matches. */
  async search(query: string): Promise<Array<{ readonly name: string; readonly score: number }>> {
    if (words(query).every((word) => word === "")) return this.names().map((name) => ({ name, score: 0 }))
    this.#index ??= import("minisearch").then(({ default: Index }) => {
      const index = new Index({ fields: ["id", "description"], tokenize: words })
      index.addAll([...this.#remote].map(([id, { description }]) => ({ id, description })))
      return index
    })
    const hits = (await this.#index).search(query, { boost: { id: 3 }, prefix: true, fuzzy: 0.2 })
    return hits.map(({ id, score }) => ({ name: String(id), score }))
  }

  #drop(dropped: Dropped): void {
    this.#shelf.warn(`Its tool ${quote(dropped.name)} is left out. ${dropped.reason}`)
  }
}
