import {
  covers,
  decodeJson,
  EvaError,
  type Event,
  expectKeys,
  invalid,
  isEvaError,
  parseKey,
  parsePattern,
  type TopicPattern,
} from "@evabus/core"
import { belowFloor, type Entry, type Filter, floorOf, type Log, toEvent } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import { isDeepStrictEqual } from "node:util"
import type { Bus } from "./Bus.ts"
import type { Request } from "../invoke/Request.ts"
import { attempt, type KernelService } from "../Kernel.ts"
import { OPERATOR, Publishing } from "./Publishing.ts"
import { oneOf } from "../define/ActorDefinition.ts"
import { sourceOf } from "../run/Outbox.ts"
import { trace } from "./Trace.ts"
import { describe } from "../define/Wiring.ts"
import { isWorker, type WorkerDefinition } from "../pull/Workers.ts"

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

const asksTheSame = (a: Request, b: Request): boolean =>
  a.topic === b.topic &&
  a.key === b.key &&
  a.note.replyTo === b.note.replyTo &&
  (a.json === b.json || isDeepStrictEqual(decodeJson(a.json), decodeJson(b.json)))

export const makeBus = (kernel: KernelService): Bus["Service"] => {
  const { program, host, intake, invocations } = kernel
  const { log } = host
  const { dispatcher, deadLetters, status, held } = kernel.dispatch()
  const present = (entry: Entry): Event => kernel.stamp(toEvent(entry))
  const publishing = new Publishing(kernel)

  const pool = (name: string): Effect.Effect<WorkerDefinition["pool"], EvaError> =>
    attempt(() => {
      const definition = intake.actor(name)
      if (isWorker(definition)) return definition.pool
      throw invalid(
        `${name} is an ${definition.kind}, which runs here. Only a subscription declared under workers is pulled.`,
      )
    })

  return {
    maxPayloadBytes: program.maxPayloadBytes,
    publishUnsafe: (events, done, sender) => publishing.publish(events, done, sender),
    publish: (events, sender) =>
      Effect.callback((resume) =>
        publishing.publish(
          events,
          (outcome) => resume(isEvaError(outcome) ? Effect.fail(outcome) : Effect.succeed(outcome)),
          sender,
        ),
      ),

    invoke: Effect.fnUntraced(function* (input, sender = OPERATOR) {
      const request = yield* attempt(() => {
        expectKeys("An invocation", input, ["target", "input", "key", "requestId", "timeoutMs", "replyTo"])
        const prepared = invocations.prepare(input, { source: sender.source, lineage: { hops: 0 } })
        const { responder } = prepared.note
        sender.expectResponder?.(program.actors.get(responder)?.capability?.name ?? responder)
        return prepared
      })
      // On a held store neither the answer nor the time-out would come.
      const refusal = log.writer.refusal ?? (request.note.replyTo ? undefined : held())
      if (refusal) return yield* refusal
      const { requestId } = request
      const sent = yield* Effect.tryPromise({ try: () => invocations.send(request), catch: EvaError.from })
      if (!sent.isNew && !asksTheSame(request, sent.request)) {
        return yield* new EvaError({
          kind: "conflict",
          message: `The request ID "${requestId}" was already used for another invocation.`,
        })
      }
      if (request.note.replyTo) return { status: "accepted", requestId }
      return yield* Effect.tryPromise({ try: (signal) => invocations.wait(sent, { signal }), catch: EvaError.from })
    }),
    // The operator may also cancel what an actor or an agent has asked for.
    cancel: (requestId, { source } = OPERATOR) =>
      invocations.cancel(
        source === OPERATOR.source ? [source, ...program.actors.values().map(sourceOf)] : [source],
        requestId,
      ),

    state: Effect.fnUntraced(function* (actor, key = "") {
      const definition = yield* attempt(() => (parseKey(key), intake.actor(actor)))
      return definition.state ? yield* definition.state(kernel, key) : null
    }),

    events: (query) =>
      attempt(() => {
        expectKeys("The query", query, ["pattern", "after", "follow"])
        const follow = oneOf("follow", query.follow ?? true, [true, false])
        const after = parseAfter(query.after ?? (follow ? log.writer.head : 0))
        const pattern = parsePattern(query.pattern ?? "/**")
        // One who names no place takes what is kept, and still hears if retention overtakes them.
        const accepted = query.after === undefined ? floorOf(log, pattern) : 0
        const gap = (position: number): EvaError | undefined => belowFloor(log, pattern, Math.max(position, accepted))
        const missed = gap(after)
        if (missed) throw missed
        const filter = { ...(query.pattern !== undefined && filterFor(pattern)), gap }
        return { after, stream: Stream.map(log.followers.stream(after, filter, follow), present) }
      }).pipe(Effect.tap(({ after }) => expectReached(log, after))),

    trace: (id, sender = OPERATOR) => Effect.map(trace(log, id, sender), (entries) => entries.map(present)),

    deadLetters: (query) =>
      Effect.andThen(
        attempt(() => expectKeys("The query", query, ["agent", "after", "limit"])),
        Effect.tap(
          Effect.suspend(() => deadLetters.list(query)),
          // A removed actor may have left letters, so a name is refused only if it has none.
          ({ items }) =>
            attempt(() => {
              const { agent, after } = query
              if (agent && !after && items.length === 0 && !dispatcher.subscriptions.has(agent)) intake.actor(agent)
            }),
        ),
      ),
    retryDeadLetter: (id) => deadLetters.resolve(id, "retry"),
    dropDeadLetter: (id) => deadLetters.resolve(id, "drop"),

    pull: (name, request) => Effect.flatMap(pool(name), (workers) => workers.pull(request)),
    ack: (name, request) => Effect.flatMap(pool(name), (workers) => workers.ack(request)),
    nack: (name, request) => Effect.flatMap(pool(name), (workers) => workers.nack(request)),

    status,
    info: Effect.sync(() => describe(program, host.now())),
    ready: Effect.sync(() => !log.writer.refusal && !dispatcher.closing),
  }
}
