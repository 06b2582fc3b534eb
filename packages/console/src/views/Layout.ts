import { Graph, layout } from "@dagrejs/dagre"
import { covers, type Info, isReserved } from "@evabus/core"
import { parents } from "../data/Pulse.ts"

/** Sizes are in pixels. */
const CARD = { width: 176, height: 62 }
const BACKWARD_LIFT = 7
const TOPIC_HEIGHT = 26
const TOPIC_CHARACTER_WIDTH = 6.7
const TOPIC_PADDING = 22
const NAME_CHARACTER_WIDTH = 8.2
/** The room in a card beside its name. */
const NAME_PADDING = 66

export interface Node {
  readonly kind: Info["actors"][number]["kind"] | "schedule" | "capability" | "topic"
  readonly name: string
  readonly label: string
  readonly width: number
  readonly height: number
  /** Of its centre. The layout fills them in. */
  x: number
  y: number
}

export interface Wiring {
  readonly width: number
  readonly height: number
  readonly nodes: ReadonlyArray<Node>
  readonly edges: ReadonlyArray<{ readonly from: Node; readonly to: Node; readonly path: string }>
}

interface Point {
  readonly x: number
  readonly y: number
}

/** Leaves one side and enters the other level, through the bends that keep it clear of other nodes. */
const curve = (from: Node, to: Node, bends: ReadonlyArray<Point>): string => {
  const way = Math.sign(to.x - from.x)
  const [start, end] = [from.x + (way * from.width) / 2, to.x - (way * to.width) / 2]
  // An edge that runs backwards keeps clear of the one that it answers.
  const lift = way < 0 ? BACKWARD_LIFT : 0
  // With one bend it joins neighbouring ranks, and nothing is in its way.
  const points = [{ x: start, y: from.y - lift }, ...(bends.length > 1 ? bends : []), { x: end, y: to.y - 2 * lift }]
  const steps = points.slice(1).map(({ x, y }, index) => {
    const before = points[index]!
    return `C${(before.x + x) / 2},${before.y} ${(before.x + x) / 2},${y} ${x},${y}`
  })
  return `M${start},${from.y - lift} ${steps.join(" ")}`
}

/** Actors and schedules, joined through the topics between them, from left to right. */
export const layOut = (info: Info): Wiring => {
  const { actors, schedules, capabilities = [], edges, unheard } = info
  const graph = new Graph()
  graph.setGraph({ rankdir: "LR", nodesep: 22, ranksep: 40, marginx: 24, marginy: 24 })
  const nodes = new Map<string, Node>()
  const add = (id: string, node: Omit<Node, "x" | "y">): string => {
    if (!nodes.has(id)) graph.setNode(id, nodes.set(id, { ...node, x: 0, y: 0 }).get(id))
    return id
  }
  const card = (kind: Node["kind"], name: string, label = name): string =>
    add(kind === "schedule" ? `>schedule:${name}` : `>${name}`, {
      kind,
      name,
      label,
      width: Math.max(CARD.width, label.length * NAME_CHARACTER_WIDTH + NAME_PADDING),
      height: CARD.height,
    })
  const topic = (name: string): string => {
    const width = name.length * TOPIC_CHARACTER_WIDTH + TOPIC_PADDING
    return add(name, { kind: "topic", name, label: name, width, height: TOPIC_HEIGHT })
  }

  for (const { name } of schedules) card("schedule", name)
  for (const { kind, name, on } of actors) {
    const id = card(kind, name)
    const isFed = (pattern: (typeof on)[number]): boolean =>
      edges.some(({ to, via }) => to === name && covers(via, pattern))
    for (const pattern of on) if (!isFed(pattern)) graph.setEdge(topic(pattern), id, {})
  }
  for (const { from, via, to } of edges) {
    if (isReserved(via)) graph.setEdge(`>${from}`, `>${to}`, {})
    else graph.setEdge(`>${from}`, topic(via), {}).setEdge(via, `>${to}`, {})
  }
  for (const { from, pattern } of unheard) graph.setEdge(`>${from}`, topic(pattern), {})
  for (const [child, parent] of parents(info)) graph.setEdge(`>${parent}`, `>${child}`, {})
  for (const { name, grantedTo } of capabilities) {
    const id = card("capability", `eva:capability:${name}`, name)
    for (const holder of grantedTo) graph.setEdge(`>${holder}`, id, {})
  }
  // Dagre makes a node of any name that an edge gives, and has no size for it.
  for (const id of graph.nodes()) if (!nodes.has(id)) graph.removeNode(id)
  layout(graph)

  const { width = 0, height = 0 } = graph.graph()
  const joins = graph.edges().map((edge) => {
    const [from, to] = [nodes.get(edge.v)!, nodes.get(edge.w)!]
    return { from, to, path: curve(from, to, graph.edge(edge).points.slice(1, -1)) }
  })
  return { width, height, nodes: [...nodes.values()], edges: joins }
}
