import { Generation, type Inspector, makeInspector } from "@evabus/agent-runtime"
import {
  type EvaError,
  type ExplainedEvent,
  type InTenant,
  type KeyOverview,
  type KeyQuery,
  parentsOf,
} from "@evabus/core"
import { toEvent } from "@evabus/eventbus"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import { Scheduler } from "effect/Scheduler"
import { explain } from "./Explain.ts"
import { type Inspected, keyOverview } from "./KeyOverview.ts"

/** The operator's read-only queries, including those that span actors, workflows and sessions. */
export interface Inspection extends Inspector {
  explain(id: string, options: InTenant): Effect.Effect<ReadonlyArray<ExplainedEvent>, EvaError>
  key(key: string, query: KeyQuery): Effect.Effect<KeyOverview, EvaError>
}

export const makeInspection: Effect.Effect<Inspection, never, Inspected> = Effect.gen(function* () {
  const [inspector, { stamp }] = [yield* makeInspector, yield* Generation]
  // If this is made by `runSync`, its scheduler never gives the event loop a turn.
  const context = Context.omit(Scheduler)(yield* Effect.context<Inspected>())
  return {
    ...inspector,
    explain: Effect.fnUntraced(function* (id, options) {
      const entries = yield* inspector.trace(id, options)
      const [deliveries, parents] = [yield* Effect.provideContext(explain(entries), context), parentsOf(entries)]
      return entries.map((entry) => ({
        ...stamp(toEvent(entry)),
        ...(parents.has(entry.seq) && { parent: parents.get(entry.seq)! }),
        deliveries: deliveries.get(entry.seq)!,
      }))
    }),
    key: (key, query) => Effect.provideContext(keyOverview(inspector, key, query), context),
  }
})
