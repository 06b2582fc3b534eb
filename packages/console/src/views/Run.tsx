import type { RunDetails, RunEntry } from "@evabus/core"
import {
  Ban,
  Flag,
  GitBranch,
  Hourglass,
  Layers,
  type LucideIcon,
  Moon,
  Phone,
  Play,
  Radio,
  RotateCw,
  Route,
  Undo2,
  Zap,
} from "lucide-react"
import type { ReactNode } from "react"
import { until, useAction } from "../data/Actions.ts"
import { useRead } from "../data/Read.ts"
import { clock, count, duration, instant, number, preview } from "../Format.ts"
import { ActionButton, Verdict } from "../parts/Buttons.tsx"
import { Meter } from "../parts/Charts.tsx"
import { ActorLink, EventLink, KeyLink, Patterns, RunLink } from "../parts/Links.tsx"
import {
  Badge,
  Facts,
  Failure,
  Folded,
  Header,
  JsonView,
  Loaded,
  Section,
  State,
  toneOf,
  When,
  type Wrapping,
} from "../parts/Parts.tsx"
import { href, traceOf } from "../Route.ts"

const RUN_MILLIS = 1000

const icons: Record<RunEntry["kind"], LucideIcon> = {
  step: Zap,
  undo: Undo2,
  sleep: Moon,
  wait: Hourglass,
  invocation: Phone,
  emit: Radio,
  map: Layers,
  run: Route,
  retry: RotateCw,
}

const isLive = ({ status }: RunDetails): boolean => status === "queued" || status === "running" || status === "waiting"

const Moment = (
  props: Wrapping & { icon: LucideIcon; state: string; title: ReactNode; time: number | undefined; since: number },
): ReactNode => (
  <li>
    <props.icon className={toneOf(props.state) ?? "faint"} />
    <div className="what">
      <div className="row wraps">{props.title}</div>
      {props.children}
    </div>
    {props.time !== undefined && (
      <time className="aside number" title={instant(props.time)}>
        {props.time > props.since ? `+${duration(props.time - props.since)}` : clock(props.time)}
      </time>
    )}
  </li>
)

const Entry = ({ entry, run }: { entry: RunEntry; run: RunDetails }): ReactNode => {
  const { name, kind, status, item, endedAt, until: due, topic, key, where, seq, progress, result, error } = entry
  const title = (
    <>
      <strong>{kind === "run" ? <RunLink id={name} /> : item === undefined ? name : `${item}: ${name}`}</strong>
      <span className="faint">{kind}</span>
      <State of={status} />
    </>
  )
  return (
    <Moment icon={icons[kind]} state={status} title={title} time={endedAt} since={run.startedAt}>
      {kind === "wait" && topic && (
        <p className="faint">
          for <Patterns of={[topic]} /> {key === null && "with any key "}
          {key && <KeyLink of={{ key, tenant: run.tenant }} />} {where && <code>{preview(where)}</code>}
          {seq !== undefined && (
            <>
              {" took "}
              <EventLink seq={seq} />
            </>
          )}
        </p>
      )}
      {kind === "emit" && topic && (
        <p className="faint">
          to <Patterns of={[topic]} />
        </p>
      )}
      {due !== undefined && status === "waiting" && (
        <p className="faint">
          {kind === "wait" ? "Times out" : "Goes on"} <When time={due} />, at {clock(due)}
        </p>
      )}
      {progress && (
        <>
          <Meter label={name} value={progress.done} failed={progress.failed} total={progress.total} tone="good" />
          <p className="faint">
            {number(progress.done)} of {count(progress.total, "item")} done
            {progress.failed > 0 && `, ${number(progress.failed)} failed`}
          </p>
        </>
      )}
      {result !== undefined && result !== null && <Folded value={result} />}
      {error && <p className="bad prose">{error}</p>}
    </Moment>
  )
}

const Details = ({ run }: { run: RunDetails }): ReactNode => {
  const { id, workflow, seq, status, startedAt, endedAt, event, output, error, journal, omitted, waitingFor } = run
  const entries = (list: ReadonlyArray<RunEntry>): ReactNode =>
    list.map((entry, index) => <Entry key={index} entry={entry} run={run} />)
  return (
    <div className="sides">
      <div className="stack">
        {waitingFor.length > 0 && (
          <Section title="Waits for">
            <ol className="timeline">{entries(waitingFor)}</ol>
          </Section>
        )}
        <Section title="Journal">
          <ol className="timeline">
            <Moment
              icon={Play}
              state="started"
              title={
                <>
                  <strong>Started by</strong> <EventLink seq={seq} topic={event?.topic} />
                </>
              }
              time={startedAt}
              since={startedAt}
            >
              {omitted && <p className="faint">{number(omitted)} earlier entries are left out.</p>}
            </Moment>
            {entries(journal)}
            {endedAt !== undefined && (
              <Moment
                icon={Flag}
                state={status}
                title={
                  <strong>
                    The run {status === "failed" || status === "completed" ? "" : "was "}
                    {status}
                  </strong>
                }
                time={endedAt}
                since={startedAt}
              />
            )}
          </ol>
        </Section>
      </div>
      <section className="card item" aria-label="Run">
        <Facts
          of={{
            Status: (
              <>
                <State of={status} /> {run.cancelling && <Badge tone="warn">being cancelled</Badge>}
              </>
            ),
            Workflow: <ActorLink name={workflow} />,
            Key: (run.key ?? run.tenant) && <KeyLink of={run} />,
            Started: instant(startedAt),
            Ended: endedAt && instant(endedAt),
          }}
        />
        {error && <Failure error={error} />}
        {status === "failed" && <a href={href("dead-letters", { id })}>Show dead letter</a>}
        {event && <h3>Input</h3>}
        {event && <JsonView value={event.payload} />}
        {output !== undefined && <h3>Output</h3>}
        {output !== undefined && <JsonView value={output} />}
      </section>
    </div>
  )
}

export const Run = ({ id }: { id: string }): ReactNode => {
  const read = useRead(["run", id], (eva) => eva.runs.get(id), RUN_MILLIS)
  const acting = useAction(`cancel ${id}`)
  const run = read.data
  return (
    <>
      <Header title={id} about="What this run has done, and what it waits for.">
        <Verdict of={acting.result} />
        {run && (
          <>
            <a className="button" href={traceOf(run.seq)}>
              <GitBranch /> Show trace
            </a>
            <ActionButton
              acting={acting}
              isOff={!isLive(run) || run.cancelling}
              warning="The run undoes its steps and ends. It cannot be started again."
              action={{
                title: `Cancel ${id}`,
                work: (eva, idempotencyKey) =>
                  eva.runs.cancel(id, { idempotencyKey }).then(() => "It is undoing its steps."),
                follow: (eva) =>
                  until(async () => {
                    const now = await eva.runs.get(id)
                    if (now.status === "cancelled") return { state: "done", text: "Cancelled." }
                    return isLive(now) ? undefined : { state: "failed", text: `It ended as ${now.status} instead.` }
                  }),
              }}
            >
              <Ban /> Cancel run
            </ActionButton>
          </>
        )}
      </Header>
      <Loaded read={read}>{(details) => <Details run={details} />}</Loaded>
    </>
  )
}
