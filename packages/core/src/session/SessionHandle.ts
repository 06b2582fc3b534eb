import type { KnownAgent, OutputAt, RegisteredDefinitions, Stored } from "../calls/Definitions.ts"
import type { IdOf, SessionId } from "../identity/Id.ts"
import type { Abortable, Idempotent } from "../parse/Options.ts"
import type { ErrorJson } from "../error/EvaError.ts"
import type { Json } from "../parse/Json.ts"
import type { Paged } from "../calls/Paged.ts"
import type {
  CreateSessionRequest,
  InputAnswer,
  MessageInput,
  MessageReceipt,
  PastRequest,
  SendOptions,
  Sent,
  SessionCalls,
  SessionQuery,
  SessionStreamQuery,
  SessionSummary,
  WaitingInput,
  WaitingQuery,
} from "./SessionCalls.ts"
import type { InputRequest, SessionEvent, StopReason } from "./SessionEvent.ts"
import { SessionFold } from "./SessionFold.ts"
import { openRequests, type SessionState } from "./SessionState.ts"
import { type AnySchema, type InputOf, typedShape } from "../parse/Shape.ts"

/** How far a turn got. */
export interface TurnResult<Output = Json> {
  /** `parked`: it waits for a person. */
  readonly stopReason: StopReason | "parked"
  /** The model's latest reply. */
  readonly text: string
  /** The answer, where there is an `outputSchema`. */
  readonly output?: Output
  readonly error?: ErrorJson
  /** What it cost in US dollars, once it has ended. Absent where that is nothing, or the price is not known. */
  readonly usd?: number
  /** What it waits for, when parked. */
  readonly requests: ReadonlyArray<InputRequest>
}

/** A turn under way. Iterate it for its events or await it for its result: both end when it completes or parks. */
export interface TurnStream<Output = Json> extends AsyncIterable<SessionEvent>, PromiseLike<TurnResult<Output>> {}

/** The options of one message, whose `outputSchema` may be any kind of schema. */
export interface TurnOptions<S = AnySchema> extends Omit<SendOptions, "outputSchema"> {
  /** The schema of this turn's answer, in place of the agent's. */
  readonly outputSchema?: S | undefined
}

/** The answer is stored as the model wrote it, so it has the type that the schema accepts. */
export type AnswerOf<S, Otherwise> = [S] extends [never] ? Otherwise : Stored<InputOf<S>>

/** An agent without an `outputSchema` answers an invocation with text, and gives a turn no output. */
type TurnOutput<Output> = string extends Output ? Json : Output

/** `Output` is the type of its agent's answers. */
export interface Session<Output = Json> {
  readonly id: SessionId
  readonly continuationToken: string | undefined
  send<S extends AnySchema = never>(message: MessageInput, options?: TurnOptions<S>): TurnStream<AnswerOf<S, Output>>
  /** Sends a message without following its turn. Resolves once it is synced. */
  post(message: MessageInput, options?: TurnOptions): Promise<MessageReceipt>
  /** Answers an approval or a question, and follows the turn from there. */
  answer(answer: InputAnswer): TurnStream<Output>
  /** Queues a turn in which the model only summarises the conversation. Later requests hold that summary in its place. */
  compact(): TurnStream
  /** Ends the turn under way. Messages that wait stay queued. */
  cancel(options?: Idempotent): Promise<void>
  /** Ends the session for good. Its events stay. */
  end(): Promise<void>
  /** Ends the session and erases it, with its files and its subagents' sessions. */
  delete(): Promise<void>
  /** A new session with this one's history up to the end of `turn`, by default its last. */
  fork(options?: { readonly turn?: number }): Promise<Session<Output>>
  events(query?: SessionStreamQuery & Abortable): AsyncIterable<SessionEvent>
  /** The bytes of a file that its events name. */
  file(id: string): Promise<Uint8Array<ArrayBuffer>>
  /** The last request to its model, or the last one up to the event at `seq`. Only the operator may ask. */
  request(query?: { readonly seq?: number | undefined }): Promise<PastRequest>
  /** The fold of its events so far. */
  state(): Promise<SessionState>
  summary(): Promise<SessionSummary>
}

export interface SessionMethods<Definitions = RegisteredDefinitions> {
  readonly sessions: {
    create<const Name extends string = string, D = Definitions>(
      request?: CreateSessionRequest<KnownAgent<D, Name>>,
    ): Promise<Session<TurnOutput<OutputAt<D, Name>>>>
    /** A session that exists. Nothing is checked until it is used, and `Output` is the caller's word. */
    open<Output = Json>(sessionId: IdOf<"SessionId">, continuationToken?: string): Session<Output>
    /** Newest first. A user sees only their own. */
    list(query?: SessionQuery): Promise<Paged<SessionSummary>>
  }
  readonly approvals: {
    /** The approvals and questions that the caller may answer, across all sessions, oldest first. */
    list(query?: WaitingQuery): Promise<Paged<WaitingInput>>
    answer(answer: InputAnswer & { readonly sessionId: IdOf<"SessionId"> }): Promise<void>
  }
}

/** Where to read from, and the message whose turn it is; with none, the turn is the one under way. */
interface Start {
  readonly seq: number
  readonly id?: string
  readonly events?: Sent["events"]
}

const turnStream = (session: Session, started: Promise<Start>): TurnStream => {
  async function* events(): AsyncGenerator<SessionEvent> {
    const { seq, id: messageId, events: onward } = await started
    let isOurs = messageId === undefined
    let ourSender: string | null = null
    for await (const event of onward?.() ?? session.events({ after: seq - 1 })) {
      const { type, data } = event
      if (type === "user.message" && event.seq === seq) ourSender = data.principal?.id ?? null
      if (type === "turn.started" || type === "turn.steered") {
        const isSameSender = data.sender === undefined || data.sender === ourSender
        isOurs ||= isSameSender && data.messages.includes(messageId!)
      }
      const halts =
        (type === "session.completed" && !data.expired) ||
        (type === "session.waiting" && (isOurs || data.reason === "parked"))
      // While the message waits in the queue, the turn before it is not this caller's to show.
      if (isOurs || halts || event.seq === seq) yield event
      if (halts || (isOurs && type === "turn.completed")) return
    }
  }

  const result = async (): Promise<TurnResult> => {
    let text = ""
    for await (const { type, data } of events()) {
      if (type === "message.completed") text = data.text
      if (type === "session.completed") return { stopReason: "cancelled", text, requests: [] }
      if (type === "session.waiting" && data.reason === "idle") return { stopReason: "final", text, requests: [] }
      if (type !== "turn.completed") continue
      const { turn: _, ...ending } = data
      return { ...ending, text, requests: [] }
    }
    return { stopReason: "parked", text, requests: openRequests(await session.state()) }
  }
  // oxlint-disable-next-line unicorn/no-thenable -- awaiting a turn is the point
  return { [Symbol.asyncIterator]: events, then: (resolve, reject) => result().then(resolve, reject) }
}

const sendOptions = (options: TurnOptions | undefined): SendOptions | undefined => {
  const shape = typedShape(options?.outputSchema)
  // Any other schema is JSON Schema already, which the session checks.
  return shape ? { ...options, outputSchema: shape.jsonSchema() } : (options as SendOptions | undefined)
}

/** The methods that users call, on top of the plain routes. The runtime and the client share them. */
export const sessionMethods = <D = RegisteredDefinitions>(calls: SessionCalls): SessionMethods<D> => {
  const open = (id: string, continuationToken?: string): Session => {
    // Each waits for the one before it, so that calls that nobody awaited still arrive in order.
    let previous: Promise<unknown> = Promise.resolve()
    const inOrder = <A>(call: () => Promise<A>): Promise<A> => {
      const next = previous.then(call)
      previous = next.catch(() => {})
      return next
    }
    const session: Session = {
      // The first call with it checks it.
      id: id as SessionId,
      continuationToken,
      post: (message, options) =>
        inOrder(() => calls.send(id, { ...sendOptions(options), message, continuationToken })),
      send(message, options) {
        const given = { ...options }
        const started = inOrder<Start>(() => {
          const request = { ...sendOptions(given), message, continuationToken }
          return calls.turn?.(id, request) ?? calls.send(id, request)
        })
        // The session checks the answer against the schema that gives it its type.
        return turnStream(session, started) as TurnStream<never>
      },
      answer: (answer) =>
        turnStream(
          session,
          inOrder(() => calls.answer(id, { ...answer, continuationToken })),
        ),
      compact: () =>
        turnStream(
          session,
          inOrder(() => calls.compact(id, { continuationToken })),
        ),
      cancel: (options) => inOrder(() => calls.cancel(id, { ...options, continuationToken })),
      end: () => inOrder(() => calls.end(id, { continuationToken })),
      delete: () => inOrder(() => calls.delete(id, { continuationToken }).then(() => {})),
      async fork(options) {
        const grant = await calls.fork(id, { ...options, continuationToken })
        return open(grant.sessionId, grant.continuationToken)
      },
      events: (query = {}) => calls.stream(id, { ...query, continuationToken }),
      file: (fileId) => calls.file(id, fileId, { continuationToken }),
      request: (query = {}) => calls.request(id, query),
      async state() {
        const fold = new SessionFold()
        for await (const event of session.events({ follow: false })) fold.add(event)
        return fold.state()
      },
      summary: () => calls.get(id, { continuationToken }),
    }
    return session
  }

  // Likewise for the agent's own schema.
  const openTyped = open as (id: string, continuationToken?: string) => Session<never>
  return {
    sessions: {
      async create(request: CreateSessionRequest = {}) {
        const { sessionId, continuationToken } = await calls.create(request)
        return openTyped(sessionId, continuationToken)
      },
      open: openTyped,
      list: (query = {}) => calls.list(query),
    },
    approvals: {
      list: (query = {}) => calls.waiting(query),
      async answer({ sessionId, ...answer }) {
        await calls.answer(sessionId, answer)
      },
    },
  }
}
