import type { Event } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { instant } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { outputClosed, show } from "../../Output.ts"

interface Input extends Shared {
  readonly tenant: string | undefined
  readonly after: number | undefined
  readonly by: string | undefined
  readonly denied: boolean
}

interface Ruling {
  readonly decision: string
  readonly by: string
  readonly reason?: string
  readonly tool?: string
  readonly capability?: string
  readonly askedBy?: string
}

type Line = Ruling & Pick<Event, "seq" | "time"> & { readonly sessionId?: string | undefined }

const toLine = ({ seq, time, topic, key, payload }: Event): Line => {
  // Only the runtime publishes under /eva, and on these topics only rulings.
  const ruling = payload as never as Ruling
  const session = ruling.tool !== undefined && { askedBy: `agent:${topic.split("/")[3]}`, sessionId: key }
  return { seq, time, ...session, ...ruling }
}

const describe = ({ seq, time, decision, tool, capability, askedBy, sessionId, by, reason }: Line): string =>
  [seq, instant(time), decision.padEnd(5), tool ?? capability, `for ${askedBy}`, sessionId, `by ${by}`, reason]
    .filter(Boolean)
    .join("  ")

/** The events of both, in order of `seq`. */
async function* merged(one: AsyncIterable<Event>, other: AsyncIterable<Event>): AsyncGenerator<Event> {
  const rest = other[Symbol.asyncIterator]()
  let next = await rest.next()
  for await (const event of one) {
    for (; !next.done && next.value.seq < event.seq; next = await rest.next()) yield next.value
    yield event
  }
  for (; !next.done; next = await rest.next()) yield next.value
}

export const run = ({ dir, json, after, tenant, by, denied }: Input): Promise<void> =>
  withDaemon(dir, async (eva) => {
    const read = (pattern: string): AsyncIterable<Event> =>
      eva.events({ pattern, tenant, after, follow: false, signal: outputClosed })
    for await (const event of merged(read("/eva/session/*/permission.resolved"), read("/eva/permission/*"))) {
      const line = toLine(event)
      if ((by ?? line.by) === line.by && (!denied || line.decision !== "allow")) await show(json, line, describe)
    }
  })
