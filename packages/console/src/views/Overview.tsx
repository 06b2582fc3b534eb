import type { SubscriptionStatus } from "@evabus/core"
import { Workflow } from "lucide-react"
import type { ReactNode } from "react"
import { deadLettersOf, MAX_COUNTED_REQUESTS, rates, total, usePulse } from "../data/Pulse.ts"
import { count, number, perSecond } from "../Format.ts"
import { Sparkline } from "../parts/Charts.tsx"
import { ActorLink, Patterns } from "../parts/Links.tsx"
import { Badge, Empty, Header, Section, Stat, Table } from "../parts/Parts.tsx"
import { href } from "../Route.ts"
import { Graph } from "./Graph.tsx"

export const Health = ({ of: { state, blockedKeys, backlog, waitingFor } }: { of: SubscriptionStatus }): ReactNode => {
  const { held } = usePulse().status
  if (state !== "active") return <Badge tone="warn">{state}</Badge>
  if (held) return <Badge tone="warn">held</Badge>
  if (blockedKeys > 0) return <Badge tone="warn">{count(blockedKeys, "key")} blocked</Badge>
  const limit = (["budget", "provider", "rate", "batch"] as const).find((reason) => waitingFor?.[reason])
  if (limit)
    return <Badge tone={limit === "budget" || limit === "provider" ? "warn" : "accent"}>waits for a {limit}</Badge>
  return backlog > 0 ? <Badge tone="accent">working</Badge> : <Badge tone="good">up to date</Badge>
}

export const Overview = (): ReactNode => {
  const pulse = usePulse()
  const { info, status, waiting } = pulse
  const flow = rates(pulse)
  const dead = total(pulse, "deadLetters")
  return (
    <>
      <Header title="Overview" about="Who hears what, and how the work is flowing." />
      <section className="stats">
        <Stat
          to={href("events")}
          name="Events a second"
          value={perSecond(flow, "")}
          note={`${number(status.head)} in all`}
        >
          <Sparkline values={flow} />
        </Stat>
        <Stat
          to={href("actors")}
          name="Backlog"
          value={number(total(pulse, "backlog"))}
          note={`${number(total(pulse, "running"))} running, ${count(status.timers, "timer")}`}
        />
        <Stat
          to={href("inbox")}
          name="Waiting for you"
          value={waiting > MAX_COUNTED_REQUESTS ? `${MAX_COUNTED_REQUESTS}+` : number(waiting)}
          note="approvals and questions"
          tone={waiting > 0 ? "warn" : undefined}
        />
        <Stat
          to={href("dead-letters")}
          name="Dead letters"
          value={number(dead)}
          note="to retry or drop"
          tone={dead > 0 ? "bad" : undefined}
        />
      </section>
      {status.unplaced && status.unplaced.length > 0 && (
        <p className="notice bad">
          No node owns {count(status.unplaced.length, "partition")}. That work waits, and is missing from these counts.
        </p>
      )}
      {info.cycles.map((names) => (
        <p key={names.join()} className="notice warn">
          {names.join(", ")} can wake {names.length > 1 ? "each other" : "itself"} without end.
        </p>
      ))}
      {info.ignored.map(({ file, reason }) => (
        <p key={file} className="notice warn">
          Ignored {file}: {reason}
        </p>
      ))}
      <Section title="Wiring">
        {info.actors.length + info.schedules.length > 0 ? (
          <Graph />
        ) : (
          <Empty icon={Workflow} title="Nothing is wired yet">
            Add a file to <code>actors/</code> or a folder to <code>agents/</code>, and it appears here.
          </Empty>
        )}
      </Section>
      {status.nodes && (
        <section className="card">
          <Table
            items={status.nodes}
            idOf={({ address }) => address}
            columns={[
              { name: "Node", cell: ({ address }) => <strong>{address}</strong> },
              {
                name: "State",
                cell: ({ answering }) => (
                  <Badge tone={answering ? "good" : "bad"}>{answering ? "answering" : "not answering"}</Badge>
                ),
              },
              { name: "Partitions", kind: "number", cell: ({ partitions }) => partitions.length },
            ]}
          />
        </section>
      )}
      {status.subscriptions.length > 0 && (
        <section className="card">
          <Table
            items={status.subscriptions}
            idOf={({ name }) => name}
            columns={[
              { name: "Subscription", cell: ({ name }) => <ActorLink name={name} /> },
              {
                name: "State",
                cell: (subscription) => (
                  <a href={href("actors", { name: subscription.name })} tabIndex={-1}>
                    <Health of={subscription} />
                  </a>
                ),
              },
              { name: "Hears", cell: ({ patterns }) => patterns.length > 0 && <Patterns of={patterns} /> },
              { name: "Last minute", cell: ({ name }) => <Sparkline values={rates(pulse, name)} /> },
              { name: "Rate", kind: "number", cell: ({ name }) => perSecond(rates(pulse, name)) },
              { name: "Backlog", kind: "number", cell: ({ backlog }) => number(backlog) },
              { name: "Running", kind: "number", cell: ({ running }) => number(running) },
              {
                name: "Dead",
                kind: "number",
                cell: ({ name, deadLetters }) =>
                  deadLetters > 0 ? (
                    <a className="bad" href={deadLettersOf(pulse, name)}>
                      {number(deadLetters)}
                    </a>
                  ) : (
                    0
                  ),
              },
            ]}
          />
        </section>
      )}
    </>
  )
}
