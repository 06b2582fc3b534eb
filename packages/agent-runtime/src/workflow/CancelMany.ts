import {
  AgentId,
  attempt,
  type EvaError,
  ifGiven,
  instanceKey,
  invalid,
  isWithin,
  parseFields,
  type RunFilter,
  withArticle,
} from "@evabus/core"
import { EventLog } from "@evabus/eventbus"
import { countDone, deadLetterId, expectSpan, filterParsers, Subscriptions } from "@evabus/scheduler"
import * as Arr from "effect/Array"
import * as Effect from "effect/Effect"
import { Generation } from "../define/ActorDefinition.ts"
import { cancelDraft, cancelId, endId } from "./RunEvents.ts"
import { startEventsOf } from "./StartEvents.ts"

const EVENTS_PER_READ = 512

export interface LiveRun {
  readonly workflow: string
  readonly seq: number
  /** An `instanceKey`. */
  readonly key: string
}

/** Finds and cancels many runs, for a bulk action. */
export interface ManyRuns {
  parse(this: void, filter: RunFilter): Effect.Effect<RunFilter, EvaError>
  /** The unfinished runs that match, up to the `seq` `asOf`. The newest come first, so that none starts as the one ahead of it ends. */
  find(this: void, filter: RunFilter, asOf: number): Effect.Effect<Array<LiveRun>, EvaError>
  /** Cancels those that have not ended and are not being cancelled, and counts them as done by the bulk action `id`. */
  cancel(this: void, runs: ReadonlyArray<LiveRun>, id: string): Effect.Effect<void, EvaError>
}

export const makeManyRuns: Effect.Effect<ManyRuns, never, EventLog | Subscriptions | Generation> = Effect.gen(
  function* () {
    const [log, { unfinished, names }, { program, intake }] = yield* Effect.all([EventLog, Subscriptions, Generation])

    const parseWorkflow = (text: string): string => {
      // A removed workflow may have left runs.
      if (!program.actors.has(text) && names().includes(AgentId.parse(text))) return text
      const { name, kind } = intake.actor(text)
      if (kind !== "workflow") throw invalid(`${name} is ${withArticle(kind)}, and only a workflow has runs.`)
      return name
    }

    return {
      parse: (filter) =>
        attempt(() =>
          expectSpan(parseFields("The filter", filter, { workflow: ifGiven(parseWorkflow), ...filterParsers })),
        ),

      find: Effect.fnUntraced(function* ({ workflow: only, key, tenant, since = 0, until = Infinity }, asOf) {
        const found: Array<LiveRun> = []
        for (const workflow of yield* unfinished.owners) {
          if (workflow !== (only ?? workflow)) continue
          const isShared = program.actors.get(workflow)?.isShared === true
          const instance = key === undefined ? undefined : instanceKey(isShared ? undefined : tenant, key)
          const live = (yield* unfinished.all(workflow, asOf)).filter((run) => run.key === (instance ?? run.key))
          const needsEvent = tenant !== undefined || since > 0 || until < Infinity
          for (const some of Arr.chunksOf(live, EVENTS_PER_READ)) {
            const entries = needsEvent ? yield* startEventsOf(log, some) : undefined
            for (const run of some) {
              const entry = entries?.get(run.seq)
              if (!entries || (entry && isWithin(tenant, entry.tenant) && entry.time >= since && entry.time <= until))
                found.push({ workflow, ...run })
            }
            yield* Effect.yieldNow
          }
        }
        return found.sort((a, b) => b.seq - a.seq)
      }),

      cancel: Effect.fnUntraced(function* (runs, id) {
        yield* log.writer.level
        const open: Array<LiveRun> = []
        for (const run of runs) {
          const ids = [endId(run.workflow, run.seq), cancelId(run.workflow, run.seq)]
          if (!(yield* Effect.forEach(ids, (each) => log.reader.find(each))).some(Boolean)) open.push(run)
        }
        const entries = yield* startEventsOf(log, open)
        yield* log.commit((commit) => {
          for (const { workflow, seq, key } of open) {
            const entry = entries.get(seq)
            if (!entry) continue
            commit.publish(cancelDraft({ workflow, entry, key }, "The run was cancelled."))
            commit.write(countDone(id, deadLetterId(workflow, seq)))
          }
        })
      }),
    }
  },
)
