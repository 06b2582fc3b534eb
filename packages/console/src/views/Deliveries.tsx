import { type DeliveryStatus, describeDelivery } from "@evabus/core"
import type { ReactNode } from "react"
import { clock, duration } from "../Format.ts"
import { ActorLink, EventLink, RunLink, SessionLink } from "../parts/Links.tsx"
import { toneOf } from "../parts/Parts.tsx"
import { href } from "../Route.ts"

export const describe = (delivery: DeliveryStatus): string => describeDelivery(delivery, { duration, instant: clock })

/** Where a subscriber is with an event, and where to go from there. */
export const Delivery = ({ of, children }: { of: DeliveryStatus; children?: ReactNode }): ReactNode => (
  <li className="delivery">
    <span className={`dot ${toneOf(of.state) ?? "faint"}`} />
    <div>
      <ActorLink name={of.subscriber} /> {children} <span>{describe(of)}</span>{" "}
      <span className="links">
        {of.deadLetter && <a href={href("dead-letters", { id: of.deadLetter })}>Show dead letter</a>}
        {of.sessionId && <SessionLink id={of.sessionId}>Show session</SessionLink>}
        {of.run && <RunLink id={of.run.id} />}
        {of.behind !== undefined && <EventLink seq={of.behind} />}
      </span>
    </div>
  </li>
)
