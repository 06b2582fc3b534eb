import { prepareJsonSchemas } from "@evabus/agent-runtime"
import { didYouMean, FOUND_TOOLS, invalid, type Json, quote } from "@evabus/core"
import { type AnyTool, clip, defineTool, type EquipmentContext, Suspension, type TurnContext } from "@evabus/session"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import { setImmediate as yieldToOthers } from "node:timers/promises"
import type { Account } from "./Account.ts"
import { needsSignIn } from "./Credentials.ts"

/** Past this, the tools that were found longest ago are no longer offered. */
const MAX_FOUND_TOOLS = 60
const DEFAULT_HITS = 8
export const MAX_HITS = 20
const MAX_QUERY_CHARACTERS = 500
const MAX_SUMMARY_BYTES = 300

const namesIn = (value: Json | undefined): Array<string> =>
  Array.isArray(value) ? value.filter(Predicate.isString) : []

/** The tools that this session's searches have found, with the best hit of the latest search last. */
export const foundTools = ({ state: { turn, values } }: EquipmentContext): Array<string> =>
  turn?.recovery?.omitted?.foundTools ? [] : namesIn(values[FOUND_TOOLS])

const Input = Schema.Struct({
  query: Schema.optionalKey(
    Schema.String.check(Schema.isMaxLength(MAX_QUERY_CHARACTERS)).annotate({
      description: "A few words for what you want to do. Leave it out to browse.",
    }),
  ),
  connection: Schema.optionalKey(Schema.String.annotate({ description: "Search only this connection." })),
  limit: Schema.optionalKey(Schema.Int.check(Schema.isBetween({ minimum: 1, maximum: MAX_HITS }))),
})

/** `connection_search`. */
export const searchTool = (accountsOf: (ctx: TurnContext) => Array<Account>): AnyTool =>
  defineTool({
    description:
      "Finds tools in your connections. Those that it returns can be called from your next step on. " +
      "Naming a connection that needs a sign-in asks the user for one.",
    inputSchema: Input,
    risk: "read",
    idempotent: true,
    async execute({ query = "", connection: named, limit = DEFAULT_HITS }, ctx) {
      const all = accountsOf(ctx)
      const accounts = all.filter(({ connection }) => named === undefined || connection.name === named)
      const [first, second] = accounts
      if (!first) {
        const names = all.map(({ connection }) => connection.name)
        const hint = didYouMean(named ?? "", names) || ` There are: ${names.join(", ")}.`
        throw invalid(`There is no connection ${quote(named ?? "")}.${hint}`)
      }
      if (!second) {
        const reached = await first.attempt(ctx, () => first.link.ready())
        if (reached instanceof Suspension) return reached
      }

      const unavailable: Array<Json> = []
      const searches = accounts.map(async (account) => {
        await account.link.ready().catch((error: unknown) => {
          const reason = needsSignIn(error) ? "It needs a sign-in. Search it by name." : account.explain(error).message
          unavailable.push({ connection: account.connection.name, reason })
        })
        const { catalog } = account.link
        return catalog ? (await catalog.search(query)).map((hit) => ({ ...hit, catalog })) : []
      })
      const hits = (await Promise.all(searches)).flat().toSorted((a, b) => b.score - a.score)

      const tools: Array<{ name: string; description: string }> = []
      await prepareJsonSchemas()
      for (const { name, catalog } of hits) {
        if (tools.length === limit) break
        // Each tool's schema is compiled here, which takes a while for a large one.
        await yieldToOthers()
        const tool = catalog.tool(name)
        if (tool) tools.push({ name, description: clip(tool.description, MAX_SUMMARY_BYTES) })
      }
      const names = tools.map(({ name }) => name).toReversed()
      ctx.values.update(FOUND_TOOLS, (before) =>
        [...namesIn(before).filter((name) => !names.includes(name)), ...names].slice(-MAX_FOUND_TOOLS),
      )
      return { tools, matches: hits.length, ...(unavailable.length > 0 && { unavailable }) }
    },
  })
