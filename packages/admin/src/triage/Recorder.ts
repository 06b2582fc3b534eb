import {
  Generation,
  type Invocations,
  isRequest,
  type Journals,
  recordInvocation,
  recordRun,
} from "@evabus/agent-runtime"
import { EvaError, type Recording, redactJson } from "@evabus/core"
import { type Entry, EventLog, toEvent } from "@evabus/eventbus"
import { entriesAt, Executor, noDeadLetter, Subscriptions } from "@evabus/scheduler"
import { type AgentSpec, recordTurn } from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"

type Requirements = EventLog | Executor | Subscriptions | Generation | Journals | Invocations

const recordAgent = Effect.fnUntraced(function* ({ name, maxOutputTokens }: AgentSpec, origin: Entry) {
  const log = yield* EventLog
  const found = yield* recordTurn(log, name, origin)
  if (!found) return { invocations: [] }
  const { turn, message } = found
  const requests = yield* log.reader.descendants(message, message.seq).pipe(
    Stream.filter(isRequest),
    Stream.filter(({ causationId }) => causationId === message.id),
    Stream.runCollect,
  )
  return { invocations: yield* Effect.forEach(requests, recordInvocation), turn: { ...turn, maxOutputTokens } }
})

/** Gives the function that reads a dead letter's recording. */
export const makeRecorder = Effect.fnUntraced(function* (
  agents: ReadonlyArray<AgentSpec>,
): Effect.fn.Return<(id: string) => Effect.Effect<Recording, EvaError>, never, Requirements> {
  const context = yield* Effect.context<Requirements>()
  const [log, { redact }, subscriptions, { program }] = yield* Effect.all([
    EventLog,
    Executor,
    Subscriptions,
    Generation,
  ])

  const record = Effect.fnUntraced(function* (id: string) {
    const letter = (typeof id === "string" && (yield* subscriptions.deadLetters.get(id))) || (yield* noDeadLetter(id))
    const { agent: actor, error, attempts, time, event, batch = [] } = letter
    const { kind, stateful } = program.actors.get(actor) ?? {}
    if (kind === "worker") {
      const message = `${actor} is pulled by workers outside evabus, so there is no code here to run again.`
      return yield* new EvaError({ kind: "unsupported", message })
    }
    const entries = [...(yield* entriesAt(log, [event.seq, ...batch])).values()]
    const entry = entries[0] ?? (yield* noDeadLetter(id))
    const spec = agents.find(({ name }) => name === actor)
    const instance = stateful ? subscriptions.subscriber(actor)?.keyOf(entry) : undefined
    const work = spec ? yield* recordAgent(spec, entry) : yield* recordRun(letter, instance)
    return redactJson<Recording>(
      { format: 1, id, actor, error, attempts, time, events: entries.map(toEvent), ...work },
      redact,
    )
  })
  return (id) => Effect.provideContext(record(id), context)
})
