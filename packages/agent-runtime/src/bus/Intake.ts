import {
  AgentId,
  decodeJson,
  denied,
  didYouMean,
  encodeJson,
  type EvaError,
  isReserved,
  type Lineage,
  notFound,
  parseKey,
  parseTenant,
  parseTopic,
  PatternIndex,
  quote,
  type Target,
  targetField,
  type Topic,
} from "@evabus/core"
import type { Draft, Entry, Log } from "@evabus/eventbus"
import type { Instance } from "@evabus/scheduler"
import type * as Effect from "effect/Effect"
import { CAPABILITY_PREFIX, noSuchCapability } from "../capability/Grants.ts"
import type { AnyTopic } from "../define/TypedTopic.ts"
import type { ClosedTenants } from "./ClosedTenants.ts"

/** What anyone outside the runtime may say about an event, before it is checked. */
export interface Proposal {
  readonly topic: unknown
  readonly payload?: unknown
  readonly key?: unknown
  /** Without one, the event has the tenant of its lineage. With null it has none. */
  readonly tenant?: unknown
  readonly target?: unknown
}

/** The tenant that code names, or else that of its cause. */
export const inheritedTenant = (named: unknown, lineage: Lineage): string | undefined =>
  named === undefined ? lineage.tenant : named === null ? undefined : parseTenant(named)

/** What those who send to an actor need to know of it. */
export interface Addressee {
  readonly name: AgentId
  readonly kind: "actor" | "agent" | "worker" | "workflow"
  /** What it is, where that means that no target, route or invocation may name it. */
  readonly internal?: string | undefined
  /** Throws for an invocation's input that it could not handle. */
  checkInput?(input: unknown): void
  /** What to commit with the cancellation of a request to it, for work that is not running and so would not notice. */
  whenCancelled?(log: Log, request: Entry): Effect.Effect<ReadonlyArray<Draft>, EvaError>
  /**
   * Says that a caller has begun to wait for a request whose work goes on in other mailboxes, and gives the function to
   * call when the wait ends. `isNew` is true if no handler can have seen the request yet.
   */
  whenAwaited?(request: Entry, holds: Instance | undefined, isNew: boolean): (() => void) | undefined
}

/** Checks what senders, handlers and tools want to put in the log. Whatever is wrong is thrown as an `EvaError`. */
export class Intake<Actor extends Addressee = Addressee> {
  readonly actors: ReadonlyMap<string, Actor>
  /** The typed topics that every event is checked against. */
  readonly topics: ReadonlyArray<AnyTopic>
  readonly closedTenants: ClosedTenants
  readonly #maxPayloadBytes: number
  readonly #typed: PatternIndex<AnyTopic>

  constructor(
    program: Pick<Intake<Actor>, "actors" | "topics"> & { readonly maxPayloadBytes: number },
    closedTenants: ClosedTenants,
  ) {
    this.closedTenants = closedTenants
    this.actors = program.actors
    this.topics = program.topics
    this.#maxPayloadBytes = program.maxPayloadBytes
    this.#typed = new PatternIndex(program.topics.map((typed) => [typed.pattern, typed]))
  }

  draft(
    { topic: text, payload, key, tenant, target }: Proposal,
    source: string,
    lineage: Lineage,
  ): { -readonly [Field in keyof Draft]: Draft[Field] } {
    const topic = this.topic(text)
    const json = this.json("The payload", payload)
    if (this.topics.length > 0) this.#checkTyped(topic, json)
    return {
      topic,
      json,
      source,
      key: key === undefined ? undefined : parseKey(key) || undefined,
      tenant: inheritedTenant(tenant, lineage),
      id: undefined,
      target: target === undefined ? undefined : this.#target(target),
      correlationId: lineage.correlationId,
      causationId: lineage.causationId,
      correlationSeq: lineage.correlationSeq,
      causationSeq: lineage.causationSeq,
      hops: lineage.hops,
      traceparent: lineage.traceparent,
    }
  }

  /** A topic that is open to those outside the runtime. */
  topic(text: unknown): Topic {
    const topic = parseTopic(text)
    if (!isReserved(topic)) return topic
    throw denied(`Topic ${quote(topic)} belongs to the runtime. Choose one outside /eva.`)
  }

  json(what: string, value: unknown): string {
    return encodeJson(what, value, this.#maxPayloadBytes)
  }

  actor(text: unknown): Actor {
    const { actors } = this
    const name = AgentId.parse(text)
    const definition = actors.get(name)
    if (definition) return definition
    const message = `There is no actor or agent ${quote(name)}.${didYouMean(name, actors.keys())}`
    throw notFound(message)
  }

  /** A definition that a sender may name. */
  addressee(text: unknown): Actor {
    const definition = this.actor(text)
    if (!definition.internal) return definition
    throw denied(`${definition.name} is ${definition.internal}.`)
  }

  /** The definition that serves a capability. It asks the gate itself, whoever sends to it. */
  capability(name: unknown): Actor {
    const { actors } = this
    const definition = typeof name === "string" && actors.get(CAPABILITY_PREFIX + name)
    if (definition) return definition
    throw notFound(noSuchCapability(String(name), actors))
  }

  #target(target: unknown): Target {
    const [kind, name] = targetField(target, ["agent", "capability", "adapter"])
    if (kind === "agent") return { agent: this.addressee(name).name }
    if (kind === "capability") return { agent: this.capability(name).name }
    throw notFound(`There is no ${kind} ${quote(String(name))}.`)
  }

  // It checks a copy, which is what a handler will get, and which a schema is free to change.
  #checkTyped(topic: Topic, json: string): void {
    for (const { shape, template } of this.#typed.find(topic))
      shape.parse(`The payload of ${template}`, decodeJson(json))
  }
}
