import type { Event } from "@evabus/core"
import { GitBranch, Pause, Play, Radio, Send } from "lucide-react"
import { type ReactNode, useCallback, useState } from "react"
import { count, number, preview, timeOfDay } from "../Format.ts"
import { Empty, Filter, Header, Problem } from "../Parts.tsx"
import { go, href, traceOf, useRoute } from "../Route.ts"
import { EventDetail } from "./EventDetail.tsx"
import { Publish } from "./Publish.tsx"
import { Rows } from "./Rows.tsx"
import { useTail } from "./Tail.ts"

const List = ({ pattern, runtime }: { pattern: string | undefined; runtime: boolean }): ReactNode => {
  const [selected, select] = useState<Event>()
  const [paused, setPaused] = useState(false)
  const [sight, setSight] = useState({ scrolled: false, nearEnd: true })
  const onSight = useCallback((first: number, nearEnd: boolean) => setSight({ scrolled: first > 0, nearEnd }), [])
  const held = paused || sight.scrolled || selected !== undefined
  const { events, hasOlder, error } = useTail({ pattern, runtime }, { held, wantsOlder: sight.nearEnd })
  const [resumptions, setResumptions] = useState(0)
  const toggle = (): void => {
    setPaused(!held)
    if (!held) return
    select(undefined)
    setResumptions(resumptions + 1)
  }

  return (
    <>
      <Problem error={error} />
      <div className="split">
        <section className="card list tail">
          <div className="columns" aria-hidden>
            <span className="number">Seq</span>
            <span>Time</span>
            <span>Topic</span>
            <span>Key</span>
            <span>Payload</span>
          </div>
          {events?.length === 0 && !hasOlder ? (
            <Empty icon={Radio} title={pattern ? "No event matches" : "No events yet"}>
              Publish one from here, or run <code>eva emit /hello</code>. It appears at once.
            </Empty>
          ) : (
            <Rows
              key={resumptions}
              label="Events"
              items={events ?? []}
              selected={selected?.seq}
              onSelect={select}
              onOpen={({ seq }) => go("trace", traceOf(seq))}
              onSight={onSight}
            >
              {({ seq, time, topic, key, payload }) => (
                <>
                  <span className="number faint">{number(seq)}</span>
                  <span className="faint">{timeOfDay(time)}</span>
                  <code className="topic">{topic}</code>
                  <span>{key}</span>
                  <code className="faint">{preview(payload)}</code>
                </>
              )}
            </Rows>
          )}
          <footer>
            <span className={`dot ${held ? "warn" : "good"}`} />
            <span className="grows">
              {held ? "Paused" : "Live"} · {count(events?.length ?? 0, "event")}
              {hasOlder && (sight.nearEnd ? " · looking further back…" : " · scroll for older ones")}
            </span>
            <button className="quiet" onClick={toggle}>
              {held ? <Play /> : <Pause />} {held ? "Resume" : "Pause"}
            </button>
          </footer>
        </section>
        {selected && (
          <EventDetail event={selected} onClose={() => select(undefined)}>
            <a className="button" href={href("trace", traceOf(selected.seq))}>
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
  const { pattern } = query
  const namesRuntime = /^\/eva(?:\/|$)/u.test(pattern ?? "")
  const runtime = namesRuntime || query["runtime"] === "true"
  const [isPublishing, setPublishing] = useState(false)
  return (
    <>
      <Header title="Events" about="The log, newest first.">
        <label className="check">
          <input
            type="checkbox"
            checked={runtime}
            disabled={namesRuntime}
            onChange={() => go("events", { pattern, runtime: runtime ? undefined : "true" })}
          />
          Runtime events
        </label>
        <Filter
          label="Pattern"
          placeholder="Pattern, such as /orders/**"
          value={pattern}
          onApply={(text) => go("events", { ...query, pattern: text.trim() })}
        />
        <button className="primary" onClick={() => setPublishing(true)}>
          <Send /> Publish
        </button>
      </Header>
      <List key={`${runtime} ${pattern}`} pattern={pattern} runtime={runtime} />
      {isPublishing && <Publish onClose={() => setPublishing(false)} />}
    </>
  )
}
