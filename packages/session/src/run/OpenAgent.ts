import {
  type ActorDefinition,
  type ActorServices,
  ActorTimers,
  Generation,
  Invocations,
  Journals,
  listOf,
} from "@evabus/agent-runtime"
import {
  AgentId,
  childOf,
  EvaError,
  instanceKey,
  parsePattern,
  SUBSCRIPTIONS,
  type Topic,
  UnderWay,
} from "@evabus/core"
import { EventLog } from "@evabus/eventbus"
import { type Delivery, Executor, type Interest, parseRetry, type Subscriber, Subscriptions } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { Ledger } from "../budget/Ledger.ts"
import { isDynamic } from "../define/Dynamic.ts"
import type { AgentSpec } from "../define/Spec.ts"
import { parseMessage } from "../Files.ts"
import type { Model } from "../model/Model.ts"
import { Providers } from "../model/Providers.ts"
import { Queues } from "../Queues.ts"
import { controlTopic, messageTopic, resumeDraft, wakeDraft, wakeTopic } from "../Records.ts"
import { messageFrom, sharedParticipant } from "../Stored.ts"
import { ParkedRuns } from "../tools/ParkedRuns.ts"
import { AwaitedTurns } from "./AwaitedTurns.ts"
import { makeConsequences } from "./Consequences.ts"
import { control } from "./Control.ts"
import { expireIdleSessions } from "./Expiry.ts"
import { inboxFlow, makeInbox, turnPriority } from "./Inbox.ts"
import { type Live, LiveSessions } from "./Live.ts"
import { TurnRun } from "./TurnRun.ts"
import { WaitingTurns } from "./WaitingTurns.ts"

/** For the subscriptions that only pass events on, and so never wait. */
const QUICK_CONCURRENCY = 128

const subscriber = (
  name: string,
  work: (delivery: Delivery) => Promise<void>,
  ...topics: Array<Topic>
): Subscriber => ({
  name: AgentId.parse(name),
  interests: topics.map((topic) => ({ pattern: parsePattern(topic) })),
  from: "end",
  ordered: true,
  concurrency: { limit: QUICK_CONCURRENCY },
  rate: undefined,
  retry: parseRetry(),
  onDead: "skip",
  // Loops are stopped where events come in. A session's own events must all be handled.
  loop: { maxHops: Infinity, budget: Infinity },
  keyOf: (entry) => entry.key ?? "",
  run: (delivery) =>
    void work(delivery).catch((error: unknown) => delivery.end({ _tag: "Fail", error: EvaError.from(error) })),
})

const subscribers = Effect.fnUntraced(function* (
  spec: AgentSpec,
  interests: ReadonlyArray<Interest>,
): Effect.fn.Return<Array<Subscriber>, never, ActorServices | Scope.Scope> {
  const { name } = spec
  const [log, executor, generation, invocations] = yield* Effect.all([EventLog, Executor, Generation, Invocations])
  const code = { spec, generation, executor, consequences: yield* makeConsequences(spec) }
  const parked = new ParkedRuns()
  yield* Effect.addFinalizer(() => Effect.sync(() => parked.clear()))
  const hasWorkflows = generation.program.actors.values().some(({ kind }) => kind === "workflow")
  const toolServices = { parked, hasWorkflows, invocations, journals: yield* Journals, actorTimers: yield* ActorTimers }
  // Two copies of one session would each record a history of their own, so all generations share them.
  const sessions = yield* sharedParticipant(`sessions ${name}`, () => new LiveSessions(log, name))
  const models = {
    providers: yield* Providers.shared,
    ledger: yield* Ledger.shared,
    waitingTurns: yield* WaitingTurns.shared,
  }
  const queues = yield* Queues.shared
  const runs = new UnderWay<TurnRun>()
  /** The sessions whose turn waits for its model. It has counted against `rate`, and they may have left memory since. */
  const waiting = yield* generation.share(`waiting turns ${name}`, () => new Set<string>())
  const noteWaiting = ({ id, state: { turn } }: Live): void => {
    if (turn?.recovery ?? turn?.waiting) waiting.add(id)
    else waiting.delete(id)
  }
  if (spec.endAfterMillis !== undefined) yield* Effect.forkScoped(expireIdleSessions(name, spec.endAfterMillis))

  const runTurn = async (live: Live, delivery: Delivery): Promise<void> => {
    live.code = code
    live.runs++
    const run = new TurnRun(live, delivery, toolServices, models)
    let unlist: (() => void) | undefined
    try {
      await live.withOrigins()
      if (delivery.draining) return delivery.end({ _tag: "Release" })
      unlist = runs.add(run)
      await run.start(delivery.entry.topic === messageTopic(name))
    } finally {
      unlist?.()
      live.runs--
      noteWaiting(live)
      parked.sweep(live)
    }
  }
  const runControl = (live: Live, delivery: Delivery): Promise<void> => {
    if (live.runs === 0) live.code = code
    return control(live, delivery, queues, toolServices).then(() => noteWaiting(live))
  }
  const inSession = (work: typeof runTurn) => (delivery: Delivery) =>
    sessions.use(code, delivery.key, (live) => work(live, delivery))

  const { from, loop, concurrency, rate } = spec.delivery
  return [
    {
      ...subscriber(name, yield* makeInbox(spec)),
      interests,
      from,
      loop,
      keyOf: ({ tenant, key = "" }) => instanceKey(tenant, key),
      keysHoldTenants: true,
      ...inboxFlow(spec),
      ...invocations.hooks(name, `agent:${name}`),
    },
    subscriber(SUBSCRIPTIONS.control + name, inSession(runControl), controlTopic(name)),
    {
      ...subscriber(SUBSCRIPTIONS.turns + name, inSession(runTurn), messageTopic(name), wakeTopic(name)),
      concurrency,
      rate,
      priority: spec.priority && turnPriority,
      isRated: (entry) => !waiting.has(entry.key ?? "") && sessions.mayStartTurn(entry),
      whenDraining: () => runs.forEach((run) => run.drain()),
      whenReplaced: () => void executor.fork(Effect.andThen(log.synced, models.waitingTurns.reconsider(name))),
      whenReleased() {
        waiting.clear()
        sessions.forgetResting()
      },
      whenDeleting: (tenant) => runs.forEach((run) => run.stopIfOf(tenant)),
      whenStopped: () => runs.forEach((run) => run.stop()),
    },
  ]
})

/** Every model that an agent may use. */
export const modelsOf = ({ model }: AgentSpec): ReadonlyArray<Model> =>
  isDynamic(model) ? Object.values(model.options) : listOf(model)

/** An agent on the bus: one subscription for events that come to it, one for its turns, and one for their control. */
export const agentDefinition = (spec: AgentSpec): ActorDefinition => {
  let awaited: AwaitedTurns | undefined
  return {
    name: spec.name,
    kind: "agent",
    internal: spec.isSubagent ? "a subagent, which only its parent calls" : undefined,
    on: spec.on,
    emits: spec.emits,
    grants: spec.grants,
    topics: spec.topics,
    details: {
      model: modelsOf(spec)
        .map(({ id }) => id)
        .join(" or "),
      tools: [...spec.tools.keys()],
    },
    checkInput: (input) =>
      typeof input === "string" && !spec.message ? parseMessage(input, spec.limits).said : spec.events.fit(input),
    // Waking a parked turn is enough, since a turn first checks whether its caller has cancelled.
    whenCancelled: (log, request) =>
      Effect.map(messageFrom(log, spec.name, request, request.seq), (message) =>
        message
          ? [wakeDraft, resumeDraft].map((draft) =>
              draft({ agent: spec.name, id: message.key!, tenant: message.tenant }, childOf(request)),
            )
          : [],
      ),
    whenAwaited: (request, holds, isNew) => awaited?.begin(spec.name, request, holds, isNew),
    open: Effect.fnUntraced(function* (interests) {
      const [log, executor, { waits }] = yield* Effect.all([EventLog, Executor, Subscriptions])
      awaited = yield* sharedParticipant("awaited turns", () => new AwaitedTurns(log, executor, waits))
      for (const equipment of spec.equipment) if (equipment.open) yield* equipment.open
      return yield* subscribers(spec, interests)
    }),
  }
}
