import { fromMarkdown } from "mdast-util-from-markdown"

const graphemes = new Intl.Segmenter()

/** Shows as nothing, and parts an `@` from the name that would be notified. */
const BREAK = "\u200b"

const cutAt = (text: string, max: number): number => {
  const head = text.slice(0, max)
  for (const gap of ["\n\n", "\n", " "]) {
    const at = head.lastIndexOf(gap)
    if (at >= max / 2) return at + gap.length
  }
  // Two more units show whether a character goes on past the limit. Only a pile of accents is longer than a part.
  return graphemes.segment(text.slice(0, max + 2)).containing(max)?.index || max - Number(!head.isWellFormed())
}

/** The start of the code block that `markdown` ends in, if it does. */
const openFence = (markdown: string): { readonly fence: string; readonly language: string } | undefined => {
  let open: ReturnType<typeof openFence>
  for (const [, indent, marks = "", rest = ""] of markdown.matchAll(/^( {0,12})(`{3,12}|~{3,12})([^`\n]*)$/gmu)) {
    if (!open) open = { fence: indent + marks, language: /^[\w+#-]{0,24}/u.exec(rest)![0] }
    else if (marks.startsWith(open.fence.trim()) && rest.trim() === "") open = undefined
  }
  return open
}

/**
 * Cuts between paragraphs, lines, words or characters, in that order of choice. In Markdown, a code block that is cut is
 * closed, and opened again in the next part.
 */
export const split = (
  text: string,
  { max, size, isMarkdown }: { max: number; size: (part: string) => number; isMarkdown: boolean },
): Array<string> => {
  const parts: Array<string> = []
  for (let rest = text, room = max; rest !== "";) {
    const taken = rest.length <= room ? rest : rest.slice(0, cutAt(rest, room))
    const open = isMarkdown && taken !== rest ? openFence(taken) : undefined
    const part = open ? `${taken.replace(/\n$/u, "")}\n${open.fence}` : taken
    const used = size(part)
    if (used > max) {
      room = Math.floor((taken.length * max) / used)
      continue
    }
    parts.push(part)
    const reopened = open ? `${open.fence}${open.language}\n` : ""
    // Reopening must leave less to do than before.
    rest = (reopened.length < taken.length ? reopened : "") + rest.slice(taken.length)
    room = max
  }
  return parts
}

/** Leaves e-mail addresses alone. */
export const withoutMentions = (text: string): string => text.replaceAll(/(?<![A-Za-z0-9])@(?=\S)/gu, `@${BREAK}`)

/** A Markdown code block that its text cannot close. */
export const fenced = (text: string): string => `\`\`\`\n${text.replaceAll(/`(?=`)/gu, `\`${BREAK}`)}\n\`\`\``

const inertProse = (text: string): string =>
  withoutMentions(text)
    .replaceAll(/&(?=#?\w+;)/gu, "&amp;")
    .replaceAll("<", "&lt;")
    .replaceAll("`", "&#96;")
    .replaceAll("~~~", "&#126;~~")
    .replaceAll("![", `!${BREAK}[`)

interface Node {
  readonly type: string
  readonly children?: ReadonlyArray<Node>
  readonly position?: { readonly start: { offset?: number }; readonly end: { offset?: number } }
}

const leaves = (node: Node): Array<Node> => node.children?.flatMap(leaves) ?? [node]

/** Markdown with no mention, HTML or image. Code stays as it is, so that it can be copied. */
export const inertMarkdown = (text: string): string => {
  // The parser would skip a BOM without counting it.
  const source = text.replace(/^\uFEFF+/u, "")
  const tree = fromMarkdown(source, { extensions: [{ disable: { null: ["htmlFlow", "htmlText", "autolink"] } }] })
  let [result, done] = ["", 0]
  for (const { type, position } of leaves(tree)) {
    const [start = 0, end = 0] = [position?.start.offset, position?.end.offset]
    const code = source.slice(start, end)
    // In a table's row or straight after a URL, GitHub would not take a span for code.
    const isSpan =
      type === "inlineCode" &&
      !/[|\n\r]/u.test(code) &&
      /(?:^|[ \n])[(*_]{0,3}$/u.test(source.slice(Math.max(0, start - 5), start))
    if (!isSpan && !(type === "code" && /^(?:```|~~~)/u.test(code))) continue
    result += inertProse(source.slice(done, start)) + code
    done = end
  }
  return result + inertProse(source.slice(done))
}
