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

/** Cuts between paragraphs, lines, words or characters, in that order of choice, so that the parts join to `text`. */
export const split = (
  text: string,
  max: number,
  size: (part: string) => number = (part) => part.length,
): Array<string> => {
  const parts: Array<string> = []
  for (let rest = text, room = max; rest !== "";) {
    const part = rest.length <= room ? rest : rest.slice(0, cutAt(rest, room))
    if (size(part) > max) {
      room = Math.floor((part.length * max) / size(part))
      continue
    }
    parts.push(part)
    rest = rest.slice(part.length)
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

/** GitHub's Markdown with no mention, HTML or image. Code stays as it is, so that it can be copied. */
export const inertMarkdown = async (text: string): Promise<string> => {
  const { fromMarkdown } = await import("mdast-util-from-markdown")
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
