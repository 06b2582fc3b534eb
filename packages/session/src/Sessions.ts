import { randomId } from "@evabus/scheduler"
import { expectReached, Kernel, type KernelService, makeLogger, oneOf, parseAfter } from "@evabus/agent-runtime"
import {
  attempt,
  conflict,
  type Continuing,
  type CreateSessionRequest,
  type EvaError,
  expectKeys,
  type InputAnswer,
  type InputRequest,
  invalid,
  type MessageReceipt,
  type Paged,
  type PageQuery,
  type Principal,
  type SendRequest,
  type SessionData,
  type SessionEvent,
  type SessionGrant,
  type SessionQuery,
  type SessionState,
  type SessionStreamQuery,
  type SessionSummary,
  type WaitingInput,
} from "@evabus/core"
import { type Change, type Log } from "@evabus/eventbus"
import * as Arr from "effect/Array"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Stream from "effect/Stream"
import { Access } from "./Access.ts"
import { admitAnswer, expectSettledAs, parseAnswer } from "./Answers.ts"
import { Directory, type SessionRow } from "./Directory.ts"
import type { Control } from "./Inputs.ts"
import { parseMessage } from "./Messages.ts"
import { controlDraft, creation, factDraft, ROOT } from "./Records.ts"
import {
  addressOf,
  admitEditor,
  chooseAgent,
  expectMayContinue,
  expectMayRead,
  isOwner,
  messageDraft,
  sourceOf,
} from "./Requests.ts"
import { makeSecret } from "./Secret.ts"
import { factFor } from "./ShownErrors.ts"
import type { AgentSpec } from "./Spec.ts"
import { awaitEvent, storedEvents, storedState } from "./Stored.ts"

type Result<A> = Effect.Effect<A, EvaError>

/**
 * All that a principal can do with sessions. Each method checks its own arguments, and only appends to the log and
 * reads from it: the session itself decides what follows.
 */
class SessionService {
  readonly #kernel: KernelService
  readonly #log: Log
  readonly #agents: ReadonlyMap<string, AgentSpec>
  readonly #directory: Directory
  readonly #access: Access
  readonly #generations: Set<SessionService>

  /** `generations` holds the service of every generation that is still open. */
  constructor(kernel: KernelService, agents: ReadonlyMap<string, AgentSpec>, generations: Set<SessionService>) {
    this.#generations = generations
    this.#access = new Access(agents, makeLogger(kernel.host, {}).error)
    this.#kernel = kernel
    this.#log = kernel.host.log
    this.#agents = agents
    this.#directory = new Directory(kernel.host.log.database, agents, this.#access)
  }

  /** Why `principal` may not talk to `agent`, or undefined if they may. */
  refusal(principal: Principal, agent: string): EvaError | undefined {
    return this.#access.refusal(principal, agent)
  }

  create(owner: Principal, request: CreateSessionRequest): Result<SessionGrant> {
    return Effect.flatMap(
      attempt(() => {
        expectKeys("A new session", request, ["agent", "message", "editor"])
        const spec = chooseAgent(this.#access, this.#agents, owner, request.agent)
        const message =
          request.message === undefined ? undefined : parseMessage(request.message, spec.limits.messageBytes)
        const editor = request.editor === undefined ? undefined : admitEditor(owner, spec, request.editor)
        return { agent: spec.name, message, editor }
      }),
      ({ agent, message, editor }) =>
        this.#create(
          { agent, owner, ...(editor && { editor }) },
          message && { id: randomId(this.#kernel.host), ...message },
        ),
    )
  }

  /** A new session whose one turn is one call of a tool. */
  call(owner: Principal, agent: string, call: NonNullable<SessionData["user.message"]["call"]>): Result<SessionGrant> {
    return this.#create({ agent, owner }, { id: randomId(this.#kernel.host), text: `Run ${call.tool}.`, call })
  }

  readonly send: (principal: Principal, id: string, request: SendRequest) => Result<MessageReceipt> = Effect.fnUntraced(
    { self: this },
    function* (principal, id, request) {
      const row = yield* this.#open(principal, id, request, ["message", "id", "outputSchema", "turnPolicy"])
      if (row.summary.status === "completed")
        return yield* conflict("This session has ended. Start a new one, or fork it.")
      const { data, draft } = yield* attempt(() =>
        messageDraft(this.#kernel, this.#present(row.summary.agent), principal, row, request),
      )
      const [receipt] = yield* this.#log.append([draft])
      return { id: data.id, seq: receipt!.seq, duplicate: receipt!.duplicate }
    },
  )

  /** Succeeds once the answer is on record, as it also does for the same answer again. */
  answer(principal: Principal, id: string, request: InputAnswer & Continuing): Result<{ readonly seq: number }> {
    return Effect.gen({ self: this }, function* () {
      const { requestId, decision, answer } = yield* attempt(() => parseAnswer(this.#kernel, request))
      const row = yield* this.#directory.find(id)
      const { state, seq } = yield* storedState(this.#log, id)
      const asked = state.requests.find((each) => each.requestId === requestId)
      // A subagent's request is answered in its own session, by its own approvers.
      const home = asked?.via ? yield* this.#directory.find(asked.via.sessionId) : row

      const isApprover = this.#access.mayApprove(principal, home.summary.agent, isOwner(principal, row, request))
      yield* attempt(() => admitAnswer(this.#access, { principal, isApprover }, row, asked, request))
      yield* attempt(() => this.#expectReleased())

      if (!asked?.resolution) {
        const resolution = { requestId: asked?.via?.requestId ?? requestId, decision, answer, by: principal.id }
        yield* this.#control(principal, home, { _tag: "Answer", resolution })
      }
      const settles = ({ type, data }: SessionEvent): boolean =>
        type === "input.resolved" && data.requestId === requestId
      const settled = yield* awaitEvent(this.#log, id, asked?.resolution ? 0 : seq, settles)
      yield* attempt(() => expectSettledAs(request, settled))
      return { seq: settled.seq }
    })
  }

  cancel(principal: Principal, id: string, request: Continuing): Result<void> {
    return Effect.flatMap(this.#open(principal, id, request, []), (row) =>
      this.#control(principal, row, { _tag: "Cancel" }),
    )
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

  fork(
    principal: Principal,
    id: string,
    request: Continuing & { readonly turn?: number | undefined },
  ): Result<SessionGrant> {
    return Effect.gen({ self: this }, function* () {
      yield* this.#open(principal, id, request, ["turn"])
      let chosen: SessionState | undefined
      yield* storedState(this.#log, id, (state, { type }) => {
        const isBoundary = type === "turn.completed" || type === "session.created"
        if (isBoundary && state.turns === (request.turn ?? state.turns)) chosen = state
      })
      if (!chosen)
        return yield* invalid(`This session has no finished turn ${JSON.stringify(request.turn)} to fork at.`)
      const { agent, owner, messages, compaction, values, uncertain, turns: turn } = chosen
      return yield* this.#create({
        agent,
        owner,
        fork: { sessionId: id, turn, messages, compaction, values, uncertain },
      })
    })
  }

  get(principal: Principal, id: string, request: Continuing = {}): Result<SessionSummary> {
    return Effect.flatMap(this.#directory.find(id), (row) =>
      attempt(() => (expectMayRead(this.#access, principal, row, request), row.summary)),
    )
  }

  list(principal: Principal, query: SessionQuery): Result<Paged<SessionSummary>> {
    return this.#directory.list(principal, query)
  }

  waiting(principal: Principal, query: PageQuery): Result<Paged<WaitingInput>> {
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
        expectKeys("The query", query, ["after", "follow"])
        const after = parseAfter(query.after ?? 0)
        const stored = storedEvents(this.#log, id, after, oneOf("follow", query.follow ?? true, [true, false]))
        const shown = (events: Arr.NonEmptyReadonlyArray<SessionEvent>): Result<typeof events> =>
          this.#refusalSinceReload(principal, agent) ??
          Effect.succeed(Arr.map(events, (event) => factFor(principal, event, this.#kernel.host.redact)))
        return { after, stream: Stream.mapArrayEffect(stored, shown) }
      }).pipe(Effect.tap(({ after }) => expectReached(this.#log, after))),
    )
  }

  /** A stream outlives a reload, and must not outlive the `access` that a reload takes away. */
  #refusalSinceReload(principal: Principal, agent: string): EvaError | undefined {
    if (this.#kernel.isCurrent()) return undefined
    const current = this.#generations.values().find((service) => service.#kernel.isCurrent())
    return current && current.#access.readRefusal(principal, agent)
  }

  /** A session that `principal` may continue, given a request with no fields but the token and `fields`. */
  #open(principal: Principal, id: string, request: Continuing, fields: ReadonlyArray<string>): Result<SessionRow> {
    return Effect.flatMap(this.#directory.find(id), (row) =>
      attempt(() => {
        expectKeys("The request", request, ["continuationToken", ...fields])
        expectMayContinue(this.#access, principal, row, request)
        if (request.continuationToken !== undefined) this.#expectReleased()
        return row
      }),
    )
  }

  #create(origin: SessionData["session.created"], message?: SessionData["user.message"]): Result<SessionGrant> {
    return Effect.suspend(() => {
      const { host } = this.#kernel
      if (host.log.writer.refusal) return Effect.fail(host.log.writer.refusal)
      const { secret, hash } = makeSecret("eva_session")
      const { id, events, writes } = creation(host, origin, ROOT, hash)
      const first = message && factDraft({ agent: origin.agent, id }, { type: "user.message", data: message }, ROOT)
      const change: Change = (commit) => {
        commit.publish(first ? [...events, { ...first, source: sourceOf(origin.owner) }] : events)
        commit.write(writes)
      }
      return Effect.as(host.log.commit(change), { sessionId: id, continuationToken: secret })
    })
  }

  /** A held store may have sessions that were ended since its backup, and it applies no answer and no ending. */
  #expectReleased(): void {
    const held = this.#kernel.dispatch().held()
    if (held) throw held
  }

  #present(agent: string): AgentSpec {
    const spec = this.#agents.get(agent)
    if (spec) return spec
    throw conflict(`The agent ${agent} is no longer in the project. Put it back to go on with this session.`)
  }

  #control(principal: Principal, row: SessionRow, control: Control): Result<void> {
    const draft = attempt(() => (this.#present(row.summary.agent), controlDraft(addressOf(row), control, ROOT)))
    return Effect.flatMap(draft, (event) =>
      Effect.asVoid(this.#log.append([{ ...event, source: sourceOf(principal) }])),
    )
  }
}

export class Sessions extends Context.Service<Sessions, SessionService>()("evabus/Sessions") {
  static layer(agents: ReadonlyArray<AgentSpec>): Layer.Layer<Sessions, never, Kernel> {
    const byName = new Map(agents.map((spec) => [spec.name, spec]))
    return Layer.effect(
      Sessions,
      Effect.gen(function* () {
        const kernel = yield* Kernel
        const generations = yield* kernel.share("session services", () => new Set<SessionService>())
        const service = new SessionService(kernel, byName, generations)
        generations.add(service)
        yield* Effect.addFinalizer(() => Effect.sync(() => generations.delete(service)))
        return service
      }),
    )
  }
}
