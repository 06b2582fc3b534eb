import type { DeadLetterPage, DeadLetterQuery } from "@evabus/core"
import { withDaemon } from "../Daemon.ts"
import { address, count, instant, more, preview } from "../Format.ts"
import type { Shared } from "../Input.ts"
import { show } from "../Output.ts"

const describe = ({ items, next }: DeadLetterPage): Array<string> => [
  ...(items.length === 0 ? ["No dead letters."] : []),
  ...items.flatMap(({ id, event, error, attempts, time }) => [
    `${id}  ${instant(time)}  after ${count(attempts, "attempt")}`,
    `  event  ${event.id}  ${address(event)}  ${preview(JSON.stringify(event.payload))}`,
    `  error  ${error.kind}: ${error.message}`,
  ]),
  ...more(next),
]

export const run = ({ dir, json, agent, tenant, limit, after }: DeadLetterQuery & Shared): Promise<void> =>
  withDaemon(dir, async (eva) => show(json, await eva.deadLetters({ agent, tenant, limit, after }), describe))
