import { type DeadLetter, type DeadLetterFilter, type DeadLetterGroup, ownerOf } from "@evabus/core"
import { GitBranch, MailCheck, MailWarning, RotateCw, Trash2 } from "lucide-react"
import type { ReactNode } from "react"
import { until, useAction } from "../data/Actions.ts"
import { namesOf, total, usePulse } from "../data/Pulse.ts"
import { count, number } from "../Format.ts"
import { ActionButton, Verdict } from "../parts/Buttons.tsx"
import { Filters, KEY, TENANT, timeIn } from "../parts/Filters.tsx"
import { ActorLink, EventLink, KeyLink, RunLink } from "../parts/Links.tsx"
import { List } from "../parts/List.tsx"
import { Badge, Empty, Failure, Folded, Header, Section, When } from "../parts/Parts.tsx"
import { href, traceOf, useRoute } from "../Route.ts"
import { BulkButton, BulkProgress } from "./Bulk.tsx"

const PAGE_LETTERS = 25
const MAY_RUN_TWICE = "Its work was cut off, and may have had its effect. A retry may do it twice."

const Letter = ({ letter, isGone, isOpen }: { letter: DeadLetter; isGone: boolean; isOpen: boolean }): ReactNode => {
  const { id, agent, event, error, attempts, time, batch, outcomeUnknown } = letter
  const acting = useAction(`letter ${id}`)
  const isRun = namesOf(usePulse(), "workflow").includes(agent)
  const shared = { acting, isOff: isGone, isGuarded: true }
  return (
    <article className={`card item ${isGone ? "gone" : ""}`} aria-label={id}>
      <div className="row wraps">
        <MailWarning className="bad" />
        <h3>
          <ActorLink name={agent} /> gave up on <EventLink seq={event.seq} topic={event.topic} />
        </h3>
        {batch && <Badge>a batch of {number(batch.length)}</Badge>}
        {outcomeUnknown && <Badge tone="warn">outcome unknown</Badge>}
        <span className="faint whose">
          <KeyLink of={event} /> {(event.key || event.tenant) && "· "}
          {count(attempts, "attempt")} · <When time={time} />
        </span>
      </div>
      <Failure error={error} isOpen={isOpen} />
      <Folded label="Payload" value={event.payload} />
      <div className="row wraps">
        <ActionButton
          {...shared}
          className="primary"
          warning={outcomeUnknown && MAY_RUN_TWICE}
          action={{
            title: `Retry ${id}`,
            work: (eva, idempotencyKey) =>
              eva.retryDeadLetter(id, { idempotencyKey }).then(() => "Sent again, and not handled yet."),
            follow: (eva) =>
              until(async () => {
                const now = await eva.deadLetter(id)
                if (now.status !== "dead")
                  return now.status === "cleared"
                    ? { state: "done", text: "Handled.", link: traceOf(event.seq) }
                    : undefined
                const text = `It failed again: ${now.letter.error.message}`
                return { state: "failed", text, link: href("dead-letters", { id }) }
              }),
          }}
        >
          <RotateCw /> Retry
        </ActionButton>
        <ActionButton
          {...shared}
          warning={`${ownerOf(agent)} will never handle this event.`}
          action={{
            title: `Drop ${id}`,
            work: (eva, idempotencyKey) => eva.dropDeadLetter(id, { idempotencyKey }).then(() => "Dropped."),
          }}
        >
          <Trash2 /> Drop
        </ActionButton>
        <a className="button" href={traceOf(event.seq)}>
          <GitBranch /> Show trace
        </a>
        {acting.result ? (
          <Verdict of={acting.result} />
        ) : (
          <span className="verdict faint">{isGone && "Retried or dropped."}</span>
        )}
        <code className="faint last">
          {isRun ? <RunLink id={id} /> : <a href={href("dead-letters", { id })}>{id}</a>}
        </code>
      </div>
    </article>
  )
}

const Group = (props: { group: DeadLetterGroup; filter: DeadLetterFilter; isGone: boolean }): ReactNode => {
  const { agent, group, count: letters, pattern, lastAt, outcomeUnknown } = props.group
  const { query } = useRoute()
  const filter = { ...props.filter, agent, group, outcomeUnknown }
  return (
    <li className={`line ${props.isGone ? "gone" : ""}`}>
      <strong className={`tally ${props.isGone ? "faint" : "bad"}`}>{props.isGone ? 0 : number(letters)}</strong>
      <div className="what">
        <a className="strong" href={href("dead-letters", { ...query, after: undefined, agent, group })} dir="auto">
          {pattern}
        </a>
        <p className="aside">
          {ownerOf(agent)} · last <When time={lastAt} /> {outcomeUnknown && <Badge tone="warn">outcome unknown</Badge>}
        </p>
      </div>
      <div className="row">
        <BulkButton request={{ action: "retry", filter }} isOff={props.isGone}>
          <RotateCw /> Retry all
        </BulkButton>
        <BulkButton request={{ action: "drop", filter }} isOff={props.isGone}>
          <Trash2 /> Drop all
        </BulkButton>
      </div>
    </li>
  )
}

const groupId = ({ agent, group, outcomeUnknown }: DeadLetterGroup): string => `${agent} ${group} ${outcomeUnknown}`

const One = ({ id }: { id: string }): ReactNode => (
  <>
    <Header
      title="Dead letter"
      about={
        <>
          To turn it into a test, run <code>npx eva repro {id}</code>
        </>
      }
    />
    <List
      name={["letter", id]}
      read={async (eva) => {
        const now = await eva.deadLetter(id)
        return { items: now.status === "dead" ? [now.letter] : [] }
      }}
      steadyBy={() => id}
      empty={
        <Empty icon={MailCheck} title={`${id} is not a dead letter`}>
          It may have been retried or dropped. <a href={traceOf(Number(id.split(":").at(-1)))}>Its trace</a> says more.
        </Empty>
      }
    >
      {([letter], gone) => <Letter letter={letter!} isGone={gone.size > 0} isOpen />}
    </List>
  </>
)

export const DeadLetters = (): ReactNode => {
  const { id, agent, group, key, tenant, since, until: end } = useRoute().query
  const filter = { agent, group, key, tenant, since: timeIn(since), until: timeIn(end) }
  const pulse = usePulse()
  const isFiltered = Object.values(filter).some((value) => value !== undefined)
  const isOff = total(pulse, "deadLetters") === 0
  if (id) return <One id={id} />
  return (
    <>
      <Header title="Dead letters" about="Events that an actor gave up on. A retry goes to that actor alone.">
        <BulkButton request={{ action: "retry", filter }} isOff={isOff}>
          <RotateCw /> Retry all that match
        </BulkButton>
        <BulkButton request={{ action: "drop", filter }} isOff={isOff}>
          <Trash2 /> Drop all that match
        </BulkButton>
      </Header>
      <Filters
        fields={[
          { name: "agent", label: "Actor", options: pulse.withDeadLetters },
          KEY,
          TENANT,
          { name: "since", label: "From", kind: "time" },
          { name: "until", label: "To", kind: "time" },
          { name: "group", label: "Error group", kind: "hidden" },
        ]}
      />
      <BulkProgress of="dead letter" />
      <List
        name={["groups", filter]}
        read={(eva) => eva.deadLetterGroups(filter)}
        steadyBy={groupId}
        cursor="groups"
        empty={null}
      >
        {(groups, gone) => (
          <Section title="By actor and error">
            <ul className="groups">
              {groups.map((each) => (
                <Group key={groupId(each)} group={each} filter={filter} isGone={gone.has(each)} />
              ))}
            </ul>
          </Section>
        )}
      </List>
      <List
        name={["letters", filter]}
        read={(eva, after) => eva.deadLetters({ ...filter, after, limit: PAGE_LETTERS })}
        steadyBy={(letter) => letter.id}
        empty={
          <Empty icon={MailCheck} title={isFiltered ? "No dead letter matches" : "No dead letters"}>
            An event whose handler keeps failing is kept here until you retry or drop it.
          </Empty>
        }
      >
        {(letters, gone) =>
          letters.map((letter) => <Letter key={letter.id} letter={letter} isGone={gone.has(letter)} isOpen={false} />)
        }
      </List>
    </>
  )
}
