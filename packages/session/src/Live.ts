import type { KernelService } from "@evabus/agent-runtime"
import {
  childOf,
  emptySession,
  type ErrorJson,
  EvaError,
  type Event,
  foldSession,
  type Lineage,
  publicError,
  type Redact,
  type SessionFact,
  type SessionState,
  type UserMessage,
} from "@evabus/core"
import { type Change, type Commit, type Entry, retryStorage, toEvent } from "@evabus/eventbus"
import { consequences } from "./Consequences.ts"
import type { Input } from "./Inputs.ts"
import { transition } from "./Machine.ts"
import { type Address, factDraft, ROOT, toSessionEvent } from "./Records.ts"
import type { AgentSpec } from "./Spec.ts"
import type { ToolInput } from "./ToolInput.ts"

/** Where a message came from: its own event and, once loaded, the event on the bus that it was made from. */
interface Provenance {
  readonly entry: Entry
  origin?: Entry | undefined
}

/** `input` as the session may record it. Its owner reads every event, so an error is redacted and has no stack. */
const redacted = (input: Input, redact: Redact): Input => {
  const shown = (error: ErrorJson): ErrorJson => publicError(new EvaError(error), redact)
  if (input._tag === "GaveUp") return { ...input, error: shown(input.error) }
  if (input._tag === "Authorized" && input.refusal) return { ...input, refusal: redact(input.refusal) }
  if (input._tag !== "Progress" || input.fact.type !== "model.retried") return input
  const { type, data } = input.fact
  return { ...input, fact: { type, data: { ...data, error: shown(data.error) } } }
}

/** A session in memory. Its state runs ahead of the disk, by the events that it has recorded and are not yet synced. */
export class Live implements Address {
  state: SessionState = emptySession
  /** A measure of the memory that it takes. */
  characters = 0
  /** The lineage of what it records: that of the latest turn's first message. */
  lineage: Lineage = ROOT
  /** Set while it is at work, and called after each change. */
  onChange: (() => void) | undefined
  /** Subagents whose reports are recorded and not yet synced, and so not yet in its queue. */
  readonly reportsUnderWay = new Set<string>()
  /** By call, the input that the gate saw and the generation that parsed it. Kept until the step's last result. */
  readonly judged = new Map<string, { readonly kernel: KernelService; readonly input: ToolInput }>()

  readonly id: string
  readonly agent: string
  /** These are of the generation that last took it up. */
  spec: AgentSpec
  kernel: KernelService
  /** While above 0, it keeps its generation. */
  activations = 0
  readonly #provenance = new WeakMap<UserMessage, Provenance>()

  constructor(kernel: KernelService, spec: AgentSpec, id: string) {
    this.kernel = kernel
    this.spec = spec
    this.agent = spec.name
    this.id = id
  }

  /** Folds an event that comes from the log. */
  observe(entry: Entry): void {
    const event = toSessionEvent(entry)
    this.state = foldSession(this.state, event)
    this.characters += entry.json.length
    if (event.type === "turn.started") this.#follow(this.state)
    if (event.type !== "user.message") return
    this.#provenance.set(event.data, { entry })
    this.reportsUnderWay.delete(event.data.id)
  }

  /** Runs the machine and records what it says, in one commit with `extra`. False if the input did not apply. */
  apply(input: Input, extra?: Change): boolean {
    const { host } = this.kernel
    const { turnPolicy, approvalMillis } = this.spec
    const expiresAt = approvalMillis === undefined ? undefined : host.now() + approvalMillis
    const facts = transition(this.state, redacted(input, host.redact), { turnPolicy, expiresAt }).events
    if (facts.length === 0) return false

    const { state, lineage } = this
    try {
      host.log.writer.record((commit) => {
        for (const fact of facts) this.#advance(commit, fact)
        extra?.(commit)
      })
    } catch (error) {
      // What is in memory must stay the fold of what is recorded.
      Object.assign(this, { state, lineage })
      throw error
    }
    if (!this.state.turn?.calls.length) this.judged.clear()
    this.onChange?.()
    return true
  }

  entryOf(message: UserMessage): Entry {
    return this.#provenance.get(message)!.entry
  }

  /** The event on the bus behind a message that a turn has taken, or is about to. */
  originOf(message: UserMessage): Entry | undefined {
    return this.#provenance.get(message)?.origin
  }

  triggeringEvent(): Event | undefined {
    const [first] = this.state.turn?.inputs ?? []
    const origin = first && this.originOf(first)
    return origin && this.kernel.stamp(toEvent(origin))
  }

  /** Calls `act` once the origins of the turn's messages and of the first `queued` are in memory, since ending a turn answers them. */
  async withOrigins(queued: () => number = () => 0, act?: () => void): Promise<void> {
    const missing = (): UserMessage | undefined =>
      [...(this.state.turn?.inputs ?? []), ...this.state.queue.slice(0, queued())].find(
        (message) => message.event && !("origin" in this.#provenance.get(message)!),
      )
    for (let message = missing(); message; message = missing()) {
      const [origin] = await this.kernel.run(retryStorage(this.kernel.host.log.reader.at([message.event!.seq])))
      this.#provenance.get(message)!.origin = origin
    }
    act?.()
  }

  /** Folds a fact of its own, and adds it to the commit with all that follows from it. */
  #advance(commit: Commit, fact: SessionFact): void {
    const before = this.state
    this.state = foldSession(before, fact)
    if (fact.type === "turn.started") this.#follow(this.state)
    const draft = factDraft(this, fact, this.lineage)
    this.characters += draft.json.length
    commit.publish(draft)
    consequences(commit, this, before, fact)
  }

  #follow({ turn }: SessionState): void {
    this.lineage = childOf(this.entryOf(turn!.inputs[0]!))
  }
}
