import type { Logger } from "@evabus/agent-runtime"
import { EvaError, type SessionFact } from "@evabus/core"
import type { ChannelOptions } from "./Channel.ts"

/** The end of a turn whose session has moved to another node is never seen here. */
const MAX_MILLIS = 10 * 60_000

/** The events at which a sign of work starts or stops. */
export const PROGRESS_TYPES = ["turn.started", "input.resolved", "turn.completed", "session.waiting"]

/** Runs a channel's `progress` while each turn runs. Nothing of it is stored. */
export class Progress {
  readonly #show: ChannelOptions<unknown, unknown>["progress"]
  readonly #showing = new Map<string, AbortController>()

  constructor(show: ChannelOptions<unknown, unknown>["progress"]) {
    this.#show = show
  }

  follow(sessionId: string, address: string, { type, data }: SessionFact, log: Logger): void {
    const show = this.#show
    if (!show || !PROGRESS_TYPES.includes(type) || (type === "input.resolved" && this.#showing.has(sessionId))) return
    this.#showing.get(sessionId)?.abort()
    if (type !== "turn.started" && type !== "input.resolved") return

    const controller = new AbortController()
    const { signal } = controller
    const timer = setTimeout(() => controller.abort(), MAX_MILLIS).unref()
    this.#showing.set(sessionId, controller)
    signal.addEventListener("abort", () => {
      clearTimeout(timer)
      this.#showing.delete(sessionId)
    })
    Promise.resolve({ address, messages: type === "turn.started" ? data.messages : [], signal })
      .then(show)
      .catch((thrown: unknown) => {
        if (!signal.aborted) log.warn(`Progress could not be shown: ${EvaError.from(thrown).message}`)
      })
  }

  stop(): void {
    for (const controller of this.#showing.values()) controller.abort()
  }
}
