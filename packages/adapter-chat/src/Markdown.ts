import type { Nodes, Root, Table } from "mdast"
import { fromMarkdown } from "mdast-util-from-markdown"
import { gfmFromMarkdown } from "mdast-util-gfm"
import { gfm } from "micromark-extension-gfm"
import { fenced } from "./Text.ts"

/** A run of text in one style. Each platform writes these in its own form, so nothing in `text` is ever markup. */
export interface Span {
  readonly text: string
  readonly bold?: true
  readonly italic?: true
  readonly strike?: true
  readonly code?: true
  /** Present for a code block, and empty where it names no language. */
  readonly language?: string
  readonly url?: string
}

/** HTML stays text, and so do references, whose definitions may be in another part of the reply. */
const KEPT_AS_TEXT = ["htmlFlow", "htmlText", "definition", "gfmFootnoteDefinition", "tasklistCheck"]

const parse = (source: string): Root =>
  fromMarkdown(source, {
    extensions: [gfm({ singleTilde: false }), { disable: { null: KEPT_AS_TEXT } }],
    mdastExtensions: [gfmFromMarkdown()],
  })

const plainText = (spans: ReadonlyArray<Span>): string => spans.map(({ text }) => text).join("")

/** Terminals and code blocks give these two columns. */
const WIDE = /[\p{Script=Han}\p{Script=Hangul}\p{Script=Hiragana}\p{Script=Katakana}\p{Emoji_Presentation}]/gu
const widthOf = (text: string): number => text.replaceAll(WIDE, "  ").length

/** For a platform that has no links: each URL follows its words. */
export const withUrls = (spans: ReadonlyArray<Span>): string =>
  plainText(
    spans.map((span, at) =>
      span.url && span.url !== spans[at + 1]?.url ? { text: `${span.text} (${span.url})` } : span,
    ),
  )

const aligned = ({ children }: Table): string => {
  const rows = children.map((row) => row.children.map((cell) => withUrls(spansOf(cell))))
  const widths = rows[0]!.map((_, column) => rows.reduce((most, row) => Math.max(most, widthOf(row[column] ?? "")), 1))
  const line = (cells: ReadonlyArray<string>): string =>
    cells
      .map((cell, column) => cell + " ".repeat(Math.max(0, (widths[column] ?? 0) - widthOf(cell))))
      .join("  ")
      .trimEnd()
  return [rows[0]!, widths.map((width) => "-".repeat(width)), ...rows.slice(1)].map(line).join("\n")
}

const joined = (parts: ReadonlyArray<Array<Span>>, gap: string): Array<Span> =>
  parts.flatMap((part, index) => (index === 0 ? part : [{ text: gap }, ...part]))

/** Puts `first` before the first line, and `later` before the others. Code blocks are left to be copied. */
const prefixed = (spans: ReadonlyArray<Span>, first: string, later: string): Array<Span> => [
  { text: first },
  ...spans.map((span) =>
    span.language === undefined ? { ...span, text: span.text.replaceAll("\n", `\n${later}`) } : span,
  ),
]

/**
 * Other schemes can notify someone, as Telegram's `tg://user` does. Telegram refuses a whole message for one link whose
 * host has no dot, or is a placeholder such as `{team}.example.com`.
 */
const WEB_URL = /^https?:\/\/[\w-]+(?:\.[\w-]+)+\.?(?::[1-9]\d*)?\//u

const linked = (spans: Array<Span>, url: string): Array<Span> => {
  const words = plainText(spans)
  if (words === "") return [{ text: url }]
  // A bare address needs no words of its own.
  if ([words, `mailto:${words}`, `http://${words}`].includes(url)) return spans
  const href = URL.parse(url)?.href ?? ""
  return WEB_URL.test(href) ? spans.map((span) => ({ ...span, url: href })) : [...spans, { text: ` (${url})` }]
}

const spansOf = (node: Nodes): Array<Span> => {
  const parts = (): Array<Array<Span>> => ("children" in node ? node.children.map(spansOf) : [])
  const styled = (style: Omit<Span, "text">): Array<Span> =>
    parts().flatMap((part) => part.map((span) => ({ ...span, ...style })))
  // oxlint-disable-next-line typescript/switch-exhaustiveness-check -- the rest only hold text
  switch (node.type) {
    case "root":
      return joined(parts(), "\n\n")
    case "heading":
    case "strong":
      return styled({ bold: true })
    case "emphasis":
      return styled({ italic: true })
    case "delete":
      return styled({ strike: true })
    case "inlineCode":
      return [{ text: node.value, code: true }]
    case "code":
      return [{ text: node.value, language: node.lang ?? "" }]
    case "table":
      return [{ text: aligned(node), language: "" }]
    case "link":
      return linked(parts().flat(), node.url)
    case "image":
      return linked([{ text: node.alt ?? "" }], node.url)
    case "blockquote":
      return prefixed(joined(parts(), "\n\n"), "> ", "> ")
    case "list": {
      const marker = (index: number): string => (node.ordered ? `${(node.start ?? 1) + index}. ` : "• ")
      return joined(
        parts().map((item, index) => prefixed(item, marker(index), "   ")),
        "\n",
      )
    }
    case "listItem":
      return joined(parts(), "\n")
    case "break":
      return [{ text: "\n" }]
    case "thematicBreak":
      return [{ text: "———" }]
    default:
      return "value" in node ? [{ text: node.value }] : parts().flat()
  }
}

/** Markdown as styled text. A heading is bold, a table is a code block, and an image is a link. */
export const toSpans = (markdown: string): Array<Span> => {
  const spans = spansOf(parse(markdown)).filter(({ text }) => text !== "")
  // Platforms refuse an empty message.
  if (plainText(spans).trim() === "") return [{ text: markdown }]
  const gap = markdown.slice(markdown.trimEnd().length)
  return gap === "" ? spans : [...spans, { text: gap }]
}

/** Puts what `replace` gives in the place of each top-level block. */
const replacing = (markdown: string, replace: (block: Nodes) => string | undefined): string => {
  // The parser would skip a BOM without counting it.
  const source = markdown.replace(/^\uFEFF+/u, "")
  let [result, done] = ["", 0]
  for (const block of parse(source).children) {
    const replacement = replace(block)
    if (replacement === undefined) continue
    result += source.slice(done, block.position!.start.offset) + replacement
    done = block.position!.end.offset!
  }
  return result + source.slice(done)
}

/** Turns each table into a code block, before a cut can part its rows from its head. */
export const withoutTables = (markdown: string): string =>
  /-:? ?\||\| *:?-/u.test(markdown)
    ? replacing(markdown, (block) => (block.type === "table" ? fenced(aligned(block)) : undefined))
    : markdown

export const withBoldHeadings = (markdown: string): string =>
  replacing(markdown, (block) => (block.type === "heading" ? `**${withUrls(spansOf(block))}**\n` : undefined))
