import {
  type InputRequest,
  type Json,
  sentFiles,
  type SessionData,
  type SessionEvent,
  type StoredFile,
  type StoredPart,
} from "@evabus/core"

/** One message of a task's history. */
export interface Said {
  readonly id: string
  readonly role: "user" | "agent"
  readonly content: ReadonlyArray<StoredPart>
}

export type Phase = "submitted" | "working" | "input" | "auth" | "completed" | "failed" | "cancelled"

export interface Status {
  readonly phase: Phase
  /** The event that caused it. */
  readonly seq: number
  readonly time: number
  readonly text?: string | undefined
  /** Of the message with that text, where it is in the history. */
  readonly messageId?: string
  /** What the caller's next message answers. */
  readonly question?: InputRequest | undefined
}

/** A message and its turn. */
export interface TaskView {
  /** Of the message. */
  readonly seq: number
  readonly message: SessionData["user.message"]
  status: Status
  /** The model's latest reply, as far as it has come. */
  text: string
  /** Counts the replies that have had text, so that a reader can tell a longer reply from a new one. */
  replies: number
  output?: Json | undefined
  readonly files: Array<StoredFile>
  readonly history: Array<Said>
}

export const hasEnded = ({ status: { phase } }: TaskView): boolean =>
  phase === "completed" || phase === "failed" || phase === "cancelled"

/** Whether nothing more happens to a task, at least until a person acts. */
export const isResting = (task: TaskView): boolean =>
  hasEnded(task) || task.status.phase === "input" || task.status.phase === "auth"

const questionText = ({ prompt, options = [] }: InputRequest): string =>
  [prompt, ...options.map((option) => `- ${option}`)].join("\n")

const ENDINGS = { final: "completed", cancelled: "cancelled", limit: "failed", error: "failed" } as const

/** Folds a session's events into its tasks. It can start at any message, and then knows the tasks from that one on. */
export class Tasks {
  readonly all: Array<TaskView> = []
  /** Of the last event. */
  seq = 0
  #queued: Array<TaskView> = []
  /** Those of the turn under way. There are several where other ways in have merged or steered messages. */
  #current: Array<TaskView> = []
  #isNewReply = true
  readonly #requests = new Map<string, InputRequest>()
  readonly #signIns = new Map<string, SessionData["authorization.required"]>()

  add(event: SessionEvent): void {
    const { type, data, seq, time } = event
    this.seq = seq
    const setStatus = (phase: Phase, more?: Partial<Status>): void => {
      for (const task of this.#current) task.status = { phase, seq, time, ...more }
    }
    const resume = (): void => {
      if (this.#current[0]?.status.phase !== "working") setStatus("working")
    }

    switch (type) {
      case "user.message": {
        if (data.compact) return
        const said: Said = { id: data.id, role: "user", content: data.content ?? [{ type: "text", text: data.text }] }
        const status: Status = { phase: "submitted", seq, time }
        const task = { seq, message: data, status, text: "", replies: 0, files: [], history: [said] }
        this.all.push(task)
        this.#queued.push(task)
        return
      }
      case "turn.started":
      case "turn.steered": {
        const isTaken = ({ message: { id, principal } }: TaskView): boolean =>
          data.messages.includes(id) && (data.sender === undefined || data.sender === (principal?.id ?? null))
        this.#current.push(...this.#queued.filter(isTaken))
        this.#queued = this.#queued.filter((task) => !isTaken(task))
        return setStatus("working")
      }
      case "context.built":
        this.#isNewReply = true
        return
      case "model.delta":
        return this.#write((text) => text + data.text)
      case "model.retried":
        if (!this.#isNewReply) this.#write(() => "")
        return
      case "message.completed":
        // A reply that only calls tools leaves what was said before it.
        if (data.text !== "") this.#write(() => data.text)
        return
      case "action.result":
        for (const task of this.#current) task.files.push(...sentFiles(data))
        if (this.#signIns.delete(data.callId) || this.#current.some(isResting)) resume()
        return
      case "input.requested":
        this.#requests.set(data.requestId, data)
        return
      case "input.resolved": {
        const [asked, { answer, messageId = `m${seq}` }] = [this.#requests.get(data.requestId), data]
        this.#requests.delete(data.requestId)
        for (const { history } of asked && answer !== undefined ? this.#current : [])
          history.push({ id: messageId, role: "user", content: [{ type: "text", text: answer! }] })
        return resume()
      }
      case "authorization.required":
        this.#signIns.set(data.callId, data)
        return
      case "authorization.completed":
        this.#signIns.delete(data.callId)
        return resume()
      case "tool.woken":
        return resume()
      case "session.waiting":
        if (data.reason === "parked") this.#park(seq, time)
        return
      case "turn.completed":
        for (const task of this.#current) {
          task.output = data.output
          // The last reply had no text, so what was said on the way is not the answer.
          if (data.stopReason === "final" && this.#isNewReply) task.text = ""
        }
        setStatus(ENDINGS[data.stopReason], { text: data.error?.message })
        this.#current = []
        return
      default:
    }
  }

  #write(change: (text: string) => string): void {
    for (const task of this.#current) {
      if (this.#isNewReply) task.replies++
      task.text = change(this.#isNewReply ? "" : task.text)
    }
    this.#isNewReply = false
  }

  /** Questions come one at a time. Only when none is left does the task wait for someone other than its caller. */
  #park(seq: number, time: number): void {
    const requests = [...this.#requests.values()]
    const question = requests.find(({ kind }) => kind === "question")
    const others = [
      ...requests.map(({ tool, prompt }) => `${tool} waits for a person's approval. ${prompt}`),
      ...this.#signIns.values().map(({ connection, url }) => `A person must sign in to ${connection}: ${url}`),
    ]
    const text = question ? questionText(question) : others.join("\n")
    for (const task of this.#current) {
      // A parked session says so again to each message that has to wait.
      if (text === "" || (isResting(task) && task.status.text === text)) continue
      // A question keeps its ID when other work of the turn has come between.
      const id = question ? `m${task.seq}-${question.requestId}` : `m${seq}`
      task.status = { phase: question ? "input" : "auth", seq, time, text, messageId: id, question }
      if (task.history.every((said) => said.id !== id))
        task.history.push({ id, role: "agent", content: [{ type: "text", text }] })
    }
  }
}
