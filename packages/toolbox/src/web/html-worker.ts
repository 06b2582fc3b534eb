// A large or deeply nested page takes seconds to convert, which the runtime's thread cannot spare.
import { convert } from "html-to-text"
import { parentPort, workerData } from "node:worker_threads"

const MAX_HTML_DEPTH = 100

const { html, url }: { html: string; url: string } = workerData
const [, declared = ""] = /<base\s[^<>]*?href\s*=\s*["']?([^"'\s>]+)/iu.exec(html) ?? []
const base = URL.parse(declared, url)?.href ?? url
const oneLine = { leadingLineBreaks: 1, trailingLineBreaks: 1 }

parentPort!.postMessage(
  convert(html, {
    wordwrap: false,
    limits: { maxDepth: MAX_HTML_DEPTH },
    selectors: [
      {
        selector: "a",
        options: {
          noAnchorUrl: true,
          pathRewrite: (href: string) => (href.startsWith("#") ? href : (URL.parse(href, base)?.href ?? "")),
        },
      },
      ...["img", "svg"].map((selector) => ({ selector, format: "skip" })),
      ...["tr", "td", "th"].map((selector) => ({ selector, format: "block", options: oneLine })),
      ...["h1", "h2", "h3", "h4", "h5", "h6"].map((selector) => ({ selector, options: { uppercase: false } })),
    ],
  }),
)
