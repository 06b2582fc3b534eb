import { setTimeout } from "node:timers/promises"
import { type BulkAction, type BulkRequest, type Eva, EvaError, invalid } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { count, instant, labels, none, table } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { progress, remark, show } from "../../Output.ts"
import { stopSignal } from "../../Signals.ts"

const POLL_MILLIS = 100

/** The flags of a command that may act on all that a filter matches. */
export interface BulkInput extends Shared {
  readonly all: boolean
  readonly dryRun: boolean
  readonly detach: boolean
}

const WORDS = {
  retry: { doing: "Retrying", done: "retried", noun: "dead letter" },
  drop: { doing: "Dropping", done: "dropped", noun: "dead letter" },
  cancel: { doing: "Cancelling", done: "cancelled", noun: "run" },
}

const describe = ({ id, action, status, done, total, error }: BulkAction): string => {
  const state = {
    running: error ? `, and is held up: ${error}` : ", and is running",
    stopped: ", and was stopped",
    done: "",
  }
  return `${id} has ${WORDS[action].done} ${done.toLocaleString("en-US")} of ${count(total, WORDS[action].noun)}${state[status]}`
}

/** Throws unless a command was given either IDs, or `--all` with the flags that go with it. */
export const expectOneOrAll = (
  what: string,
  hasIds: boolean,
  filter: object,
  { all, dryRun, detach }: BulkInput,
): void => {
  if (all === hasIds) throw invalid(`Give either ${what}, or --all.`)
  const [extra] =
    Object.entries({ ...filter, dryRun, detach }).find(([, value]) => value !== undefined && value !== false) ?? []
  if (extra && !all) throw invalid(`--${extra.replace(/[A-Z]/gu, "-$&").toLowerCase()} goes with --all.`)
}

/** Counts what a request matches, acts on just those, and follows the action to its end. Ctrl-C stops it. */
export const actOnAll = async (eva: Eva, request: BulkRequest, { json, dryRun, detach }: BulkInput): Promise<void> => {
  const { doing, noun } = WORDS[request.action]
  const counted = await eva.bulk.count(request)
  if (counted.outcomeUnknown > 0)
    remark(
      `Left out: ${count(counted.outcomeUnknown, noun)} whose outcome is unknown. To ${request.action} only those, add --outcome-unknown.`,
    )
  if (dryRun) return show(json, counted, () => `This would ${request.action} ${count(counted.count, noun)}.`)
  if (counted.count === 0) return remark(none(`matching ${noun}s`, request.filter ?? {}))

  const [stop, report] = [stopSignal(), progress()]
  let action = await eva.bulk.start({ ...request, asOf: counted.asOf })
  remark(`${doing} ${count(action.total, noun)}. To stop: ${detach ? "" : "Ctrl-C, or "}eva bulk stop ${action.id}`)
  while (action.status === "running" && !detach) {
    report(describe(action))
    await setTimeout(POLL_MILLIS)
    action = await (stop.aborted ? eva.bulk.stop(action.id) : eva.bulk.get(action.id))
  }
  await show(json, action, describe)
  if (action.status === "stopped") throw new EvaError({ kind: "cancelled", message: "The rest were left as they are." })
}

const describeFilter = ({ since, until, outcomeUnknown, ...names }: BulkAction["filter"]): string =>
  labels({
    ...names,
    since: since === undefined ? undefined : instant(since),
    until: until === undefined ? undefined : instant(until),
    outcome: outcomeUnknown ? "unknown" : undefined,
  }).join(" ")

export const list = ({ dir, json }: Shared): Promise<void> =>
  withDaemon(dir, async (eva) =>
    show(json, { items: await eva.bulk.list() }, ({ items }) =>
      items.length === 0
        ? "No bulk actions."
        : table([
            ["ID", "ACTION", "STATUS", "DONE", "STARTED", "FILTER", "ERROR"],
            ...items.map(({ id, action, status, done, total, startedAt, filter, error = "" }) => [
              id,
              action,
              status,
              `${done}/${total}`,
              instant(startedAt),
              describeFilter(filter) || "-",
              error,
            ]),
          ]),
    ),
  )

export const stop = ({ dir, json, id }: Shared & { readonly id: string }): Promise<void> =>
  withDaemon(dir, async (eva) => show(json, await eva.bulk.stop(id), describe))
