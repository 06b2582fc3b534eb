import { childOf, diagnoseSegment, expectKeys, invalid, parseMillis, parseTopic, quote } from "@evabus/core"
import type { Draft, Entry, Unit, Write } from "@evabus/eventbus"
import type { EmitOptions } from "../define/Actor.ts"
import type { KernelService } from "../Kernel.ts"
import { expectDeclared, type ActorDefinition } from "../define/ActorDefinition.ts"
import { TIMER_TOPIC, timerId } from "./NamedTimers.ts"
import { type AnyTopic, isTypedTopic } from "../define/TypedTopic.ts"

/** A delay this long breaks a chain of hops, since what waits for it is no runaway loop. */
const FRESH_START_MILLIS = 1000

const MAX_OUTBOX_EVENTS = 100_000
const MAX_OUTBOX_CHARACTERS = 128 * 1024 * 1024

/** Whoever publishes, and what about. */
export interface Author {
  readonly definition: Pick<ActorDefinition, "name" | "kind" | "emits">
  readonly cause: Entry
  readonly key: string
  /** Tells this outbox from every other of the definition's. */
  readonly token: string | number
}

export const sourceOf = ({ kind, name }: Author["definition"]): string => `${kind}:${name}`

/** The events and timers of one piece of work, held back until its outcome is recorded. */
export class Outbox {
  readonly #kernel: KernelService
  readonly #author: Author
  readonly #events: Array<Draft> = []
  readonly #delayed: Array<{ readonly due: number; readonly event: Draft }> = []
  /** By name; undefined for one that is cancelled. */
  #timers:
    | Map<string, { readonly due: number; readonly event: Draft & { readonly note: string } } | undefined>
    | undefined
  #size = 0
  #characters = 0

  constructor(kernel: KernelService, author: Author) {
    this.#kernel = kernel
    this.#author = author
  }

  emit(to: string | AnyTopic, payload: unknown, options: EmitOptions & { readonly params?: object } = {}): void {
    const { definition, cause } = this.#author
    expectKeys(
      "The options of emit",
      options,
      isTypedTopic(to) ? ["key", "delay", "target", "params"] : ["key", "delay", "target"],
    )
    const { key = this.#author.key, delay, target, params = {} } = options
    const topic = isTypedTopic(to) ? to.topic(params) : to
    const event = this.#kernel.intake.draft({ topic, payload, key, target }, sourceOf(definition), childOf(cause))
    if (isTypedTopic(to) && !this.#kernel.program.topics.includes(to))
      to.shape.parse(`The payload of ${to.template}`, payload)
    expectDeclared(definition, event.topic)
    this.#count(event)
    if (delay === undefined) this.#events.push(event)
    else this.#delayed.push(this.#after(parseMillis("delay", delay), event))
  }

  setTimer(name: string, delay: unknown, payload: unknown): void {
    const { definition, cause, key, token } = this.#author
    const event = {
      ...childOf(cause),
      topic: parseTopic(TIMER_TOPIC + this.#checkName(name)),
      json: this.#kernel.intake.json("The timer's payload", payload),
      source: sourceOf(definition),
      key: key || undefined,
      target: { agent: definition.name },
      note: String(token),
    }
    this.#count(event)
    ;(this.#timers ??= new Map()).set(name, this.#after(parseMillis("A timer's delay", delay), event))
  }

  cancelTimer(name: string): void {
    ;(this.#timers ??= new Map()).set(this.#checkName(name), undefined)
  }

  /** What to record, in this same instant. */
  seal(): Required<Unit> & { readonly events: Array<Draft>; readonly writes: Array<Write> } {
    const { timers, namedTimers } = this.#kernel
    const { definition, key, token } = this.#author
    const writes = this.#delayed.map(({ due, event }, index) =>
      timers.set(`${definition.name}/${token}/${index}`, due, event),
    )
    for (const [name, timer] of this.#timers ?? [])
      writes.push(...namedTimers.change(timerId(definition.name, name, key), timer))
    return { events: this.#events, writes }
  }

  #count({ json }: Draft): void {
    this.#characters += json.length
    if (++this.#size <= MAX_OUTBOX_EVENTS && this.#characters <= MAX_OUTBOX_CHARACTERS) return
    throw invalid(
      `One outcome holds at most ${MAX_OUTBOX_EVENTS} events and timers, and 128 MiB of payloads. Publish the rest from a later event.`,
    )
  }

  #after<E extends Draft>(millis: number, event: E): { due: number; event: E } {
    return {
      due: this.#kernel.host.now() + millis,
      event: millis >= FRESH_START_MILLIS ? { ...event, hops: 0 } : event,
    }
  }

  #checkName(name: string): string {
    const problem = typeof name === "string" ? diagnoseSegment(name) : "the wrong type"
    if (problem)
      throw invalid(`A timer's name must be fit for a topic's segment, and ${quote(String(name))} has ${problem}.`)
    return name
  }
}
