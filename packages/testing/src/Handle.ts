import {
  allPages,
  type AnyDefinitions,
  type DeadLetter,
  type DurationInput,
  type EvaError,
  type Event,
  type Idempotent,
  isEvaError,
  notFound,
  operator,
  parseMillis,
  type Principal,
  type PublishInput,
  type Receipt,
  type RegisteredDefinitions,
  type SessionCalls,
  sessionMethods,
  typedCalls,
  type WaitingInput,
} from "@evabus/core"
import type { AsOptions, Runtime } from "@evabus/runtime"
import { asUser } from "@evabus/runtime/ports"
import { Sessions, wholeFile } from "@evabus/session"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import { crashed } from "./world/SimulatedProcess.ts"
import { checkRun, expectNone } from "./checks/RunChecks.ts"
import { timeline } from "./world/Timeline.ts"
import type { Running, Tools, World } from "./world/World.ts"

/** Chooses among the approvals and questions that wait. */
export type Choice = Partial<Pick<WaitingInput, "tool" | "agent" | "sessionId" | "requestId">>

/** The real runtime, with its clock, its crashes and its restarts in the test's hands. It stays good across restarts, as do its sessions. */
export interface TestRuntime<D = RegisteredDefinitions> extends Omit<Runtime<D>, "closed">, Omit<Tools, "sleep"> {
  /** Waits until nothing more will happen unless time passes. In a simulation, it also waits out retries. */
  settle(): Promise<void>
  /** Moves the clock, and settles at each timer, retry and schedule on the way. */
  advance(duration: DurationInput): Promise<void>
  /** Moves the clock for as long as `wanted` needs, such as an invocation whose handler is retried. */
  until<Value>(wanted: PromiseLike<Value>): Promise<Value>
  /** Like kill -9: what is not committed is lost, and code that was running reaches no service again. */
  crash(): Promise<void>
  /** Starts again on the same store, after a clean stop if it had not crashed. */
  restart(): Promise<void>
  /** The events so far. */
  published(pattern?: string): Promise<Array<Event>>
  /** Every dead letter, or those of one actor. */
  dead(agent?: string): Promise<Array<DeadLetter>>
  /** Each settles, answers all that wait and fit, and settles again. It rejects if none does. */
  approve(choice?: Choice): Promise<void>
  deny(choice?: Choice): Promise<void>
  answer(text: string, choice?: Choice): Promise<void>
  /** Rejects if evabus has broken one of its promises so far. */
  verify(): Promise<void>
  /** What has happened, a line for each thing. */
  timeline(): Promise<string>
}

export const makeHandle = async <D = AnyDefinitions>(world: World): Promise<TestRuntime<D>> => {
  let serial = 0
  /** In a simulation every call has an ID, so that it is safe to repeat. */
  const idOr = (id: string | undefined): string | undefined => id ?? (world.supervised ? `sim-${++serial}` : undefined)

  /** In a simulation, a call that a fault interrupts is made again, and time passes while it waits. */
  const call = <Value>(work: (running: Running, isRepeat: boolean) => Promise<Value>): Promise<Value> => {
    const attempt = async (isRepeat: boolean): Promise<Value> => {
      const running = await world.running()
      const { proc } = running
      const faults = world.injector.struck.length
      try {
        if (proc.dead) throw crashed
        return await Promise.race([proc.death.promise.then(() => Promise.reject(crashed)), work(running, isRepeat)])
      } catch (error) {
        const isUnavailable = isEvaError(error) && error.kind === "unavailable"
        const wasFaulted = world.injector.struck.length > faults || proc.log?.writer.refusal
        if (!world.supervised || !(proc.dead || (isUnavailable && wasFaulted))) throw error
        if (!proc.dead) await world.settle()
        return attempt(true)
      }
    }
    return world.supervised ? world.until(attempt(false)) : attempt(false)
  }

  /** A call with an ID, which the network may deliver twice. */
  const send = async <Value>(work: (running: Running) => Promise<Value>): Promise<Value> => {
    const fault = world.injector.visit("send")
    const answer = await call(work)
    if (fault) await call((running) => (running.proc.strike(fault), work(running)))
    return answer
  }

  const resolveLetter = (method: "retryDeadLetter" | "dropDeadLetter") => (id: string, options?: Idempotent) =>
    call(({ runtime }, isRepeat) =>
      runtime[method](id, options).catch((error: EvaError) =>
        isRepeat && error.kind === "not_found" ? undefined : Promise.reject(error),
      ),
    )

  /** In a simulation, a stream that a crash breaks goes on from its last event. */
  async function* resume<Item extends { readonly seq: number }>(
    open: (runtime: Runtime, after: number | undefined) => AsyncIterable<Item>,
    after: number | undefined,
  ): AsyncGenerator<Item> {
    let items: AsyncIterator<Item> | undefined
    try {
      for (;;) {
        const next = await call(({ runtime }, isRepeat) => {
          if (isRepeat || !items) items = open(runtime, after)[Symbol.asyncIterator]()
          return items.next()
        }).catch((error: unknown) => {
          // The process that the stream was opened in ended between two pulls.
          if (!world.supervised || !isEvaError(error) || error.kind !== "unavailable") throw error
          items = undefined
        })
        if (next?.done) return
        if (!next) continue
        after = next.value.seq
        yield next.value
      }
    } finally {
      void items?.return?.()
    }
  }

  const viaSessions =
    <Value>(use: (sessions: Sessions["Service"]) => Effect.Effect<Value, EvaError>) =>
    ({ context }: Running): Promise<Value> =>
      Effect.runPromiseWith(context)(use(Context.get(context, Sessions)))

  const calls: SessionCalls = {
    async create({ message, ...request }) {
      // Making a session cannot be repeated safely, and sending to one can.
      const isSplit = world.supervised && message !== undefined
      const grant = await call(
        viaSessions((sessions) => sessions.create(operator, isSplit ? request : { ...request, message })),
      )
      if (isSplit) await calls.send(grant.sessionId, { message })
      return grant
    },
    send(session, request) {
      const id = idOr(request.id)
      return send(viaSessions((sessions) => sessions.send(operator, session, { ...request, id })))
    },
    answer: (id, request) => send(viaSessions((sessions) => sessions.answer(operator, id, request))),
    compact: (id, request) => call(viaSessions((sessions) => sessions.compact(operator, id, request))),
    cancel: (id, request) => call(viaSessions((sessions) => sessions.cancel(operator, id, request))),
    end: (id, request) => call(viaSessions((sessions) => sessions.end(operator, id, request))),
    delete: (id, request) => call(viaSessions((sessions) => sessions.delete(operator, id, request))),
    fork: (id, request) => call(viaSessions((sessions) => sessions.fork(operator, id, request))),
    get: (id) => call(viaSessions((sessions) => sessions.get(operator, id))),
    file: (id, fileId) =>
      call(viaSessions((sessions) => Effect.flatMap(sessions.file(operator, id, fileId), wholeFile))),
    request: (id, query) => call(viaSessions((sessions) => sessions.request(operator, id, query))),
    list: (query) => call(viaSessions((sessions) => sessions.list(operator, query))),
    waiting: (query) => call(viaSessions((sessions) => sessions.waiting(operator, query))),
    stream: (id, query) =>
      resume((runtime, after) => runtime.sessions.open(id).events({ ...query, after }), query.after),
  }

  const first = await world.running()
  const settle = (): Promise<void> => (world.supervised ? world.finish(0) : world.settle())
  const respond = async (
    response: { decision: "allow" | "deny" } | { answer: string },
    choice: Choice = {},
  ): Promise<void> => {
    await settle()
    const kind = "answer" in response ? "question" : "approval"
    const chosen = (await Array.fromAsync(allPages((after) => calls.waiting({ after })))).filter((each) =>
      Object.entries({ ...choice, kind }).every(([field, value]) => Reflect.get(each, field) === value),
    )
    if (chosen.length === 0) throw notFound(`No ${kind} waits that fits ${JSON.stringify(choice)}.`)
    for (const { sessionId, requestId } of chosen) await calls.answer(sessionId, { requestId, ...response })
    await settle()
  }

  /** Every method of the runtime, sent to whichever process is running. */
  const forward = (pick: (runtime: Runtime) => object): object =>
    Object.fromEntries(
      Object.entries(pick(first.runtime)).flatMap(([name, member]): Array<[string, unknown]> => {
        const inner = (runtime: Runtime): never => Reflect.get(pick(runtime), name) as never // It is what `member` is.
        if (member instanceof Promise || !Predicate.isObjectKeyword(member)) return []
        if (!Predicate.isFunction(member)) return [[name, forward(inner)]]
        return [
          [
            name,
            (...args: Array<unknown>) => call(async ({ runtime }) => Reflect.apply(inner(runtime), undefined, args)),
          ],
        ]
      }),
    )

  const close = (): Promise<void> => world.close()
  const handle: Partial<TestRuntime> = {
    ...forward((runtime) => runtime),
    ...sessionMethods(calls),
    as: (principal: Principal, options?: AsOptions) =>
      asUser(
        (user, request) => call(({ fetchAs }) => fetchAs(user, world.supervised ? request.clone() : request)),
        world.basePath,
        principal,
        options,
      ),
    ...typedCalls({
      async publish(given) {
        const named = (event: PublishInput): PublishInput =>
          Predicate.isObject(event) ? { ...event, id: idOr(event.id) } : event
        const events = [given].flat().map(named)
        const receipts: ReadonlyArray<Receipt> = await send(async ({ runtime }) => {
          const stored = await runtime.publish(events)
          world.evidence.receipts.push(...stored)
          return stored
        })
        return Array.isArray(given) ? receipts : receipts[0]!
      },
      invoke(request, options) {
        const requestId = idOr(request.requestId)
        return send(({ runtime }) => runtime.invoke({ ...request, requestId }, options))
      },
      events(query = {}) {
        const start = query.after ?? (query.follow === false ? 0 : world.head)
        return resume((runtime, after) => runtime.events({ ...query, after }), start)
      },
      state: (actor, key, options) => call(({ runtime }) => runtime.state(actor, key, options)),
    }),
    retryDeadLetter: resolveLetter("retryDeadLetter"),
    dropDeadLetter: resolveLetter("dropDeadLetter"),
    now: world.tools.now,
    random: world.tools.random,
    settle,
    advance: async (duration) => world.advance(parseMillis("The time to advance by", duration)),
    until: (wanted) => world.until(wanted),
    crash: () => world.crash(),
    restart: () => world.restart(),
    published: (pattern) => call(({ runtime }) => Array.fromAsync(runtime.events({ pattern, follow: false }))),
    dead: (agent) => Array.fromAsync(allPages((after) => call(({ runtime }) => runtime.deadLetters({ agent, after })))),
    approve: (choice) => respond({ decision: "allow" }, choice),
    deny: (choice) => respond({ decision: "deny" }, choice),
    answer: (answer, choice) => respond({ answer }, choice),
    verify: async () => expectNone(await world.settle().then(() => call((running) => checkRun(world, running, false)))),
    timeline: async () => timeline(world, await handle.published!()),
    close,
    [Symbol.asyncDispose]: close,
  }
  // `forward` gave the members that are not spelled out, and `D` is only a type.
  return handle as TestRuntime<D>
}
