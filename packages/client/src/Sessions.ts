import { isResting } from "@evabus/api/wire"
import type {
  Abortable,
  ChatCalls,
  ChatHistory,
  Continuing,
  MemoryCalls,
  SendRequest,
  Sent,
  SessionCalls,
  SessionEvent,
  SessionStreamQuery,
  TokenCalls,
} from "@evabus/core"
import { encode } from "./Encode.ts"
import { resume, startOf } from "./Follow.ts"
import type { SharedStream } from "./SharedStream.ts"
import { followSession } from "./Subscribers.ts"
import { type Connection, keyed, open, persist, send } from "./Transport.ts"

/** What the parts of one client share. */
export interface Shared {
  readonly connection: Connection
  readonly stream: SharedStream
  readonly nextId: () => string
  /** Runs a call that `close` waits for. */
  readonly run: <A>(call: () => Promise<A>) => Promise<A>
  readonly orClosing: (signal: AbortSignal | undefined) => AbortSignal
}

/** The session routes. Those that would act twice if they were repeated are sent `once`. */
export const sessionCalls = ({ connection, stream: shared, nextId, run, orClosing }: Shared): SessionCalls => {
  const about = (id: string, request: object): { params: { id: string }; body: string } => ({
    params: { id },
    body: encode("The request", request),
  })

  /** `opened` may give a response that is under way, in place of a request. */
  async function* stream(
    id: string,
    { signal, continuationToken, ...query }: SessionStreamQuery & Continuing & Abortable,
    opened?: () => Promise<Response> | undefined,
  ): AsyncGenerator<SessionEvent> {
    try {
      yield* resume<SessionEvent>(connection, {
        open: (after = query.after, line) =>
          opened?.() ??
          open(connection, "GET /v1/session/:id/stream", {
            params: { id },
            query: { ...query, after, until: "waiting" },
            continuationToken,
            signal: line,
          }),
        follow: query.follow ?? true,
        endsAfter: isResting,
        signal: orClosing(signal),
      })
    } catch (error) {
      if (!signal?.aborted) throw error
    }
  }

  const turn = (id: string, request: SendRequest): Promise<Sent> => {
    const messageId = request.id ?? nextId()
    return persist(connection, "POST /v1/session/:id/turn", about(id, { ...request, id: messageId }), (response) => {
      const after = startOf(response, connection)
      // The response is for a caller who is waiting already. It must not hold a connection for one who may never come.
      const unread = [Promise.resolve(response)]
      setTimeout(() => unread.pop() && void response.body?.cancel().catch(() => {}))
      return {
        id: messageId,
        seq: after + 1,
        events: () => stream(id, { after, continuationToken: request.continuationToken }, () => unread.pop()),
      }
    })
  }

  return {
    // A turn's own response is the quicker way, but holds a connection, and a browser has six for each host.
    ...(!("location" in globalThis) && { turn: (id, request) => run(() => turn(id, request)) }),
    create: (request) =>
      run(() => send(connection, "POST /v1/session", { ...keyed("A new session", request), manner: "once" })),
    send: (id, request) =>
      run(() => send(connection, "POST /v1/session/:id", about(id, { ...request, id: request.id ?? nextId() }))),
    answer: (id, request) => run(() => send(connection, "POST /v1/session/:id/input", about(id, request))),
    compact: (id, request) =>
      run(() => send(connection, "POST /v1/session/:id/compact", { ...about(id, request), manner: "once" })),
    cancel: (id, request) =>
      run(async () => {
        await send(connection, "POST /v1/session/:id/cancel", {
          params: { id },
          ...keyed("The request", request),
          manner: "once",
        })
      }),
    end: (id, request) =>
      run(async () => {
        await send(connection, "POST /v1/session/:id/end", about(id, request))
      }),
    delete: (id, { continuationToken }) =>
      run(() => send(connection, "DELETE /v1/session/:id", { params: { id }, continuationToken, manner: "once" })),
    fork: (id, request) =>
      run(() => send(connection, "POST /v1/session/:id/fork", { ...about(id, request), manner: "once" })),
    get: (id, { continuationToken } = {}) =>
      run(() => send(connection, "GET /v1/session/:id", { params: { id }, continuationToken })),
    file: (id, file, { continuationToken }) =>
      run(() =>
        persist(
          connection,
          "GET /v1/session/:id/files/:file",
          { params: { id, file }, continuationToken },
          async (response) => new Uint8Array(await response.arrayBuffer()),
        ),
      ),
    request: (id, query) => run(() => send(connection, "GET /v1/session/:id/request", { params: { id }, query })),
    list: (query) => run(() => send(connection, "GET /v1/session", { query })),
    waiting: (query) => run(() => send(connection, "GET /v1/approvals", { query })),
    stream: (id, { follow = true, ...query }) =>
      follow === true ? followSession(shared, id, query) : stream(id, { ...query, follow }),
  }
}

export const chatCalls = ({ connection, run }: Shared): ChatCalls => ({
  get: (agent, chat) =>
    // The contract does not spell out the AI SDK's parts.
    run(() => send(connection, "GET /v1/chat/:agent/:chat", { params: { agent, chat } }) as Promise<ChatHistory>),
  stop: (agent, chat) =>
    run(() => send(connection, "POST /v1/chat/:agent/:chat/stop", { params: { agent, chat }, manner: "once" })),
})

export const tokenCalls = ({ connection, run }: Shared): TokenCalls => ({
  create: (request) =>
    run(() => send(connection, "POST /v1/tokens", { body: encode("A token", request), manner: "once" })),
  list: () => run(async () => (await send(connection, "GET /v1/tokens")).items),
  revoke: (id) => run(() => send(connection, "DELETE /v1/tokens/:id", { params: { id }, manner: "once" })),
})

export const memoryCalls = ({ connection, run }: Shared): MemoryCalls => ({
  list: (query = {}) => run(() => send(connection, "GET /v1/memory", { query })),
  delete: (id) => run(() => send(connection, "DELETE /v1/memory/:id", { params: { id }, manner: "once" })),
})
