import { EvaError, TOPICS, treeKey } from "@evabus/core"
import type { Entry, Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { LoopLimits } from "../Subscriber.ts"

export const DEFAULT_LOOP_LIMITS: LoopLimits = { maxHops: 64, budget: 10_000 }

/** Fan-out is wide and shallow, and a cycle is deep, so only events past this hop draw on a budget. */
export const FREE_HOPS = 8
const MAX_REMEMBERED_TREES = 10_000
const MAX_NAMED_HOPS = 12

/** Stops chains of events that would never end. Each subscription has its own guard. */
export class LoopGuard {
  readonly #limits: LoopLimits
  readonly #trees = new Map<string, { spent: number; announced: boolean }>()

  constructor(limits: LoopLimits) {
    this.#limits = limits
  }

  /** The limit that this event breaks, as the end of a sentence. */
  check(entry: Entry): string | undefined {
    const { hops, correlationId, topic } = entry
    const { maxHops, budget, topic: guarded = topic } = this.#limits
    if (topic !== guarded) return undefined
    if (hops > maxHops) return `more than ${maxHops} hops (loop.maxHops)`
    if (hops > FREE_HOPS && ++this.#tree(treeKey(entry)).spent > budget) {
      return `more than ${budget} events past hop ${FREE_HOPS} of one causal tree (loop.budget)`
    }
    // A tree that goes on after a delay starts afresh. A dead letter's announcement does not count as that.
    if (hops === 0 && correlationId && !topic.startsWith(TOPICS.dead)) this.#trees.delete(treeKey(entry))
    return undefined
  }

  /** True once for each tree: every announcement could start the loop again. */
  shouldAnnounce(entry: Entry): boolean {
    const tree = this.#tree(treeKey(entry))
    return !tree.announced && (tree.announced = true)
  }

  #tree(root: string): { spent: number; announced: boolean } {
    const tree = this.#trees.get(root) ?? { spent: 0, announced: false }
    // Set again, so that the tree forgotten first is the one that has been quiet longest.
    this.#trees.delete(root)
    this.#trees.set(root, tree)
    if (this.#trees.size > MAX_REMEMBERED_TREES) this.#trees.delete(this.#trees.keys().next().value!)
    return tree
  }
}

/** The error for an event that broke `limit`. It names the cycle by walking back through the event's causes. */
export const loopError = Effect.fnUntraced(function* (
  log: Log,
  entry: Entry,
  limit: string,
): Effect.fn.Return<EvaError, EvaError> {
  const hop = ({ source, topic }: Entry): string => `${source} (${topic})`
  const chain = [hop(entry)]
  let cause: Entry | undefined = entry
  while (cause.causationId && chain.length < MAX_NAMED_HOPS) {
    cause = yield* log.reader.find(cause.causationId)
    if (!cause) break
    chain.unshift(hop(cause))
    if (cause.source === entry.source) break
  }
  return new EvaError({
    kind: "resource_exhausted",
    retryable: false,
    message: `Stopped a loop: ${chain.join(" -> ")} made ${limit}.`,
    context: { cycle: chain },
  })
})
