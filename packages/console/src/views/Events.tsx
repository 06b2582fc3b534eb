import { type Event, type HistoryQuery, invalid, parseForeignJson, quote } from "@evabus/core"
import { GitBranch, Pause, Play, Radio, Send } from "lucide-react"
import { type ReactNode, useState } from "react"
import { keep, useKept } from "../data/Kept.ts"
import { usePulse } from "../data/Pulse.ts"
import { useTail } from "../data/Tail.ts"
import { count, logTime, number, preview, zone } from "../Format.ts"
import { type Field, Filters, KEY, TENANT, timeIn } from "../parts/Filters.tsx"
import { KeyLink } from "../parts/Links.tsx"
import { Empty, Header, Problem } from "../parts/Parts.tsx"
import { Rows } from "../parts/Rows.tsx"
import { go, traceOf, useRoute, useVisit } from "../Route.ts"
import { EventDetail } from "./EventDetail.tsx"
import { Publish } from "./Publish.tsx"

const fields: ReadonlyArray<Field> = [
  { name: "pattern", label: "Pattern", hint: "/orders/**", kind: "wide" },
  KEY,
  TENANT,
  { name: "source", label: "Source" },
  { name: "where", label: "Payload", hint: "customer.id=42", kind: "wide" },
  { name: "since", label: "From", kind: "time" },
  { name: "until", label: "To", kind: "time" },
]

const jsonOrText = (text: string): unknown => {
  try {
    return parseForeignJson(text)
  } catch {
    return text
  }
}

/** `customer.id=42, status=paid` as the values of fields. Undefined if it is not of that form. */
const parseWhere = (text: string): HistoryQuery["where"] => {
  const pairs = text.split(/,\s*(?=[^\s,="]+\s*=)/u).map((pair) => /^\s*([^=]+?)\s*=\s*(.*?)\s*$/su.exec(pair))
  if (!pairs.every((pair) => pair !== null)) return undefined
  return Object.fromEntries(pairs.map(([, path, value]) => [path, jsonOrText(value!)]))
}

const Log = ({ filter, isFiltered }: { filter: HistoryQuery; isFiltered: boolean }): ReactNode => {
  const { isLive } = usePulse()
  const visit = useVisit()
  const { selected: seq, round = 0 } = useKept<{ selected?: number; round?: number }>(`log ${visit}`) ?? {}
  const select = (event?: Event): void => keep(`log ${visit}`, { selected: event?.seq, round })
  const [paused, setPaused] = useState(false)
  const wasScrolled = useKept(`scroll rows ${visit} ${round}`) !== undefined
  const [nearEnd, setNearEnd] = useState(true)
  const held = paused || wasScrolled || seq !== undefined
  const { events, hasOlder, error } = useTail(filter, { held, wantsOlder: nearEnd })
  const selected = events?.find((event) => event.seq === seq)
  const toggle = (): void => {
    setPaused(!held)
    if (held) keep(`log ${visit}`, { round: round + 1 })
  }
  const further = !isLive || error ? "" : nearEnd ? " · looking further back…" : " · scroll for older ones"

  return (
    <>
      <Problem error={error} />
      <div className="split">
        <section className="card list tail">
          <div className="columns" aria-hidden>
            <span className="number">Seq</span>
            <span>Time ({zone()})</span>
            <span>Topic</span>
            <span>Key</span>
            <span>Payload</span>
          </div>
          {events?.length === 0 && !hasOlder ? (
            <Empty icon={Radio} title={isFiltered ? "No event matches" : "No events yet"}>
              Publish one from here, or run <code>npx eva emit /hello</code>. It appears at once.
            </Empty>
          ) : (
            <Rows
              key={round}
              label="Events"
              place={`rows ${visit} ${round}`}
              items={events ?? []}
              idOf={(event) => `${event.seq}`}
              selected={selected && `${seq}`}
              onSelect={select}
              onOpen={(event) => location.assign(traceOf(event.seq))}
              onSight={setNearEnd}
            >
              {(event) => (
                <>
                  <a className="number faint" href={traceOf(event.seq)} tabIndex={-1}>
                    {number(event.seq)}
                  </a>
                  <span className="faint">{logTime(event.time)}</span>
                  <code className="topic">{event.topic}</code>
                  <span>
                    <KeyLink of={event} tabIndex={-1} />
                  </span>
                  <code className="faint">{preview(event.payload)}</code>
                </>
              )}
            </Rows>
          )}
          <footer>
            <span className={`dot ${!isLive || error ? "bad" : held ? "warn" : "good"}`} />
            <span className="grows">
              {!isLive || error ? "Not live" : held ? "Paused" : "Live"} · {count(events?.length ?? 0, "event")}
              {hasOlder && further}
            </span>
            <button className="quiet" onClick={({ detail }) => detail <= 1 && toggle()}>
              {held ? <Play /> : <Pause />} {held ? "Resume" : "Pause"}
            </button>
          </footer>
        </section>
        {selected && (
          <EventDetail event={selected} onClose={() => select()}>
            <a className="button" href={traceOf(selected.seq)}>
              <GitBranch /> Show trace
            </a>
          </EventDetail>
        )}
      </div>
    </>
  )
}

export const Events = (): ReactNode => {
  const { query } = useRoute()
  const { pattern, key, tenant, source } = query
  const namesRuntime = /^\/eva(?:\/|$)/u.test(pattern ?? "")
  const runtime = namesRuntime || query["runtime"] === "true"
  const where = query["where"] === undefined ? undefined : parseWhere(query["where"])
  const filter = {
    pattern,
    key,
    tenant,
    source,
    where,
    runtime,
    since: timeIn(query["since"]),
    until: timeIn(query["until"]),
  }
  const [isPublishing, setPublishing] = useState(false)
  return (
    <>
      <Header title="Events" about="The log, newest first.">
        <label className="check">
          <input
            type="checkbox"
            checked={runtime}
            disabled={namesRuntime}
            onChange={() => go("events", { ...query, runtime: runtime ? undefined : "true" })}
          />
          Runtime events
        </label>
        <button className="primary" onClick={() => setPublishing(true)}>
          <Send /> Publish
        </button>
      </Header>
      <Filters fields={fields} />
      {query["where"] !== undefined && !where ? (
        <Problem
          error={invalid(`Payload takes fields and values, as in customer.id=42, not ${quote(query["where"])}.`)}
        />
      ) : (
        <Log key={JSON.stringify(filter)} filter={filter} isFiltered={fields.some(({ name }) => name in query)} />
      )}
      {isPublishing && <Publish onClose={() => setPublishing(false)} />}
    </>
  )
}
