import { type EvaError, type ExplainedEvent, type InTenant, inTreeOrder, parentsOf } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { address, count, delivery, instant, preview, span } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"

// A timer that sets itself again makes a chain of any depth.
const MAX_INDENT_CHARACTERS = 120
const TIME_CHARACTERS = 10

type Traced = Omit<ExplainedEvent, "deliveries"> & Partial<ExplainedEvent>

/** The tree of `events`, whose first is the root. Each has the time since the root, and under it, its subscribers. */
const draw = (events: ReadonlyArray<Traced>): Array<string> => {
  const start = events[0]?.time ?? 0
  const rows = inTreeOrder(events)
  /** By depth, what comes before the lines under the latest event of that depth. */
  const indents: Array<string> = []
  const lines = rows.flatMap(({ event, depth, isLast }, index) => {
    const [twig, trunk] = depth === 0 ? ["", ""] : isLast ? ["└─ ", "   "] : ["├─ ", "│  "]
    const outer = (indents[depth - 1] ?? "").slice(-MAX_INDENT_CHARACTERS)
    indents[depth] = outer + trunk
    const details = [address(event), `from ${event.source}`, event.id, preview(JSON.stringify(event.payload))]
    const margin = `${" ".repeat(TIME_CHARACTERS)}  ${indents[depth]}${rows[index + 1]?.depth === depth + 1 ? "│" : " "}`
    return [
      `${`+${span(event.time - start)}`.padStart(TIME_CHARACTERS)}  ${outer}${twig}${details.join("  ")}`,
      ...(event.deliveries ?? []).map((status) => `${margin} → ${delivery(status)}`),
    ]
  })
  const end = events.reduce((latest, { time }) => Math.max(latest, time), start)
  return [`${count(events.length, "event")} over ${span(end - start)}, from ${instant(start)}`, ...lines]
}

export const run = ({ dir, json, id, tenant }: Shared & InTenant & { readonly id: string }): Promise<void> =>
  withDaemon(dir, async (eva) => {
    // Only the operator is told of subscribers. A scoped token gets the events that it may read.
    const events: ReadonlyArray<Traced> = await eva.inspect.explain(id, { tenant }).catch(async (error: EvaError) => {
      if (error.kind !== "permission_denied") throw error
      const readable = await eva.trace(id, { tenant })
      const parents = parentsOf(readable)
      return readable.map((event) => ({ ...event, ...(parents.has(event.seq) && { parent: parents.get(event.seq)! }) }))
    })
    await show(json, events, draw)
  })
