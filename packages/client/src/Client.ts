import { isToken } from "@evabus/api/wire"
import {
  addedScheduleCalls,
  type Abortable,
  type AnyRole,
  type ChatCalls,
  type DefinitionsOf,
  type DurationInput,
  type Eva,
  EvaError,
  type Event,
  failedResponse,
  generatedRequestId,
  type InTenant,
  invalid,
  type InvokeResponse,
  isEvaError,
  isList,
  makeIds,
  parseFields,
  parseMillis,
  type PlainCalls,
  type PublishInput,
  type RegisteredDefinitions,
  type Reloaded,
  RequestId,
  sessionMethods,
  typedCalls,
} from "@evabus/core"
import { adminCalls } from "./Admin.ts"
import { sleep } from "./Backoff.ts"
import { type ConsoleCalls, consoleCalls, inspectCalls } from "./Console.ts"
import { encode, encodeAck, encodeEvent, encodeEvents, encodeInvoke, expectObject } from "./Encode.ts"
import { resume } from "./Follow.ts"
import { Publisher, type Receipts } from "./Publisher.ts"
import { chatCalls, memoryCalls, sessionCalls, tokenCalls } from "./Sessions.ts"
import { type LiveConnection, SharedStream } from "./SharedStream.ts"
import { spendingCalls } from "./Spending.ts"
import { watchValues } from "./Subscribers.ts"
import { type Connection, keyIn, open, send } from "./Transport.ts"
import { triageCalls } from "./Triage.ts"

export interface ClientOptions {
  /** Where the daemon is, such as `http://127.0.0.1:7420`. It may have a path, and in a browser, be only a path. */
  readonly url: string
  /** Without one, a browser sends its cookies, for the runtime's `auth` to read. */
  readonly token?: string | undefined
  /** Sends a request in place of the global `fetch`. A runtime's own `eva.fetch` fits. */
  readonly fetch?: ((request: Request) => Promise<Response>) | undefined
  /** How long a call keeps trying while the daemon is unavailable. Defaults to 10 seconds; 0 never retries. */
  readonly retryFor?: DurationInput | undefined
}

/** What a runtime has too, and what only a daemon has. */
export interface Client<D = RegisteredDefinitions, Role extends AnyRole = AnyRole> extends Eva<D, Role> {
  readonly chats: ChatCalls
  readonly console: ConsoleCalls
  /** The one connection that all of its watches and session streams share. */
  readonly connection: LiveConnection
  /** Has the daemon load its project again. It rejects with the problems, if any, and then nothing has changed. */
  reload(): Promise<Reloaded>
}

const DEFAULT_RETRY_MILLIS = 10_000
const CANCEL_AGAIN_MILLIS = 50

const parseUrl = (given: string): string => {
  const page: Pick<URL, "href"> | undefined = Reflect.get(globalThis, "location")
  const url = URL.parse(given, page && /^\/(?!\/)/u.test(given) ? page.href : undefined)
  if (url && /^https?:$/u.test(url.protocol) && url.href === url.origin + url.pathname)
    return url.href.replace(/\/+$/u, "")
  throw invalid(`The url must be like "http://127.0.0.1:7420": HTTP or HTTPS, with no user, query or fragment.`)
}

const connect = (options: ClientOptions): Connection => {
  const { retryFor, ...connection } = parseFields("The argument of createClient", options, {
    url: parseUrl,
    token(token) {
      if (token === undefined || isToken(token)) return token
      throw invalid("The token must be printable ASCII with no spaces or line breaks, and not empty.")
    },
    fetch: (custom): Connection["fetch"] =>
      custom ? (address, init) => custom(new Request(address, init)) : (address, init) => fetch(address, init),
    retryFor: (duration = DEFAULT_RETRY_MILLIS) => parseMillis("retryFor", duration),
  })
  return { ...connection, retryMillis: retryFor }
}

const aborted = (): EvaError => new EvaError({ kind: "cancelled", message: "The call was aborted." })

/**
 * A daemon's `Eva`, over HTTP, for the user whom a browser's cookies name. For the types of a runtime that is made in
 * code, write `createClient<typeof eva>`.
 */
export function createClient<Source = RegisteredDefinitions>(
  options: ClientOptions & { readonly token?: undefined },
): Client<DefinitionsOf<Source>, "user">
/**
 * A daemon's `Eva`, over HTTP. It batches publishes, retries what is safe to retry, and resumes streams. For the types
 * of a runtime that is made in code, write `createClient<typeof eva>`. `Role` says whose token it is, for `watch`.
 */
export function createClient<Source = RegisteredDefinitions, Role extends AnyRole = AnyRole>(
  options: ClientOptions,
): Client<DefinitionsOf<Source>, Role>
export function createClient(options: ClientOptions): Client<unknown> {
  const connection = connect(options)
  const publisher = new Publisher(connection)
  const nextId = makeIds(
    () => Date.now(),
    () => crypto.getRandomValues(new Uint32Array(1))[0]! / 2 ** 32,
  )
  const closing = new AbortController()
  const underWay = new Set<Promise<unknown>>()

  /** Runs a call that `close` waits for. */
  const run = async <A>(call: () => Promise<A>): Promise<A> => {
    closing.signal.throwIfAborted()
    const result = call()
    underWay.add(result)
    return result.finally(() => underWay.delete(result))
  }

  const orClosing = (signal: AbortSignal | undefined): AbortSignal =>
    AbortSignal.any(signal ? [signal, closing.signal] : [closing.signal])

  const cancel = (requestId: string, inTenant?: InTenant): Promise<InvokeResponse> =>
    send(connection, "POST /v1/invoke/cancel", { body: encode("The request ID", { ...inTenant, requestId }) })

  const invoke: PlainCalls["invoke"] = async (request, { signal } = {}) => {
    expectObject("An invocation", request)
    const requestId = RequestId.parse(request.requestId ?? generatedRequestId(nextId()))
    const body = encodeInvoke({ ...request, requestId })
    if (signal?.aborted) return failedResponse(requestId, aborted().toJSON())

    const over = new AbortController()
    const cancelled = async (): Promise<InvokeResponse> => {
      await new Promise((resolve) => signal?.addEventListener("abort", resolve, { signal: over.signal }))
      for (;;) {
        try {
          return await cancel(requestId, { tenant: request.tenant })
        } catch (error) {
          // The cancellation can overtake the request that it is about.
          if (!isEvaError(error) || error.kind !== "not_found" || over.signal.aborted) throw error
          await sleep(CANCEL_AGAIN_MILLIS, over.signal)
        }
      }
    }
    const answered = send(connection, "POST /v1/invoke", { body, manner: "patient", signal: over.signal })
    return Promise.race([answered, cancelled()]).finally(() => over.abort())
  }

  // Not `async`, and not through `run`: this is called tens of thousands of times a second.
  const publish = (input: PublishInput | ReadonlyArray<PublishInput>): Promise<Receipts> => {
    try {
      closing.signal.throwIfAborted()
      return publisher.publish(isList(input) ? encodeEvents(input, nextId) : encodeEvent(input, nextId))
    } catch (thrown) {
      return Promise.reject(EvaError.from(thrown))
    }
  }

  const plain: PlainCalls = {
    publish,
    invoke: (request, abortable) => run(() => invoke(request, abortable)),
    state: (actor, key, inTenant) =>
      run(
        async () =>
          (await send(connection, "GET /v1/state/:actor", { params: { actor }, query: { ...inTenant, key } })).state,
      ),
    async *events({ signal, ...query } = {}) {
      try {
        yield* resume<Event>(connection, {
          open: (after = query.after, line) =>
            open(connection, "GET /v1/events", { query: { ...query, after }, signal: line }),
          follow: query.follow ?? true,
          signal: orClosing(signal),
        })
      } catch (error) {
        if (!signal?.aborted) throw error
      }
    },
  }

  const stream = new SharedStream(connection, closing.signal)
  const shared = { connection, stream, nextId, run, orClosing }
  const client: Client = {
    ...sessionMethods(sessionCalls(shared)),
    chats: chatCalls(shared),
    tokens: tokenCalls(shared),
    memory: memoryCalls(shared),
    tenants: {
      delete: (tenant) =>
        run(() => send(connection, "DELETE /v1/tenants/:tenant", { params: { tenant }, manner: "patient" })),
    },
    reload: () => run(() => send(connection, "POST /v1/reload", { manner: "patient" })),
    schedules: {
      list: () => run(async () => (await send(connection, "GET /v1/schedules")).items),
      run: (name, key) =>
        run(() =>
          send(connection, "POST /v1/schedules/:name/run", { ...keyIn(key), params: { name }, manner: "once" }),
        ),
      ...addedScheduleCalls(() => client),
    },
    runs: {
      list: (query) => run(() => send(connection, "GET /v1/runs", { query })),
      get: (id) => run(() => send(connection, "GET /v1/runs/:id", { params: { id } })),
      // The operator's values are whole runs. The caller says what a user's are, since a `view` makes those.
      watch: (id, { signal, ...unknown } = {}) =>
        watchValues(stream, { ...unknown, run: id }, signal) as AsyncIterable<never>,
      cancel: (id, key) => run(() => send(connection, "POST /v1/runs/:id/cancel", { ...keyIn(key), params: { id } })),
    },
    inspect: inspectCalls(shared),
    ...spendingCalls(shared),
    ...triageCalls(shared),
    admin: adminCalls(shared),
    console: consoleCalls(shared),
    ...typedCalls(plain),
    cancel: (requestId, inTenant) => run(() => cancel(requestId, inTenant)),
    // The actor's own code made each value.
    watch: (actor: string, key?: string, { signal, ...inTenant }: InTenant & Abortable = {}) =>
      watchValues(stream, { ...inTenant, actor, key }, signal) as AsyncIterable<never>,
    connection: stream,
    trace: (id, inTenant) =>
      run(async () => (await send(connection, "GET /v1/trace", { query: { ...inTenant, id } })).events),
    deadLetters: (query) => run(() => send(connection, "GET /v1/dead-letters", { query })),
    retryDeadLetter: (id, key) =>
      run(() => send(connection, "POST /v1/dead-letters/:id/retry", { ...keyIn(key), params: { id }, manner: "once" })),
    dropDeadLetter: (id, key) =>
      run(() => send(connection, "DELETE /v1/dead-letters/:id", { ...keyIn(key), params: { id }, manner: "once" })),
    pull: (name, { signal, ...request } = {}) =>
      run(async () => {
        const call = { params: { name }, body: encode("A pull", request), signal: orClosing(signal) }
        const { leases } = await send(connection, "POST /v1/subscriptions/:name/pull", call).catch((error: unknown) => {
          throw signal?.aborted ? aborted() : error
        })
        return leases
      }),
    ack: (name, request) =>
      run(async () => {
        const call = { params: { name }, body: encodeAck(request), manner: "once" } as const
        return (await send(connection, "POST /v1/subscriptions/:name/ack", call)).receipts
      }),
    nack: (name, request) =>
      run(() => {
        const call = { params: { name }, body: encode("A nack", request), manner: "once" } as const
        return send(connection, "POST /v1/subscriptions/:name/nack", call)
      }),
    status: () => run(() => send(connection, "GET /v1/status")),
    info: () => run(() => send(connection, "GET /v1/info")),
    async close() {
      closing.abort(new EvaError({ kind: "unavailable", message: "The client is closed.", retryable: false }))
      await Promise.allSettled([publisher.flush(), ...underWay])
    },
  }
  return client
}
