import { randomUUID } from "node:crypto"
import type {
  DeadLetter,
  DeadLetterFilter,
  DeadLetterGroups,
  DeadLetterPage,
  DeadLetterStatus,
  PageQuery,
} from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { address, brief, count, instant, more, none, pretty, preview, table } from "../../Format.ts"
import { parseTime, type Shared } from "../../Input.ts"
import { show } from "../../Output.ts"
import { actOnAll, type BulkInput, expectOneOrAll } from "./Bulk.ts"

interface Filters extends Omit<DeadLetterFilter, "since" | "until"> {
  readonly since: string | undefined
  readonly until: string | undefined
}

const filterOf = ({ agent, group, key, tenant, since, until, outcomeUnknown }: Filters): DeadLetterFilter => ({
  agent,
  group,
  key,
  tenant,
  since: parseTime("--since", since),
  until: parseTime("--until", until),
  outcomeUnknown: outcomeUnknown || undefined,
})

const describeLetter = ({ id, event, error, attempts, time }: DeadLetter): Array<string> => [
  `${id}  ${instant(time)}  after ${count(attempts, "attempt")}`,
  `  event  ${event.id}  ${address(event)}  ${brief(event.payload)}`,
  `  error  ${error.kind}: ${error.message}`,
]

const describePage = ({ items, next }: DeadLetterPage, filter: DeadLetterFilter): Array<string> => [
  ...(items.length === 0 ? [none("dead letters", filter)] : []),
  ...items.flatMap(describeLetter),
  ...more(next),
]

const describeGroups = ({ items, omitted }: DeadLetterGroups, filter: DeadLetterFilter): Array<string> =>
  items.length === 0
    ? [none("dead letters", filter)]
    : [
        ...table([
          ["COUNT", "ACTOR", "GROUP", "LAST", "SAMPLE", "ERROR"],
          ...items.map((each) => [
            each.count,
            each.agent,
            each.group,
            instant(each.lastAt),
            each.sample,
            preview(each.pattern),
          ]),
        ]),
        ...(omitted > 0 ? [`${count(omitted, "smaller group")} left out. Narrow the filter.`] : []),
      ]

const describeStatus = (found: DeadLetterStatus): Array<string> => {
  if (found.status === "retrying") return [`${found.id} is being tried again.`]
  if (found.status !== "dead") return [`${found.id} is not a dead letter now.`]
  const { event, error } = found.letter
  return [
    ...describeLetter(found.letter),
    "",
    ...pretty(event.payload),
    ...(error.cause ? ["", ...error.cause.split("\n")] : []),
  ]
}

export const list = (input: Shared & Filters & PageQuery): Promise<void> => {
  const query = { ...filterOf(input), limit: input.limit, after: input.after }
  return withDaemon(input.dir, async (eva) =>
    show(input.json, await eva.deadLetters(query), (page) => describePage(page, query)),
  )
}

export const groups = (input: Shared & Filters): Promise<void> => {
  const filter = filterOf(input)
  return withDaemon(input.dir, async (eva) =>
    show(input.json, await eva.deadLetterGroups(filter), (found) => describeGroups(found, filter)),
  )
}

export const inspect = ({ dir, json, id }: Shared & { readonly id: string }): Promise<void> =>
  withDaemon(dir, async (eva) => show(json, await eva.deadLetter(id), describeStatus))

const settle =
  (action: "retry" | "drop") =>
  (input: BulkInput & Filters & { readonly ids: ReadonlyArray<string> }): Promise<void> => {
    const [{ dir, json, ids, all }, filter] = [input, filterOf(input)]
    expectOneOrAll(`the IDs of the dead letters to ${action}`, ids.length > 0, filter, input)
    return withDaemon(dir, async (eva) => {
      if (all) return actOnAll(eva, { action, filter }, input)
      // One at a time, so that the events of a key come back in their order.
      for (const id of new Set(ids)) {
        const once = { idempotencyKey: randomUUID() }
        await (action === "retry" ? eva.retryDeadLetter(id, once) : eva.dropDeadLetter(id, once))
        await show(json, { id, action }, () => `${action === "retry" ? "Retrying" : "Dropped"} ${id}`)
      }
    })
  }

export const retry: ReturnType<typeof settle> = settle("retry")
export const drop: ReturnType<typeof settle> = settle("drop")
