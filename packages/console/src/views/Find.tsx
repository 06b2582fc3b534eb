import { type DeadLetter, type KeyOverview, ownerOf, visible } from "@evabus/core"
import { Search, SearchX } from "lucide-react"
import { type ReactNode, useState } from "react"
import { namesOf, usePulse } from "../data/Pulse.ts"
import { useRead } from "../data/Read.ts"
import { count, logTime, preview, usd, zone } from "../Format.ts"
import { ActorLink, EventLink, type Keyed, KeyLink, looksLikeSession, SessionLink } from "../parts/Links.tsx"
import {
  type Column,
  Empty,
  Folded,
  Header,
  Loaded,
  Section,
  State,
  Table,
  When,
  type Wrapping,
} from "../parts/Parts.tsx"
import { href, type Query, useRoute } from "../Route.ts"
import { Budgets } from "./Budgets.tsx"
import { Delivery } from "./Deliveries.tsx"
import { RunTable } from "./Runs.tsx"
import { TimerTable } from "./Timers.tsx"

const KEY_MILLIS = 2000
const TENANT_ITEMS = 5

/** A key's first few of something. It is left out if there are none. */
const Part = (
  props: Wrapping & { title: string; page: { items: ReadonlyArray<unknown>; next?: unknown }; all?: string },
): ReactNode =>
  (props.page.items.length > 0 || props.page.next !== undefined) && (
    <Section title={props.title} aside={props.all && <a href={props.all}>{props.page.next ? "Show more" : "Open"}</a>}>
      {props.children}
    </Section>
  )

type Pages = Pick<KeyOverview, "deadLetters" | "runs" | "sessions" | "timers">

/** The lists that a key and a tenant both have. */
const Lists = ({ of, filter }: { of: Pages; filter: Query }): ReactNode => {
  const { deadLetters, runs, sessions, timers } = of
  const all = (view: string): string => href(view, filter)
  // A tenant's rows differ by key.
  const keyColumn = <Item,>(keyed: (item: Item) => Keyed): Array<Column<Item>> =>
    filter["key"] ? [] : [{ name: "Key", cell: (item) => <KeyLink of={keyed(item)} /> }]
  return (
    <>
      <Part title="Dead letters" page={deadLetters} all={all("dead-letters")}>
        <Table
          items={deadLetters.items}
          idOf={({ id }) => id}
          columns={[
            { name: "Letter", cell: ({ id }) => <a href={href("dead-letters", { id })}>{ownerOf(id)}</a> },
            { name: "Event", cell: ({ event }) => <EventLink seq={event.seq} topic={event.topic} /> },
            ...keyColumn(({ event }: DeadLetter) => event),
            { name: "Given up", cell: ({ time }) => <When time={time} /> },
            { name: "Error", kind: "wide", cell: ({ error }) => <span className="bad">{error.message}</span> },
          ]}
        />
      </Part>
      <Part title="Runs" page={runs} all={all("runs")}>
        <RunTable runs={runs.items} />
      </Part>
      <Part title="Sessions" page={sessions} all={all("sessions")}>
        <Table
          items={sessions.items}
          idOf={({ sessionId }) => sessionId}
          columns={[
            { name: "Session", cell: ({ sessionId }) => <SessionLink id={sessionId} /> },
            { name: "Agent", cell: ({ agent }) => <ActorLink name={agent} /> },
            ...keyColumn((session: Keyed) => session),
            { name: "Status", cell: ({ status }) => <State of={status} /> },
            { name: "Active", cell: ({ updatedAt }) => <When time={updatedAt} /> },
            {
              name: "Size",
              kind: "wide",
              cell: (each) => count(each.turns, "turn") + (each.usd ? ` · ${usd(each.usd)}` : ""),
            },
          ]}
        />
      </Part>
      <Part title="Timers" page={timers} all={all("timers")}>
        <TimerTable timers={timers.items} />
      </Part>
    </>
  )
}

const AboutKey = ({ of }: { of: KeyOverview }): ReactNode => {
  const { key, tenant, otherTenants, states, unfinished, events, timers, runs, sessions, deadLetters } = of
  const lists = [states, unfinished, ...[events, timers, runs, sessions, deadLetters].map(({ items }) => items)]
  const isEmpty = lists.every((list) => list.length === 0)
  const whose = tenant ? `of the tenant ${tenant}` : "without a tenant"
  return (
    <>
      {otherTenants.length > 0 && (
        <p className="notice accent row wraps">
          {isEmpty ? `Nothing ${whose} has this key. It is used by` : `This is the key ${whose}. It is also used by`}
          {otherTenants.map((other) => (
            <a key={other} className="badge tenant" href={href("find", { key, tenant: other ?? undefined })}>
              {other ?? "no tenant"}
            </a>
          ))}
        </p>
      )}
      {isEmpty && otherTenants.length === 0 && (
        <Empty icon={SearchX} title="Nothing has this key">
          A key must match exactly. You can also look for{" "}
          <a href={href("trace", { id: key, tenant })}>an event with this ID</a> or{" "}
          <a href={href("sessions", { words: key, tenant })}>sessions with these words</a>.
        </Empty>
      )}
      <Part title="Unfinished" page={{ items: unfinished }}>
        <ul className="padded">
          {unfinished.map((each) => (
            <Delivery key={`${each.seq} ${each.subscriber}`} of={each}>
              <EventLink seq={each.seq} topic={each.topic} />
            </Delivery>
          ))}
        </ul>
      </Part>
      <Part title="State" page={{ items: states }}>
        <Table
          items={states}
          idOf={({ actor }) => actor}
          columns={[
            { name: "Actor", cell: ({ actor }) => <ActorLink name={actor} /> },
            { name: "State", kind: "wide", cell: ({ state }) => <Folded value={state} /> },
          ]}
        />
      </Part>
      <Lists of={of} filter={{ key, tenant }} />
      <Part title="Events" page={events} all={href("events", { key, tenant, runtime: "true" })}>
        <Table
          items={events.items}
          idOf={({ seq }) => seq}
          columns={[
            { name: "Topic", cell: ({ seq, topic }) => <EventLink seq={seq} topic={topic} /> },
            { name: `Time (${zone()})`, cell: ({ time }) => logTime(time) },
            { name: "Source", cell: ({ source }) => source },
            {
              name: "Payload",
              kind: "wide",
              cell: ({ payload }) => payload !== null && <code className="faint">{preview(payload)}</code>,
            },
          ]}
        />
      </Part>
    </>
  )
}

const Key = ({ name, tenant }: { name: string; tenant: string | undefined }): ReactNode => (
  <Loaded read={useRead(["key", name, tenant], (eva) => eva.inspect.key(name, { tenant }), KEY_MILLIS)}>
    {(overview) => <AboutKey of={overview} />}
  </Loaded>
)

const Tenant = ({ tenant }: { tenant: string }): ReactNode => {
  const query = { tenant, limit: TENANT_ITEMS }
  const read = useRead(
    ["tenant", tenant],
    async (eva) => {
      const [requests, deadLetters, runs, sessions, timers] = await Promise.all([
        eva.approvals.list(query),
        eva.deadLetters(query),
        eva.runs.list(query),
        eva.sessions.list(query),
        eva.inspect.timers(query),
      ])
      return { requests, deadLetters, runs, sessions, timers }
    },
    KEY_MILLIS,
  )
  return (
    <Loaded read={read}>
      {({ requests, ...pages }) => (
        <>
          {requests.items.length > 0 && (
            <p className="notice warn">
              {requests.next && "More than "}
              {count(requests.items.length, "request")} in <a href={href("inbox", { tenant })}>the inbox</a>.
            </p>
          )}
          <p className="row wraps">
            <a className="button" href={href("events", { tenant })}>
              Show events
            </a>
            <a className="button" href={href("cost", { tenant })}>
              Show cost
            </a>
          </p>
          <Budgets tenant={tenant} agent={undefined} />
          <Lists of={pages} filter={{ tenant }} />
        </>
      )}
    </Loaded>
  )
}

const Form = ({ given }: { given: Record<"key" | "tenant", string | undefined> }): ReactNode => {
  const pulse = usePulse()
  const [text, setText] = useState(given.key ?? "")
  const [tenant, setTenant] = useState(given.tenant ?? "")
  /** What the text names, by its shape. */
  const address = (name: string): string => {
    const owner = /^(.+):\d+$/u.exec(name)?.[1]
    if (name === given.key) return href("find", { key: name, tenant })
    if (/^(?:#\d+|ev_\w+)$/u.test(name)) return href("trace", { id: name, tenant })
    if (looksLikeSession(name)) return href("sessions", { id: name })
    if (name.startsWith("/")) return href("events", { pattern: name, tenant })
    if (owner && namesOf(pulse, "workflow").includes(owner)) return href("runs", { id: name })
    if (owner && pulse.withDeadLetters.includes(owner)) return href("dead-letters", { id: name })
    return href("find", { key: name, tenant })
  }
  return (
    <search>
      <form className="row find" onSubmit={(event) => (event.preventDefault(), location.assign(address(text.trim())))}>
        <input
          aria-label="What to find"
          placeholder="A key or an ID"
          autoFocus={given.key === undefined && given.tenant === undefined}
          autoCapitalize="off"
          spellCheck={false}
          value={text}
          onChange={({ target }) => setText(target.value)}
        />
        <input
          aria-label="Tenant"
          placeholder="Tenant"
          value={tenant}
          onChange={({ target }) => setTenant(target.value)}
        />
        <button className="primary">
          <Search /> Find
        </button>
      </form>
    </search>
  )
}

export const Find = (): ReactNode => {
  const { key, tenant } = useRoute().query
  return (
    <>
      <Header
        title={<bdi>{visible(key ?? tenant ?? "Find")}</bdi>}
        about={
          key
            ? `All about this key${tenant ? ` of the tenant ${tenant}` : ""}.`
            : tenant
              ? "All about this tenant."
              : "What has happened to a customer, an order or an event."
        }
      />
      <Form key={JSON.stringify([key, tenant])} given={{ key, tenant }} />
      {key ? (
        <Key name={key} tenant={tenant} />
      ) : tenant ? (
        <Tenant tenant={tenant} />
      ) : (
        <Empty icon={Search} title="Start with a key">
          An event, a run or a session is found by its ID. A key's page has its state, events, timers, runs, sessions
          and dead letters. <a href={href("events")}>Events</a> can be searched by payload, and{" "}
          <a href={href("sessions")}>sessions</a> by their words.
        </Empty>
      )}
    </>
  )
}
