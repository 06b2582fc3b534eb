import {
  type CallResult,
  type ChatMessage,
  type ChatPart,
  type ChatWait,
  type InputRequest,
  type InputResolution,
  resultText,
  type SessionData,
  type SessionEvent,
  type StoredFile,
} from "@evabus/core"
import { applyChunk, type ChatChunk, findCall, isInLastStep } from "./Chunks.ts"

/** Who reads a chat. */
export interface Reader {
  /** Whether they are among the approvers of a request. */
  mayDecide(requestId: string): boolean
  fileUrl(file: StoredFile): string
}

export const filePart = (reader: Reader, file: StoredFile): Extract<ChatPart, { type: "file" }> => ({
  type: "file",
  mediaType: file.mediaType,
  url: reader.fileUrl(file),
  ...(file.name !== undefined && { filename: file.name }),
})

/** An approval or a question of a reply. */
export interface Asked {
  readonly request: InputRequest
  readonly toolCallId: string
  /**
   * Whether the request has a part of its own, beside its call's. A subagent's call is not in this conversation, and the
   * SDK can give a call its input only while that is in the last step.
   */
  readonly hasOwnPart: boolean
  /** Whether the reader is the one to answer. */
  readonly isOwn: boolean
  /** The `seq` at which a stream that showed it has ended, or until then, its own. */
  shownThrough: number
  hasParked?: true
  isSettled?: true
}

type Kind = "text" | "reasoning"

/** One assistant message: what a turn does from its start, or from a message that steers it, up to the next of those. */
export class Reply {
  /** Of the event that began it. */
  readonly seq: number
  readonly message: ChatMessage
  readonly requests = new Map<string, Asked>()
  isFinished = false
  #isParked = false
  readonly #reader: Reader
  readonly #send: (chunk: ChatChunk) => void
  /** What the model has streamed of the step's reply. Absent while it is not being asked. */
  #draft: Record<Kind, string> | undefined
  #block: { readonly kind: Kind; readonly id: string } | undefined
  #hasStep = false

  constructor(seq: number, reader: Reader, send: (chunk: ChatChunk) => void) {
    this.seq = seq
    this.message = { id: `reply-${seq}`, role: "assistant", parts: [] }
    this.#reader = reader
    this.#send = send
    send({ type: "start", messageId: this.message.id })
  }

  /** Whether nothing more happens until the reader answers. The SDK sends an answer only once its stream has ended. */
  get awaitsReader(): boolean {
    return this.#isParked && this.requests.values().some(({ isOwn, isSettled }) => isOwn && !isSettled)
  }

  add({ type, data, seq }: SessionEvent): void {
    switch (type) {
      case "context.built":
        if (this.#draft) return this.#reset()
        this.#endStep()
        this.#hasStep = true
        this.#draft = { text: "", reasoning: "" }
        return this.#emit({ type: "start-step" })
      case "model.delta":
        return this.#write("text", data.text)
      case "reasoning.delta":
        return this.#write("reasoning", data.text)
      case "model.retried":
        return this.#reset()
      case "message.completed":
        return this.#complete(data)
      case "actions.requested":
        for (const { callId, tool, input = null } of data.calls) this.#call(callId, { tool, input }, true)
        return
      case "input.requested":
        return this.#ask(data, seq)
      case "input.resolved":
        return this.#settle(data)
      case "authorization.required": {
        const { callId: toolCallId, connection, url } = data
        const wait = { for: "sign-in", toolCallId, prompt: `Sign in to ${connection}.`, url, done: false } as const
        return this.#emit({ type: "data-waiting", id: `sign-in-${toolCallId}`, data: wait })
      }
      case "authorization.completed":
        this.#isParked = false
        return this.#stopWaiting(data.callId)
      case "action.result":
        this.#isParked = false
        return this.#result(data.callId, data)
      case "session.waiting":
        this.#isParked = data.reason === "parked"
        for (const asked of this.requests.values())
          if (!asked.hasParked) Object.assign(asked, { hasParked: true, shownThrough: seq })
        return
      case "turn.completed":
        return this.finish(data)
      default:
    }
  }

  /** Without `ending`, the turn goes on in the next reply. */
  finish(ending?: SessionData["turn.completed"]): void {
    this.#endStep()
    this.isFinished = true
    if (!ending) return this.#emit({ type: "finish", finishReason: "stop" })
    const { stopReason, error, output } = ending
    const details = { ...(error && { error: error.message }), ...(output !== undefined && { output }) }
    this.#emit({ type: "message-metadata", messageMetadata: { stopReason, ...details } })
    if (error) this.#emit({ type: "error", errorText: error.message })
    if (stopReason === "cancelled") this.#emit({ type: "abort" })
    const reasons = { final: "stop", cancelled: "interrupted", limit: "length", error: "error" } as const
    this.#emit({ type: "finish", finishReason: reasons[stopReason] })
  }

  #emit(chunk: ChatChunk): void {
    if (!/^(?:text|reasoning)-/u.test(chunk.type)) this.#closeBlock()
    applyChunk(this.message, chunk)
    this.#send(chunk)
  }

  #closeBlock(): void {
    if (this.#block) this.#emit({ type: `${this.#block.kind}-end`, id: this.#block.id })
    this.#block = undefined
  }

  #endStep(): void {
    if (this.#hasStep) this.#emit({ type: "finish-step" })
  }

  #write(kind: Kind, delta: string): void {
    if (!this.#draft || delta === "") return
    if (this.#block?.kind !== kind) {
      this.#closeBlock()
      this.#block = { kind, id: String(this.message.parts.length) }
      this.#emit({ type: `${kind}-start`, id: this.#block.id })
    }
    this.#draft[kind] += delta
    this.#emit({ type: `${kind}-delta`, id: this.#block.id, delta })
  }

  #reset(): void {
    if (!this.#draft?.text && !this.#draft?.reasoning) return
    this.#draft = { text: "", reasoning: "" }
    this.#emit({ type: "reset-step" })
  }

  /** A model may stream all of its reply, a part of it or none, and the stored reply is what counts. */
  #complete({ text, content = [] }: SessionData["message.completed"]): void {
    if (!text.startsWith(this.#draft?.text ?? "")) this.#reset()
    const draft = (this.#draft ??= { text: "", reasoning: "" })
    const reasoning = content.map((part) => (part.type === "reasoning" ? part.text : "")).join("")
    if (reasoning.startsWith(draft.reasoning)) this.#write("reasoning", reasoning.slice(draft.reasoning.length))
    this.#write("text", text.slice(draft.text.length))
    this.#closeBlock()
    this.#draft = undefined
  }

  /** The SDK leaves a call that is `providerExecuted` to the server, and expects the page to answer any other. */
  #call(toolCallId: string, { tool, input }: Pick<InputRequest, "tool" | "input">, providerExecuted: boolean): void {
    this.#emit({ type: "tool-input-available", toolCallId, toolName: tool, input, providerExecuted })
  }

  #ask(request: InputRequest, seq: number): void {
    const { requestId, kind, prompt, options, via } = request
    const hasOwnPart = via !== undefined || !isInLastStep(this.message, request.callId)
    const toolCallId = hasOwnPart ? requestId : request.callId
    const isOwn = kind === "question" || this.#reader.mayDecide(requestId)
    this.requests.set(requestId, { request, toolCallId, hasOwnPart, isOwn, shownThrough: seq })
    // The SDK sends an approval only if every other call of the last step has ended, and the subagent's has not.
    if (via && !this.#draft) {
      this.#endStep()
      this.#emit({ type: "start-step" })
    }
    // Again, since a person must see the input that the tool will get, which may not be the model's own.
    this.#call(toolCallId, request, kind === "approval")
    if (kind === "approval" && isOwn)
      return this.#emit({ type: "tool-approval-request", approvalId: requestId, toolCallId, reason: prompt })
    const awaited = kind === "question" ? "answer" : "approver"
    const data: ChatWait = { for: awaited, toolCallId, prompt, ...(options && { options }), done: false }
    this.#emit({ type: "data-waiting", id: requestId, data })
  }

  #settle({ requestId, decision, answer }: InputResolution): void {
    const asked = this.requests.get(requestId)
    if (!asked) return
    const { request, toolCallId, hasOwnPart, isOwn } = asked
    asked.isSettled = true
    this.#isParked = false
    // A background subagent's request can arrive in a step that is then reset.
    if (!findCall(this.message, toolCallId)) return
    if (request.kind === "approval" && isOwn)
      this.#emit({ type: "tool-approval-response", approvalId: requestId, approved: decision === "allow" })
    this.#stopWaiting(toolCallId)
    if (!hasOwnPart) return
    const isGranted = decision === "allow" || answer !== undefined
    this.#result(
      toolCallId,
      isGranted ? { status: "ok", output: answer ?? null } : { status: "denied", text: "The tool did not run." },
    )
  }

  #stopWaiting(toolCallId: string): void {
    for (const part of this.message.parts) {
      if (part.type === "data-waiting" && part.data.toolCallId === toolCallId && !part.data.done)
        this.#emit({ ...part, data: { ...part.data, done: true } })
    }
  }

  #result(toolCallId: string, result: CallResult): void {
    const { status, text = null, output = text, files = [] } = result
    const part = findCall(this.message, toolCallId)
    if (!part) return
    this.#stopWaiting(toolCallId)
    const wasRefused = part.state === "approval-responded" && !part.approval.approved && status !== "unknown"
    if (status === "ok") this.#emit({ type: "tool-output-available", toolCallId, output, providerExecuted: true })
    else if (wasRefused) this.#emit({ type: "tool-output-denied", toolCallId })
    else this.#emit({ type: "tool-output-error", toolCallId, errorText: resultText(result), providerExecuted: true })
    for (const file of files) this.#emit(filePart(this.#reader, file))
  }
}
