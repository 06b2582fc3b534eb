import {
  childOf,
  covers,
  denied,
  diagnoseSegment,
  expectKeys,
  invalid,
  parseMillis,
  parseTopic,
  quote,
  type Topic,
  type TopicPattern,
  TOPICS,
} from "@evabus/core"
import type { Commit, Draft, Entry } from "@evabus/eventbus"
import type { Delivery } from "@evabus/scheduler"
import type { Addressee, Intake } from "../bus/Intake.ts"
import type { EmitOptions } from "../define/Actor.ts"
import { type AnyTopic, isTypedTopic } from "../define/TypedTopic.ts"
import { type ActorTimers, type Delayed } from "./NamedTimers.ts"

const MAX_OUTBOX_EVENTS = 100_000
const MAX_OUTBOX_CHARACTERS = 128 * 1024 * 1024

/** Whoever publishes, and what about. */
export interface Author {
  readonly definition: Pick<Addressee, "name" | "kind"> & { readonly emits: ReadonlyArray<TopicPattern> | undefined }
  readonly cause: Entry
  readonly key: string
  /** The `instanceKey` that its named timers are stored under. Only an actor has them. */
  readonly instance?: string
  /** Tells this outbox from every other of the definition's. */
  readonly token: string | number
}

/** The event that a run's own events follow from. A batch of several tenants' events belongs to none of them. */
export const causeOf = ({ entry, batch }: Delivery): Entry =>
  batch?.some(({ tenant }) => tenant !== entry.tenant) ? { ...entry, tenant: undefined } : entry

export const sourceOf = ({ kind, name }: Author["definition"]): string => `${kind}:${name}`

export type TypedEmitOptions = EmitOptions & { readonly params?: object }

/** Checks a call of `ctx.emit`, and makes its event. */
export const emitted = (
  intake: Intake,
  author: Omit<Author, "token">,
  to: string | AnyTopic,
  payload: unknown,
  options: TypedEmitOptions,
): Draft => {
  const { definition, cause } = author
  expectKeys(
    "The options of emit",
    options,
    isTypedTopic(to) ? ["key", "tenant", "delay", "target", "params"] : ["key", "tenant", "delay", "target"],
  )
  const { key = author.key, tenant, target, params = {} } = options
  const topic = isTypedTopic(to) ? to.topic(params) : to
  const event = intake.draft({ topic, payload, key, tenant, target }, sourceOf(definition), childOf(cause))
  if (isTypedTopic(to) && !intake.topics.includes(to)) to.shape.parse(`The payload of ${to.template}`, payload)
  expectDeclared(definition, event.topic)
  return event
}

/** The events and timers of one piece of work, held back until its outcome is recorded. */
export class Outbox {
  readonly #intake: Intake
  readonly #actorTimers: ActorTimers["Service"]
  readonly #author: Author
  readonly #events: Array<Draft> = []
  readonly #delayed: Array<Delayed> = []
  /** By name; undefined for one that is cancelled. */
  #timers: Map<string, Delayed | undefined> | undefined
  #size = 0
  #characters = 0

  constructor(intake: Intake, timers: ActorTimers["Service"], author: Author) {
    this.#intake = intake
    this.#actorTimers = timers
    this.#author = author
  }

  emit(to: string | AnyTopic, payload: unknown, options: TypedEmitOptions = {}): void {
    const event = emitted(this.#intake, this.#author, to, payload, options)
    this.#count(event)
    if (options.delay === undefined) this.#events.push(event)
    else this.#delayed.push(this.#actorTimers.after(parseMillis("delay", options.delay), event))
  }

  setTimer(name: string, delay: unknown, payload: unknown): void {
    const { definition, cause, key } = this.#author
    const event = {
      ...childOf(cause),
      topic: parseTopic(TOPICS.timer + this.#checkName(name)),
      json: this.#intake.json("The timer's payload", payload),
      source: sourceOf(definition),
      key: key || undefined,
      target: { agent: definition.name },
    }
    this.#count(event)
    ;(this.#timers ??= new Map()).set(name, this.#actorTimers.after(parseMillis("A timer's delay", delay), event))
  }

  cancelTimer(name: string): void {
    ;(this.#timers ??= new Map()).set(this.#checkName(name), undefined)
  }

  flush(commit: Commit): void {
    const {
      definition: { name: actor },
      instance = "",
      token,
    } = this.#author
    commit.publish(this.#events)
    for (const [index, delayed] of this.#delayed.entries())
      this.#actorTimers.delay(commit, `${actor}/${token}/${index}`, delayed)
    for (const [name, next] of this.#timers ?? [])
      this.#actorTimers.change(commit, [actor, name, instance], String(token), next)
  }

  #count({ json }: Draft): void {
    this.#characters += json.length
    if (++this.#size <= MAX_OUTBOX_EVENTS && this.#characters <= MAX_OUTBOX_CHARACTERS) return
    throw invalid(
      `One outcome holds at most ${MAX_OUTBOX_EVENTS} events and timers, and 128 MiB of payloads. Publish the rest from a later event.`,
    )
  }

  #checkName(name: string): string {
    const problem = typeof name === "string" ? diagnoseSegment(name) : "the wrong type"
    if (problem)
      throw invalid(`A timer's name must be fit for a topic's segment, and ${quote(String(name))} has ${problem}.`)
    return name
  }
}

/** Throws unless the author may publish to `topic`. */
export const expectDeclared = ({ name, emits }: Author["definition"], topic: Topic): void => {
  if (!emits || emits.some((pattern) => covers(pattern, topic))) return
  throw denied(`${name} may not publish to ${quote(topic)}. Add it to its emits.`)
}
