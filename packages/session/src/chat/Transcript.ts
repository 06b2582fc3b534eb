import type { ChatMessage, SessionData, SessionEvent, UserMessage } from "@evabus/core"
import type { ChatChunk } from "./Chunks.ts"
import { filePart, type Reader, Reply } from "./Reply.ts"

/** A message to the agent. */
export interface Said {
  readonly seq: number
  readonly data: UserMessage
  /** The `seq` of the event that took it from the queue, and how many messages that took from this one on. */
  readonly taken?: { readonly seq: number; readonly count: number }
}

/** Folds a session's events, from any point on, into the messages of a chat. */
export class Transcript {
  /** Of the last event. */
  seq = 0
  turns = 0
  hasEnded = false
  /** The conversation as it stands, without what was rewound. */
  readonly entries: Array<Said | Reply> = []
  #isRunning = false
  /** The newest reply. Absent in a turn that only compacts. */
  #reply: Reply | undefined
  readonly #queue: Array<Said> = []
  readonly #subagents = new Set<string>()
  readonly #reader: Reader
  readonly #send: (chunk: ChatChunk, reply: number) => void

  /** `send` gets each chunk, with the `seq` of its reply. */
  constructor(reader: Reader, send: (chunk: ChatChunk, reply: number) => void = () => {}) {
    this.#reader = reader
    this.#send = send
  }

  get isAtRest(): boolean {
    return !this.#isRunning && this.#queue.length === 0
  }

  findReply(isWanted: (reply: Reply) => boolean = () => true): Reply | undefined {
    return this.entries.findLast((entry): entry is Reply => entry instanceof Reply && isWanted(entry))
  }

  findSaid(isWanted: (said: Said) => boolean): Said | undefined {
    const isFound = (entry: Said | Reply): entry is Said => !(entry instanceof Reply) && isWanted(entry)
    return this.#queue.findLast(isFound) ?? this.entries.findLast(isFound)
  }

  add(event: SessionEvent): void {
    const { type, data, seq } = event
    this.seq = seq
    if (type === "user.message") return this.#enqueue({ seq, data })
    if (type === "turn.started") this.turns = data.turn
    if (type === "turn.started" || type === "turn.steered") return this.#take(data, seq)
    if (type === "turn.completed") this.#isRunning = false
    if (type === "session.completed") this.hasEnded = !data.expired
    if (type === "subagent.called") this.#subagents.add(data.sessionId)
    // A background subagent's request may be settled after the reply that shows it.
    const reply =
      type === "input.resolved" ? this.findReply(({ requests }) => requests.has(data.requestId)) : this.#reply
    reply?.add(event)
  }

  messages(): Array<ChatMessage> {
    return [...this.entries, ...this.#queue].flatMap((entry): Array<ChatMessage> => {
      if (entry instanceof Reply) return [entry.message]
      const { id, text, content = [{ type: "text", text }], compact } = entry.data
      // A background subagent's report has its session's ID, and is for the model alone.
      if (compact || this.#subagents.has(id)) return []
      const parts = content.map((part) => (part.type === "text" ? part : filePart(this.#reader, part)))
      return [{ id, role: "user", parts }]
    })
  }

  #enqueue(said: Said): void {
    const { rewind } = said.data
    // Such a message starts the next turn, which is when the session's own fold rewinds.
    const rewinds = rewind?.turns === this.turns && this.#queue.length === 0
    const from = rewinds ? this.entries.findIndex(({ seq }) => seq === rewind.message) : -1
    if (from !== -1) this.entries.splice(from)
    this.#queue.push(said)
  }

  #take({ messages, sender = null }: SessionData["turn.steered"], seq: number): void {
    const taken = messages.flatMap((id, index) => {
      const at = this.#queue.findIndex(
        ({ data }) => data.id === id && (index > 0 || (data.principal?.id ?? null) === sender),
      )
      return at === -1 ? [] : [{ ...this.#queue.splice(at, 1)[0]!, taken: { seq, count: messages.length - index } }]
    })
    if (this.#reply?.isFinished === false) this.#reply.finish()
    this.#isRunning = true
    this.entries.push(...taken)
    this.#reply = taken[0]?.data.compact ? undefined : new Reply(seq, this.#reader, (chunk) => this.#send(chunk, seq))
    if (this.#reply) this.entries.push(this.#reply)
  }
}
