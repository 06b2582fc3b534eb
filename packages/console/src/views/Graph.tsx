import { CalendarClock, Plug } from "lucide-react"
import { type ReactNode, useMemo } from "react"
import { perSecond, relative, short } from "../Format.ts"
import { kindIcons } from "../parts/Parts.tsx"
import { type Pulse, rates, subscriptionOf, usePulse } from "../data/Pulse.ts"
import { href } from "../Route.ts"
import { layOut, type Node } from "./Layout.ts"

/** A graph shrinks to fit, down to this share of its size. After that it scrolls. */
const MIN_SCALE = 0.72

const icons = { ...kindIcons, schedule: CalendarClock, capability: Plug }

const rateOf = (pulse: Pulse, { kind, name }: Node): number =>
  kind === "topic" || kind === "schedule" ? 0 : (rates(pulse, name).at(-1) ?? 0)

const Shape = ({ node, pulse }: { node: Node; pulse: Pulse }): ReactNode => {
  const { kind, name, label, width, height } = node
  if (kind === "topic") {
    const isUnheard = pulse.info.unheard.some(({ pattern }) => pattern === name)
    return (
      <a href={href("events", { pattern: name })} className={isUnheard ? "topic unheard" : "topic"}>
        <title>{isUnheard ? `No actor hears ${name}` : name}</title>
        <rect width={width} height={height} rx={height / 2} />
        <text x={width / 2} y={height / 2 + 4} textAnchor="middle">
          {label}
        </text>
      </a>
    )
  }
  const Icon = icons[kind]
  const schedule = kind === "schedule" ? pulse.info.schedules.find((each) => each.name === name) : undefined
  const { state = "active", backlog = 0, deadLetters = 0 } = (!schedule && subscriptionOf(pulse, name)) || {}
  return (
    <a href={schedule ? href("timers") : href("actors", { name })} className={`node ${kind}`}>
      <title>{`${kind} ${name}`}</title>
      <rect width={width} height={height} rx={10} />
      <rect className="plate" x={11} y={15} width={32} height={32} rx={8} />
      <Icon x={18} y={22} width={18} height={18} />
      <text className="name" x={53} y={27}>
        {label}
      </text>
      <text className="figures" x={53} y={45}>
        {schedule ? (
          `next ${relative(schedule.next, Date.now())}`
        ) : (
          <>
            {state === "active" ? perSecond(rates(pulse, name)) : <tspan className="warn">{state}</tspan>}
            {" · "}
            <tspan className={backlog > 0 ? "warn" : undefined}>backlog {short(backlog)}</tspan>
          </>
        )}
      </text>
      {deadLetters > 0 && (
        <g className="flag" transform={`translate(${width - 68} -9)`}>
          <rect width={60} height={18} rx={9} />
          <text x={30} y={13} textAnchor="middle">
            {short(deadLetters)} dead
          </text>
        </g>
      )}
    </a>
  )
}

export const Graph = (): ReactNode => {
  const pulse = usePulse()
  const wiring = JSON.stringify(pulse.info)
  const { width, height, nodes, edges } = useMemo(() => layOut(pulse.info), [wiring])
  // Only actors are counted. A topic is taken to be busy unless all who emit on it are idle.
  const isBusy = (node: Node): boolean => {
    if (node.kind !== "topic") return rateOf(pulse, node) > 0
    const senders = edges.filter(({ to }) => to === node)
    return senders.length === 0 || senders.some(({ from }) => isBusy(from))
  }
  return (
    <div className="graph scrolls">
      <svg
        viewBox={`0 0 ${width} ${height}`}
        style={{ maxWidth: width, minWidth: width * MIN_SCALE }}
        role="group"
        aria-label="Wiring"
      >
        <marker
          id="arrow"
          viewBox="0 0 8 8"
          refX={8}
          refY={4}
          markerWidth={7}
          markerHeight={7}
          markerUnits="userSpaceOnUse"
          orient="auto"
        >
          <path d="M0,0 L8,4 L0,8 z" />
        </marker>
        {edges.map(({ from, to, path }) => (
          <path
            key={path}
            d={path}
            markerEnd="url(#arrow)"
            className={isBusy(from) && isBusy(to) ? "edge flowing" : "edge"}
          />
        ))}
        {nodes.map((node) => (
          <g
            key={`${node.kind} ${node.name}`}
            transform={`translate(${node.x - node.width / 2} ${node.y - node.height / 2})`}
          >
            <Shape node={node} pulse={pulse} />
          </g>
        ))}
      </svg>
    </div>
  )
}
