import { causeKey, type Event, eventKey, type InTenant } from "@evabus/core"
import { withDaemon } from "../Daemon.ts"
import { address, count, instant, preview } from "../Format.ts"
import type { Shared } from "../Input.ts"
import { show } from "../Output.ts"

// A timer that sets itself again makes a chain of any depth.
const MAX_INDENT_CHARACTERS = 120

const span = (millis: number): string => {
  if (millis < 1000) return `${millis} ms`
  if (millis < 120_000) return `${(millis / 1000).toFixed(2)} s`
  return millis < 7_200_000 ? `${(millis / 60_000).toFixed(1)} min` : `${(millis / 3_600_000).toFixed(1)} h`
}

/** The tree of `events`, whose first is the root. Each line has the time since the root. */
const draw = (events: ReadonlyArray<Event>): Array<string> => {
  const start = events[0]?.time ?? 0
  // A cause is always earlier. The key tells apart two senders' events that have one ID.
  const earlier = new Map<string | undefined, Event>()
  const children = Map.groupBy(events, (event) => {
    const cause = earlier.get(causeKey(event))
    if (!earlier.has(event.id)) earlier.set(event.id, event)
    earlier.set(eventKey(event), event)
    return cause
  })
  const lines: Array<string> = []
  const stack = (children.get(undefined) ?? []).map((event) => ({ event, branch: "", indent: "" })).reverse()
  for (let node = stack.pop(); node; node = stack.pop()) {
    const { event, branch, indent } = node
    const details = [address(event), `from ${event.source}`, event.id, preview(JSON.stringify(event.payload))]
    lines.push(`${`+${span(event.time - start)}`.padStart(10)}  ${branch}${details.join("  ")}`)
    const shown = indent.slice(-MAX_INDENT_CHARACTERS)
    for (const [index, child] of (children.get(event) ?? []).toReversed().entries()) {
      const [twig, trunk] = index === 0 ? ["└─ ", "   "] : ["├─ ", "│  "]
      stack.push({ event: child, branch: shown + twig, indent: shown + trunk })
    }
  }
  const end = events.reduce((latest, { time }) => Math.max(latest, time), start)
  return [`${count(events.length, "event")} over ${span(end - start)}, from ${instant(start)}`, ...lines]
}

export const run = ({ dir, json, id, tenant }: Shared & InTenant & { readonly id: string }): Promise<void> =>
  withDaemon(dir, async (eva) => show(json, await eva.trace(id, { tenant }), draw))
