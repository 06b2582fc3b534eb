import { Admin } from "@evabus/admin"
import { type ActorServices, type Bus, makeInspector, makeScheduleCalls } from "@evabus/agent-runtime"
import {
  type AdminCalls,
  type Eva,
  EvaError,
  expectKeys,
  type InspectCalls,
  isEvaError,
  isList,
  type MemoryCalls,
  operator,
  type PublishInput,
  type Receipt,
  sessionMethods,
  type SessionMethods,
  type TokenCalls,
} from "@evabus/core"
import { Tokens } from "@evabus/auth"
import type { EventLog } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import { aborted, callsAs, iterate, type Run, Sessions } from "@evabus/session"
import { Notes } from "@evabus/toolbox"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import { randomUUID } from "node:crypto"
import { resolve } from "node:path"

/** The bus, for those who write Promises. */
export const promiseFacade = (
  bus: Bus["Service"],
  run: Run,
): Omit<Eva, "close" | "tokens" | "memory" | "schedules" | "inspect" | "admin" | keyof SessionMethods> => {
  function publish(event: PublishInput): Promise<Receipt>
  function publish(events: ReadonlyArray<PublishInput>): Promise<ReadonlyArray<Receipt>>
  function publish(events: PublishInput | ReadonlyArray<PublishInput>): Promise<Receipt | ReadonlyArray<Receipt>> {
    return new Promise((resolve, reject) =>
      bus.publishUnsafe(isList(events) ? events : [events], (outcome) =>
        isEvaError(outcome) ? reject(outcome) : resolve(isList(events) ? outcome : outcome[0]!),
      ),
    )
  }

  return {
    publish,
    async invoke(request, options = {}) {
      expectKeys("The options of invoke", options, ["signal"])
      const { signal } = options
      if (!signal) return run(bus.invoke(request))
      if (signal.aborted)
        throw new EvaError({ kind: "cancelled", message: "The invocation was cancelled before it was sent." })
      const requestId = request.requestId ?? randomUUID()
      const cancel = Effect.andThen(aborted(signal), bus.cancel(requestId))
      return run(Effect.raceFirst(bus.invoke({ ...request, requestId }), cancel))
    },
    cancel: (requestId) => run(bus.cancel(requestId)),
    state: (actor, key) => run(bus.state(actor, key)),
    events({ signal, ...query } = {}) {
      // Begun at the call, so that an event published before the first pull is not missed.
      const begun = Effect.runFork(bus.events(query))
      return iterate(
        Effect.map(Fiber.join(begun), ({ stream }) => stream),
        signal,
      )
    },
    trace: (id) => run(bus.trace(id)),
    deadLetters: (query = {}) => run(bus.deadLetters(query)),
    retryDeadLetter: (id) => run(bus.retryDeadLetter(id)),
    dropDeadLetter: (id) => run(bus.dropDeadLetter(id)),
    pull: (name, { signal, ...request } = {}) =>
      run(Effect.raceFirst(bus.pull(name, request), Effect.as(aborted(signal), []))),
    ack: (name, request) => run(bus.ack(name, request)),
    nack: (name, request) => run(bus.nack(name, request)),
    status: () => run(bus.status),
    info: () => run(bus.info),
  }
}

/** Sessions and tokens, as the operator, for those who write Promises. */
export const sessionFacade = (
  context: Context.Context<Sessions | Tokens>,
  run: Run,
): SessionMethods & { readonly tokens: TokenCalls } => {
  const sessions = Context.get(context, Sessions)
  const tokens = Context.get(context, Tokens)
  return {
    ...sessionMethods(callsAs(sessions, operator, run)),
    tokens: {
      create: (request) => run(tokens.create(request)),
      list: () => run(tokens.list),
      revoke: (id) => run(tokens.revoke(id)),
    },
  }
}

/** Agents' notes, as the operator. */
export const memoryFacade = (context: Context.Context<EventLog | Executor>, run: Run): MemoryCalls => {
  const notes = Effect.provideContext(Notes.open, context)
  return {
    list: (query = {}) => run(Effect.flatMap(notes, (all) => all.list(query))),
    delete: (id) => run(Effect.flatMap(notes, (all) => all.delete(id))),
  }
}

export const inspectFacade = (context: Context.Context<ActorServices>, run: Run): InspectCalls => {
  const inspector = Effect.runSyncWith(context)(makeInspector)
  return {
    history: (query = {}) => run(inspector.history(query)),
    instances: (actor, query = {}) => run(inspector.instances(actor, query)),
    timers: (query = {}) => run(inspector.timers(query)),
    activity: () => run(inspector.activity),
  }
}

export const scheduleFacade = (context: Context.Context<ActorServices>, run: Run): Eva["schedules"] => {
  const schedules = Effect.runSyncWith(context)(makeScheduleCalls)
  return { list: () => run(schedules.list), run: (name) => run(schedules.run(name)) }
}

export const adminFacade = (context: Context.Context<Admin>, run: Run): AdminCalls => {
  const admin = Context.get(context, Admin)
  return {
    backup: (request) => run(admin.backup({ ...request, to: request?.to && resolve(request.to) })),
    held: () => run(admin.held()),
    release: () => run(admin.release()),
    pause: (actor, options = {}) => run(admin.pause(actor, options)),
    resume: (actor) => run(admin.resume(actor)),
    dropOrphan: (actor) => run(admin.dropOrphan(actor)),
    renameOrphan: (actor, request) => run(admin.renameOrphan(actor, request)),
    replay: (actor, range) => run(admin.replay(actor, range)),
    import: (events) => run(admin.import(events)),
    deleteSession: (id) => run(admin.deleteSession(id)),
    compact: () => run(admin.compact()),
    prune: (request = {}) => run(admin.prune(request)),
    doctor: (options = {}) => run(admin.doctor(options)),
  }
}
