import { RunStatus, type RunSummary } from "@evabus/core"
import { Ban, Route } from "lucide-react"
import type { ReactNode } from "react"
import { namesOf, usePulse } from "../data/Pulse.ts"
import { duration } from "../Format.ts"
import { Filters, KEY, TENANT } from "../parts/Filters.tsx"
import { KeyLink, RunLink } from "../parts/Links.tsx"
import { List } from "../parts/List.tsx"
import { Empty, Header, State, Table, When } from "../parts/Parts.tsx"
import { useRoute } from "../Route.ts"
import { BulkButton, BulkProgress } from "./Bulk.tsx"
import { Run } from "./Run.tsx"

const PAGE_RUNS = 50

export const RunTable = ({ runs }: { runs: ReadonlyArray<RunSummary> }): ReactNode => (
  <Table
    items={runs}
    idOf={({ id }) => id}
    columns={[
      { name: "Run", cell: ({ id }) => <RunLink id={id} /> },
      { name: "Status", cell: ({ status }) => <State of={status} /> },
      { name: "Key", cell: (run) => <KeyLink of={run} /> },
      { name: "Started", cell: ({ startedAt }) => <When time={startedAt} /> },
      { name: "Took", kind: "number", cell: ({ startedAt, endedAt }) => endedAt && duration(endedAt - startedAt) },
      { name: "Error", kind: "wide", cell: ({ error }) => error && <span className="faint">{error.message}</span> },
    ]}
  />
)

export const Runs = (): ReactNode => {
  const { query } = useRoute()
  const { id, workflow, key, tenant } = query
  const status = RunStatus.literals.find((each) => each === query["status"])
  const workflows = namesOf(usePulse(), "workflow")
  if (id) return <Run key={id} id={id} />
  return (
    <>
      <Header title="Runs" about="Each run of a workflow, the unfinished ones first.">
        {/* A bulk action cannot tell one status from another, and would take runs that this list does not show. */}
        {status === undefined && workflows.length > 0 && (
          <BulkButton request={{ action: "cancel", filter: { workflow, key, tenant } }}>
            <Ban /> Cancel all that match
          </BulkButton>
        )}
      </Header>
      <Filters
        fields={[
          { name: "workflow", label: "Workflow", options: workflows },
          { name: "status", label: "Status", options: RunStatus.literals },
          KEY,
          TENANT,
        ]}
      />
      <BulkProgress of="run" />
      <section className="card">
        <List
          name={["runs", workflow, status, key, tenant]}
          read={(eva, after) => eva.runs.list({ workflow, status, key, tenant, after, limit: PAGE_RUNS })}
          empty={
            <Empty icon={Route} title={workflow || status || key || tenant ? "No run matches" : "No runs yet"}>
              A file in <code>workflows/</code> starts a run for each event that it hears.
            </Empty>
          }
        >
          {(runs) => <RunTable runs={runs} />}
        </List>
      </section>
    </>
  )
}
