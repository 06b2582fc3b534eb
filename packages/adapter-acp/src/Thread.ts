import type { AgentContext, PermissionOption, SessionUpdate, StopReason } from "@agentclientprotocol/sdk"
import {
  type ContentPart,
  emptySession,
  type Eva,
  EvaError,
  filesOf,
  foldSession,
  type InputRequest,
  invalid,
  openRequests,
  type Session,
  type SessionData,
  type SessionEvent,
  type SessionState,
} from "@evabus/core"
import { randomUUID } from "node:crypto"
import { aside, describeApproval, said, updatesFor } from "./Updates.ts"

const CHOICES: Array<PermissionOption> = [
  { optionId: "allow", name: "Allow", kind: "allow_once" },
  { optionId: "deny", name: "Deny", kind: "reject_once" },
]

const outcomeOf = ({ stopReason, error }: SessionData["turn.completed"]): StopReason | EvaError => {
  if (stopReason === "error")
    return new EvaError({ kind: error?.kind ?? "internal", message: error?.message ?? "The turn failed." })
  if (stopReason === "limit") return error?.context?.["limit"] === "stepsPerTurn" ? "max_turn_requests" : "max_tokens"
  return stopReason === "final" ? "end_turn" : "cancelled"
}

/** A prompt that has yet to get its one response. */
interface Prompt {
  readonly id: string
  /** `answering` a question, which the log has yet to show as answered. */
  phase: "unsent" | "queued" | "answering" | "running"
  isCancelled: boolean
  readonly end: (outcome: StopReason | EvaError) => void
}

/** For one event. Their base64 then fits in one message of the protocol. */
const MAX_SHOWN_FILE_BYTES = 8 * 1024 * 1024

/** One session, open in one editor. It follows the log, so the editor sees every turn, whoever began it. */
export class Thread {
  state: SessionState = emptySession
  readonly #eva: Pick<Eva, "approvals">
  readonly #session: Session
  readonly #client: AgentContext
  readonly #closed = new AbortController()
  readonly #prompts = new Set<Prompt>()
  /** The permission requests that the editor is showing, by `requestId`. */
  readonly #asking = new Map<string, AbortController>()
  /** Settles when the history is shown and every earlier prompt has its response. */
  #free: Promise<unknown>
  #failure: EvaError | undefined
  #seq = 0
  readonly ready: Promise<void>

  /** `admit` sees the session as it was created, before anything is shown, and may throw. */
  constructor(
    eva: Pick<Eva, "sessions" | "approvals">,
    sessionId: string,
    client: AgentContext,
    history: "replay" | "skip",
    admit: (state: SessionState) => void,
  ) {
    this.#eva = eva
    this.#session = eva.sessions.open(sessionId)
    this.#client = client
    this.ready = this.#catchUp(history, admit)
    this.#free = this.ready.then(
      () => void this.#follow().catch((error: unknown) => this.close(error)),
      (error: unknown) => this.close(error),
    )
  }

  prompt(message: ReadonlyArray<ContentPart>): Promise<StopReason> {
    const { promise, resolve, reject } = Promise.withResolvers<StopReason>()
    const prompt: Prompt = {
      id: randomUUID(),
      phase: "unsent",
      isCancelled: false,
      end: (outcome) => {
        this.#prompts.delete(prompt)
        if (prompt.isCancelled) resolve("cancelled")
        else if (typeof outcome === "string") resolve(outcome)
        else reject(outcome)
      },
    }
    this.#prompts.add(prompt)
    // One at a time, so that a cancellation meant for one prompt cannot reach the next.
    this.#free = this.#free.then(async () => {
      await this.#send(prompt, message).catch((error: unknown) => prompt.end(EvaError.from(error)))
      await promise.catch(() => {})
    })
    return promise
  }

  async cancel(): Promise<void> {
    for (const prompt of this.#prompts) prompt.isCancelled = true
    await this.ready
    await this.#cancelTurn()
  }

  /** Stops following. The turn goes on, and its approvals wait for the next to load the session. */
  close(reason?: unknown): void {
    this.#failure ??= EvaError.from(reason ?? new EvaError({ kind: "cancelled", message: "The session was closed." }))
    this.#closed.abort()
    for (const asking of this.#asking.values()) asking.abort()
    this.#endPrompts(this.#failure)
  }

  async #send(prompt: Prompt, message: ReadonlyArray<ContentPart>): Promise<void> {
    if (this.#failure || prompt.isCancelled) return prompt.end(this.#failure ?? "cancelled")
    const question = openRequests(this.state).find(({ kind }) => kind === "question")
    prompt.phase = question ? "answering" : "queued"
    if (!question) return this.#session.post(message, { id: prompt.id }).then(() => {})
    const texts = message.flatMap((part) => (part.type === "text" ? [part.text] : []))
    if (texts.length < message.length) throw invalid("The agent has asked a question. Answer it with text alone.")
    await this.#eva.approvals.answer({
      sessionId: this.#session.id,
      requestId: question.requestId,
      answer: texts.join("\n"),
    })
  }

  async #cancelTurn(): Promise<void> {
    await this.#session.cancel().catch((error: unknown) => this.#endPrompts(EvaError.from(error)))
  }

  #endPrompts(outcome: StopReason | EvaError, isDue: (prompt: Prompt) => boolean = () => true): void {
    for (const prompt of this.#prompts) if (isDue(prompt)) prompt.end(outcome)
  }

  async #catchUp(history: "replay" | "skip", admit: (state: SessionState) => void): Promise<void> {
    for await (const event of this.#session.events({ follow: false, signal: this.#closed.signal })) {
      const before = this.#fold(event)
      if (event.type === "session.created") admit(this.state)
      if (history === "replay") await this.#show(updatesFor(before, event, false, await this.#filesOf(event)))
    }
    if (history === "replay") await this.#show(said(this.state.turn?.draft?.text ?? ""))
    await this.#showQuestion()
  }

  async #follow(): Promise<void> {
    for (const request of openRequests(this.state)) void this.#ask(request)
    for await (const event of this.#session.events({ after: this.#seq, signal: this.#closed.signal })) {
      const before = this.#fold(event)
      const [prompt] = this.#prompts
      const isEcho = event.type === "user.message" && event.data.id === prompt?.id
      if (!isEcho) await this.#show(updatesFor(before, event, true, await this.#filesOf(event)))
      await this.#react(event, prompt)
    }
    this.close()
  }

  /** The files that an editor is shown with a message, or with a fork's history. */
  async #filesOf(event: SessionEvent): Promise<Map<string, string>> {
    const files = new Map<string, string>()
    let room = MAX_SHOWN_FILE_BYTES
    for (const { id, bytes } of event.type === "action.result" ? [] : filesOf(event)) {
      if (bytes > room) continue
      room -= bytes
      files.set(id, Buffer.from(await this.#session.file(id)).toString("base64"))
    }
    return files
  }

  #fold(event: SessionEvent): SessionState {
    const before = this.state
    this.state = foldSession(before, event)
    this.#seq = event.seq
    return before
  }

  async #react({ type, data }: SessionEvent, prompt: Prompt | undefined): Promise<void> {
    switch (type) {
      case "turn.started":
      case "turn.steered":
        if (!prompt || !data.messages.includes(prompt.id)) return
        prompt.phase = "running"
        // Its cancellation may have gone to the turn that it was queued behind.
        return prompt.isCancelled ? this.#cancelTurn() : undefined
      case "input.requested":
        return void this.#ask(data)
      case "input.resolved":
        if (prompt?.phase === "answering") prompt.phase = "running"
        return this.#asking.get(data.requestId)?.abort()
      case "session.waiting":
        if (data.reason === "idle" || prompt?.isCancelled || prompt?.phase === "answering") return
        if ((await this.#showQuestion()) && prompt?.phase !== "unsent") prompt?.end("end_turn")
        return
      case "turn.completed":
        return this.#endPrompts(outcomeOf(data), ({ phase }) => phase === "running" || phase === "answering")
      case "session.completed":
        return data.expired ? undefined : this.#endPrompts("cancelled")
      default:
    }
  }

  /** A question ends the prompt, once no approval is open, and the next prompt answers it. */
  async #showQuestion(): Promise<boolean> {
    const open = openRequests(this.state)
    const [question] = open
    if (!question || open.some(({ kind }) => kind === "approval")) return false
    await this.#show(aside([question.prompt, ...(question.options ?? []).map((option) => `- ${option}`)].join("\n")))
    return true
  }

  async #ask(request: InputRequest): Promise<void> {
    const { kind, requestId } = request
    if (kind !== "approval") return
    const asking = new AbortController()
    this.#asking.set(requestId, asking)
    try {
      const { outcome } = await this.#client.request(
        "session/request_permission",
        {
          sessionId: this.#session.id,
          toolCall: describeApproval(this.state, request),
          options: CHOICES,
        },
        { cancellationSignal: asking.signal, stopWaitingOnCancel: true },
      )
      if (asking.signal.aborted) return
      if (outcome.outcome === "cancelled") await this.#cancelTurn()
      else
        await this.#eva.approvals.answer({
          sessionId: this.#session.id,
          requestId,
          decision: outcome.optionId === "allow" ? "allow" : "deny",
        })
    } catch (error) {
      if (asking.signal.aborted) return
      const why = `${EvaError.from(error).message} ${request.tool} waits for approval.`
      await this.#show(aside(why)).catch(() => {})
    } finally {
      this.#asking.delete(requestId)
    }
  }

  async #show(updates: ReadonlyArray<SessionUpdate>): Promise<void> {
    for (const update of updates) await this.#client.notify("session/update", { sessionId: this.#session.id, update })
  }
}
