import { type DeliveryStatus, type ExplainedEvent, inTreeOrder, isSessionTopic, ownerOf } from "@evabus/core"
import { GitBranch } from "lucide-react"
import { type ReactNode, useMemo, useState } from "react"
import { useRead } from "../data/Read.ts"
import { count, duration, instant } from "../Format.ts"
import { Filters } from "../parts/Filters.tsx"
import { Empty, Header, Loaded, toneOf } from "../parts/Parts.tsx"
import { Rows } from "../parts/Rows.tsx"
import { useRoute, useVisit } from "../Route.ts"
import { describe } from "./Deliveries.tsx"
import { EventDetail } from "./EventDetail.tsx"

const TRACE_MILLIS = 2000
const INDENT_PIXELS = 14
const MAX_INDENTS = 8
const TICKS = [0, 0.5, 1]
const SESSION_TOPIC = /^\/eva\/session\/([^/]+)\//u

/** An event, or below it one of its subscribers. */
interface Row {
  readonly event: ExplainedEvent
  readonly depth: number
  readonly delivery?: DeliveryStatus
}

const idOf = ({ event, delivery }: Row): string => `${event.seq}${delivery ? `-${delivery.subscriber}` : ""}`

const colourOf = ({ topic }: ExplainedEvent): string => {
  if (topic.startsWith("/eva/dead/")) return "bad"
  return isSessionTopic(topic) ? "agent" : topic.startsWith("/eva/") ? "warn" : "accent"
}

const indent = (depth: number): { marginLeft: number } => ({ marginLeft: Math.min(depth, MAX_INDENTS) * INDENT_PIXELS })

const Tree = ({ id, events }: { id: string; events: ReadonlyArray<ExplainedEvent> }): ReactNode => {
  const rows = useMemo(
    () =>
      inTreeOrder(events).flatMap((row): Array<Row> => [
        row,
        ...row.event.deliveries.map((delivery) => ({ ...row, delivery })),
      ]),
    [events],
  )
  const times = useMemo(() => new Map(events.map(({ seq, time }) => [seq, time])), [events])
  const [chosen, choose] = useState<string>()
  const selected = rows.find((row) =>
    chosen ? idOf(row) === chosen : row.event.id === id || `#${row.event.seq}` === id,
  )
  const start = events[0]?.time ?? 0
  const length = events.reduce((longest, { time }) => Math.max(longest, time - start), 0)
  const share = (millis: number): string => `${(100 * Math.max(0, millis)) / Math.max(1, length)}%`

  const draw = ({ event, depth, delivery }: Row): ReactNode => {
    if (delivery)
      return (
        <span className="subscriber" style={indent(depth)} title={describe(delivery)}>
          <span className={`dot ${toneOf(delivery.state) ?? "faint"}`} />{" "}
          <strong>{ownerOf(delivery.subscriber)}</strong>{" "}
          <span className={delivery.state === "done" ? "faint" : (toneOf(delivery.state) ?? "faint")}>
            {describe(delivery)}
          </span>
        </span>
      )
    const { topic, source, time, parent, causationId } = event
    const since = times.get(parent ?? event.seq) ?? time
    return (
      <>
        <code className={depth > 0 ? "branch" : undefined} title={topic} style={indent(Math.max(0, depth - 1))}>
          {topic.replace(SESSION_TOPIC, "")}
        </code>
        <span className="faint">{SESSION_TOPIC.exec(topic)?.[1] ?? source}</span>
        <span className="lane">
          <i className={colourOf(event)} style={{ left: share(since - start), width: share(time - since) }} />
        </span>
        <span className="number faint">{depth > 0 ? duration(time - since) : causationId && "cause deleted"}</span>
      </>
    )
  }

  return (
    <div className="split">
      <section className="card list trace">
        <div className="columns" aria-hidden>
          <span>Event, and its subscribers</span>
          <span>Source</span>
          <span className="axis">
            {TICKS.map((tick) => (
              <span key={tick}>{duration(tick * length)}</span>
            ))}
          </span>
          <span className="number">After</span>
        </div>
        <Rows
          label="Trace"
          place={`rows ${useVisit()}`}
          items={rows}
          idOf={idOf}
          selected={selected && idOf(selected)}
          onSelect={(row) => choose(idOf(row))}
        >
          {draw}
        </Rows>
      </section>
      {selected && <EventDetail event={selected.event} onClose={chosen ? () => choose(undefined) : undefined} />}
    </div>
  )
}

export const Trace = (): ReactNode => {
  const { id, tenant } = useRoute().query
  const read = useRead(
    ["trace", id, tenant],
    async (eva) => (id ? eva.inspect.explain(id, { tenant }) : []),
    TRACE_MILLIS,
  )
  const [first, last] = [read.data?.[0], read.data?.at(-1)]
  return (
    <>
      <Header
        title="Trace"
        about={
          first && last
            ? `${count(read.data!.length, "event")} over ${duration(last.time - first.time)}, from ${instant(first.time)}.`
            : "What led to an event, what came of it, and who has handled it."
        }
      >
        <Filters
          fields={[
            { name: "id", label: "Event", hint: "Its ID, or #seq", kind: "wide" },
            ...(tenant ? [{ name: "tenant", label: "Tenant" }] : []),
          ]}
        />
      </Header>
      {id ? (
        <Loaded read={read}>{(events) => <Tree key={id} id={id} events={events} />}</Loaded>
      ) : (
        <Empty icon={GitBranch} title="Choose an event">
          Enter its ID above, or open one from the list of events.
        </Empty>
      )}
    </>
  )
}
