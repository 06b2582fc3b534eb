import type { KernelService } from "@evabus/agent-runtime"
import { type EvaError, isSessionTopic } from "@evabus/core"
import { type Entry, retryStorage } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { Live } from "./Live.ts"
import { messageTopic } from "./Records.ts"
import type { AgentSpec } from "./Spec.ts"

const MAX_RESTING_SESSIONS = 256
const MAX_RESTING_CHARACTERS = 16_000_000

/** One agent's sessions in memory: those in use, and a bounded few that were lately, so a busy one is not folded anew. */
export class LiveSessions {
  readonly #messages: string
  /** Those that have caught up with the log, and so follow it. */
  readonly #loaded = new Map<string, Live>()
  readonly #held = new Map<string, { readonly live: Promise<Live>; users: number }>()
  readonly #resting = new Map<string, number>()
  #restingCharacters = 0

  constructor(agent: string) {
    this.#messages = messageTopic(agent)
  }

  /** The agent's sessions, which all generations share: two copies of one would each record a history of their own. */
  static of(kernel: KernelService, agent: string): Effect.Effect<LiveSessions, never, Scope.Scope> {
    const { participants } = kernel.host.log.writer
    const make = (): LiveSessions => {
      const sessions = new LiveSessions(agent)
      participants.add(sessions)
      return sessions
    }
    return kernel.share(`sessions ${agent}`, make, (sessions) => participants.delete(sessions))
  }

  /** Takes in messages as they commit, so that a turn under way can be steered by them. */
  afterCommit(entries: ReadonlyArray<Entry>): void {
    for (const entry of entries) if (entry.topic === this.#messages) this.#loaded.get(entry.key!)?.observe(entry)
  }

  afterErase(entries: ReadonlyArray<Entry>): void {
    for (const { key, topic } of entries) {
      if (!isSessionTopic(topic)) continue
      this.#wake(key!)
      this.#loaded.delete(key!)
    }
  }

  async use<A>(kernel: KernelService, spec: AgentSpec, id: string, work: (live: Live) => Promise<A>): Promise<A> {
    this.#wake(id)
    const loaded = this.#loaded.get(id)
    const hold = this.#held.get(id) ?? {
      live: loaded ? Promise.resolve(loaded) : kernel.run(this.#load(new Live(kernel, spec, id))),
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

  /** Drops those that are not in use, since another node may now take them further. */
  forgetResting(): void {
    for (const id of this.#resting.keys()) {
      this.#wake(id)
      this.#loaded.delete(id)
    }
  }

  #load(live: Live): Effect.Effect<Live, EvaError> {
    const { reader, writer, synced } = live.kernel.host.log
    return Effect.gen({ self: this }, function* () {
      const { id } = live
      yield* synced
      for (let position = 0; position < writer.head;) {
        const page = yield* retryStorage(reader.page(position, { stream: id }))
        for (const entry of page.entries) live.observe(entry)
        position = page.through
      }
      this.#loaded.set(id, live)
      return live
    })
  }

  #wake(id: string): void {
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
      this.#wake(oldest)
      this.#loaded.delete(oldest)
    }
  }
}
