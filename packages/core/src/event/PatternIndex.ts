import { isReserved, segmentsOf, type Topic } from "./Topic.ts"
import type { TopicPattern } from "./TopicPattern.ts"

interface Node<A> {
  readonly children: Map<string, Node<A>>
  readonly values: Array<A>
}

const MAX_REMEMBERED_TOPICS = 4096

const emptyNode = <A>(): Node<A> => ({ children: new Map(), values: [] })

/**
 * Finds the values whose patterns match a topic, at a cost that does not grow with the patterns that do not.
 * A topic under `/eva` is found only by a pattern that names `/eva`, never through a leading wildcard.
 */
export class PatternIndex<A> {
  readonly #root = emptyNode<A>()
  readonly #remembered = new Map<Topic, ReadonlyArray<A>>()

  constructor(entries: Iterable<readonly [TopicPattern, A]>) {
    for (const [pattern, value] of entries) {
      let node = this.#root
      for (const segment of segmentsOf(pattern)) {
        const child = node.children.get(segment) ?? emptyNode()
        node.children.set(segment, child)
        node = child
      }
      node.values.push(value)
    }
  }

  /** Each matching value once, the most specific pattern's first: a literal before `*`, and `*` before `**`. */
  find(topic: Topic): ReadonlyArray<A> {
    const remembered = this.#remembered.get(topic)
    if (remembered) return remembered

    const segments = segmentsOf(topic)
    const found = new Set<A>()
    const visit = (node: Node<A> | undefined, depth: number): void => {
      if (!node) return
      const segment = segments[depth]
      if (segment === undefined) node.values.forEach((value) => found.add(value))
      else visit(node.children.get(segment), depth + 1)
      if (depth === 0 && isReserved(topic)) return
      if (segment !== undefined) visit(node.children.get("*"), depth + 1)
      node.children.get("**")?.values.forEach((value) => found.add(value))
    }
    visit(this.#root, 0)

    if (this.#remembered.size >= MAX_REMEMBERED_TOPICS) this.#remembered.clear()
    const values = [...found]
    this.#remembered.set(topic, values)
    return values
  }
}
