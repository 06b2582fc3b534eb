import { type Event, isSessionTopic, ownerOf, visible } from "@evabus/core"
import type { ReactNode } from "react"
import { href, traceOf, useRoute } from "../Route.ts"

/** The views that can be narrowed to one tenant. */
const BY_TENANT = new Set(["events", "sessions", "inbox", "dead-letters", "timers", "runs", "cost"])

/** A link in a row that the arrow keys choose is no stop for Tab. */
interface Skippable {
  readonly tabIndex?: -1 | undefined
}

export const TenantLink = ({ tenant, tabIndex }: { tenant: string | undefined } & Skippable): ReactNode => {
  const { view, query } = useRoute()
  if (tenant === undefined) return null
  const to = BY_TENANT.has(view) ? href(view, { ...query, after: undefined, tenant }) : href("find", { tenant })
  return (
    <a className="badge tenant" href={to} title={`Tenant ${tenant}`} tabIndex={tabIndex}>
      {visible(tenant)}
    </a>
  )
}

export type Keyed = Partial<Record<"key" | "tenant", string | undefined> & Pick<Event, "topic">>

/** The key of anything, with its tenant. A session's events have the session's ID for a key. */
export const KeyLink = ({ of: { key, tenant, topic }, tabIndex }: { of: Keyed } & Skippable): ReactNode =>
  (key || tenant) && (
    <span className="key">
      {key && (
        <a
          href={topic && isSessionTopic(topic) ? href("sessions", { id: key }) : href("find", { key, tenant })}
          dir="auto"
          tabIndex={tabIndex}
        >
          {visible(key)}
        </a>
      )}{" "}
      <TenantLink tenant={tenant} tabIndex={tabIndex} />
    </span>
  )

export const EventLink = ({ seq, topic }: { seq: number; topic?: string | undefined }): ReactNode => (
  <a href={traceOf(seq)}>
    <code>{topic ?? `#${seq}`}</code>
  </a>
)

export const RunLink = ({ id }: { id: string }): ReactNode => <a href={href("runs", { id })}>{id}</a>

export const looksLikeSession = (name: string): boolean => /^s_\w{16,}$/u.test(name)

export const SessionLink = ({ id, children }: { id: string; children?: ReactNode }): ReactNode => (
  <a href={href("sessions", { id })}>{children ?? <code>{id}</code>}</a>
)

export const ActorLink = ({ name }: { name: string }): ReactNode => (
  <a className="strong" href={href("actors", { name: ownerOf(name) })}>
    {ownerOf(name)}
  </a>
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
