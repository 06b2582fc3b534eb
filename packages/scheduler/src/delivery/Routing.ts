import { type AgentId, covers, instanceKey, PatternIndex, type Topic, TopicPattern } from "@evabus/core"
import type { Entry, Filter } from "@evabus/eventbus"
import * as Schema from "effect/Schema"
import { hashKey } from "../cluster/Partitions.ts"
import type { Interest } from "../Subscriber.ts"

/** What routing looks at. An event that is not stored yet has no `seq`, and needs a `requestId` in its place. */
export type Routable = Pick<Entry, "topic" | "key" | "target" | "requestId"> & { readonly seq?: number }

/** A subscription's interests over time, oldest first. Each applies to the events past its `after`. */
export const InterestHistory: Schema.Codec<InterestHistory, unknown> = Schema.Array(
  Schema.Struct({
    after: Schema.Natural,
    isFirst: Schema.optional(Schema.Boolean),
    interests: Schema.Array(
      Schema.Struct({ pattern: TopicPattern, share: Schema.optional(Schema.Tuple([Schema.Natural, Schema.Natural])) }),
    ),
  }),
)
export type InterestHistory = ReadonlyArray<{
  readonly after: number
  /** Set where the subscription began. Without it on the oldest, earlier interests are not known. */
  readonly isFirst?: boolean | undefined
  readonly interests: ReadonlyArray<Interest>
}>

interface Route<A> extends Interest {
  readonly to: A
}

const inShare = ({ share }: Interest, { key, requestId, seq = 0 }: Routable): boolean => {
  if (!share) return true
  const spread = key ?? requestId
  return (spread === undefined ? seq : hashKey(instanceKey(undefined, spread))) % share[1] === share[0]
}

/** Says who gets an event: its target if it has one, or else everyone whose interests match. */
export class Router<A extends { readonly name: AgentId; readonly interests: ReadonlyArray<Interest> }> {
  readonly #byName: Map<string, A>
  readonly #byTopic: PatternIndex<Route<A>>
  readonly #receivers = new WeakMap<ReadonlyArray<Route<A>>, ReadonlyArray<A>>()

  constructor(members: ReadonlyArray<A>) {
    this.#byName = new Map(members.map((member) => [member.name, member]))
    this.#byTopic = new PatternIndex(
      members.flatMap((to) => to.interests.map((interest) => [interest.pattern, { ...interest, to }] as const)),
    )
  }

  /** Each receiver once. */
  receivers(event: Routable): ReadonlyArray<A> {
    if (event.target) {
      const member = "agent" in event.target ? this.#byName.get(event.target.agent) : undefined
      return member ? [member] : []
    }
    const routes = this.#byTopic.find(event.topic)
    const known = this.#receivers.get(routes)
    if (known) return known
    const receivers = [...new Set(routes.filter((route) => inShare(route, event)).map(({ to }) => to))]
    if (routes.every(({ share }) => !share)) this.#receivers.set(routes, receivers)
    return receivers
  }

  /** The receivers that name the topic most exactly: one, unless several have the same pattern. */
  closest(event: Routable & { readonly topic: Topic }): ReadonlyArray<A> {
    const routes = this.#byTopic.find(event.topic).filter((route) => inShare(route, event))
    const best: TopicPattern | undefined = routes[0]?.pattern
    return [...new Set(routes.filter(({ pattern }) => best && covers(best, pattern)).map(({ to }) => to))]
  }
}

/** Whether the subscription `name` was meant to get an event, by the interests that it had at the time. */
export const wasMeantFor = (name: AgentId, history: InterestHistory): ((entry: Entry) => boolean) => {
  const eras = history.map(({ after, interests }) => ({ after, router: new Router([{ name, interests }]) }))
  return (entry) => (eras.findLast(({ after }) => entry.seq > after)?.router.receivers(entry).length ?? 0) > 0
}

/** The patterns and the target that cover every event which `wasMeantFor` accepts, so that a scan can skip the rest. */
export const reachOf = (name: AgentId, history: InterestHistory): Filter["within"] => ({
  patterns: [...new Set(history.flatMap(({ interests }) => interests.map(({ pattern }) => pattern)))],
  target: name,
})
