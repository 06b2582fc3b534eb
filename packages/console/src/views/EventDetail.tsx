import { type Event, type ExplainedEvent, visible } from "@evabus/core"
import { X } from "lucide-react"
import type { ReactNode } from "react"
import { instant, number } from "../Format.ts"
import { KeyLink, TenantLink } from "../parts/Links.tsx"
import { Facts, JsonView } from "../parts/Parts.tsx"
import { href, traceOf } from "../Route.ts"
import { Delivery } from "./Deliveries.tsx"

/** On a narrow screen it lies over the list, and so is shown only if it can be closed. */
export const EventDetail = (props: {
  event: Event & Partial<ExplainedEvent>
  onClose: (() => void) | undefined
  children?: ReactNode
}): ReactNode => {
  const { id, seq, topic, time, source, key, tenant, target, causationId, hops, generationId, payload } = props.event
  const { deliveries, causationSeq, parent = causationSeq } = props.event
  return (
    <aside className={props.onClose ? "card detail closable" : "card detail"} aria-label="Event">
      <div className="row">
        <h2 className="grows">{topic}</h2>
        {props.onClose && (
          <button className="quiet" aria-label="Close" onClick={props.onClose}>
            <X />
          </button>
        )}
      </div>
      <Facts
        of={{
          ID: <code>{visible(id)}</code>,
          Seq: number(seq),
          Time: instant(time),
          Source: <a href={href("events", { source, runtime: source === "eva" ? "true" : "" })}>{source}</a>,
          Key: key && <KeyLink of={props.event} />,
          Tenant: key ? undefined : tenant && <TenantLink tenant={tenant} />,
          Target: target && Object.values(target).join(),
          Cause: causationId && (
            <a href={parent === undefined ? href("trace", { id: causationId, tenant }) : traceOf(parent)}>
              <code>{visible(causationId)}</code>
            </a>
          ),
          Hops: hops,
          Generation: generationId,
        }}
      />
      {deliveries && (
        <ul aria-label="Subscribers">
          {deliveries.map((delivery) => (
            <Delivery key={delivery.subscriber} of={delivery} />
          ))}
          {deliveries.length === 0 && <li className="faint">Nobody subscribes to it.</li>}
        </ul>
      )}
      {props.children}
      <JsonView value={payload} />
    </aside>
  )
}
