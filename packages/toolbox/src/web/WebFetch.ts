import { startWorker } from "@evabus/agent-runtime"
import { decodeBody, EvaError, invalid, quote } from "@evabus/core"
import { judgeUrl, type Verdict } from "@evabus/policy"
import { clip, defineTool, type Tool, type ToolContext, untrusted } from "@evabus/session"
import * as Schema from "effect/Schema"
import { once } from "node:events"
import type { WebResponse } from "./Exchange.ts"
import { guardedFetch, parseUrl } from "./Fetch.ts"

const MAX_SHOWN_BYTES = 24_000

/** Word and Excel files have "xml" in the middle of their types, and are not text. */
const TEXT_TYPE = /^text\/|[/+-](?:json|ndjson|jsonl|xml|yaml|toml|javascript)\s*(?:;|$)/iu

const htmlToText = async (html: string, url: string, signal: AbortSignal): Promise<string> => {
  const worker = startWorker((await import("./html-worker.program.ts")).program, { workerData: { html, url } })
  const [text] = await once(worker, "message", { signal }).finally(() => void worker.terminate())
  return text
}

const textOf = async ({ url, headers, body }: WebResponse, signal: AbortSignal): Promise<string> => {
  const { "content-type": type = "text/plain" } = headers
  if (!TEXT_TYPE.test(type)) throw invalid(`The response is ${quote(type)}, not text.`)
  const text = decodeBody(body, type)
  return /html/iu.test(type) ? htmlToText(text, url, signal) : text
}

const mayReach = async ({ url }: { readonly url: string }, ctx: ToolContext): Promise<Verdict> => {
  const { network } = (await ctx.getSandbox()).policy
  try {
    return await judgeUrl(network, parseUrl(url))
  } catch (error) {
    return { decision: "deny", reason: EvaError.from(error).message }
  }
}

/** A URL can carry data out, so a host that is not on the allow-list needs approval. */
export const webFetch: Tool<{ readonly url: string; readonly offset?: number }, string> = defineTool({
  description: "Fetch a web page as text.",
  inputSchema: Schema.Struct({
    url: Schema.String,
    offset: Schema.optionalKey(Schema.Int.check(Schema.isGreaterThanOrEqualTo(0))),
  }),
  risk: "read",
  idempotent: true,
  timeout: "1 minute",
  approval: [mayReach],
  async execute({ url, offset = 0 }, ctx) {
    const { network } = (await ctx.getSandbox()).policy
    const headers = { accept: "text/markdown, text/html;q=0.9, */*;q=0.8" }
    const response = await guardedFetch(network, { url, headers }, { signal: ctx.abortSignal, approved: true })
    const text = await textOf(response, ctx.abortSignal)
    const shown = clip(text.slice(offset), MAX_SHOWN_BYTES)
    const end = offset + shown.length
    const more = end < text.length ? ` There is more, from offset ${end}.` : ""
    return untrusted(`${quote(response.url)} answered with status ${response.status}.${more}`, shown)
  },
})
