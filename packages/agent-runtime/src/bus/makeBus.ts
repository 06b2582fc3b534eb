import {
  attempt,
  chooseTenant,
  conflict,
  covers,
  decodeJson,
  EvaError,
  type Event,
  expectKeys,
  type Idempotent,
  instanceKey,
  type InTenant,
  invalid,
  type InvokeInput,
  type InvokeResponse,
  isWithin,
  optionalTenant,
  parseKey,
  parsePattern,
  type TopicPattern,
  withArticle,
} from "@evabus/core"
import {
  belowFloor,
  type Entry,
  EventLog,
  type Filter,
  floorOf,
  type KeyValue,
  type Log,
  senderScope,
  submitted,
  toEvent,
} from "@evabus/eventbus"
import { Executor, Subscriptions } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import { isDeepStrictEqual } from "node:util"
import { type ActorServices, Generation } from "../define/ActorDefinition.ts"
import { oneOf } from "../define/Checks.ts"
import { describe } from "../define/Wiring.ts"
import { Invocations } from "../invoke/Invocations.ts"
import type { Request } from "../invoke/Request.ts"
import { isWorker, type WorkerDefinition } from "../pull/Workers.ts"
import { sourceOf } from "../run/Outbox.ts"
import { actOnce } from "./Actions.ts"
import type { Bus, Sender } from "./Bus.ts"
import { OPERATOR, Publishing } from "./Publishing.ts"
import { trace } from "./Trace.ts"

export const filterFor = (pattern: TopicPattern): Filter => ({
  where: (entry) => covers(pattern, entry.topic),
  topicPrefix: pattern.split("/*")[0] || undefined,
  within: { patterns: [pattern] },
})

export const parseAfter = (after: unknown): number => {
  if (typeof after === "number" && Number.isSafeInteger(after) && after >= 0) return after
  throw invalid("after must be a seq: a whole number, where 0 is the start of the log.")
}

/** Refuses a reader who is past the log's end, and would silently miss every event up to where they are. */
export const expectReached = (log: Log, after: number): Effect.Effect<void, EvaError> =>
  // This node may not yet have seen what another has acknowledged, so the store decides.
  Effect.flatMap(after > log.writer.head ? log.writer.level : Effect.succeed(after), (head) => {
    if (after <= head) return Effect.void
    const message = `after is ${after}, but the log ends at seq ${head}. That position is from another store, or from before a restore.`
    return new EvaError({ kind: "conflict", message, context: { head } })
  })

const tenantIn = (options: InTenant, { tenant: limit }: Sender): string | undefined => {
  expectKeys("The options", options, ["tenant"])
  return chooseTenant(limit, options.tenant)
}

const asksTheSame = (a: Request, b: Request): boolean =>
  a.topic === b.topic &&
  a.key === b.key &&
  a.note.replyTo === b.note.replyTo &&
  (a.json === b.json || isDeepStrictEqual(decodeJson(a.json), decodeJson(b.json)))

export const makeBus: Effect.Effect<Bus["Service"], never, ActorServices> = Effect.gen(function* () {
  const [log, executor, invocations, subscriptions] = yield* Effect.all([
    EventLog,
    Executor,
    Invocations,
    Subscriptions,
  ])
  const { program, intake, stamp } = yield* Generation
  const { deadLetters, status, held } = subscriptions
  const context = yield* Effect.context<EventLog | KeyValue | Executor>()
  const present = (entry: Entry): Event => stamp(toEvent(entry))
  const publishing = new Publishing(log, intake, executor)

  const invoke = async (input: InvokeInput, sender: Sender): Promise<InvokeResponse> => {
    expectKeys("An invocation", input, ["target", "input", "key", "tenant", "requestId", "timeoutMs", "replyTo"])
    const tenant = chooseTenant(sender.tenant, input.tenant)
    intake.closedTenants.expectOpen(tenant)
    const request = invocations.prepare(input, { source: sender.source, lineage: { hops: 0, tenant } })
    const {
      requestId,
      note: { responder, replyTo },
    } = request
    sender.expectResponder?.(program.actors.get(responder)?.capability?.name ?? responder)
    // On a held store neither the answer nor the time-out would come.
    const refusal = log.writer.refusal ?? (replyTo ? undefined : held())
    if (refusal) throw refusal
    const sent = await invocations.send(request)
    if (!sent.isNew && !asksTheSame(request, sent.request))
      throw conflict(`The request ID "${requestId}" was already used for another invocation.`)
    return replyTo ? { status: "accepted", requestId } : invocations.wait(sent)
  }

  const pool = (name: string): Effect.Effect<WorkerDefinition["pool"], EvaError> =>
    attempt(() => {
      const definition = intake.actor(name)
      if (isWorker(definition)) return definition.pool
      throw invalid(
        `${name} is ${withArticle(definition.kind)}, which runs here. Only a subscription declared under workers is pulled.`,
      )
    })

  const resolveLetter = (kind: "retry" | "drop") =>
    Effect.fnUntraced(function* (id: string, options: Idempotent = {}, sender?: Sender) {
      yield* attempt(() => expectKeys("The options", options, ["idempotencyKey"]))
      const action = { kind, request: [id], idempotencyKey: options.idempotencyKey, sender }
      yield* actOnce<string>(log, executor, action, (record) =>
        Effect.as(deadLetters.resolve(id, kind, record(id)), id),
      )
    })

  return {
    maxPayloadBytes: program.maxPayloadBytes,
    publishUnsafe: (events, done, sender) => publishing.publish(events, done, sender),
    publish: (events, sender) => submitted((done) => publishing.publish(events, done, sender)),
    invoke: (input, sender = OPERATOR) => Effect.tryPromise({ try: () => invoke(input, sender), catch: EvaError.from }),
    // The operator may also cancel what an actor or an agent has asked for.
    cancel: Effect.fnUntraced(function* (requestId, options = {}, sender = OPERATOR) {
      const own = senderScope({ source: sender.source, tenant: yield* attempt(() => tenantIn(options, sender)) })
      const others = sender.source === OPERATOR.source ? program.actors.values().map(sourceOf) : []
      return yield* invocations.cancel([own, ...others], requestId)
    }),

    state: Effect.fnUntraced(function* (actor, key = "", options = {}) {
      const definition = yield* attempt(() => (parseKey(key), intake.actor(actor)))
      const tenant = yield* attempt(() => tenantIn(options, OPERATOR))
      const instance = instanceKey(definition.isShared ? undefined : tenant, key)
      return definition.state ? yield* Effect.provideContext(definition.state(instance), context) : null
    }),

    events: (query) =>
      attempt(() => {
        expectKeys("The query", query, ["pattern", "tenant", "after", "follow"])
        const follow = oneOf("follow", query.follow ?? true, [true, false])
        const after = parseAfter(query.after ?? (follow ? log.writer.head : 0))
        const pattern = parsePattern(query.pattern ?? "/**")
        // One who names no place takes what is kept, and still hears if retention overtakes them.
        const accepted = query.after === undefined ? floorOf(log, pattern) : 0
        const gap = (position: number): EvaError | undefined => belowFloor(log, pattern, Math.max(position, accepted))
        const missed = gap(after)
        if (missed) throw missed
        const filter = {
          ...(query.pattern !== undefined && filterFor(pattern)),
          tenant: optionalTenant(query.tenant),
          gap,
        }
        return { after, stream: Stream.map(log.followers.stream(after, filter, follow), present) }
      }).pipe(Effect.tap(({ after }) => expectReached(log, after))),

    trace: Effect.fnUntraced(function* (id, options = {}, sender = OPERATOR) {
      const entries = yield* trace(log, id, sender, yield* attempt(() => tenantIn(options, sender)))
      return entries.filter(({ tenant }) => isWithin(sender.tenant, tenant)).map(present)
    }),

    deadLetters: (query) =>
      Effect.andThen(
        attempt(() =>
          expectKeys("The query", query, [
            "agent",
            "group",
            "key",
            "tenant",
            "since",
            "until",
            "outcomeUnknown",
            "after",
            "limit",
          ]),
        ),
        Effect.tap(
          Effect.suspend(() => deadLetters.list(query)),
          // A removed actor may have left letters, so a name is refused only if it has none.
          ({ items }) =>
            attempt(() => {
              const { agent, after } = query
              if (agent && !after && items.length === 0 && !subscriptions.subscriber(agent)) intake.actor(agent)
            }),
        ),
      ),
    retryDeadLetter: resolveLetter("retry"),
    dropDeadLetter: resolveLetter("drop"),

    pull: (name, request, sender) => Effect.flatMap(pool(name), (workers) => workers.pull(request, sender?.tenant)),
    ack: (name, request, sender) => Effect.flatMap(pool(name), (workers) => workers.ack(request, sender?.tenant)),
    nack: (name, request, sender) => Effect.flatMap(pool(name), (workers) => workers.nack(request, sender?.tenant)),

    status,
    info: Effect.sync(() => describe(program, executor.now())),
    ready: Effect.sync(() => !log.writer.refusal && !subscriptions.isClosing()),
  }
})
