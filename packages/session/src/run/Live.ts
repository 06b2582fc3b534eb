import type { Generation } from "@evabus/agent-runtime"
import {
  childOf,
  emptySession,
  type ErrorJson,
  EvaError,
  type Event,
  foldSession,
  isSessionTopic,
  type Lineage,
  publicError,
  type Redact,
  type SessionFact,
  SessionFold,
  type SessionState,
  type UserMessage,
} from "@evabus/core"
import { type Change, type Commit, type Entry, type Log, retryStorage, toEvent } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import type { AgentSpec } from "../define/Spec.ts"
import type { Input } from "../machine/Inputs.ts"
import { transition } from "../machine/Machine.ts"
import { type Address, factDraft, messageTopic, ROOT, toSessionEvent } from "../Records.ts"
import { readSnapshot, takeSnapshot, visitSince } from "../Snapshots.ts"
import type { ToolInput } from "../tools/ToolInput.ts"
import type { Consequences } from "./Consequences.ts"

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

const END: Input = { _tag: "End", by: "eva" }

/** About 50 short turns, which load in a few milliseconds. */
const MIN_CHARACTERS_PER_SNAPSHOT = 64_000
/** Snapshots write at most this many times what the events do. */
const SNAPSHOT_WRITE_RATIO = 8

/** An agent as one generation has loaded it. */
export interface AgentCode {
  readonly spec: AgentSpec
  readonly generation: Generation["Service"]
  /** Runs the user's Effects in that generation's context. */
  readonly executor: Executor["Service"]
  readonly consequences: Consequences
}

/** A session in memory. Its state runs ahead of the disk, by the events that it has recorded and are not yet synced. */
export class Live implements Address {
  state: SessionState = emptySession
  /** A measure of the memory that it takes. */
  characters = 0
  /** The lineage of what it records: that of the latest turn's first message. */
  lineage: Lineage = ROOT
  /** Set while a turn is running, and called after each change. */
  onChange: (() => void) | undefined
  /** Subagents whose reports are recorded and not yet synced, and so not yet in its queue. */
  readonly reportsUnderWay = new Set<string>()
  /** By call, the input that the gate saw and the generation that parsed it. Kept until the step's last result. */
  readonly judged = new Map<string, { readonly code: AgentCode; readonly input: ToolInput }>()

  readonly id: string
  readonly agent: string
  readonly log: Log
  /** The agent's code, from the generation that last used the session. */
  code: AgentCode
  /** How many deliveries of turns are using the session. While there is one, `code` stays as it is. */
  runs = 0
  /** The `seq` of the newest message that it has seen. */
  lastMessage = 0
  /** How much of `characters` is the latest snapshot. */
  #snapshotCharacters = 0
  readonly #provenance = new WeakMap<UserMessage, Provenance>()

  constructor(log: Log, code: AgentCode, id: string) {
    this.log = log
    this.code = code
    this.agent = code.spec.name
    this.id = id
  }

  get tenant(): string | undefined {
    return this.state.tenant
  }

  get spec(): AgentSpec {
    return this.code.spec
  }

  get generation(): Generation["Service"] {
    return this.code.generation
  }

  get executor(): Executor["Service"] {
    return this.code.executor
  }

  /** Whether the session is idle, with no message waiting and no subagent at work. */
  get isAtRest(): boolean {
    const { status, turn, queue, children } = this.state
    return status === "idle" && !turn && queue.length + children.length + this.reportsUnderWay.size === 0
  }

  /** Folds the session's events since its snapshot, and calls `loaded` as it reaches the log's head. */
  readonly load: (loaded: () => void) => Effect.Effect<Live, EvaError> = Effect.fnUntraced(
    { self: this },
    function* (loaded) {
      yield* this.log.synced
      const snapshot = yield* readSnapshot(this.log, this.id)
      const fold = new SessionFold(snapshot?.state)
      this.characters = this.#snapshotCharacters = snapshot?.characters ?? 0
      this.lineage = snapshot?.lineage ?? ROOT
      this.lastMessage = snapshot?.message ?? 0
      const add = (entry: Entry): void => {
        const event = this.#read(entry)
        fold.add(event)
        if (event.type === "turn.started") this.#follow(fold.withoutQueue)
      }
      yield* visitSince(this.log, { stream: this.id }, snapshot, add, () => {
        this.state = fold.state()
        loaded()
      })
      return this
    },
    retryStorage,
  )

  /** Queues a message that has just been stored. */
  receive(entry: Entry): void {
    this.state = foldSession(this.state, this.#read(entry))
  }

  /** Runs the machine and records what it says, in one commit with `extra`. False if the input did not apply. */
  apply(input: Input, extra?: Change): boolean {
    const { now, redact } = this.executor
    const { turnPolicy, approvalMillis } = this.spec
    const expiresAt = approvalMillis === undefined ? undefined : now() + approvalMillis
    const settings = { turnPolicy, expiresAt }
    const facts = transition(this.state, redacted(input, redact), settings).events
    if (facts.length === 0) return false

    const { state, lineage } = this
    try {
      this.log.writer.record((commit) => {
        for (const fact of facts) this.#advance(commit, fact, state)
        extra?.(commit)
        if (this.state.singleUse && this.state.turns > 0 && this.state.failed.length === 0 && this.isAtRest)
          for (const fact of transition(this.state, END, settings).events) this.#advance(commit, fact, this.state)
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
    return origin && this.generation.stamp(toEvent(origin))
  }

  /** Calls `act` once the origins of the turn's messages and of the first `queued` are in memory, since ending a turn answers them. */
  async withOrigins(queued: () => number = () => 0, act?: () => void): Promise<void> {
    const missing = (): Array<UserMessage> =>
      [...(this.state.turn?.inputs ?? []), ...this.state.queue.slice(0, queued())].filter(
        (message) => message.event && !("origin" in this.#provenance.get(message)!),
      )
    for (let messages = missing(); messages.length > 0; messages = missing()) {
      for (const message of messages) {
        const [origin] = await this.executor.run(retryStorage(this.log.reader.at([message.event!.seq])))
        this.#provenance.get(message)!.origin = origin
      }
    }
    act?.()
  }

  #read(entry: Entry): SessionFact {
    const event = toSessionEvent(entry)
    this.characters += entry.json.length
    if (event.type !== "user.message") return event
    this.#provenance.set(event.data, { entry })
    this.reportsUnderWay.delete(event.data.id)
    this.lastMessage = entry.seq
    return event
  }

  /** Folds a fact of its own, and adds it to the commit with all that follows from it. */
  #advance(commit: Commit, fact: SessionFact, start: SessionState): void {
    const before = this.state
    this.state = foldSession(before, fact)
    if (fact.type === "turn.started") this.#follow(this.state)
    const draft = factDraft(this, fact, this.lineage)
    this.characters += draft.json.length
    commit.publish(draft)
    this.code.consequences(commit, this, before, fact, start)
    if (fact.type === "turn.completed" && this.#needsSnapshot()) this.#snapshot(commit, before.turn!.inputs.at(-1)!)
  }

  #needsSnapshot(): boolean {
    const since = this.characters - this.#snapshotCharacters
    const isDue = since >= Math.max(MIN_CHARACTERS_PER_SNAPSHOT, this.#snapshotCharacters / SNAPSHOT_WRITE_RATIO)
    return isDue && this.state.status !== "completed"
  }

  /** Stores a snapshot, and lets go in memory of all that it leaves out. */
  #snapshot(commit: Commit, lastTaken: UserMessage): void {
    const { queue } = this.state
    const { state, characters, write } = takeSnapshot(this.id, this.entryOf(lastTaken).seq, this.state, this.lineage)
    commit.write(write)
    this.state = { ...state, queue }
    this.#snapshotCharacters = characters
    this.characters = queue.reduce((sum, message) => sum + this.entryOf(message).json.length, characters)
  }

  #follow({ turn }: SessionState): void {
    this.lineage = childOf(this.entryOf(turn!.inputs[0]!))
  }
}

const MAX_RESTING_SESSIONS = 256
const MAX_RESTING_CHARACTERS = 16_000_000

/** One agent's sessions in memory: those in use, and a bounded number of recent ones, so that a busy one is folded once. */
export class LiveSessions {
  readonly #log: Log
  readonly #messages: string
  /** The sessions that have caught up with the log, and so are given each new message. */
  readonly #loaded = new Map<string, Live>()
  readonly #held = new Map<string, { readonly live: Promise<Live>; users: number }>()
  readonly #resting = new Map<string, number>()
  #restingCharacters = 0

  constructor(log: Log, agent: string) {
    this.#log = log
    this.#messages = messageTopic(agent)
  }

  /** False if the delivery of `entry` is known to start no turn: one is under way, or every message has been taken. */
  mayStartTurn({ key = "", seq }: Entry): boolean {
    const live = this.#loaded.get(key)
    return !live || (!live.state.turn && (live.state.queue.length > 0 || live.lastMessage < seq))
  }

  /** Takes in messages as they commit, so that a turn under way can be steered by them. */
  afterCommit(entries: ReadonlyArray<Entry>): void {
    for (const entry of entries) if (entry.topic === this.#messages) this.#loaded.get(entry.key!)?.receive(entry)
  }

  afterErase(entries: ReadonlyArray<Entry>): void {
    for (const { key, topic } of entries) {
      if (!isSessionTopic(topic)) continue
      this.#stopResting(key!)
      this.#loaded.delete(key!)
    }
  }

  async use<A>(code: AgentCode, id: string, work: (live: Live) => Promise<A>): Promise<A> {
    this.#stopResting(id)
    const loaded = this.#loaded.get(id)
    const hold = this.#held.get(id) ?? {
      live: loaded ? Promise.resolve(loaded) : this.#load(new Live(this.#log, code, id)),
      users: 0,
    }
    this.#held.set(id, hold)
    hold.users++
    try {
      return await work(await hold.live)
    } finally {
      if (--hold.users === 0) this.#rest(id)
    }
  }

  /** Drops the sessions that are not in use, since another node may now run them. */
  forgetResting(): void {
    for (const id of this.#resting.keys()) {
      this.#stopResting(id)
      this.#loaded.delete(id)
    }
  }

  #load(live: Live): Promise<Live> {
    return live.executor.run(live.load(() => this.#loaded.set(live.id, live)))
  }

  #stopResting(id: string): void {
    this.#restingCharacters -= this.#resting.get(id) ?? 0
    this.#resting.delete(id)
  }

  #rest(id: string): void {
    this.#held.delete(id)
    const characters = this.#loaded.get(id)?.characters ?? 0
    this.#resting.set(id, characters)
    this.#restingCharacters += characters
    for (const oldest of this.#resting.keys()) {
      if (this.#resting.size <= MAX_RESTING_SESSIONS && this.#restingCharacters <= MAX_RESTING_CHARACTERS) break
      this.#stopResting(oldest)
      this.#loaded.delete(oldest)
    }
  }
}
