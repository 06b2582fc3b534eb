import { causeKey, type Event, eventKey, isSessionTopic } from "@evabus/core"
import { GitBranch } from "lucide-react"
import { type ReactNode, useMemo, useState } from "react"
import { usePoll } from "../Data.ts"
import { count, duration, instant } from "../Format.ts"
import { Empty, Filter, Header, Problem } from "../Parts.tsx"
import { go, traceOf, useRoute } from "../Route.ts"
import { EventDetail } from "./EventDetail.tsx"
import { Rows } from "./Rows.tsx"

const TRACE_MILLIS = 2000
const INDENT_PIXELS = 14
const MAX_INDENTS = 12
const TICKS = [0, 0.5, 1]
const SESSION_TOPIC = /^\/eva\/session\/([^/]+)\//u

interface Span extends Event {
  readonly depth: number
  /** The time of its cause. */
  readonly since: number
}

/** The tree in reading order: each event, then all that came of it. */
const flatten = ([root, ...rest]: ReadonlyArray<Event>): Array<Span> => {
  if (!root) return []
  // A cause is always earlier. The key tells apart two senders' events that have one ID.
  const earlier = new Map<string | undefined, number>([[eventKey(root), root.seq]])
  const effects = Map.groupBy(rest, (event) => {
    const cause = earlier.get(causeKey(event)) ?? root.seq
    if (!earlier.has(event.id)) earlier.set(event.id, event.seq)
    earlier.set(eventKey(event), event.seq)
    return cause
  })
  const spans: Array<Span> = []
  for (const stack = [{ ...root, depth: 0, since: root.time }]; stack.length > 0;) {
    const span = stack.pop()!
    spans.push(span)
    for (const effect of effects.get(span.seq)?.toReversed() ?? []) {
      stack.push({ ...effect, depth: span.depth + 1, since: span.time })
    }
  }
  return spans
}

const toneOf = ({ topic }: Event): string =>
  topic.startsWith("/eva/dead/")
    ? "bad"
    : isSessionTopic(topic)
      ? "agent"
      : topic.startsWith("/eva/")
        ? "warn"
        : "accent"

export const Trace = (): ReactNode => {
  const { id } = useRoute().query
  const { data, error } = usePoll(async (eva) => (id ? eva.trace(id) : []), [id], TRACE_MILLIS)
  const spans = useMemo(() => flatten(data ?? []), [data])
  const [chosen, choose] = useState<{ id: string | undefined; seq: number }>()
  const isNamed = (span: Span): boolean => span.id === id || traceOf(span.seq).id === id
  const selected = spans.find((span) => (chosen && chosen.id === id ? span.seq === chosen.seq : isNamed(span)))
  const start = spans[0]?.time ?? 0
  const length = spans.reduce((longest, { time }) => Math.max(longest, time - start), 0)
  const share = (millis: number): string => `${(100 * Math.max(0, millis)) / Math.max(1, length)}%`

  return (
    <>
      <Header
        title="Trace"
        about={
          spans[0]
            ? `${count(spans.length, "event")} over ${duration(length)}, from ${instant(start)}.`
            : "What led to an event, and what came of it."
        }
      >
        <Filter
          label="Event ID"
          placeholder="An event's ID, or #seq"
          value={id}
          onApply={(text) => go("trace", { id: text.trim() })}
        />
      </Header>
      <Problem error={error} />
      {!id && (
        <Empty icon={GitBranch} title="Choose an event">
          Enter its ID above, or open one from the list of events.
        </Empty>
      )}
      {spans.length > 0 && (
        <div className="split">
          <section className="card list trace">
            <div className="columns" aria-hidden>
              <span>Topic</span>
              <span>Source</span>
              <span className="axis">
                {TICKS.map((tick) => (
                  <span key={tick}>{duration(tick * length)}</span>
                ))}
              </span>
              <span className="number">After</span>
            </div>
            <Rows label="Trace" items={spans} selected={selected?.seq} onSelect={({ seq }) => choose({ id, seq })}>
              {(span) => (
                <>
                  <code
                    className={span.depth > 0 ? "branch" : undefined}
                    title={span.topic}
                    style={{ marginLeft: Math.min(Math.max(0, span.depth - 1), MAX_INDENTS) * INDENT_PIXELS }}
                  >
                    {span.topic.replace(SESSION_TOPIC, "")}
                  </code>
                  <span className="faint">{SESSION_TOPIC.exec(span.topic)?.[1] ?? span.source}</span>
                  <span className="lane">
                    <i
                      className={toneOf(span)}
                      style={{ left: share(span.since - start), width: share(span.time - span.since) }}
                    />
                  </span>
                  <span className="number faint">{span.depth > 0 && duration(span.time - span.since)}</span>
                </>
              )}
            </Rows>
          </section>
          {selected && <EventDetail event={selected} />}
        </div>
      )}
    </>
  )
}
