import { allPages, type DeadLetterQuery, type Eva, invalid } from "@evabus/core"
import { withDaemon } from "../Daemon.ts"
import type { Shared } from "../Input.ts"
import { remark, show } from "../Output.ts"

interface Input extends Shared {
  readonly ids: ReadonlyArray<string>
  readonly all: boolean
  readonly agent: string | undefined
  readonly tenant: string | undefined
}

const PAGE_LETTERS = 1000

// Listed in full before any is retried, so that one which fails again is not met a second time.
const listIds = (eva: Eva, query: DeadLetterQuery): Promise<Array<string>> =>
  Array.fromAsync(
    allPages((after) => eva.deadLetters({ ...query, after, limit: PAGE_LETTERS })),
    ({ id }) => id,
  )

export const settle = (verb: "retry" | "drop", { dir, json, ids, all, agent, tenant }: Input): Promise<void> => {
  if (all ? ids.length > 0 : ids.length === 0)
    throw invalid(`Give either the IDs of the dead letters to ${verb}, or --all.`)
  if (agent !== undefined && !all) throw invalid("--agent goes with --all.")
  if (tenant !== undefined && !all) throw invalid("--tenant goes with --all.")
  return withDaemon(dir, async (eva) => {
    const chosen = all ? await listIds(eva, { agent, tenant }) : [...new Set(ids)]
    if (chosen.length === 0) remark("No dead letters.")
    // One at a time, so that the events of a key come back in their order.
    for (const id of chosen) {
      await (verb === "retry" ? eva.retryDeadLetter(id) : eva.dropDeadLetter(id))
      await show(json, { id, action: verb }, () => `${verb === "retry" ? "Retrying" : "Dropped"} ${id}`)
    }
  })
}
