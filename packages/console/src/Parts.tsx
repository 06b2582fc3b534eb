import { type EvaError, visibleJson } from "@evabus/core"
import { Bot, Box, Cable, ChevronDown, ChevronRight, type LucideIcon, Search, Route } from "lucide-react"
import { Fragment, type ReactNode, useMemo } from "react"
import { instant, relative } from "./Format.ts"
import { href, useRoute } from "./Route.ts"

/** Past this, JSON is shown without colours, which cost an element a token. */
const MAX_COLOURED_CHARACTERS = 20_000

export const kindIcons = { actor: Box, agent: Bot, worker: Cable, workflow: Route }

export type Tone = "good" | "warn" | "bad" | "accent" | undefined

interface Wrapping {
  readonly children?: ReactNode
}

export const Header = ({ title, about, children }: Wrapping & { title: ReactNode; about: ReactNode }): ReactNode => (
  <header className="header">
    <div>
      <h1>{title}</h1>
      <p>{about}</p>
    </div>
    <div className="row">{children}</div>
  </header>
)

export const Badge = ({ tone, children }: Wrapping & { tone?: Tone }): ReactNode => (
  <span className={`badge ${tone ?? ""}`}>{children}</span>
)

export const Empty = ({ icon: Icon, title, children }: Wrapping & { icon: LucideIcon; title: string }): ReactNode => (
  <div className="empty">
    <Icon />
    <h2>{title}</h2>
    <p>{children}</p>
  </div>
)

export const Problem = ({ error }: { error: Pick<EvaError, "message"> | undefined }): ReactNode =>
  error && (
    <p className="notice bad" role="alert">
      {error.message}
    </p>
  )

/** A settled card makes room for the next, which the second half of a double click would settle unread. */
export const singleClick =
  (act: () => void) =>
  ({ detail }: { readonly detail: number }): void => {
    if (detail <= 1) act()
  }

export const When = ({ time }: { time: number }): ReactNode => <time title={instant(time)}>{relative(time)}</time>

const jsonToken = /("(?:[^"\\]|\\.)*":?|[-\d][\d.e+-]*|true|false|null)/u

const tokenClass = (token: string): string => (token.endsWith(":") ? "name" : token.startsWith('"') ? "text" : "atom")

export const JsonView = ({ value }: { value: unknown }): ReactNode => {
  const parts = useMemo(() => {
    const text = visibleJson(value)
    return text.length > MAX_COLOURED_CHARACTERS ? [text] : text.split(jsonToken)
  }, [value])
  return (
    <pre className="json">
      {parts.map((part, index) =>
        index % 2 === 0 ? (
          part
        ) : (
          <span key={index} className={tokenClass(part)}>
            {part}
          </span>
        ),
      )}
    </pre>
  )
}

/** Names and values. One without a value is left out. */
export const Facts = ({ of }: { of: Readonly<Record<string, ReactNode>> }): ReactNode => (
  <dl className="facts">
    {Object.entries(of).map(
      ([name, value]) =>
        value !== undefined && (
          <Fragment key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </Fragment>
        ),
    )}
  </dl>
)

/** A column whose name starts with "#" holds numbers. */
export const Table = ({ columns, children }: Wrapping & { columns: ReadonlyArray<string> }): ReactNode => (
  <div className="scrolls">
    <table>
      <thead>
        <tr>
          {columns.map((name) => (
            <th key={name} className={name.startsWith("#") ? "number" : undefined}>
              {name.replace("#", "")}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>{children}</tbody>
    </table>
  </div>
)

/** Links that set `after` in the view's address. */
export const Pager = ({ next }: { next: string | undefined }): ReactNode => {
  const { view, query } = useRoute()
  if (next === undefined && !query["after"]) return null
  return (
    <nav className="pager" aria-label="Pages">
      {query["after"] && (
        <a className="button" href={href(view, { ...query, after: undefined })}>
          First page
        </a>
      )}
      {next !== undefined && (
        <a className="button" href={href(view, { ...query, after: next })}>
          Next page <ChevronRight />
        </a>
      )}
    </nav>
  )
}

/** A field that applies on Enter, and that "/" focuses. */
export const Filter = (props: {
  label: string
  placeholder: string
  value: string | undefined
  onApply: (text: string) => void
}): ReactNode => (
  <label className="filter">
    <Search />
    <input
      key={props.value}
      data-filter
      aria-label={props.label}
      placeholder={props.placeholder}
      defaultValue={props.value}
      spellCheck={false}
      onKeyDown={({ key, currentTarget }) => key === "Enter" && props.onApply(currentTarget.value)}
    />
    <kbd>/</kbd>
  </label>
)

export const Choice = (props: {
  label: string
  /** The name of choosing none. */
  any?: string
  options: ReadonlyArray<string>
  value: string | undefined
  onChange: (value: string) => void
}): ReactNode => (
  <span className="choice">
    <select aria-label={props.label} value={props.value ?? ""} onChange={({ target }) => props.onChange(target.value)}>
      {props.any && <option value="">{props.any}</option>}
      {props.options.map((option) => (
        <option key={option}>{option}</option>
      ))}
    </select>
    <ChevronDown />
  </span>
)

export const Patterns = ({ of }: { of: ReadonlyArray<string> }): ReactNode => (
  <span className="patterns">
    {of.map((pattern) => (
      <a key={pattern} href={href("events", { pattern })}>
        {pattern}
      </a>
    ))}
  </span>
)

export const Sparkline = ({ values }: { values: ReadonlyArray<number> }): ReactNode => {
  const peak = Math.max(1, ...values)
  const shown = values.length < 2 ? [0, 0] : values
  const line = shown
    .map((value, index) => `${(index / (shown.length - 1)) * 100},${29 - (value / peak) * 27}`)
    .join(" ")
  return (
    <svg className="sparkline" viewBox="0 0 100 30" preserveAspectRatio="none" aria-hidden>
      <polygon points={`0,30 ${line} 100,30`} />
      <polyline points={line} />
    </svg>
  )
}
