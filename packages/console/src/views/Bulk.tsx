import { type BulkAction, type BulkRequest, EvaError } from "@evabus/core"
import { useQuery } from "@tanstack/react-query"
import { Square } from "lucide-react"
import { type ReactNode, useState } from "react"
import { until, useAction } from "../data/Actions.ts"
import { useRead } from "../data/Read.ts"
import { capitalised, count, instant, number } from "../Format.ts"
import { ActionButton, Button, Confirm, Dialog, Verdict } from "../parts/Buttons.tsx"
import { Meter } from "../parts/Charts.tsx"
import { Problem, Section, State, toneOf, When, type Wrapping } from "../parts/Parts.tsx"
import { useEva } from "../SignIn.tsx"

const PROGRESS_MILLIS = 500
const SHOWN_ENDED = 3

const words = {
  retry: {
    noun: "dead letter",
    done: "sent again",
    effect: "Each goes to its actor again, and keeps its finished steps.",
  },
  drop: {
    noun: "dead letter",
    done: "dropped",
    effect: "Their actors will never handle these events. This cannot be undone.",
  },
  cancel: { noun: "run", done: "cancelled", effect: "Each run undoes its steps and ends. It cannot be started again." },
}

/** Such as "of mailer, with one error, of the tenant acme". */
const scopeOf = (filter: BulkAction["filter"] = {}): string => {
  const { agent, workflow, group, key, tenant, since, until: end, outcomeUnknown } = filter
  const parts = [
    (agent ?? workflow) && `of ${agent ?? workflow}`,
    group && "with one error",
    outcomeUnknown && "whose outcome is unknown",
    key && `with the key ${key}`,
    tenant && `of the tenant ${tenant}`,
    since && `from ${instant(since)}`,
    end && `up to ${instant(end)}`,
  ]
  return parts.filter(Boolean).join(", ") || "in the whole store"
}

const Counting = ({ request, onClose }: { request: BulkRequest; onClose: () => void }): ReactNode => {
  const eva = useEva()
  const { action, filter } = request
  const { noun, done, effect } = words[action]
  // Counted once: the number that someone agrees to must not change before their eyes.
  const { data, error } = useQuery({
    queryKey: ["count", request],
    queryFn: () => eva.bulk.count(request),
    staleTime: "static",
    gcTime: 0,
  })
  const acting = useAction(`bulk ${JSON.stringify([request, data?.asOf])}`)
  const title = `${capitalised(action)} ${data ? count(data.count, noun) : `${noun}s`}`
  const start = async (): Promise<void> => {
    let id = ""
    const outcome = await acting.run({
      title,
      async work(_, idempotencyKey) {
        ;({ id } = await eva.bulk.start({ ...request, asOf: data!.asOf, idempotencyKey }))
        return "Begun."
      },
      follow: () =>
        until(async () => {
          const now = await eva.bulk.get(id)
          const text = `${now.status === "stopped" ? "Stopped, with " : ""}${number(now.done)} ${done}.`
          return now.status === "running" ? undefined : { state: "done", text }
        }),
    })
    if (outcome?.state === "accepted") onClose()
  }
  return (
    <Dialog title={`${title}?`} onClose={onClose} onSubmit={() => void start()}>
      <Problem error={error ? EvaError.from(error) : undefined} />
      <p>{data ? `These are all the ${noun}s ${scopeOf(filter)}. ${effect}` : !error && "Counting…"}</p>
      {!!data?.outcomeUnknown && (
        <p className="notice warn">
          This leaves out {count(data.outcomeUnknown, noun)} whose outcome is unknown. Those have groups of their own.
        </p>
      )}
      {filter && "outcomeUnknown" in filter && filter.outcomeUnknown && action === "retry" && (
        <p className="notice bad">Their work was cut off, and may have had its effect. A retry may do it twice.</p>
      )}
      <Verdict of={acting.result} />
      <Confirm
        className={action === "retry" ? "primary" : "primary danger"}
        isOff={!data?.count || acting.isBusy}
        isGuarded
        onClose={onClose}
      >
        {title}
      </Confirm>
    </Dialog>
  )
}

/** Counts what a request matches, asks, and has the daemon do it. */
export const BulkButton = (props: Wrapping & { request: BulkRequest; isOff?: boolean }): ReactNode => {
  const [asked, ask] = useState<BulkRequest>()
  return (
    <>
      <Button isOff={props.isOff} onPress={() => ask(props.request)}>
        {props.children}
      </Button>
      {asked && <Counting request={asked} onClose={() => ask(undefined)} />}
    </>
  )
}

const Progress = ({
  of: { id, action, filter, status, total, done, startedAt, error },
}: {
  of: BulkAction
}): ReactNode => {
  const acting = useAction(`stop ${id}`)
  const title = `${capitalised(action)} ${count(total, words[action].noun)}`
  return (
    <li className="line">
      <div className="what">
        <strong>{title}</strong> <span className="faint">{scopeOf(filter)}</span>
        <Meter label={title} value={done} total={total} tone={toneOf(status)} />
        <p className="aside">
          {number(done)} {words[action].done} · begun <When time={startedAt} />
        </p>
        {error && <p className="bad">{error}</p>}
      </div>
      <State of={status} />
      {status === "running" && (
        <ActionButton
          acting={acting}
          action={{
            title: `Stop "${title}"`,
            work: async (eva) => ((await eva.bulk.stop(id)).status === "done" ? "It had ended already." : "Stopped."),
          }}
        >
          <Square /> Stop
        </ActionButton>
      )}
    </li>
  )
}

/** The bulk actions that are under way, whoever began them, and the last few that have ended. */
export const BulkProgress = ({ of }: { of: "dead letter" | "run" }): ReactNode => {
  const { data = [], error } = useRead<ReadonlyArray<BulkAction>>(
    ["bulk"],
    (eva) => eva.bulk.list(),
    (all) => (all?.some(({ status }) => status === "running") ? PROGRESS_MILLIS : 4 * PROGRESS_MILLIS),
  )
  const shown = data
    .filter(({ action }) => words[action].noun === of)
    .filter(({ status }, index) => status === "running" || index < SHOWN_ENDED)
  return (
    (shown.length > 0 || error) && (
      <Section title="Bulk actions">
        <Problem error={error} />
        <ul>
          {shown.map((action) => (
            <Progress key={action.id} of={action} />
          ))}
        </ul>
      </Section>
    )
  )
}
