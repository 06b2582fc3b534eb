import {
  attempt,
  type ChatHistory,
  ChatId,
  conflict,
  type ContentPart,
  denied,
  EvaError,
  invalid,
  isAnonymous,
  type MessageReceipt,
  notFound,
  type Principal,
  type Rewind,
  type SessionEvent,
  type SessionStreamQuery,
} from "@evabus/core"
import type { Log } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import type { AgentSpec } from "../define/Spec.ts"
import { type ParsedMessage, parseMessage, wholeFile } from "../Files.ts"
import type { Answers } from "../service/Answers.ts"
import type { Directory, SessionRow } from "../service/Directory.ts"
import type { SessionWriter } from "../service/SessionWriter.ts"
import { readMark } from "../Snapshots.ts"
import { awaitEvent, storedState, storedStateAt } from "../Stored.ts"
import type { ChatChunk } from "./Chunks.ts"
import type { Reply } from "./Reply.ts"
import {
  answerTo,
  type KnownFile,
  parseSubmission,
  type SubmittedAnswers,
  type SubmittedMessage,
  toFilePart,
} from "./Submission.ts"
import { type Said, Transcript } from "./Transcript.ts"

type Result<A> = Effect.Effect<A, EvaError>
type Streamed<A> = { readonly stream: Stream.Stream<A, EvaError> }
type Chunks = Stream.Stream<ChatChunk, EvaError>

/** What chats use of the session service. */
interface Services {
  readonly log: Log
  readonly executor: Executor["Service"]
  readonly sessions: {
    cancel(principal: Principal, id: string, request: object, message?: number): Result<void>
    file(principal: Principal, id: string, fileId: string): Result<{ readonly mediaType: string } & Streamed<Buffer>>
    stream(principal: Principal, id: string, query: SessionStreamQuery): Result<Streamed<SessionEvent>>
  }
  readonly directory: Directory
  readonly writer: SessionWriter
  readonly answers: Answers
  /** The chats whose sessions this process is making. */
  readonly beginning: Map<string, Promise<unknown>>
  agentFor(this: void, principal: Principal, name: string): AgentSpec
}

export interface ChatCaller {
  readonly principal: Principal
  readonly agent: string
  /** What comes before `/v1` in the URL of a file. */
  readonly root: string
}

/** A chat that has begun, and who reads it. */
interface Chat extends ChatCaller {
  readonly row: SessionRow
  readonly id: string
}

/** Which part of a session one response shows. */
interface View {
  /** The `seq` to read on from. */
  readonly after: number
  /** The reader has the chunks of the events up to this one. */
  readonly shownThrough?: number
  shows(this: void, reply: number, transcript: Transcript): boolean
  isOver(this: void, transcript: Transcript): boolean
}

const isDone = (reply: Reply | undefined): boolean => reply !== undefined && (reply.isFinished || reply.awaitsReader)

/** Shows only the reply with the `seq` that `find` gives. */
const oneReply = (find: (transcript: Transcript) => number | undefined): Pick<View, "shows" | "isOver"> => ({
  shows: (reply, transcript) => reply === find(transcript),
  isOver: (transcript) => isDone(transcript.findReply(({ seq }) => seq === find(transcript))),
})

const MAX_REMEMBERED_REPLIES = 10_000

/** Sessions as the AI SDK's `useChat` has them. A chat's ID leads to a session only for the user who began it. */
export class Chats {
  readonly #services: Services
  /**
   * By `seq`, whether every history that was given since the last request to resume had all of a reply. Otherwise resuming
   * sends the last reply again. A stream that has ended proves nothing, since its page may have been offline.
   */
  readonly #isDelivered = new Map<number, boolean>()

  constructor(services: Services) {
    this.#services = services
  }

  history(caller: ChatCaller, chatId: string): Result<ChatHistory> {
    return Effect.gen({ self: this }, function* () {
      const chat = yield* this.#find(caller, chatId)
      if (!chat) return { status: "idle", messages: [] }
      const transcript = yield* this.#read(chat, 0)
      const last = transcript.findReply()
      if (last) this.#noteDelivered(last.seq, last.isFinished)
      return { sessionId: chat.id, status: chat.row.summary.status, messages: transcript.messages() }
    })
  }

  /** The reply under way from its start, and those that are queued behind it. Undefined if there is nothing to send. */
  resume(caller: ChatCaller, chatId: string): Result<Chunks | undefined> {
    return Effect.gen({ self: this }, function* () {
      const chat = yield* this.#find(caller, chatId)
      if (!chat) return undefined
      const mark = yield* readMark(this.#services.log, chat.id)
      const after = mark ? mark.message - 1 : 0
      const stored = yield* this.#read(chat, after)
      const last = stored.findReply()
      const isOwed = last !== undefined && !(last.isFinished && this.#isDelivered.get(last.seq))
      if (last) this.#isDelivered.delete(last.seq)
      if (!isOwed && stored.isAtRest) return undefined
      const first = isOwed ? last.seq : stored.seq + 1
      return this.#follow(chat, {
        after,
        shows: (reply) => reply >= first,
        isOver: (transcript) => transcript.isAtRest || transcript.findReply()?.awaitsReader === true,
      })
    })
  }

  stop(caller: ChatCaller, chatId: string): Result<void> {
    return Effect.flatMap(this.#find(caller, chatId), (chat) => (chat ? this.#cancel(chat) : Effect.void))
  }

  /** Does what a request of the SDK's transport asks, and gives the reply to it. */
  submit(caller: ChatCaller, body: unknown): Result<Chunks> {
    return Effect.gen({ self: this }, function* () {
      const submission = yield* attempt(() => parseSubmission(body))
      const found = yield* this.#find(caller, submission.chat)
      if (submission.kind === "answers") return yield* this.#answer(found, submission)
      if (found?.row.summary.status === "completed") return yield* conflict("This chat has ended. Start a new one.")
      const { chat, receipt } = yield* this.#say(caller, found, submission)
      return this.#replyTo(chat, receipt.seq)
    })
  }

  /** Apart from `submit`, so that a stream does not keep the request's files in memory. */
  #replyTo(chat: Chat, message: number): Chunks {
    const find = (transcript: Transcript): number | undefined =>
      transcript.findSaid(({ seq }) => seq === message)?.taken?.seq
    return this.#follow(chat, { after: message - 1, ...oneReply(find) })
  }

  #say(
    caller: ChatCaller,
    found: Chat | undefined,
    message: SubmittedMessage & { readonly chat: string },
  ): Result<{ readonly chat: Chat; readonly receipt: MessageReceipt }> {
    return Effect.gen({ self: this }, function* () {
      const { log, writer, agentFor } = this.#services
      const { kind, id, follows } = message
      const spec = yield* attempt(() => agentFor(caller.principal, caller.agent))
      // A page also regenerates a message that never arrived, and then that is a new one.
      const replaced =
        found && kind !== "new" ? (yield* this.#read(found, 0)).findSaid(({ data }) => data.id === id) : undefined
      const parsed = yield* this.#parse(found, message, spec)
      const chat = found ?? (yield* this.#begin(caller, message.chat))
      const posting = { message: "", id, parsed, reusesId: kind !== "new" }
      if (replaced) {
        const rewind = yield* this.#rewindTo(chat, replaced)
        return {
          chat,
          receipt: yield* writer.post(chat.principal, chat.row, { ...posting, rewind, turnPolicy: "queue" }),
        }
      }
      // The page has shown this turn, and is no longer reading it: its user has stopped it, or has passed over its request.
      const { turn } = found && found.row.summary.status !== "idle" ? (yield* storedState(log, chat.id)).state : {}
      const taken = turn?.inputs.map((input) => input.id) ?? []
      const isSteered = spec.turnPolicy === "steer" && found?.row.summary.status !== "parked"
      if (taken.some((each) => follows.includes(each)) && !taken.includes(id) && !isSteered) yield* this.#cancel(chat)
      return { chat, receipt: yield* writer.post(chat.principal, chat.row, posting) }
    })
  }

  #parse(chat: Chat | undefined, { content }: SubmittedMessage, { limits }: AgentSpec): Result<ParsedMessage> {
    return Effect.gen({ self: this }, function* () {
      const parts: Array<ContentPart> = []
      let bytes = 0
      for (const part of content) {
        // The check below refuses what is past the limit, so no more need be read.
        if (bytes > limits.fileBytes) break
        const whole = part.type === "known" ? yield* this.#load(chat, part) : part
        if (whole.type !== "text") bytes += Buffer.byteLength(whole.data, "base64")
        parts.push(whole)
      }
      return yield* attempt(() => parseMessage(parts, limits))
    })
  }

  #load(chat: Chat | undefined, { id, name }: KnownFile): Result<ContentPart> {
    return Effect.gen({ self: this }, function* () {
      if (!chat) return yield* notFound("That file is not one of this chat's.")
      const file = yield* this.#services.sessions.file(chat.principal, chat.id, id)
      return toFilePart(file.mediaType, Buffer.from(yield* wholeFile(file)).toString("base64"), name)
    })
  }

  /** Stops all work in the chat, and gives its conversation as it was before `replaced`. */
  #rewindTo(chat: Chat, replaced: Said): Result<Rewind> {
    return Effect.gen({ self: this }, function* () {
      const { log } = this.#services
      let now = yield* storedState(log, chat.id)
      for (; now.state.turn || now.state.queue.length > 0; now = yield* storedState(log, chat.id)) {
        yield* this.#cancel(chat)
        yield* awaitEvent(log, chat.id, now.seq, ({ type }) => type === "turn.completed")
      }
      const { taken } = (yield* this.#read(chat, 0)).findSaid(({ seq }) => seq === replaced.seq) ?? {}
      const then =
        taken &&
        (yield* storedStateAt(
          log,
          chat.id,
          ({ seq }) => seq === taken.seq,
          ({ seq }) => seq > taken.seq,
        ))
      if (!then) return yield* conflict("That message has just been replaced. Load the chat again.")
      const { messages, compaction, omitted, values } = then.state
      const [end, keptFrom] = [messages.length - taken.count, compaction?.keptFrom ?? 0]
      const isWhole = (now.state.compaction?.keptFrom ?? 0) <= keptFrom
      const kept = isWhole ? { keep: end } : { keep: keptFrom, restored: messages.slice(keptFrom, end) }
      return { message: replaced.seq, turns: now.state.turns, ...kept, compaction, omitted, values }
    })
  }

  #answer(chat: Chat | undefined, submission: SubmittedAnswers): Result<Chunks> {
    return Effect.gen({ self: this }, function* () {
      const reply = chat && (yield* this.#read(chat, 0)).findReply(({ message }) => message.id === submission.id)
      let shownThrough = 0
      for (const asked of reply?.requests.values() ?? []) {
        const answer = yield* attempt(() => answerTo(asked, submission))
        if (!answer || !chat) continue
        shownThrough = Math.max(shownThrough, asked.shownThrough)
        // If someone else or a time-out has settled it, the stream shows how.
        const answered = this.#services.answers.answer(chat.principal, chat.id, answer)
        if (!asked.isSettled)
          yield* Effect.catchIf(
            answered,
            ({ kind }) => kind === "conflict",
            () => Effect.void,
          )
      }
      if (!chat || !reply || shownThrough === 0)
        return yield* invalid("The last message must be the user's, or answer an approval or a question of this chat.")
      const { seq } = reply
      return this.#follow(chat, { after: seq - 1, shownThrough, ...oneReply(() => seq) })
    })
  }

  #cancel({ principal, id }: Chat): Result<void> {
    return this.#services.sessions.cancel(principal, id, {})
  }

  #find(caller: ChatCaller, chatId: string): Result<Chat | undefined> {
    const { principal, agent } = caller
    const check = attempt(() => {
      if (isAnonymous(principal))
        throw denied("A chat belongs to one user, and all anonymous callers are one. Give each visitor an ID in auth.")
      this.#services.agentFor(principal, agent)
      return ChatId.parse(chatId)
    })
    return Effect.map(
      Effect.flatMap(check, (chat) => this.#services.directory.findChat(principal, agent, chat)),
      (row) => row && { ...caller, row, id: row.summary.sessionId },
    )
  }

  /** Makes a chat's session, once, however many requests and nodes ask at the same time. */
  #begin(caller: ChatCaller, chat: string): Result<Chat> {
    const { log, executor, beginning, writer } = this.#services
    const { principal: owner, agent } = caller
    const name = `chat ${JSON.stringify([agent, owner.tenant, owner.id, chat])}`
    const make = Effect.flatMap(this.#find(caller, chat), (found) =>
      found ? Effect.void : writer.create({ agent, owner, tenant: owner.tenant, chat }),
    )
    const made = (): Promise<unknown> => {
      const promise =
        beginning.get(name) ?? executor.run(log.exclusively(name, make)).finally(() => beginning.delete(name))
      beginning.set(name, promise)
      return promise
    }
    return Effect.tryPromise({ try: made, catch: EvaError.from }).pipe(
      Effect.andThen(this.#find(caller, chat)),
      Effect.flatMap((found) => (found ? Effect.succeed(found) : conflict("This chat has just been deleted."))),
    )
  }

  /** A transcript, and the stream that adds the session's events to it, a page at a time. */
  #open(
    { principal, root, row, id }: Chat,
    send?: (chunk: ChatChunk, reply: number) => void,
  ): {
    readonly transcript: Transcript
    pages(this: void, after: number, follow: boolean): Stream.Stream<void, EvaError>
  } {
    const { sessions, answers } = this.#services
    const decidable = new Set<string>()
    const transcript = new Transcript(
      {
        mayDecide: (requestId) => decidable.has(requestId),
        fileUrl: (file) => `${root}/v1/session/${id}/files/${file.id}`,
      },
      send,
    )
    const add = Effect.fnUntraced(function* (events: ReadonlyArray<SessionEvent>) {
      for (const event of events) {
        const { type, data } = event
        if (type === "input.requested" && data.kind === "approval" && (yield* answers.mayDecide(principal, row, data)))
          decidable.add(data.requestId)
        transcript.add(event)
      }
    })
    return {
      transcript,
      pages: (after, follow) =>
        Stream.unwrap(
          Effect.map(sessions.stream(principal, id, { after, follow }), ({ stream }) =>
            Stream.mapEffect(Stream.chunks(stream), add),
          ),
        ),
    }
  }

  #read(chat: Chat, after: number): Result<Transcript> {
    const { transcript, pages } = this.#open(chat)
    return Effect.as(Stream.runDrain(pages(after, false)), transcript)
  }

  #follow(chat: Chat, { after, shownThrough = 0, shows, isOver }: View): Chunks {
    const made: Array<readonly [ChatChunk, number]> = []
    const { transcript, pages } = this.#open(chat, (chunk, reply) => {
      if (transcript.seq > shownThrough) made.push([chunk, reply])
    })
    let isFinished = false
    const take = (): Array<ChatChunk> =>
      made.splice(0).flatMap(([chunk, reply]) => {
        if (!shows(reply, transcript)) return []
        isFinished = chunk.type === "finish"
        return [chunk]
      })
    const hasEnded = (): boolean => transcript.hasEnded || isOver(transcript)
    // All that is stored comes first, since the reply may have gone on from a point at which it waited.
    const live = Stream.suspend(() =>
      hasEnded() ? Stream.empty : Stream.takeUntil(pages(Math.max(after, transcript.seq), true), hasEnded),
    )
    const ending = Stream.suspend((): Chunks =>
      isFinished ? Stream.empty : Stream.succeed({ type: "finish", finishReason: "tool-calls" }),
    )
    return Stream.concat(Stream.flattenIterable(Stream.map(Stream.concat(pages(after, false), live), take)), ending)
  }

  #noteDelivered(reply: number, isDelivered: boolean): void {
    this.#isDelivered.set(reply, isDelivered && this.#isDelivered.get(reply) !== false)
    if (this.#isDelivered.size > MAX_REMEMBERED_REPLIES)
      this.#isDelivered.delete(this.#isDelivered.keys().next().value!)
  }
}
