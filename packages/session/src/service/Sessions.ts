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
import { hashSecret, makeSecret } from "@evabus/auth"
import {
  asGiven,
  attempt,
  chooseTenant,
  conflict,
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
  type Receipt,
  type SendRequest,
  type SessionData,
  type SessionEvent,
  type SessionGrant,
  type SessionQuery,
  type SessionState,
  type SessionStreamQuery,
  type SessionSummary,
  type TenantLimit,
  tenantLimitOf,
  type WaitingInput,
  type WaitingQuery,
} from "@evabus/core"
import { type Change, type Draft, EventLog, type Log, migrate, senderScope, submitted } from "@evabus/eventbus"
import { Executor, randomId, type SchedulerServices, Subscriptions } from "@evabus/scheduler"
import * as Arr from "effect/Array"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Stream from "effect/Stream"
import { attachBlobs, type Blob, keepBlobs, mediaTypeOf, streamBlob } from "../Blobs.ts"
import { Chats } from "../chat/Chats.ts"
import type { AgentSpec } from "../define/Spec.ts"
import { parseMessage } from "../Files.ts"
import type { Control } from "../machine/Inputs.ts"
import { rebuildRequest } from "../model/Request.ts"
import { Queues } from "../Queues.ts"
import { controlDraft, creation, factDraft, ROOT } from "../Records.ts"
import { awaitEvent, storedEvents, storedState, storedStateAt } from "../Stored.ts"
import { migrations } from "../Tables.ts"
import { Access } from "./Access.ts"
import { approvalOf, Directory, type SessionRow } from "./Directory.ts"
import {
  addressOf,
  admitAnswer,
  admitEditor,
  chooseAgent,
  expectMayContinue,
  expectMayRead,
  expectSettledAs,
  isOwner,
  messageDraft,
  parseAnswer,
  type Posting,
  senderOf,
  sourceOf,
} from "./Requests.ts"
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
  readonly #held: Subscriptions["Service"]["held"]
  readonly #queues: Queues
  readonly #log: Log
  readonly #agents: ReadonlyMap<string, AgentSpec>
  readonly #directory: Directory
  readonly #access: Access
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
    this.#held = held
    this.#queues = queues
    this.#agents = agents
    this.#generations = generations
    this.#access = new Access(agents, makeLogger(executor, {}).error)
    this.#directory = new Directory(log, agents, this.#access)
    this.chats = new Chats({
      log,
      executor,
      beginning,
      sessions: this,
      directory: this.#directory,
      agentFor: (principal, name) => chooseAgent(this.#access, agents, principal, name),
      create: (origin) => this.#create(origin),
      post: (principal, row, posting) => this.#post(principal, row, posting),
      mayDecide: (principal, row, asked) =>
        Effect.map(this.#standing(principal, row, {}, asked, {}), ({ isApprover }) => isApprover),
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
        this.#create(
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
      attempt(() => this.#expectReleased()),
      () => this.#create({ agent, owner, tenant: owner.tenant }, message),
    )
  }

  send(principal: Principal, id: string, request: SendRequest): Result<MessageReceipt> {
    const opened = this.#open(principal, id, request, ["message", "id", "outputSchema", "turnPolicy"])
    return Effect.flatMap(opened, (row) => this.#post(principal, row, request))
  }

  /** Queues a turn that only summarises the history. */
  compact(principal: Principal, id: string, request: Continuing): Result<MessageReceipt> {
    return Effect.flatMap(this.#open(principal, id, request, []), (row) =>
      this.#post(principal, row, { message: "Summarise the conversation so far.", compact: true }),
    )
  }

  readonly #post: (principal: Principal, row: SessionRow, request: Posting) => Result<MessageReceipt> =
    Effect.fnUntraced({ self: this }, function* (principal, row, request) {
      const { status, agent, sessionId } = row.summary
      if (status === "completed") return yield* conflict("This session has ended. Start a new one, or fork it.")
      yield* this.#expectOpen(row.summary.tenant)
      const spec = yield* attempt(() => this.#present(agent))
      const { data, draft, blobs } = yield* attempt(() =>
        messageDraft(this.#generation, this.#executor, spec, principal, row, request),
      )
      const [receipt] = yield* this.#enqueue(sessionId, draft, blobs, spec.limits.queuedMessages)
      return { id: data.id, seq: receipt!.seq, duplicate: receipt!.duplicate }
    })

  /** Succeeds once the answer is on record, as it also does for the same answer again. */
  answer(
    principal: Principal,
    id: string,
    request: InputAnswer & Continuing,
    messageId?: string,
  ): Result<{ readonly seq: number }> {
    return Effect.gen({ self: this }, function* () {
      const { requestId, decision, answer } = yield* attempt(() => parseAnswer(this.#generation, request))
      const row = yield* this.#directory.find(principal, id)
      const { state, seq } = yield* storedState(this.#log, id)
      const asked = state.requests.find((each) => each.requestId === requestId)
      const { home, isApprover } = yield* this.#standing(principal, row, state, asked, request)
      yield* attempt(() => admitAnswer(this.#access, { principal, isApprover }, row, asked, request))
      yield* attempt(() => this.#expectReleased())

      if (!asked?.resolution) {
        const resolution = {
          requestId: asked?.via?.requestId ?? requestId,
          decision,
          answer,
          messageId,
          by: principal.id,
        }
        yield* this.#control(principal, home, { _tag: "Answer", resolution })
      }
      const settles = ({ type, data }: SessionEvent): boolean =>
        type === "input.resolved" && data.requestId === requestId
      const settled = yield* awaitEvent(this.#log, id, asked?.resolution ? 0 : seq, settles)
      yield* attempt(() => expectSettledAs(request, settled))
      return { seq: settled.seq }
    })
  }

  /** The session in which a request is answered, and whether `principal` is among its approvers. */
  #standing(
    principal: Principal,
    row: SessionRow,
    state: Pick<SessionState, "parent">,
    asked: InputRequest | undefined,
    request: Continuing,
  ): Result<{ readonly home: SessionRow; readonly isApprover: boolean }> {
    return Effect.gen({ self: this }, function* () {
      // A subagent's request is answered in its own session, by its own approvers.
      const home = asked?.via ? yield* this.#directory.find(principal, asked.via.sessionId) : row
      const {
        key = (asked?.via ? (yield* storedState(this.#log, asked.via.sessionId)).state : state).parent?.root?.key,
      } = home.summary
      const about = asked && approvalOf({ ...home.summary, ...(key !== undefined && { key }) }, asked)
      const isOwn = isOwner(principal, row, request)
      return { home, isApprover: this.#access.mayApprove(principal, home.summary.agent, isOwn, about) }
    })
  }

  /** With `message`, it cancels no turn but that of the message at that `seq`. */
  cancel(principal: Principal, id: string, request: Continuing & Idempotent, message?: number): Result<void> {
    return Effect.flatMap(this.#open(principal, id, request, ["idempotencyKey"]), (row) => {
      const [{ idempotencyKey }, { tenant }] = [request, row.summary]
      const action = { kind: "cancel-turn", request: [id], idempotencyKey, sender: senderOf(principal), tenant }
      return Effect.asVoid(
        actOnce<string>(this.#log, this.#executor, action, (record) =>
          Effect.as(this.#control(principal, row, { _tag: "Cancel", message }, record(id)), id),
        ),
      )
    })
  }

  end(principal: Principal, id: string, request: Continuing): Result<void> {
    return Effect.gen({ self: this }, function* () {
      const { head } = this.#log.writer
      const row = yield* this.#open(principal, id, request, [])
      if (row.summary.status === "completed") return
      yield* attempt(() => this.#expectReleased())
      yield* this.#control(principal, row, { _tag: "End", by: principal.id })
      yield* awaitEvent(this.#log, id, head)
    })
  }

  /** Ends a session and erases it. Whoever may end it may do that. */
  delete(principal: Principal, id: string, request: Continuing): Result<Deleted> {
    return Effect.flatMap(this.#open(principal, id, request, []), () => this.erase(id))
  }

  fork(
    principal: Principal,
    id: string,
    request: Continuing & { readonly turn?: number | undefined },
  ): Result<SessionGrant> {
    return Effect.gen({ self: this }, function* () {
      yield* this.#open(principal, id, request, ["turn"])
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
      return yield* this.#create({ agent, owner, tenant, fork }, undefined, filesIn(messages))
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
    parseMessage(message, this.#present(agent).limits)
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
    return Effect.flatMap(this.get(principal, id, { continuationToken }), ({ agent }) =>
      attempt(() => {
        const { after, follow } = parseFields("The query", query, {
          after: (seq) => parseAfter(seq ?? 0),
          follow: (value) => oneOf("follow", value ?? true, [true, false]),
        })
        const stored = storedEvents(this.#log, id, after, follow)
        const shown = (events: Arr.NonEmptyReadonlyArray<SessionEvent>): Result<typeof events> =>
          this.#refusalSinceReload(principal, agent) ??
          Effect.succeed(Arr.map(events, (event) => factFor(principal, event, this.#executor.redact)))
        return { after, stream: Stream.mapArrayEffect(stored, shown) }
      }).pipe(Effect.tap(({ after }) => expectReached(this.#log, after))),
    )
  }

  /** Appends a message, unless `limit` wait in its session already. The repeat of a stored message is never refused. */
  #enqueue(id: string, draft: Draft, blobs: ReadonlyArray<Blob>, limit: number): Result<ReadonlyArray<Receipt>> {
    const append = submitted((done) => {
      const ended = this.#queues.submit(id)
      const settle: typeof done = (outcome) => {
        ended()
        done(outcome)
      }
      this.#log.writer.append([draft], settle, attachBlobs(this.#log.database, id, blobs))
    })
    return Effect.suspend(() => {
      const load = this.#queues.peek(id)
      if (!load) return Effect.andThen(this.#queues.read(id), () => this.#enqueue(id, draft, blobs, limit))
      if (load.queued < limit) return append
      const message = `${limit} messages are waiting in this session (limits.queuedMessages). Send more once it has answered some.`
      const full = new EvaError({ kind: "resource_exhausted", message, context: { limit: "queuedMessages" } })
      return draft.id
        ? Effect.flatMap(this.#log.reader.find(draft.id, senderScope(draft)), (first) => (first ? append : full))
        : full
    })
  }

  /** A stream outlives a reload, and must not outlive the `access` that a reload takes away. */
  #refusalSinceReload(principal: Principal, agent: string): EvaError | undefined {
    if (this.#generation.isCurrent()) return undefined
    const current = this.#generations.values().find((service) => service.#generation.isCurrent())
    return current && current.#access.readRefusal(principal, agent)
  }

  /** A session that `principal` may continue, given a request with no fields but the token and `fields`. */
  #open(principal: Principal, id: string, request: Continuing, fields: ReadonlyArray<string>): Result<SessionRow> {
    return Effect.flatMap(this.#directory.find(principal, id), (row) =>
      attempt(() => {
        expectKeys("The request", request, ["continuationToken", ...fields])
        expectMayContinue(this.#access, principal, row, request)
        if (request.continuationToken !== undefined) this.#expectReleased()
        return row
      }),
    )
  }

  #create(
    origin: SessionData["session.created"],
    message?: SessionData["user.message"],
    blobs: ReadonlyArray<Blob> = [],
    { idempotencyKey, ...request }: CreateSessionRequest = {},
  ): Result<SessionGrant> {
    // A repeat must give the same token, and the store must not hold it. It has the seed, and only a hash of the key.
    const tokenOf = (seed: string): string =>
      idempotencyKey === undefined ? seed : `eva_session_${hashSecret(`${seed} ${idempotencyKey}`)}`
    const action = {
      kind: "create-session",
      request,
      idempotencyKey,
      sender: senderOf(origin.owner),
      tenant: origin.tenant,
    }
    const made = actOnce<{ sessionId: string; seed: string }>(this.#log, this.#executor, action, (record) => {
      if (this.#log.writer.refusal) return Effect.fail(this.#log.writer.refusal)
      const { secret: seed } = makeSecret(idempotencyKey === undefined ? "eva_session" : "seed")
      const { id, events, writes } = creation(this.#executor, origin, ROOT, hashSecret(tokenOf(seed)))
      const first =
        message &&
        factDraft({ agent: origin.agent, id, tenant: origin.tenant }, { type: "user.message", data: message }, ROOT)
      const change: Change = (commit) => {
        commit.publish(first ? [...events, { ...first, source: sourceOf(origin.owner) }] : events)
        commit.publish(record({ sessionId: id, seed }))
        commit.write([...writes, ...keepBlobs(this.#log.database, id, blobs)])
      }
      return Effect.as(this.#log.commit(change), { sessionId: id, seed })
    })
    return Effect.map(Effect.andThen(this.#expectOpen(origin.tenant), made), ({ sessionId, seed }) => ({
      sessionId,
      continuationToken: tokenOf(seed),
    }))
  }

  /** A held store may have sessions that were ended since its backup, and it applies no answer and no ending. */
  #expectReleased(): void {
    const held = this.#held()
    if (held) throw held
  }

  #expectOpen(tenant: string | undefined): Result<void> {
    return attempt(() => this.#generation.intake.closedTenants.expectOpen(tenant))
  }

  #present(agent: string): AgentSpec {
    const spec = this.#agents.get(agent)
    if (spec) return spec
    throw conflict(`The agent ${agent} is no longer in the project. Put it back to go on with this session.`)
  }

  #control(principal: Principal, row: SessionRow, control: Control, along: ReadonlyArray<Draft> = []): Result<void> {
    const draft = attempt(() => (this.#present(row.summary.agent), controlDraft(addressOf(row), control, ROOT)))
    return Effect.flatMap(Effect.andThen(this.#expectOpen(row.summary.tenant), draft), (event) => {
      const events = [{ ...event, source: sourceOf(principal) }, ...along]
      // The record of an action has an ID of the runtime's, which an append would put in the sender's scope.
      return Effect.asVoid(
        along.length === 0 ? this.#log.append(events) : this.#log.commit((commit) => commit.publish(events)),
      )
    })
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

const layerTables = Layer.effectDiscard(EventLog.use(({ database }) => migrate(database, "session", migrations)))

/** Runs a program whose actors include `agents`, with the services that reach their sessions. */
export const layerSessions = (
  program: Program,
  agents: ReadonlyArray<AgentSpec>,
): Layer.Layer<ProgramServices | Sessions, EvaError, SchedulerServices | RunServices> =>
  Layer.provideMerge(Sessions.layer(agents), Layer.provide(layerProgram(program), layerTables))
