import { Admin, type Inspected, makeInspection, Triage } from "@evabus/admin"
import { type ActorServices, Bus, lateBound, makeScheduleCalls, OpenRoutes, Runs, Watches } from "@evabus/agent-runtime"
import { Tokens } from "@evabus/auth"
import {
  addedScheduleCalls,
  type AdminCalls,
  type AnyDefinitions,
  type AnyRole,
  asGiven,
  type Eva,
  EvaError,
  expectKeys,
  type InspectCalls,
  isEvaError,
  isList,
  type MemoryCalls,
  operator,
  parseFields,
  type PlainCalls,
  type Principal,
  type RegisteredDefinitions,
  type Reloaded,
  type RunCalls,
  sessionMethods,
  type SessionMethods,
  type TokenCalls,
  type TriageCalls,
  typedCalls,
} from "@evabus/core"
import type { Fetch } from "@evabus/daemon"
import type { Database, EventLog } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import { aborted, callsAs, iterate, type Run, Sessions, Spending } from "@evabus/session"
import { Notes } from "@evabus/toolbox"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import type * as Layer from "effect/Layer"
import { randomUUID } from "node:crypto"
import { resolve } from "node:path"
import { type AsOptions, asUser, type UserRuntime } from "./AsUser.ts"
import type { Services } from "./Layers.ts"
import type { Setup } from "./Setup.ts"
import { supervise } from "./Supervisor.ts"
import { watchMethods } from "./Watching.ts"

const HTTP_PORT = 80

export interface ListenOptions {
  /** 0 takes any free port. */
  readonly port: number
  /** Defaults to 127.0.0.1. */
  readonly host?: string | undefined
  /** Names to answer to beside `localhost`, such as a proxy's. */
  readonly allowedHosts?: ReadonlyArray<string> | undefined
}

/** evabus, running in this process. */
export interface Runtime<D = RegisteredDefinitions> extends Eva<D, "operator"> {
  /** The same methods with a user's rights, checked as that user's HTTP requests are. */
  as(principal: Principal): UserRuntime<D>
  /** With a scope, the user may also watch the whole state of an actor that has no `view`. */
  as(principal: Principal, options: AsOptions | undefined): UserRuntime<D, AnyRole>
  /** The whole HTTP API, to mount in a server of your own. */
  fetch(this: void, request: Request): Promise<Response>
  /** Serves the HTTP API until the runtime closes. */
  listen(options: ListenOptions): Promise<{ readonly url: string; readonly token: string }>
  /** Loads the project's folder again, and gives it all new work. It rejects with any problems, and then nothing has changed. */
  reload(): Promise<Reloaded>
  /** Resolves after `close`, and rejects if the runtime had to stop by itself. */
  readonly closed: Promise<void>
  [Symbol.asyncDispose](): Promise<void>
}

/** The bus's methods, as Promises. */
const promiseFacade = <D>(
  bus: Bus["Service"],
  run: Run,
): Omit<
  Eva<D, "operator">,
  | "close"
  | "tokens"
  | "memory"
  | "schedules"
  | "runs"
  | "watch"
  | "usage"
  | "budgets"
  | "inspect"
  | "admin"
  | keyof SessionMethods
  | keyof TriageCalls
  | "tenants"
> => {
  const plain: PlainCalls = {
    publish: (events) =>
      new Promise((resolve, reject) =>
        bus.publishUnsafe(isList(events) ? events : [events], (outcome) =>
          isEvaError(outcome) ? reject(outcome) : resolve(isList(events) ? outcome : outcome[0]!),
        ),
      ),
    async invoke(request, options = {}) {
      expectKeys("The options of invoke", options, ["signal"])
      const { signal } = options
      if (!signal) return run(bus.invoke(request))
      if (signal.aborted)
        throw new EvaError({ kind: "cancelled", message: "The invocation was cancelled before it was sent." })
      const requestId = request.requestId ?? randomUUID()
      const cancel = Effect.andThen(aborted(signal), bus.cancel(requestId, { tenant: request.tenant }))
      return run(Effect.raceFirst(bus.invoke({ ...request, requestId }), cancel))
    },
    state: (actor, key, options) => run(bus.state(actor, key, options)),
    events({ signal, ...query } = {}) {
      // Begun at the call, so that an event published before the first pull is not missed.
      const begun = Effect.runFork(bus.events(query))
      return iterate(
        Effect.map(Fiber.join(begun), ({ stream }) => stream),
        signal,
      )
    },
  }

  return {
    ...typedCalls<D>(plain),
    cancel: (requestId, options) => run(bus.cancel(requestId, options)),
    trace: (id, options) => run(bus.trace(id, options)),
    deadLetters: (query = {}) => run(bus.deadLetters(query)),
    retryDeadLetter: (id, options) => run(bus.retryDeadLetter(id, options)),
    dropDeadLetter: (id, options) => run(bus.dropDeadLetter(id, options)),
    pull: (name, { signal, ...request } = {}) =>
      run(Effect.raceFirst(bus.pull(name, request), Effect.as(aborted(signal), []))),
    ack: (name, request) => run(bus.ack(name, request)),
    nack: (name, request) => run(bus.nack(name, request)),
    status: () => run(bus.status),
    info: () => run(bus.info),
  }
}

/** Sessions and tokens, as the operator. */
const sessionFacade = <D>(
  sessions: Sessions["Service"],
  tokens: Tokens["Service"],
  run: Run,
): SessionMethods<D> & { readonly tokens: TokenCalls } => ({
  ...sessionMethods<D>(callsAs(sessions, operator, run)),
  tokens: {
    create: (request) => run(tokens.create(request)),
    list: () => run(tokens.list),
    revoke: (id) => run(tokens.revoke(id)),
  },
})

/** Agents' notes, as the operator. */
const memoryFacade = (context: Context.Context<EventLog | Executor>, run: Run): MemoryCalls => {
  const notes = Effect.provideContext(Notes.open, context)
  return {
    list: (query = {}) => run(Effect.flatMap(notes, (all) => all.list(query))),
    delete: (id) => run(Effect.flatMap(notes, (all) => all.delete(id))),
  }
}

const inspectFacade = (context: Context.Context<Inspected>, run: Run): InspectCalls => {
  const inspector = Effect.runSyncWith(context)(makeInspection)
  return {
    history: (query = {}) => run(inspector.history(query)),
    instances: (actor, query = {}) => run(inspector.instances(actor, query)),
    timers: (query = {}) => run(inspector.timers(query)),
    explain: (id, options = {}) => run(inspector.explain(id, options)),
    key: (key, query = {}) => run(inspector.key(key, query)),
    activity: () => run(inspector.activity),
  }
}

const scheduleFacade = (
  context: Context.Context<ActorServices>,
  run: Run,
  eva: Parameters<typeof addedScheduleCalls>[0],
): Eva["schedules"] => {
  const schedules = Effect.runSyncWith(context)(makeScheduleCalls)
  return {
    list: () => run(schedules.list),
    run: (name, options) => run(schedules.run(name, options)),
    ...addedScheduleCalls(eva),
  }
}

const runFacade = (runs: Runs["Service"], run: Run): Omit<RunCalls, "watch"> => ({
  list: (query = {}) => run(runs.list(query)),
  get: (id) => run(runs.get(id)),
  cancel: (id, options) => run(runs.cancel(id, options)),
})

const spendingFacade = (spending: Spending["Service"], run: Run): Pick<Eva, "usage" | "budgets"> => ({
  usage: (query = {}) => run(spending.usage(query)),
  budgets: { list: (subject = {}) => run(spending.budgets(subject)), raise: (request) => run(spending.raise(request)) },
})

const triageFacade = (triage: Triage["Service"], run: Run): TriageCalls => ({
  deadLetterGroups: (filter = {}) => run(triage.groups(filter)),
  deadLetter: (id) => run(triage.status(id)),
  recording: (id) => run(triage.recording(id)),
  bulk: {
    count: (request) => run(triage.count(request)),
    start: (request) => run(triage.start(request)),
    get: (id) => run(triage.get(id)),
    list: () => run(triage.list),
    stop: (id) => run(triage.stop(id)),
  },
})

const adminFacade = (admin: Admin["Service"], run: Run): AdminCalls => ({
  backup: (request) => run(admin.backup({ ...request, to: request?.to && resolve(request.to) })),
  held: () => run(admin.held()),
  release: () => run(admin.release()),
  pause: (actor, options = {}) => run(admin.pause(actor, options)),
  resume: (actor, options = {}) => run(admin.resume(actor, options)),
  dropOrphan: (actor) => run(admin.dropOrphan(actor)),
  renameOrphan: (actor, request) => run(admin.renameOrphan(actor, request)),
  replay: (actor, range) => run(admin.replay(actor, range)),
  import: (events) => run(admin.import(events)),
  deleteSession: (id) => run(admin.deleteSession(id)),
  compact: () => run(admin.compact()),
  prune: (request = {}) => run(admin.prune(request)),
  sql: (request) => run(admin.sql(request)),
  doctor: (options = {}) => run(admin.doctor(options)),
})

export interface Started<D = AnyDefinitions> {
  readonly runtime: Runtime<D>
  readonly context: Context.Context<Services>
  /** What `runtime.as` sends its requests to. */
  readonly fetchAs: Fetch["as"]
}

/** Starts a runtime on the store, clock and logger that `ports` provides. `load` gives what a reload runs. */
export const startRuntime = async <D = AnyDefinitions>(
  setup: Setup,
  ports: Layer.Layer<Database, EvaError>,
  load?: () => Promise<Setup>,
): Promise<Started<D>> => {
  const { reloading, run, afterRestart, close, closed, isClosed } = await supervise(setup, ports, load)
  const context = reloading.current()
  // A handle that the user keeps, such as a session's, must reach whichever generation is current.
  const following = <I extends Services, S extends object>(key: Context.Key<I, S>): S =>
    lateBound(() => Context.get(reloading.current(), key))

  const daemon = async (): Promise<typeof import("@evabus/daemon") & { token: string }> => {
    const module = await import("@evabus/daemon")
    return { ...module, token: await run(module.operatorToken(setup.data, setup.token)) }
  }
  const { basePath } = setup
  let handler: Promise<Fetch> | undefined
  const api = (): Promise<Fetch> =>
    (handler ??= daemon().then(({ makeFetch, token }) => run(makeFetch({ reloading, token, basePath }))))
  afterRestart.add(Effect.sync(() => (handler = undefined)))

  const { watch, watchRun } = watchMethods<D>(
    () => Context.get(reloading.current(), Watches),
    { principal: operator },
    isClosed,
  )
  const fetchAs: Fetch["as"] = async (user, request) => {
    // A watch would otherwise wait for ever for the runtime to come back.
    if (isClosed()) throw new EvaError({ kind: "unavailable", message: "The runtime is closed.", retryable: false })
    return (await api()).as(user, request)
  }
  const runtime: Runtime<D> = {
    ...promiseFacade<D>(following(Bus), run),
    ...sessionFacade<D>(following(Sessions), following(Tokens), run),
    memory: lateBound(() => memoryFacade(reloading.current(), run)),
    schedules: lateBound(() =>
      scheduleFacade(reloading.current(), run, () => ({
        ...promiseFacade(following(Bus), run),
        inspect: runtime.inspect,
      })),
    ),
    inspect: lateBound(() => inspectFacade(reloading.current(), run)),
    runs: { ...runFacade(following(Runs), run), watch: watchRun },
    ...spendingFacade(following(Spending), run),
    tenants: { delete: (tenant) => run(following(Admin).deleteTenant(tenant)) },
    ...triageFacade(following(Triage), run),
    admin: adminFacade(following(Admin), run),
    watch,
    as: (principal: Principal, options?: AsOptions) => asUser(fetchAs, basePath, principal, options),
    fetch: async (request) => (await api())(request),
    async listen(options) {
      parseFields("The options of listen", options, { port: asGiven, host: asGiven, allowedHosts: asGiven })
      const { listen, token } = await daemon()
      const listenOn = (port: number): ReturnType<typeof listen> =>
        Effect.tap(listen({ ...options, port, reloading, token, basePath }), ({ url }) =>
          Effect.sync(() => (Context.get(reloading.current(), OpenRoutes).served.url = url)),
        )
      const { url } = await run(listenOn(options.port))
      afterRestart.add(listenOn(Number(new URL(url).port || HTTP_PORT)))
      return { url, token }
    },
    reload: () => run(reloading.reload),
    close,
    closed,
    [Symbol.asyncDispose]: close,
  }
  return { runtime, context, fetchAs }
}
