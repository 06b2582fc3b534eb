import {
  actOnce,
  expectReached,
  Generation,
  layerProgram,
  makeLogger,
  oneOf,
  parseAfter,
  type Program,
  type ProgramServices,
  type RunServices,
} from "@evabus/agent-runtime"
import {
  asGiven,
  attempt,
  chooseTenant,
  type Continuing,
  type CreateSessionRequest,
  type Deleted,
  denied,
  EvaError,
  expectKeys,
  filesIn,
  type Idempotent,
  ifGiven,
  type InputAnswer,
  type InputRequest,
  invalid,
  isAnonymous,
  isOperator,
  type MessageInput,
  type MessageReceipt,
  notFound,
  type Paged,
  parseCount,
  parseFields,
  type PastRequest,
  type Principal,
  quote,
  type SendRequest,
  type SessionData,
  type SessionEvent,
  type SessionGrant,
  type SessionQuery,
  type SessionStreamQuery,
  type SessionSummary,
  type TenantLimit,
  tenantLimitOf,
  type WaitingInput,
  type WaitingQuery,
} from "@evabus/core"
import { EventLog, type Log } from "@evabus/eventbus"
import { Executor, randomId, type SchedulerServices, Subscriptions } from "@evabus/scheduler"
import * as Arr from "effect/Array"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Stream from "effect/Stream"
import { mediaTypeOf, streamBlob } from "../Blobs.ts"
import { Chats } from "../chat/Chats.ts"
import type { AgentSpec } from "../define/Spec.ts"
import { parseMessage } from "../Files.ts"
import { rebuildRequest } from "../model/Request.ts"
import { Queues } from "../Queues.ts"
import { awaitEvent, storedEvents, storedStateAt } from "../Stored.ts"
import { migrateSessions } from "../Tables.ts"
import { Access } from "./Access.ts"
import { Answers } from "./Answers.ts"
import { Directory, type SessionRow } from "./Directory.ts"
import { admitEditor, chooseAgent, expectMayContinue, expectMayRead, senderOf } from "./Requests.ts"
import { SessionWriter } from "./SessionWriter.ts"
import { factFor } from "./ShownErrors.ts"

const MIN_ANONYMOUS_KEY_CHARACTERS = 32

type Result<A> = Effect.Effect<A, EvaError>

/**
 * All that a principal can do with sessions. Each method checks its own arguments, and only appends to the log and
 * reads from it: the session itself decides what follows.
 */
class SessionService {
  readonly #executor: Executor["Service"]
  readonly #generation: Generation["Service"]
  readonly #log: Log
  readonly #agents: ReadonlyMap<string, AgentSpec>
  readonly #directory: Directory
  readonly #access: Access
  readonly #writer: SessionWriter
  readonly #answers: Answers
  readonly #generations: Set<SessionService>
  readonly chats: Chats
  /** `Admin` sets this, since erasing a session reaches into the tables of packages that build on this one. */
  erase: (id: string) => Result<Deleted> = () =>
    Effect.fail(new EvaError({ kind: "unsupported", message: "Deleting a session needs the Admin service." }))

  /** `generations` holds the service of every generation that is still open. */
  constructor(
    log: Log,
    executor: Executor["Service"],
    generation: Generation["Service"],
    { held }: Subscriptions["Service"],
    queues: Queues,
    agents: ReadonlyMap<string, AgentSpec>,
    generations: Set<SessionService>,
    beginning: Map<string, Promise<unknown>>,
  ) {
    this.#log = log
    this.#executor = executor
    this.#generation = generation
    this.#agents = agents
    this.#generations = generations
    this.#access = new Access(agents, makeLogger(executor, {}).error)
    this.#directory = new Directory(log, agents, this.#access)
    this.#writer = new SessionWriter({ log, executor, generation, held, queues, agents, directory: this.#directory })
    this.#answers = new Answers({
      log,
      generation,
      access: this.#access,
      directory: this.#directory,
      writer: this.#writer,
    })
    this.chats = new Chats({
      log,
      executor,
      beginning,
      sessions: this,
      directory: this.#directory,
      writer: this.#writer,
      answers: this.#answers,
      agentFor: (principal, name) => chooseAgent(this.#access, agents, principal, name),
    })
  }

  /** Why `principal` may not talk to `agent`, or undefined if they may. */
  refusal(principal: Principal, agent: string): EvaError | undefined {
    return this.#access.refusal(principal, agent)
  }

  create(owner: Principal, request: CreateSessionRequest): Result<SessionGrant> {
    return Effect.flatMap(
      attempt(() => {
        parseFields("A new session", request, {
          agent: asGiven,
          message: asGiven,
          tenant: asGiven,
          editor: asGiven,
          idempotencyKey: asGiven,
        })
        // Anonymous callers share one name, so only the key keeps another from getting this session by a repeat.
        if (isAnonymous(owner) && (request.idempotencyKey?.length ?? Infinity) < MIN_ANONYMOUS_KEY_CHARACTERS)
          throw invalid(
            `An anonymous caller's idempotency key must be random, and at least ${MIN_ANONYMOUS_KEY_CHARACTERS} characters.`,
          )
        const spec = chooseAgent(this.#access, this.#agents, owner, request.agent)
        const message = request.message === undefined ? undefined : parseMessage(request.message, spec.limits)
        const editor = request.editor === undefined ? undefined : admitEditor(owner, spec, request.editor)
        return { agent: spec.name, tenant: chooseTenant(tenantLimitOf(owner), request.tenant), message, editor }
      }),
      ({ agent, tenant, message, editor }) =>
        this.#writer.create(
          { agent, owner, tenant, ...(editor && { editor }) },
          message && { id: randomId(this.#executor), ...message.said },
          message?.blobs,
          request,
        ),
    )
  }

  /** A new session whose one turn is one call of a tool. */
  call(owner: Principal, agent: string, call: NonNullable<SessionData["user.message"]["call"]>): Result<SessionGrant> {
    const message = { id: randomId(this.#executor), text: `Run ${call.tool}.`, call }
    return Effect.flatMap(
      attempt(() => this.#writer.expectReleased()),
      () => this.#writer.create({ agent, owner, tenant: owner.tenant }, message),
    )
  }

  send(principal: Principal, id: string, request: SendRequest): Result<MessageReceipt> {
    const opened = this.#findToContinue(principal, id, request, ["message", "id", "outputSchema", "turnPolicy"])
    return Effect.flatMap(opened, (row) => this.#writer.post(principal, row, request))
  }

  /** Queues a turn that only summarises the history. */
  compact(principal: Principal, id: string, request: Continuing): Result<MessageReceipt> {
    return Effect.flatMap(this.#findToContinue(principal, id, request, []), (row) =>
      this.#writer.post(principal, row, { message: "Summarise the conversation so far.", compact: true }),
    )
  }

  /** Succeeds once the answer is on record, as it also does for the same answer again. */
  answer(
    principal: Principal,
    id: string,
    request: InputAnswer & Continuing,
    messageId?: string,
  ): Result<{ readonly seq: number }> {
    return this.#answers.answer(principal, id, request, messageId)
  }

  /** With `message`, it cancels no turn but that of the message at that `seq`. */
  cancel(principal: Principal, id: string, request: Continuing & Idempotent, message?: number): Result<void> {
    return Effect.flatMap(this.#findToContinue(principal, id, request, ["idempotencyKey"]), (row) => {
      const [{ idempotencyKey }, { tenant }] = [request, row.summary]
      const action = { kind: "cancel-turn", request: [id], idempotencyKey, sender: senderOf(principal), tenant }
      return Effect.asVoid(
        actOnce<string>(this.#log, this.#executor, action, (record) =>
          Effect.as(this.#writer.control(principal, row, { _tag: "Cancel", message }, record(id)), id),
        ),
      )
    })
  }

  end(principal: Principal, id: string, request: Continuing): Result<void> {
    return Effect.gen({ self: this }, function* () {
      const { head } = this.#log.writer
      const row = yield* this.#findToContinue(principal, id, request, [])
      if (row.summary.status === "completed") return
      yield* attempt(() => this.#writer.expectReleased())
      yield* this.#writer.control(principal, row, { _tag: "End", by: principal.id })
      yield* awaitEvent(this.#log, id, head)
    })
  }

  /** Ends a session and erases it. Whoever may end it may do that. */
  delete(principal: Principal, id: string, request: Continuing): Result<Deleted> {
    return Effect.flatMap(this.#findToContinue(principal, id, request, []), () => this.erase(id))
  }

  fork(
    principal: Principal,
    id: string,
    request: Continuing & { readonly turn?: number | undefined },
  ): Result<SessionGrant> {
    return Effect.gen({ self: this }, function* () {
      yield* this.#findToContinue(principal, id, request, ["turn"])
      const chosen = yield* storedStateAt(
        this.#log,
        id,
        ({ type }) => type === "turn.completed" || type === "session.created",
        ({ type, data }) => type === "turn.started" && data.turn - 1 === request.turn,
      )
      if (!chosen || chosen.state.turns !== (request.turn ?? chosen.state.turns))
        return yield* invalid(`This session has no finished turn ${JSON.stringify(request.turn)} to fork at.`)
      const { agent, owner, tenant, messages, compaction, omitted, values, uncertain, turns: turn } = chosen.state
      const fork = { sessionId: id, turn, messages, compaction, omitted, values, uncertain }
      return yield* this.#writer.create({ agent, owner, tenant, fork }, undefined, filesIn(messages))
    })
  }

  get(principal: Principal, id: string, request: Continuing = {}): Result<SessionSummary> {
    return Effect.flatMap(this.#directory.find(principal, id), (row) =>
      attempt(() => (expectMayRead(this.#access, principal, row, request), row.summary)),
    )
  }

  /** A file that the session's events name, for whoever may read those. */
  file(
    principal: Principal,
    id: string,
    fileId: string,
    request: Continuing = {},
  ): Result<{ readonly mediaType: string; readonly stream: Stream.Stream<Buffer, EvaError> }> {
    return Effect.gen({ self: this }, function* () {
      yield* this.get(principal, id, request)
      if (typeof fileId !== "string") return yield* invalid("A file's ID must be text.")
      const mediaType = yield* mediaTypeOf(this.#log.database, id, fileId)
      if (mediaType !== undefined) return { mediaType, stream: streamBlob(this.#log.database, fileId) }
      return yield* notFound(`This session has no file ${quote(fileId)}.`)
    })
  }

  /** Only the operator may see one, since an agent's instructions and tools are not for its users. */
  request(principal: Principal, id: string, query: { readonly seq?: number | undefined }): Result<PastRequest> {
    return Effect.gen({ self: this }, function* () {
      if (!isOperator(principal)) return yield* denied("Only the operator may see what a model was sent.")
      const { seq = Infinity } = yield* attempt(() =>
        parseFields("The query", query, { seq: ifGiven((value: number) => parseCount("seq", value)) }),
      )
      yield* this.#directory.find(principal, id)
      return yield* rebuildRequest(this.#log, id, seq)
    })
  }

  /** Throws for a message that `agent` would refuse. */
  checkMessage(agent: string, message: MessageInput): void {
    parseMessage(message, this.#writer.specOf(agent).limits)
  }

  /** The most bytes of files that `agent` takes in one message, or without it, that any agent takes. */
  fileBytes(agent?: string): number {
    const specs = this.#agents.values().filter(({ name }) => name === (agent ?? name))
    return Math.max(0, ...specs.map(({ limits }) => limits.fileBytes))
  }

  list(principal: Principal, query: SessionQuery, only?: TenantLimit): Result<Paged<SessionSummary>> {
    return this.#directory.list(principal, query, only)
  }

  waiting(principal: Principal, query: WaitingQuery): Result<Paged<WaitingInput>> {
    return this.#directory.waiting(principal, query)
  }

  waitingIn(principal: Principal, id: string): Result<Array<InputRequest>> {
    return Effect.andThen(this.get(principal, id), this.#directory.waitingIn(id))
  }

  /** Checks access and the query, then gives the events. A following stream goes on until its reader leaves. */
  stream(
    principal: Principal,
    id: string,
    { continuationToken, ...query }: SessionStreamQuery & Continuing,
  ): Result<{ readonly after: number; readonly stream: Stream.Stream<SessionEvent, EvaError> }> {
    return Effect.flatMap(this.#directory.findOwner(principal, id), (row) =>
      attempt(() => {
        expectMayRead(this.#access, principal, row, { continuationToken })
        const { after, follow } = parseFields("The query", query, {
          after: (seq) => parseAfter(seq ?? 0),
          follow: (value) => oneOf("follow", value ?? true, [true, false]),
        })
        const stored = storedEvents(this.#log, id, after, follow)
        const shown = (events: Arr.NonEmptyReadonlyArray<SessionEvent>): Result<typeof events> =>
          this.#refusalSinceReload(principal, row.summary.agent) ??
          Effect.succeed(Arr.map(events, (event) => factFor(principal, event, this.#executor.redact)))
        return { after, stream: Stream.mapArrayEffect(stored, shown) }
      }).pipe(Effect.tap(({ after }) => expectReached(this.#log, after))),
    )
  }

  /** A stream outlives a reload, and must not outlive the `access` that a reload takes away. */
  #refusalSinceReload(principal: Principal, agent: string): EvaError | undefined {
    if (this.#generation.isCurrent()) return undefined
    const current = this.#generations.values().find((service) => service.#generation.isCurrent())
    return current && current.#access.readRefusal(principal, agent)
  }

  /** A session that `principal` may continue, given a request with no fields but the token and `fields`. */
  #findToContinue(
    principal: Principal,
    id: string,
    request: Continuing,
    fields: ReadonlyArray<string>,
  ): Result<SessionRow> {
    return Effect.flatMap(this.#directory.find(principal, id), (row) =>
      attempt(() => {
        expectKeys("The request", request, ["continuationToken", ...fields])
        expectMayContinue(this.#access, principal, row, request)
        if (request.continuationToken !== undefined) this.#writer.expectReleased()
        return row
      }),
    )
  }
}

export class Sessions extends Context.Service<Sessions, SessionService>()("evabus/Sessions") {
  static layer(
    agents: ReadonlyArray<AgentSpec>,
  ): Layer.Layer<Sessions, never, EventLog | Executor | Generation | Subscriptions> {
    const byName = new Map(agents.map((spec) => [spec.name, spec]))
    return Layer.effect(
      Sessions,
      Effect.gen(function* () {
        const [log, executor, generation, subscriptions] = yield* Effect.all([
          EventLog,
          Executor,
          Generation,
          Subscriptions,
        ])
        const generations = yield* generation.share("session services", () => new Set<SessionService>())
        const service = new SessionService(
          log,
          executor,
          generation,
          subscriptions,
          yield* Queues.shared,
          byName,
          generations,
          yield* generation.share("beginning chats", () => new Map<string, Promise<unknown>>()),
        )
        generations.add(service)
        yield* Effect.addFinalizer(() => Effect.sync(() => generations.delete(service)))
        return service
      }),
    )
  }
}

const layerTables = Layer.effectDiscard(EventLog.use(({ database }) => migrateSessions(database)))

/** Runs a program whose actors include `agents`, with the services that reach their sessions. */
export const layerSessions = (
  program: Program,
  agents: ReadonlyArray<AgentSpec>,
): Layer.Layer<ProgramServices | Sessions, EvaError, SchedulerServices | RunServices> =>
  Layer.provideMerge(Sessions.layer(agents), Layer.provide(layerProgram(program), layerTables))
