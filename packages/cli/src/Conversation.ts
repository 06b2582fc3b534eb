import {
  emptySession,
  EvaError,
  foldSession,
  type InputRequest,
  type MessageInput,
  openRequests,
  type Session,
  type SessionData,
  type SessionEvent,
  type SessionState,
} from "@evabus/core"
import type { Keyboard } from "./Keyboard.ts"
import type { Transcript } from "./Transcript.ts"

export interface Console {
  readonly transcript: Transcript
  /** Shows an event as it happens. */
  readonly show: (event: SessionEvent) => Promise<void> | void
  /** Absent where nobody is there to ask. */
  readonly keyboard: Keyboard | undefined
  readonly leaving: AbortSignal
}

/** Follows one session for a person. It goes by the session's events, so an answer given elsewhere counts too. */
export class Conversation {
  state: SessionState = emptySession
  /** How the turn of the last message ended, once it has. */
  ending: SessionData["turn.completed"] | undefined
  readonly #session: Session
  readonly #console: Console
  /** The kinds of request that this person has turned out not to be allowed to answer. */
  readonly #barred = new Set<InputRequest["kind"]>()
  #seq = 0

  constructor(session: Session, console: Console) {
    this.#session = session
    this.#console = console
  }

  async catchUp(visit?: (event: SessionEvent) => void): Promise<void> {
    for await (const event of this.#session.events({ after: this.#seq, follow: false })) {
      this.#fold(event)
      visit?.(event)
    }
  }

  async send(message: MessageInput): Promise<void> {
    const { id } = await this.#session.post(message)
    await this.follow(id)
  }

  /** Shows events until the turn of message `id`, or all work, is over, or waits for someone who is not here. */
  async follow(id?: string): Promise<void> {
    const { show, keyboard, leaving } = this.#console
    let isStored = id === undefined
    let prompt = this.#prompt()
    this.ending = undefined
    try {
      for await (const event of this.#session.events({ after: this.#seq, signal: leaving })) {
        const isOurs = this.state.turn?.inputs.some((input) => input.id === id)
        prompt.abort()
        this.#fold(event)
        await show(event)
        isStored ||= event.type === "user.message" && event.data.id === id
        if (event.type === "turn.completed" && isOurs) this.ending = event.data
        const { status, queue } = this.state
        if (status === "completed" || (!keyboard && this.ending)) return
        if (isStored && ((status === "idle" && queue.length === 0) || (status === "parked" && !keyboard))) return
        prompt = this.#prompt()
      }
    } finally {
      prompt.abort()
    }
  }

  #fold(event: SessionEvent): void {
    this.state = foldSession(this.state, event)
    this.#seq = event.seq
  }

  #next(): InputRequest | undefined {
    return openRequests(this.state).find(({ kind }) => !this.#barred.has(kind))
  }

  /** Asks about the first request that waits, until it is answered or this is aborted. */
  #prompt(): AbortController {
    const prompt = new AbortController()
    const { keyboard } = this.#console
    const request = this.#next()
    if (keyboard && request && this.state.status === "parked") void this.#ask(keyboard, request, prompt.signal)
    return prompt
  }

  async #ask(keyboard: Keyboard, request: InputRequest, signal: AbortSignal): Promise<void> {
    const { transcript, leaving } = this.#console
    try {
      transcript.request(request)
      const answer = await keyboard.answer(request, signal)
      for await (const _ of this.#session.answer(answer)) break
    } catch (thrown) {
      if (signal.aborted || leaving.aborted) return
      const { kind, message } = EvaError.from(thrown)
      transcript.note(kind === "permission_denied" ? `${message} Waiting for someone who may.` : message)
      if (kind === "permission_denied") this.#barred.add(request.kind)
      const next = this.#next()
      if (next) await this.#ask(keyboard, next, signal)
    }
  }
}
