import { describeWaitingFor, type SubscriptionStatus } from "@evabus/core"
import { Boxes, Database, Pause, Play } from "lucide-react"
import type { ReactNode } from "react"
import { useAction } from "../data/Actions.ts"
import { deadLettersOf, subscriptionOf, usePulse } from "../data/Pulse.ts"
import { count, duration, number } from "../Format.ts"
import { ActionButton } from "../parts/Buttons.tsx"
import { Filters, TENANT } from "../parts/Filters.tsx"
import { EventLink, KeyLink, looksLikeSession, Patterns, SessionLink } from "../parts/Links.tsx"
import { List } from "../parts/List.tsx"
import { Badge, Empty, Facts, Folded, Header, kindIcons, Section, Table } from "../parts/Parts.tsx"
import { Picker, Picks } from "../parts/Picker.tsx"
import { href, useRoute } from "../Route.ts"
import { Health } from "./Overview.tsx"

const PAGE_KEYS = 50

const Instances = ({ name }: { name: string }): ReactNode => {
  const { prefix, tenant } = useRoute().query
  return (
    <Section
      title="State by key"
      aside={<Filters fields={[{ name: "prefix", label: "Key", hint: "Starts with…" }, TENANT]} />}
    >
      <List
        name={["instances", name, prefix, tenant]}
        read={(eva, after) => eva.inspect.instances(name, { prefix, tenant, after, limit: PAGE_KEYS })}
        empty={
          <Empty icon={Database} title={prefix || tenant ? "No key matches" : "No stored state"}>
            An actor that declares <code>state</code> keeps one copy for each key that it has handled.
          </Empty>
        }
      >
        {(instances) => (
          <Table
            items={instances}
            idOf={(each) => JSON.stringify([each.tenant, each.key])}
            columns={[
              {
                name: "Key",
                cell: (each) => (
                  <>
                    {each.key === "" && <span className="faint">no key </span>}
                    <KeyLink of={each} />
                  </>
                ),
              },
              { name: "State", kind: "wide", cell: ({ state }) => <Folded value={state} /> },
            ]}
          />
        )}
      </List>
    </Section>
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

const Blocked = ({ of: { blockedKeys, blocked = [] } }: { of: SubscriptionStatus }): ReactNode => (
  <span className="row wraps">
    {blocked.map((each, index) => {
      if (looksLikeSession(each.key)) return <SessionLink key={index} id={each.key} />
      return each.key ? <KeyLink key={index} of={each} /> : <span key={index}>events with no key</span>
    })}
    {blockedKeys > blocked.length && <span className="faint">and {number(blockedKeys - blocked.length)} more</span>}
  </span>
)

const Actor = ({ name }: { name: string }): ReactNode => {
  const pulse = usePulse()
  const actor = pulse.info.actors.find((each) => each.name === name)
  const subscription = subscriptionOf(pulse, name)
  const acting = useAction(`pause ${name}`)
  if (!subscription)
    return (
      <Empty icon={Boxes} title="There is no such actor">
        Choose one from the list.
      </Empty>
    )
  const { patterns, backlog, running, waiting, waitingFor, deadLetters, blockedKeys, slow } = subscription
  const isPaused = subscription.state === "paused"
  const [old] = subscription.renamedFrom ?? []
  const slots = Object.entries(actor?.has ?? {}).map(([slot, all]) => [slot, names(all)])
  return (
    <>
      <section className="card item">
        <div className="row wraps">
          <h2>{name}</h2>
          <Health of={subscription} />
          <span className="row last">
            {actor?.kind === "agent" && (
              <a className="button" href={href("sessions", { agent: name })}>
                Show sessions
              </a>
            )}
            {actor?.kind === "workflow" && (
              <a className="button" href={href("runs", { workflow: name })}>
                Show runs
              </a>
            )}
            {actor && (
              <ActionButton
                acting={acting}
                warning={old && `It then starts on an empty state, without that of ${old}.`}
                action={{
                  title: `${isPaused ? "Resume" : "Pause"} ${name}`,
                  async work({ admin }, idempotencyKey) {
                    await (isPaused ? admin.resume(name, { idempotencyKey }) : admin.pause(name, { idempotencyKey }))
                    return isPaused ? "Resumed." : "Paused."
                  },
                }}
              >
                {isPaused ? <Play /> : <Pause />} {isPaused ? "Resume" : "Pause"}
              </ActionButton>
            )}
          </span>
        </div>
        {subscription.state === "orphaned" && (
          <p className="notice warn">This actor is gone from the project. Its backlog and its state wait for it.</p>
        )}
        <Facts
          of={{
            Hears: patterns.length > 0 ? <Patterns of={patterns} /> : "only what is sent to it by name",
            Emits: actor?.emits && (actor.emits.length > 0 ? <Patterns of={actor.emits} /> : "nothing"),
            Backlog: `${count(backlog, "event")}, ${number(running)} running`,
            "Waits for": waitingFor && describeWaitingFor(waitingFor),
            Waiting: waiting === undefined ? undefined : count(waiting, "run"),
            "Blocked keys": blockedKeys > 0 ? <Blocked of={subscription} /> : undefined,
            "Slow handlers": slow?.map(({ seq, millis }) => (
              <p key={seq}>
                <EventLink seq={seq} /> has run for {duration(millis)}
              </p>
            )),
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
  const named = useRoute().query["name"]
  const current = named ?? listed[0]?.name
  const list = (
    <Picks
      items={listed}
      hrefOf={({ name }) => href("actors", { name })}
      chosen={listed.find(({ name }) => name === current)}
    >
      {(subscription) => {
        const Icon = kindIcons[kinds.get(subscription.name) ?? "actor"]
        return (
          <span className="row">
            <Icon /> <strong className="grows">{subscription.name}</strong> <Health of={subscription} />
          </span>
        )
      }}
    </Picks>
  )
  return (
    <>
      <Header title="Actors" about="What each one hears, and what it remembers." />
      {current === undefined ? (
        <Empty icon={Boxes} title="No actors yet">
          An actor is one file, such as <code>actors/billing.ts</code>, that exports <code>defineActor</code>.
        </Empty>
      ) : (
        <Picker label="Actors" list={list} back={named && href("actors")}>
          <div className="stack pane">
            <Actor key={current} name={current} />
          </div>
        </Picker>
      )}
    </>
  )
}
