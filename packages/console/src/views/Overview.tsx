import type { SubscriptionStatus } from "@evabus/core"
import { Workflow } from "lucide-react"
import type { ReactNode } from "react"
import { count, number, rate } from "../Format.ts"
import { Badge, Empty, Header, Patterns, Sparkline, Table, type Tone } from "../Parts.tsx"
import { deadLettersOf, MAX_COUNTED_REQUESTS, rates, total, usePulse } from "../Pulse.ts"
import { href } from "../Route.ts"
import { Graph } from "./Graph.tsx"

const Stat = (props: { to: string; name: string; value: string; note: string; tone?: Tone; children?: ReactNode }) => (
  <a className="card stat" href={href(props.to)}>
    <span>{props.name}</span>
    <strong className={props.tone}>{props.value}</strong>
    <span className="faint">{props.note}</span>
    {props.children}
  </a>
)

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
        <Stat to="events" name="Events a second" value={rate(flow.at(-1) ?? 0)} note={`${number(status.head)} in all`}>
          <Sparkline values={flow} />
        </Stat>
        <Stat
          to="actors"
          name="Backlog"
          value={number(total(pulse, "backlog"))}
          note={`${number(total(pulse, "running"))} running, ${count(status.timers, "timer")}`}
        />
        <Stat
          to="inbox"
          name="Waiting for you"
          value={waiting > MAX_COUNTED_REQUESTS ? `${MAX_COUNTED_REQUESTS}+` : number(waiting)}
          note="approvals and questions"
          tone={waiting > 0 ? "warn" : undefined}
        />
        <Stat
          to="dead-letters"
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
      <section className="card">
        <h2>Wiring</h2>
        {info.actors.length + info.schedules.length > 0 ? (
          <Graph />
        ) : (
          <Empty icon={Workflow} title="Nothing is wired yet">
            Add a file to <code>actors/</code> or a folder to <code>agents/</code>, and it appears here.
          </Empty>
        )}
      </section>
      {status.nodes && (
        <section className="card">
          <Table columns={["Node", "State", "#Partitions"]}>
            {status.nodes.map(({ address, answering, partitions }) => (
              <tr key={address}>
                <td className="strong">{address}</td>
                <td>
                  <Badge tone={answering ? "good" : "bad"}>{answering ? "answering" : "not answering"}</Badge>
                </td>
                <td className="number">{partitions.length}</td>
              </tr>
            ))}
          </Table>
        </section>
      )}
      {status.subscriptions.length > 0 && (
        <section className="card">
          <Table columns={["Subscription", "State", "Hears", "Last minute", "#Rate", "#Backlog", "#Running", "#Dead"]}>
            {status.subscriptions.map((subscription) => {
              const { name, patterns, backlog, running, deadLetters } = subscription
              const handled = rates(pulse, name)
              return (
                <tr key={name}>
                  <td>
                    <a className="strong" href={href("actors", { name })}>
                      {name}
                    </a>
                  </td>
                  <td>
                    <Health of={subscription} />
                  </td>
                  <td>
                    <Patterns of={patterns} />
                  </td>
                  <td>
                    <Sparkline values={handled} />
                  </td>
                  <td className="number">{rate(handled.at(-1) ?? 0)}/s</td>
                  <td className="number">{number(backlog)}</td>
                  <td className="number">{number(running)}</td>
                  <td className="number">
                    {deadLetters > 0 ? (
                      <a className="bad" href={deadLettersOf(pulse, name)}>
                        {number(deadLetters)}
                      </a>
                    ) : (
                      0
                    )}
                  </td>
                </tr>
              )
            })}
          </Table>
        </section>
      )}
    </>
  )
}
