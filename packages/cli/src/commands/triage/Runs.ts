import type { Paged, RunDetails, RunEntry, RunQuery, RunSummary } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { address, brief, count, instant, labels, more, none, preview, section, table } from "../../Format.ts"
import { parseTime, type Shared } from "../../Input.ts"
import { outputClosed, show } from "../../Output.ts"
import { actOnAll, type BulkInput, expectOneOrAll } from "./Bulk.ts"

type One = Shared & { readonly id: string }

const describePage = ({ items, next }: Paged<RunSummary>, query: RunQuery): Array<string> => [
  ...(items.length === 0
    ? [none("runs", query)]
    : table([
        ["ID", "STATUS", "KEY", "STARTED", "ENDED", "ERROR"],
        ...items.map(({ id, status, key, tenant, startedAt, endedAt, error }) => [
          id,
          status,
          [key === undefined ? "-" : brief(key), ...labels({ tenant })].join("  "),
          instant(startedAt),
          endedAt === undefined ? "-" : instant(endedAt),
          preview(error?.message ?? ""),
        ]),
      ])),
  ...more(next),
]

const particulars = ({ kind, topic, key, where, until, seq, requestId, progress, result, error }: RunEntry): string =>
  [
    kind === "wait" && topic,
    key !== undefined && (key === null ? "any key" : `key=${brief(key)}`),
    where && `where ${brief(where)}`,
    seq === undefined ? until !== undefined && `until ${instant(until)}` : `took #${seq}`,
    requestId,
    progress && `${progress.done} of ${count(progress.total, "item")} done, ${progress.failed} failed`,
    result !== undefined && brief(result),
    error !== undefined && preview(error),
  ]
    .filter(Boolean)
    .join("  ")

const nameOf = ({ item, name }: RunEntry): string => preview(item === undefined ? name : `${item}: ${name}`)

const describeRun = (run: RunDetails): Array<string> => {
  const { id, status, cancelling, key, startedAt, endedAt, event, output, error, journal, omitted, waitingFor } = run
  return [
    `${id}  ${status}${cancelling ? ", and being cancelled" : ""}`,
    ...table([
      ...(run.tenant === undefined ? [] : [["  tenant", JSON.stringify(run.tenant)]]),
      ...(key === undefined ? [] : [["  key", JSON.stringify(key)]]),
      ...(event ? [["  event", `${event.id}  ${address(event)}  ${brief(event.payload)}`]] : []),
      ["  started", instant(startedAt)],
      ...(endedAt === undefined ? [] : [["  ended", instant(endedAt)]]),
      ...(output === undefined ? [] : [["  output", brief(output)]]),
      ...(error ? [["  error", `${error.kind}: ${error.message}`]] : []),
    ]),
    ...section("Journal", [
      ...(omitted ? [`(${omitted} earlier, not shown)`] : []),
      ...table(
        journal.map((entry) => [
          entry.endedAt === undefined ? "-" : instant(entry.endedAt),
          entry.kind,
          nameOf(entry),
          entry.status,
          particulars(entry),
        ]),
      ),
    ]),
    ...section("Waiting for", table(waitingFor.map((entry) => [entry.kind, nameOf(entry), particulars(entry)]))),
  ]
}

const describeCancel = ({ id, status, cancelling }: RunDetails): string => {
  if (cancelling) return `Cancelling ${id}. To see its steps undone: eva runs show ${id}`
  return status === "cancelled" ? `${id} is cancelled.` : `${id} has ended as ${status}, so there is nothing to cancel.`
}

export const list = ({ dir, json, workflow, key, tenant, status, limit, after }: Shared & RunQuery): Promise<void> =>
  withDaemon(dir, async (eva) =>
    show(json, await eva.runs.list({ workflow, key, tenant, status, limit, after }), (page) =>
      describePage(page, { key, tenant }),
    ),
  )

export const inspect = ({ dir, json, id, watch }: One & { readonly watch: boolean }): Promise<void> =>
  withDaemon(dir, async (eva) => {
    if (!watch) return show(json, await eva.runs.get(id), describeRun)
    for await (const run of eva.runs.watch(id, { signal: outputClosed }))
      await show(json, run, (each) => [...describeRun(each), ""])
  })

type CancelFlags = Readonly<Record<"id" | "workflow" | "key" | "tenant" | "since" | "until", string | undefined>>

export const cancel = (input: BulkInput & CancelFlags): Promise<void> => {
  const { dir, json, id, workflow, key, tenant } = input
  const filter = {
    workflow,
    key,
    tenant,
    since: parseTime("--since", input.since),
    until: parseTime("--until", input.until),
  }
  expectOneOrAll("the ID of the run to cancel", id !== undefined, filter, input)
  return withDaemon(dir, async (eva) =>
    id === undefined
      ? actOnAll(eva, { action: "cancel", filter }, input)
      : show(json, await eva.runs.cancel(id), describeCancel),
  )
}
