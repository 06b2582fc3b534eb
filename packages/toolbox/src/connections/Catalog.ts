import { EvaError, invalid, quote } from "@evabus/core"
import { type AnyTool, checkTool } from "@evabus/session"
import { setImmediate as yieldToOthers } from "node:timers/promises"
import type { ConnectionOptions, Dropped, Listing, RemoteTool } from "./Connection.ts"
import { toolName, wildcard } from "./Names.ts"

import type MiniSearch from "minisearch"

/** A connection with more tools than this is reached through `connection_search`. */
const MAX_OFFERED_TOOLS = 30
const MAX_SCHEMA_CHARACTERS = 100_000
const TOOLS_INDEXED_AT_ONCE = 25
/** Past any score that words alone can reach. */
const EXACT_SCORE = 1e9

export interface CatalogOptions {
  readonly connection: string
  readonly lists: ConnectionOptions["tools"]
  toTool(this: void, remote: RemoteTool): AnyTool
  warn(this: void, message: string): void
}

/** `getUserById` and `get_user_by_id` have the same words. */
const words = (text: string): Array<string> => text.split(/[^\p{L}\p{N}]+|(?<=\p{Ll})(?=\p{Lu})/u)

/** Articles are left out: nearly every summary has one. */
const termsOf = (text: string): Array<string> =>
  words(text).flatMap((word) => (/^(?:an?|the|)$/iu.test(word) ? [] : [word.toLowerCase()]))

/** A tool's own summary, or else the first sentence of its description. */
const summaryOf = ({ summary, description }: RemoteTool): string =>
  summary || (description.trimStart().split(/\n|\.\s/u, 1)[0] ?? "")

/**
 * In a large API, dozens of tools have every word of a query. The one that is meant has few other words in its summary,
 * which a score for each word cannot see.
 */
const rank = (score: number, query: ReadonlyArray<string>, tool: RemoteTool): number => {
  const summary = termsOf(summaryOf(tool))
  if ([summary, termsOf(tool.name)].some((terms) => terms.join() === query.join())) return EXACT_SCORE + score
  const [asked, said] = [new Set(query), new Set(summary)]
  return score * (1 + (4 * asked.intersection(said).size) / asked.union(said).size)
}

/** One listing of a connection's tools, under the names that the model uses. */
export class Catalog {
  readonly #options: CatalogOptions
  readonly #remote = new Map<string, RemoteTool>()
  readonly #tools = new Map<string, AnyTool | undefined>()
  #index: Promise<MiniSearch> | undefined

  constructor({ tools, dropped }: Listing, options: CatalogOptions) {
    this.#options = options
    const { connection, lists: { allow = ["*"], block = [] } = {} } = options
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
        options.warn(`Its list of tools has ${quote(pattern)}, which matches none.`)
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
      this.#tools.set(name, checkTool(this.#options.toTool(remote)))
    } catch (error) {
      this.#tools.set(name, undefined)
      this.#drop({ name: remote.name, reason: EvaError.from(error).message })
    }
    return this.#tools.get(name)
  }

  /** With no words to look for, every tool matches. */
  async search(query: string): Promise<Array<{ readonly name: string; readonly score: number }>> {
    const terms = termsOf(query)
    if (terms.length === 0) return this.names().map((name) => ({ name, score: 0 }))
    const index = await (this.#index ??= this.#buildIndex())
    return index
      .search(query, { boost: { id: 2, summary: 3 }, prefix: (term) => term.length > 2, fuzzy: 0.2 })
      .map(({ id, score }) => ({ name: String(id), score: rank(score, terms, this.#remote.get(id)!) }))
  }

  async #buildIndex(): Promise<MiniSearch> {
    const { default: Index } = await import("minisearch")
    const index = new Index({ fields: ["id", "summary", "description"], tokenize: termsOf })
    for (const [id, tool] of this.#remote) {
      if (index.documentCount % TOOLS_INDEXED_AT_ONCE === 0) await yieldToOthers()
      index.add({ id, summary: summaryOf(tool), description: tool.description })
    }
    return index
  }

  #drop(dropped: Dropped): void {
    this.#options.warn(`Its tool ${quote(dropped.name)} is left out. ${dropped.reason}`)
  }
}
