import type { Continuing, InputAnswer, Paged, WaitingInput, WaitingQuery } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { instant, labels, more } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"
import { describeRequest } from "../../Transcript.ts"

const describe = ({ items, next }: Paged<WaitingInput>): Array<string> => [
  ...(items.length === 0 ? ["Nothing waits."] : []),
  ...items.flatMap((item) => [
    `${item.sessionId} ${item.requestId}  ${item.kind} for ${item.agent}  ${instant(item.time)}`,
    `  ${labels({ tenant: item.tenant, key: item.key, owner: item.owner }).join("  ")}`,
    ...describeRequest(item).map((line) => `  ${line}`),
    ...(item.expiresAt === undefined ? [] : [`    Denied by itself at ${instant(item.expiresAt)}.`]),
  ]),
  ...more(next),
]

export const list = ({ dir, json, ...query }: WaitingQuery & Shared): Promise<void> =>
  withDaemon(dir, async (eva) => show(json, await eva.approvals.list(query), describe))

type Settlement = InputAnswer & Continuing & Shared & { readonly session: string }

const outcomes = { allow: "Allowed", deny: "Denied", answer: "Answered" }

export const settle = ({ dir, json, session, continuationToken, ...answer }: Settlement): Promise<void> =>
  withDaemon(dir, async (eva) => {
    // The first event is the answer's own record.
    for await (const { seq } of eva.sessions.open(session, continuationToken).answer(answer)) {
      return show(json, { seq }, () => `${outcomes[answer.decision ?? "answer"]} ${answer.requestId}.`)
    }
  })

export const decide = (decision: Settlement["decision"], input: Settlement): Promise<void> =>
  settle({ ...input, decision })
