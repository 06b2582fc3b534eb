import { Boxes, Database, Pause, Play } from "lucide-react"
import type { ReactNode } from "react"
import { useAction, usePoll } from "../Data.ts"
import { count, number, preview } from "../Format.ts"
import { Badge, Empty, Facts, Filter, Header, JsonView, kindIcons, Pager, Patterns, Problem, Table } from "../Parts.tsx"
import { deadLettersOf, subscriptionOf, usePulse } from "../Pulse.ts"
import { go, href, useRoute } from "../Route.ts"
import { Health } from "./Overview.tsx"

const PAGE_KEYS = 50

const Instances = ({ name }: { name: string }): ReactNode => {
  const { prefix, after } = useRoute().query
  const { data, error } = usePoll(
    (eva) => eva.inspect.instances(name, { prefix, after, limit: PAGE_KEYS }),
    [name, prefix, after],
  )
  return (
    <section className="card">
      <div className="row heading">
        <h3 className="grows">State by key</h3>
        <Filter
          label="Key"
          placeholder="Keys that start with…"
          value={prefix}
          onApply={(prefix) => go("actors", { name, prefix })}
        />
      </div>
      <Problem error={error} />
      {data?.items.length === 0 ? (
        <Empty icon={Database} title={prefix ? "No key matches" : "No stored state"}>
          An actor that declares <code>state</code> keeps one copy for each key that it has handled.
        </Empty>
      ) : (
        <Table columns={["Key", "State"]}>
          {data?.items.map(({ key, tenant, state }) => (
            <tr key={JSON.stringify([tenant, key])}>
              <td className="key">
                {key || <span className="faint">no key</span>} {tenant && <Badge>{tenant}</Badge>}
              </td>
              <td className="wide">
                <details>
                  <summary>
                    <code className="faint">{preview(state) || "null"}</code>
                  </summary>
                  <JsonView value={state} />
                </details>
              </td>
            </tr>
          ))}
        </Table>
      )}
      <Pager next={data?.next} />
    </section>
  )
}

const names = (all: ReadonlyArray<string> | undefined): ReactNode =>
  all?.length ? (
    <span className="patterns">
      {all.map((name) => (
        <Badge key={name}>{name}</Badge>
      ))}
    </span>
  ) : undefined

const Actor = ({ name }: { name: string }): ReactNode => {
  const pulse = usePulse()
  const actor = pulse.info.actors.find((each) => each.name === name)
  const subscription = subscriptionOf(pulse, name)
  const { busy, error, run } = useAction()
  if (!subscription)
    return (
      <Empty icon={Boxes} title="There is no such actor">
        Choose one from the list.
      </Empty>
    )
  const { patterns, backlog, running, waiting, deadLetters } = subscription
  const isPaused = subscription.state === "paused"
  const toggle = (): void => {
    const [old] = subscription.renamedFrom ?? []
    if (old !== undefined && !confirm(`Resume ${name} on an empty state, without that of ${old}?`)) return
    run(({ admin }) => (isPaused ? admin.resume(name) : admin.pause(name)))
  }
  const slots = Object.entries(actor?.has ?? {}).map(([slot, all]) => [slot, names(all)])
  return (
    <>
      <section className="card item">
        <div className="row">
          <h3>{name}</h3>
          <span className="grows">
            <Health of={subscription} />
          </span>
          {actor?.kind === "agent" && (
            <a className="button" href={href("sessions", { agent: name })}>
              Show sessions
            </a>
          )}
          {actor && (
            <button disabled={busy} onClick={toggle}>
              {isPaused ? <Play /> : <Pause />} {isPaused ? "Resume" : "Pause"}
            </button>
          )}
        </div>
        <Problem error={error} />
        {subscription.state === "orphaned" && (
          <p className="notice warn">This actor is gone from the project. Its backlog and its state wait for it.</p>
        )}
        <Facts
          of={{
            Hears: patterns.length > 0 ? <Patterns of={patterns} /> : "only what is sent to it by name",
            Emits: actor?.emits && (actor.emits.length > 0 ? <Patterns of={actor.emits} /> : "nothing"),
            Backlog: `${count(backlog, "event")}, ${number(running)} running`,
            Waiting: waiting === undefined ? undefined : count(waiting, "run"),
            "Dead letters":
              deadLetters > 0 ? (
                <a className="bad" href={deadLettersOf(pulse, name)}>
                  {number(deadLetters)}
                </a>
              ) : (
                "none"
              ),
            Model: actor?.model,
            Tools: names(actor?.tools),
            ...Object.fromEntries(slots),
          }}
        />
      </section>
      {actor?.kind === "actor" && <Instances name={name} />}
    </>
  )
}

export const Actors = (): ReactNode => {
  const { info, status } = usePulse()
  const kinds = new Map(info.actors.map(({ name, kind }) => [name, kind]))
  const listed = status.subscriptions
  const current = useRoute().query["name"] ?? listed[0]?.name
  return (
    <>
      <Header title="Actors" about="What each one hears, and what it remembers." />
      {current === undefined ? (
        <Empty icon={Boxes} title="No actors yet">
          An actor is one file, such as <code>actors/billing.ts</code>, that exports <code>defineActor</code>.
        </Empty>
      ) : (
        <div className="split">
          <section className="card picker">
            <nav aria-label="Actors">
              {listed.map((subscription) => {
                const { name } = subscription
                const Icon = kindIcons[kinds.get(name) ?? "actor"]
                return (
                  <a key={name} href={href("actors", { name })} aria-current={name === current}>
                    <span className="row">
                      <Icon /> <strong className="grows">{name}</strong> <Health of={subscription} />
                    </span>
                  </a>
                )
              })}
            </nav>
          </section>
          <div className="stack pane">
            <Actor key={current} name={current} />
          </div>
        </div>
      )}
    </>
  )
}
