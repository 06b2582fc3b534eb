import { conflict, EvaError, type FilePart, invalid, mediaTypeOfName, quote } from "@evabus/core"
import { allow, type Verdict } from "@evabus/policy"
import { defineTool, type FileVersion, type Found, type Tool, type ToolContext } from "@evabus/session"
import * as Schema from "effect/Schema"
import { basename } from "node:path"
import { applyEdit, type Edit } from "./Edit.ts"

const DEFAULT_READ_LINES = 2000
const MAX_SHOWN_PATHS = 500
const MAX_SHOWN_MATCHES = 100

const Count = Schema.Int.check(Schema.isGreaterThanOrEqualTo(1))

interface AtPath {
  readonly path: string
}

/**
 * The sandbox checks again as the tool runs. Checking here logs the refusal, and asks no person about a path that is
 * refused.
 */
const inBounds = async ({ path = "." }: Partial<AtPath>, ctx: ToolContext): Promise<Verdict> => {
  try {
    await (await ctx.getSandbox()).locate(path)
    return allow
  } catch (error) {
    const { kind, message } = EvaError.from(error)
    // The tool itself reports any other fault.
    return kind === "permission_denied" ? { decision: "deny", reason: message } : allow
  }
}

export const mayWrite = async (_: unknown, ctx: ToolContext): Promise<Verdict> => {
  const { isolated, readOnly } = (await ctx.getSandbox()).policy
  if (readOnly) return { decision: "deny", reason: "The workspace is read-only." }
  return isolated ? allow : { decision: "ask", reason: "It writes a file on the host." }
}

/** The name of the session value that holds the version of a file that the model has seen. */
const seen = (path: string): string => `eva.seen:${path}`

const remember = (ctx: ToolContext, { path, version }: FileVersion): void =>
  ctx.values.update(seen(path), () => version)

export const readFile: Tool<AtPath & { readonly offset?: number; readonly limit?: number }, string> = defineTool({
  description: "Read a text file in your workspace, as numbered lines: limit of them, from line offset.",
  inputSchema: Schema.Struct({
    path: Schema.String,
    offset: Schema.optionalKey(Count),
    limit: Schema.optionalKey(Count),
  }),
  risk: "read",
  idempotent: true,
  approval: [inBounds],
  async execute({ path, offset = 1, limit = DEFAULT_READ_LINES }, ctx) {
    const page = await (await ctx.getSandbox()).readLines(path, offset, Math.min(limit, DEFAULT_READ_LINES))
    if (page.items.length === 0 && offset > 1) throw invalid(`The file ends before line ${offset}.`)
    remember(ctx, page)
    const lines = page.items.map((line, index) => `${offset + index}\t${line}`)
    if (page.more) lines.push(`[There is more, from offset ${offset + lines.length}.]`)
    return lines.join("\n") || "[The file is empty.]"
  },
})

export const writeFile: Tool<AtPath & { readonly content: string }, string> = defineTool({
  description: "Create a file in your workspace, or replace one that you have read.",
  inputSchema: Schema.Struct({ path: Schema.String, content: Schema.String }),
  approval: [inBounds, mayWrite],
  async execute({ path, content }, ctx) {
    const expectSeen = (present: FileVersion): void => {
      const known = ctx.values.get(seen(present.path))
      if (present.version === null || present.version === known) return
      const why = known ? "has changed since you read it" : "exists, and you have not read it"
      throw conflict(`${quote(path)} ${why}. Use read_file first.`)
    }
    const written = await (await ctx.getSandbox()).writeFile(path, content, expectSeen)
    remember(ctx, written)
    return `Wrote ${Buffer.byteLength(content)} bytes to ${written.path}.`
  },
})

export const editFile: Tool<AtPath & Edit, string> = defineTool({
  description: "Replace the exact text old with new in a file. It must occur once, unless all is true.",
  inputSchema: Schema.Struct({
    path: Schema.String,
    old: Schema.String,
    new: Schema.String,
    all: Schema.optionalKey(Schema.Boolean),
  }),
  approval: [inBounds, mayWrite],
  async execute({ path, ...edit }, ctx) {
    let count = 0
    let before: string | null = null
    const after = await (
      await ctx.getSandbox()
    ).updateFile(path, (text, { version }) => {
      const edited = applyEdit(text, edit)
      count = edited.count
      before = version
      return edited.text
    })
    // If the model had seen the file before its own edit, it counts as having seen the new version.
    ctx.values.update(seen(after.path), (known = null) => (known === before ? after.version : known))
    return `Replaced ${count} in ${after.path}.`
  },
})

const listing = ({ items, more }: Found<string>): string =>
  [...items, ...(more ? ["[There are more. Narrow the search.]"] : [])].join("\n") || "[Nothing matches.]"

type Search = Partial<AtPath> & { readonly pattern: string }

export const glob: Tool<Search, string> = defineTool({
  description: "List the files in your workspace, or its folder path, that match a pattern such as **/*.ts.",
  inputSchema: Schema.Struct({ pattern: Schema.String, path: Schema.optionalKey(Schema.String) }),
  risk: "read",
  idempotent: true,
  approval: [inBounds],
  execute: async ({ pattern, path }, ctx) =>
    listing(await (await ctx.getSandbox()).glob(pattern, { path, limit: MAX_SHOWN_PATHS })),
})

export const grep: Tool<Search & { readonly glob?: string; readonly ignoreCase?: boolean }, string> = defineTool({
  description: "Find the lines that match a JavaScript regular expression, in your workspace or under path.",
  inputSchema: Schema.Struct({
    pattern: Schema.String,
    path: Schema.optionalKey(Schema.String),
    glob: Schema.optionalKey(Schema.String),
    ignoreCase: Schema.optionalKey(Schema.Boolean),
  }),
  risk: "read",
  idempotent: true,
  approval: [inBounds],
  async execute({ pattern, ...options }, ctx) {
    const { items, more } = await (await ctx.getSandbox()).grep(pattern, { ...options, limit: MAX_SHOWN_MATCHES })
    return listing({ items: items.map(({ path, line, text }) => `${path}:${line}:${text}`), more })
  },
})

export const workspaceFile = async (path: string, ctx: ToolContext): Promise<FilePart> => {
  const bytes = await (await ctx.getSandbox()).readBytes(path)
  if (bytes.length === 0) throw invalid("The file is empty.")
  const mediaType = mediaTypeOfName(path)
  const type = mediaType.startsWith("image/") ? "image" : "file"
  return { type, mediaType, name: basename(path), data: Buffer.from(bytes).toString("base64") }
}

/** Not built in: an agent has it only if its `tools` name it. A chat platform posts the file. */
export const sendFile: Tool<AtPath, { sendToUser: true }> = defineTool({
  description: "Send a file from your workspace to the people in this conversation.",
  inputSchema: Schema.Struct({ path: Schema.String }),
  idempotent: true,
  approval: [inBounds],
  async execute({ path }, ctx) {
    ctx.attach(await workspaceFile(path, ctx))
    return { sendToUser: true as const }
  },
  toModelOutput: () => "The file is being sent.",
})
