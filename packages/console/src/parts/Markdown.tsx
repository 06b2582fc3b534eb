import { type ComponentProps, createElement, type ReactNode } from "react"
import ReactMarkdown, { type Components } from "react-markdown"
import remarkGfm from "remark-gfm"
import { Fallible } from "./Parts.tsx"

/** Parsing more than this would hold up the page. */
const MAX_CHARACTERS = 50_000

/** Only to other sites. A link to the console itself could pass for one of its controls. */
const Link = ({ href = "", children }: ComponentProps<"a">): ReactNode =>
  /^(?:https?:\/\/|mailto:)/iu.test(href) ? (
    <a href={href} title={href} target="_blank" rel="noreferrer">
      {children}
    </a>
  ) : (
    children
  )

const directed =
  (tag: string) =>
  ({ children, start }: { children?: ReactNode; start?: number | undefined }): ReactNode =>
    createElement(tag, { dir: "auto", start }, children)

const components: Components = {
  ...Object.fromEntries(["p", "ul", "ol", "blockquote", "table"].map((tag) => [tag, directed(tag)])),
  // A reply's headings rank below the page's own.
  ...Object.fromEntries(["h1", "h2", "h3", "h4", "h5", "h6"].map((tag, at) => [tag, directed(at < 2 ? "h4" : "h5")])),
  a: Link,
  // Loading an image would tell its host whatever a model was led to put in the address.
  img: ({ src, alt }) => <Link href={src}>[Image{alt && `: ${alt}`}]</Link>,
}

/** A model's text. HTML in it is shown as text, and no image is loaded. */
export const Markdown = ({ text }: { text: string }): ReactNode => {
  const plain = (
    <p className="prose" dir="auto">
      {text}
    </p>
  )
  return text.length > MAX_CHARACTERS ? (
    plain
  ) : (
    <Fallible instead={() => plain}>
      <div className="markdown">
        <ReactMarkdown remarkPlugins={[remarkGfm]} components={components}>
          {text}
        </ReactMarkdown>
      </div>
    </Fallible>
  )
}
