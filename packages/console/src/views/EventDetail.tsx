import { type Event, isSessionTopic } from "@evabus/core"
import { X } from "lucide-react"
import type { ReactNode } from "react"
import { instant, number } from "../Format.ts"
import { Facts, JsonView } from "../Parts.tsx"
import { href, traceOf } from "../Route.ts"

export const EventDetail = (props: { event: Event; onClose?: () => void; children?: ReactNode }): ReactNode => {
  const { id, seq, topic, time, source, key, target, causationId, causationSeq, hops, generationId, payload } =
    props.event
  const isOfSession = isSessionTopic(topic)
  return (
    <aside className="card detail" aria-label="Event">
      <div className="row">
        <h3 className="grows">{topic}</h3>
        {props.onClose && (
          <button className="quiet" aria-label="Close" onClick={props.onClose}>
            <X />
          </button>
        )}
      </div>
      <Facts
        of={{
          ID: <code>{id}</code>,
          Seq: number(seq),
          Time: instant(time),
          Source: source,
          Key: isOfSession ? <a href={href("sessions", { id: key })}>{key}</a> : key,
          Target: target && Object.values(target).join(),
          Cause: causationId && (
            <a href={href("trace", causationSeq === undefined ? { id: causationId } : traceOf(causationSeq))}>
              <code>{causationId}</code>
            </a>
          ),
          Hops: hops,
          Generation: generationId,
        }}
      />
      {props.children}
      <JsonView value={payload} />
    </aside>
  )
}
