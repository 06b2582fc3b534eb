import {
  chooseTenant,
  EvaError,
  EventId,
  expectKeys,
  instanceKey,
  invalid,
  isWithin,
  MAX_EVENTS_PER_PUBLISH,
  notFound,
  parseTraceparent,
  type PublishInput,
  quote,
} from "@evabus/core"
import { causedBy, type Draft, type Entry, type Log, type Outcome, RUNTIME, senderScope } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import type { Sender } from "./Bus.ts"
import type { Intake } from "./Intake.ts"

/** The sender of what comes through the library, or with the operator's token. */
export const OPERATOR: Sender = { source: "operator" }

const FIELDS = ["topic", "payload", "key", "tenant", "id", "target", "causationId", "traceparent"]
const ROOT = { hops: 0 }

export const noSuchEvent = (id: string): EvaError => notFound(`There is no event ${quote(id)}.`)

/** Whether `sender` may name an event: within its tenant, its own or one on a topic that it reads. */
export const mayName = (sender: Sender, { source, topic, tenant }: Entry): boolean =>
  isWithin(sender.tenant, tenant) && (source === sender.source || (sender.sees?.(topic) ?? true))

/** The event that `sender` means by `id` in `tenant`: its own, or else one that the operator or the runtime named. */
export const findEvent = Effect.fnUntraced(function* (
  { reader }: Log,
  id: EventId,
  sender: Sender,
  tenant: string | undefined,
): Effect.fn.Return<Entry | undefined, EvaError> {
  const scopes = [sender, OPERATOR].map(({ source }) => senderScope({ source, tenant }))
  for (const scope of new Set([...scopes, RUNTIME])) {
    const entry = yield* reader.find(id, scope)
    if (entry && mayName(sender, entry)) return entry
  }
  return undefined
})

/** Checks senders' events and appends them, in the order that they came. */
export class Publishing {
  readonly #log: Log
  readonly #intake: Intake
  readonly #executor: Executor["Service"]
  /** Publishes that wait behind one whose cause is being looked up. */
  readonly #queue: Array<{
    readonly drafts: Array<Draft>
    readonly sender: Sender
    readonly done: (outcome: Outcome) => void
  }> = []

  constructor(log: Log, intake: Intake, executor: Executor["Service"]) {
    this.#log = log
    this.#intake = intake
    this.#executor = executor
  }

  publish(events: ReadonlyArray<PublishInput>, done: (outcome: Outcome) => void, sender = OPERATOR): void {
    const log = this.#log
    const drafts: Array<Draft> = []
    try {
      if (events.length > MAX_EVENTS_PER_PUBLISH)
        throw invalid(`One publish takes at most ${MAX_EVENTS_PER_PUBLISH} events.`)
      for (const event of events) drafts.push(this.#draft(event, sender))
    } catch (thrown) {
      const error = EvaError.from(thrown).toJSON()
      if (events.length === 1 || events.length > MAX_EVENTS_PER_PUBLISH) return done(new EvaError(error))
      const index = drafts.length
      return done(
        new EvaError({
          ...error,
          message: `Event ${index + 1}: ${error.message}`,
          context: { ...error.context, index },
        }),
      )
    }
    if (log.writer.refusal || (this.#queue.length === 0 && drafts.every(({ causationId }) => !causationId))) {
      return log.writer.append(drafts, done)
    }
    if (this.#queue.push({ drafts, sender, done }) === 1)
      this.#executor.fork(Effect.uninterruptible(this.#drainQueue()))
  }

  #draft(event: PublishInput, { source, tenant: limit }: Sender): Draft {
    expectKeys("An event", event, FIELDS)
    const draft = this.#intake.draft(event, source, ROOT)
    if (limit !== undefined || event.tenant !== undefined) {
      draft.tenant = chooseTenant(limit, event.tenant)
      this.#intake.closedTenants.expectOpen(draft.tenant)
    }
    if (event.id !== undefined) draft.id = EventId.parse(event.id)
    if (event.causationId !== undefined) draft.causationId = EventId.parse(event.causationId)
    if (event.traceparent !== undefined) draft.traceparent = parseTraceparent(event.traceparent)
    return draft
  }

  #drainQueue(): Effect.Effect<void> {
    const log = this.#log
    return Effect.gen({ self: this }, function* () {
      for (let next = this.#queue[0]; next; next = (this.#queue.shift(), this.#queue[0])) {
        const linked = yield* Effect.result(this.#link(next.drafts, next.sender))
        if (linked._tag === "Success") log.writer.append(linked.success, next.done)
        else next.done(linked.failure)
      }
    })
  }

  /** Gives each event its place under the cause that it names, which may be an earlier one of the same list. */
  #link(drafts: ReadonlyArray<Draft>, sender: Sender): Effect.Effect<Array<Draft>, EvaError> {
    const log = this.#log
    const siblings = new Map<string, number>()
    const lookUp = Effect.fnUntraced(function* (id: EventId, tenant: string | undefined) {
      // A cause that is not found may be in the commit under way.
      const find = findEvent(log, id, sender, tenant)
      const cause = (yield* find) ?? (yield* Effect.andThen(log.append([]), find))
      return cause ?? (yield* noSuchEvent(id))
    })
    return Effect.forEach(drafts, (draft, index) => {
      const { id, causationId, tenant } = draft
      const causeIndex = causationId && siblings.get(instanceKey(tenant, causationId))
      if (id) siblings.set(instanceKey(tenant, id), index)
      if (causeIndex !== undefined) return Effect.succeed({ ...draft, causeIndex })
      return causationId
        ? Effect.map(lookUp(causationId, tenant), (cause) => causedBy(draft, cause))
        : Effect.succeed(draft)
    })
  }
}
