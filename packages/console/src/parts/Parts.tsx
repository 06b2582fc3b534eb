import { type ErrorJson, type EvaError, visibleJson } from "@evabus/core"
import { Bot, Box, Cable, type LucideIcon, Route } from "lucide-react"
import { Component, Fragment, type ReactNode, use, useMemo } from "react"
import { PulseContext } from "../data/Pulse.ts"
import { type Read, useNow } from "../data/Read.ts"
import { instant, preview, relative } from "../Format.ts"

/** Past this, JSON is shown without colours, which cost an element a token. */
const MAX_COLOURED_CHARACTERS = 20_000

export const kindIcons = { actor: Box, agent: Bot, worker: Cable, workflow: Route }

export type Tone = "good" | "warn" | "bad" | "accent" | undefined

export interface Wrapping {
  readonly children?: ReactNode
}

export const Header = ({ title, about, children }: Wrapping & { title: ReactNode; about: ReactNode }): ReactNode => (
  <header className="header">
    <div>
      <h1>{title}</h1>
      <p>{about}</p>
    </div>
    {children && <div className="row wraps">{children}</div>}
  </header>
)

/** A card with a title. `aside` stands beside the title. */
export const Section = ({ title, aside, children }: Wrapping & { title: string; aside?: ReactNode }): ReactNode => (
  <section className="card" aria-label={title}>
    <div className="row wraps heading">
      <h2 className="grows">{title}</h2>
      {aside}
    </div>
    {children}
  </section>
)

export const Badge = ({ tone, children }: Wrapping & { tone?: Tone }): ReactNode => (
  <span className={`badge ${tone ?? ""}`}>{children}</span>
)

const tones: Readonly<Record<string, Tone>> = Object.fromEntries(
  Object.entries({
    good: "done completed ok",
    accent: "running started allowed",
    warn: "waiting parked retrying timeout undone unknown stopped",
    bad: "failed dead error denied",
  } as const).flatMap(([tone, words]) => words.split(" ").map((word) => [word, tone as Tone])), // its own keys
)

/** One word has one colour, whether it is the state of a run, a session, a call or a delivery. */
export const toneOf = (state: string): Tone => tones[state]

export const State = ({ of }: { of: string }): ReactNode => <Badge tone={toneOf(of)}>{of}</Badge>

export const Stat = (
  props: Wrapping & { to?: string; name: string; value: string; note: string; tone?: Tone },
): ReactNode => {
  const Tag = props.to ? "a" : "div"
  return (
    <Tag className="card stat" href={props.to}>
      <span>{props.name}</span>
      <strong className={props.tone}>{props.value}</strong>
      <span className="faint">{props.note}</span>
      {props.children}
    </Tag>
  )
}

export const Empty = ({ icon: Icon, title, children }: Wrapping & { icon: LucideIcon; title: string }): ReactNode => (
  <div className="empty">
    <Icon />
    <h2>{title}</h2>
    <p>{children}</p>
  </div>
)

/** Why something could not be read. While the daemon does not answer, the status bar says that for all views. */
export const Problem = ({ error }: { error: EvaError | undefined }): ReactNode =>
  error &&
  (use(PulseContext)?.isLive || !error.retryable) && (
    <p className="notice bad" role="alert">
      {error.message}
    </p>
  )

/** What has been read, or else why not. Nothing is called empty before the daemon has said so. */
export const Loaded = <A,>({ read, children }: { read: Read<A>; children: (data: A) => ReactNode }): ReactNode => (
  <>
    <Problem error={read.error} />
    {read.data !== undefined
      ? children(read.data)
      : (read.error?.retryable ?? true) && <p className="loading">Loading…</p>}
  </>
)

/** Shows `instead` if drawing its children throws, so that one odd value does not blank the page. */
export class Fallible extends Component<Wrapping & { instead: (error: unknown) => ReactNode }> {
  override state: { error?: unknown } = {}

  static getDerivedStateFromError(error: unknown): { error: unknown } {
    return { error }
  }

  override render(): ReactNode {
    return "error" in this.state ? this.props.instead(this.state.error) : this.props.children
  }
}

export const When = ({ time }: { time: number }): ReactNode => (
  <time title={instant(time)}>{relative(time, useNow())}</time>
)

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

/** A value on one line, which opens to all of it. */
export const Folded = ({ label, value }: { label?: string; value: unknown }): ReactNode => (
  <details>
    <summary>
      {label} <code className="faint">{preview(value) || "null"}</code>
    </summary>
    <JsonView value={value} />
  </details>
)

/** A stored error, with its stack. */
export const Failure = ({ error, isOpen }: { error: ErrorJson; isOpen?: boolean }): ReactNode => (
  <>
    <p className="notice bad prose" dir="auto">
      <code>{error.kind}</code> {error.message}
    </p>
    {error.cause && (
      <details open={isOpen}>
        <summary>
          Stack <code className="faint">{/^\s+(at .*)$/mu.exec(error.cause)?.[1]}</code>
        </summary>
        <pre className="json">{error.cause}</pre>
      </details>
    )}
  </>
)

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

export interface Column<Item> {
  readonly name: string
  /** A `wide` column takes the room that is left, and cuts what does not fit. */
  readonly kind?: "number" | "wide"
  readonly cell: (item: Item) => ReactNode
}

/** On a narrow screen, each row becomes a block in which the cells have their names. */
export const Table = <Item,>(props: {
  items: ReadonlyArray<Item>
  idOf: (item: Item) => string | number
  columns: ReadonlyArray<Column<Item>>
}): ReactNode => (
  <div className="scrolls">
    <table className="table">
      <thead>
        <tr>
          {props.columns.map(({ name, kind }) => (
            <th key={name} className={kind}>
              {name}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {props.items.map((item) => (
          <tr key={props.idOf(item)}>
            {props.columns.map(({ name, kind, cell }) => (
              <td key={name} className={kind} data-name={name}>
                {cell(item)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  </div>
)
