import type { Info, PendingTimer } from "@evabus/core"
import { CalendarClock, Clock, Play } from "lucide-react"
import type { ReactNode } from "react"
import { useAction } from "../data/Actions.ts"
import { usePulse } from "../data/Pulse.ts"
import { instant, number, preview } from "../Format.ts"
import { ActionButton } from "../parts/Buttons.tsx"
import { Filters, KEY, TENANT } from "../parts/Filters.tsx"
import { KeyLink, Patterns } from "../parts/Links.tsx"
import { List } from "../parts/List.tsx"
import { Empty, Header, Section, Table, When } from "../parts/Parts.tsx"
import { traceOf, useRoute } from "../Route.ts"

const PAGE_TIMERS = 50

const RunNow = ({ schedule: { name } }: { schedule: Info["schedules"][number] }): ReactNode => (
  <ActionButton
    acting={useAction(`schedule ${name}`)}
    action={{
      title: `Run ${name}`,
      async work(eva, idempotencyKey) {
        const { seq } = await eva.schedules.run(name, { idempotencyKey })
        location.assign(traceOf(seq))
        return { state: "done", text: `Stored as event ${number(seq)}.`, link: traceOf(seq) }
      },
    }}
  >
    <Play /> Run now
  </ActionButton>
)

export const TimerTable = ({ timers }: { timers: ReadonlyArray<PendingTimer> }): ReactNode => (
  <Table
    items={timers}
    idOf={({ id }) => id}
    columns={[
      { name: "Due", cell: ({ due }) => <When time={due} /> },
      { name: "Topic", cell: ({ topic }) => <code>{topic}</code> },
      { name: "Set by", cell: ({ source }) => source },
      { name: "Key", cell: (timer) => <KeyLink of={timer} /> },
      {
        name: "Payload",
        kind: "wide",
        cell: ({ payload }) => payload !== null && <code className="faint">{preview(payload)}</code>,
      },
    ]}
  />
)

export const Timers = (): ReactNode => {
  const { key, tenant } = useRoute().query
  const { info, status } = usePulse()
  return (
    <>
      <Header title="Timers" about="What will be published later: schedules, timers, delayed events and deadlines." />
      <Section title="Schedules">
        {info.schedules.length === 0 ? (
          <Empty icon={CalendarClock} title="No schedules">
            A file in <code>schedules/</code> publishes to a topic at the times that its cron expression names.
          </Empty>
        ) : (
          <Table
            items={info.schedules}
            idOf={({ name }) => name}
            columns={[
              { name: "Name", cell: ({ name }) => <strong>{name}</strong> },
              { name: "Cron", cell: ({ cron }) => <code>{cron}</code> },
              { name: "Time zone", cell: ({ timeZone }) => timeZone },
              { name: "Topic", cell: ({ topic }) => <Patterns of={[topic]} /> },
              {
                name: "Next run",
                cell: ({ next }) => (
                  <span>
                    <When time={next} /> <span className="faint">· {instant(next)}</span>
                  </span>
                ),
              },
              { name: "", kind: "number", cell: (schedule) => <RunNow schedule={schedule} /> },
            ]}
          />
        )}
      </Section>
      <Filters fields={[KEY, TENANT]} />
      <Section title="Pending" aside={<span className="faint">{number(status.timers)} in all</span>}>
        <List
          name={["timers", key, tenant]}
          read={(eva, after) => eva.inspect.timers({ key, tenant, after, limit: PAGE_TIMERS })}
          empty={
            <Empty icon={Clock} title={key || tenant ? "No timer matches" : "No timers are set"}>
              A handler sets one with <code>ctx.timer.set</code>. It outlasts a restart.
            </Empty>
          }
        >
          {(timers) => <TimerTable timers={timers} />}
        </List>
      </Section>
    </>
  )
}
