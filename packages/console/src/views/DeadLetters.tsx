import type { DeadLetter } from "@evabus/core"
import { GitBranch, MailCheck, MailWarning, RotateCw, Trash2 } from "lucide-react"
import type { ReactNode } from "react"
import { useAction, usePoll } from "../Data.ts"
import { count, preview } from "../Format.ts"
import { Badge, Choice, Empty, Header, JsonView, Pager, Problem, singleClick, When } from "../Parts.tsx"
import { usePulse } from "../Pulse.ts"
import { go, href, traceOf, useRoute } from "../Route.ts"

const PAGE_LETTERS = 25

const Letter = ({ letter: { id, agent, event, error, attempts, time } }: { letter: DeadLetter }): ReactNode => {
  const { busy, error: refusal, run } = useAction()
  const drop = (): void => {
    if (confirm(`Drop ${id}? ${agent} will never handle this event.`)) run((eva) => eva.dropDeadLetter(id))
  }
  return (
    <article className="card item">
      <div className="row">
        <MailWarning className="bad" />
        <h3 className="grows">
          {agent} gave up on <code>{event.topic}</code>
        </h3>
        {event.tenant && <Badge>tenant {event.tenant}</Badge>}
        {event.key && <Badge>{event.key}</Badge>}
        <span className="faint">
          {count(attempts, "attempt")} · <When time={time} />
        </span>
      </div>
      <p className="notice bad">
        <code>{error.kind}</code> {error.message}
      </p>
      <details>
        <summary>
          Payload <code className="faint">{preview(event.payload)}</code>
        </summary>
        <JsonView value={event.payload} />
      </details>
      <div className="row">
        <button className="primary" disabled={busy} onClick={singleClick(() => run((eva) => eva.retryDeadLetter(id)))}>
          <RotateCw /> Retry
        </button>
        <button disabled={busy} onClick={drop}>
          <Trash2 /> Drop
        </button>
        <a className="button" href={href("trace", traceOf(event.seq))}>
          <GitBranch /> Show trace
        </a>
        <code className="faint grows number">{id}</code>
      </div>
      <Problem error={refusal} />
    </article>
  )
}

export const DeadLetters = (): ReactNode => {
  const { agent, after } = useRoute().query
  const names = [...new Set([...usePulse().troubled, ...(agent ? [agent] : [])])]
  const { data, error } = usePoll((eva) => eva.deadLetters({ agent, after, limit: PAGE_LETTERS }), [agent, after])
  return (
    <>
      <Header
        title="Dead letters"
        about="Events that an actor gave up on. A retry goes to that actor alone, and keeps its finished steps."
      >
        <Choice
          label="Actor"
          any="All actors"
          options={names}
          value={agent}
          onChange={(agent) => go("dead-letters", { agent })}
        />
      </Header>
      <Problem error={error} />
      {data?.items.length === 0 && (
        <Empty icon={MailCheck} title="No dead letters">
          An event whose handler keeps failing is kept here until you retry or drop it.
        </Empty>
      )}
      <div className="stack">
        {data?.items.map((letter) => (
          <Letter key={letter.id} letter={letter} />
        ))}
        <Pager next={data?.next} />
      </div>
    </>
  )
}
