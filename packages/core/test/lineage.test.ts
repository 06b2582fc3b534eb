import { childOf, Event, EventId, type Lineage } from "@evabus/core"
import * as Arbitrary from "effect/Arbitrary"
import * as Schema from "effect/Schema"
import { expect } from "vitest"
import { law } from "./Generators.ts"

law(
  "a child's cause is its parent, and its correlation the parent's or else the parent",
  Arbitrary.schema(Event),
  (parent) => {
    expect(childOf(parent)).toEqual({
      causationId: parent.id,
      correlationId: "correlationId" in parent ? parent.correlationId : parent.id,
      hops: parent.hops + 1,
      traceparent: parent.traceparent,
      tenant: parent.tenant,
    })
  },
)

law(
  "in any causal tree, every event names the root, and its causes lead there in as many steps as it has hops",
  Arbitrary.array(Arbitrary.schema(Schema.Natural), { minLength: 1 }),
  (choices) => {
    const root = EventId.parse("root")
    const tree: Array<Lineage & { id: EventId }> = [{ id: root, hops: 0 }]
    for (const choice of choices)
      tree.push({ id: EventId.parse(`e${tree.length}`), ...childOf(tree[choice % tree.length]!) })

    const stepsToRoot = (id: EventId | undefined): number =>
      id === root ? 0 : 1 + stepsToRoot(tree.find((event) => event.id === id)!.causationId)
    for (const { id, correlationId, hops } of tree.slice(1))
      expect([correlationId, hops]).toEqual([root, stepsToRoot(id)])
  },
)
