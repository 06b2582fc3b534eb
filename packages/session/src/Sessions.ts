import { attempt, expectReached, Kernel, type KernelService, oneOf, parseAfter, randomId } from "@evabus/agent-runtime"
import {
  bus,
  type Continuing,
  type CreateSessionRequest,
  emptySession,
  EvaError,
  expectKeys,
  foldSession,
  type InputAnswer,
  type InputRequest,
  type InputResolution,
  invalid,
  type MessageReceipt,
  type Paged,
  type PageQuery,
  type Principal,
  quote,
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
import { mayApprove } from "@evabus/policy"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Option from "effect/Option"
import * as Stream from "effect/Stream"
import { Directory, type SessionRow } from "./Directory.ts"
import type { Control } from "./Inputs.ts"
import { controlDraft, creation, factDraft, parseMessage, toSessionEvent } from "./Records.ts"
import {
  addressOf,
  admitEditor,
  chooseAgent,
  expectAccess,
  messageDraft,
  parseAnswer,
  refuse,
  ROOT,
  sourceOf,
} from "./Requests.ts"
import { makeSecret } from "./Secret.ts"
import type { AgentSpec } from "./Spec.ts"

type Result<A> = Effect.Effect<A, EvaError>

const conflict = (message: string): EvaError => new EvaError({ kind: "conflict", message })

/**
 * All that a principal can do with sessions. Each method checks its own arguments, and only appends to the log and
 * reads from it: the session itself decides what follows.
 */
class SessionService {
  readonly #kernel: KernelService
  readonly #agents: ReadonlyMap<string, AgentSpec>
  readonly #directory: Directory

  constructor(kernel: KernelService, agents: ReadonlyMap<string, AgentSpec>) {
    this.#kernel = kernel
    this.#agents = agents
    this.#directory = new Directory(kernel.host.log.database, agents)
  }

  create(owner: Principal, request: CreateSessionRequest): Result<SessionGrant> {
    return Effect.flatMap(
      attempt(() => {
        expectKeys("A new session", request, ["agent", "message", "editor"])
        const spec = chooseAgent(this.#agents, request.agent)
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

  send(principal: Principal, id: string, request: SendRequest): Result<MessageReceipt> {
    return Effect.gen({ self: this }, function* () {
      const row = yield* this.#open(principal, id, request, ["message", "id", "outputSchema", "turnPolicy"])
      if (row.summary.status === "completed")
        return yield* conflict("This session has ended. Start a new one, or fork it.")
      const { data, draft } = yield* attempt(() =>
        messageDraft(this.#kernel, this.#present(row.summary.agent), principal, row, request),
      )
      const [receipt] = yield* this.#kernel.host.log.append([draft])
      return { id: data.id, seq: receipt!.seq, duplicate: receipt!.duplicate }
    })
  }

  /** Succeeds once the answer is on record, as it also does for the same answer again. */
  answer(principal: Principal, id: string, request: InputAnswer & Continuing): Result<{ readonly seq: number }> {
    return Effect.gen({ self: this }, function* () {
      const { requestId, decision, answer } = yield* attempt(() => parseAnswer(this.#kernel, request))
      const row = yield* this.#directory.find(id)
      const { state, seq } = yield* this.#fold(id)
      const asked = state.requests.find((each) => each.requestId === requestId)
      // A subagent's request is answered in its own session, by its own approvers.
      const home = asked?.via ? yield* this.#directory.find(asked.via.sessionId) : row

      yield* attempt(() => {
        const isApprover = mayApprove(
          principal,
          this.#agents.get(home.summary.agent)?.approvers ?? [],
          home.summary.owner,
        )
        if (decision === undefined) {
          // A session that an event began has no owner to ask, so its approvers stand in.
          if (!isApprover || row.summary.owner !== bus.id) expectAccess(principal, row, request)
        } else if (!isApprover) {
          throw refuse("Only the operator and this agent's approvers may answer an approval.")
        }
        if (!asked)
          throw new EvaError({ kind: "not_found", message: `This session has no request ${quote(requestId)}.` })
        if ((asked.kind === "approval") !== (decision !== undefined)) {
          throw invalid(
            asked.kind === "approval"
              ? `This is an approval. Give decision: "allow" or "deny".`
              : "This is a question. Give an answer.",
          )
        }
      })
      if (!asked?.resolution) {
        const resolution: InputResolution = {
          requestId: asked?.via?.requestId ?? requestId,
          decision,
          answer,
          by: principal.id,
        }
        yield* this.#control(principal, home, { _tag: "Answer", resolution })
      }
      const resolved = yield* this.#awaitEvent(
        id,
        asked?.resolution ? 0 : seq,
        (event) => event.type === "input.resolved" && event.data.requestId === requestId,
      )
      const outcome = resolved.type === "input.resolved" ? resolved.data : undefined
      if (outcome?.decision === decision && outcome?.answer === answer) return { seq: resolved.seq }
      return yield* conflict(
        `${requestId} was settled otherwise: ${outcome?.decision ?? "answered"}, by ${outcome?.by}.`,
      )
    })
  }

  cancel(principal: Principal, id: string, request: Continuing): Result<void> {
    return Effect.flatMap(this.#open(principal, id, request, []), (row) =>
      this.#control(principal, row, { _tag: "Cancel" }),
    )
  }

  end(principal: Principal, id: string, request: Continuing): Result<void> {
    return Effect.gen({ self: this }, function* () {
      const { head } = this.#kernel.host.log.writer
      const row = yield* this.#open(principal, id, request, [])
      if (row.summary.status === "completed") return
      yield* this.#control(principal, row, { _tag: "End", by: principal.id })
      yield* this.#awaitEvent(id, head, ({ type }) => type === "session.completed")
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
      yield* this.#fold(id, (state, { type }) => {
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

  get(principal: Principal, id: string): Result<SessionSummary> {
    return Effect.flatMap(this.#directory.find(id), (row) => attempt(() => (expectAccess(principal, row), row.summary)))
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
    query: SessionStreamQuery,
  ): Result<{ readonly after: number; readonly stream: Stream.Stream<SessionEvent, EvaError> }> {
    return Effect.andThen(
      this.get(principal, id),
      attempt(() => {
        expectKeys("The query", query, ["after", "follow"])
        const after = parseAfter(query.after ?? 0)
        return { after, stream: this.#events(id, after, oneOf("follow", query.follow ?? true, [true, false])) }
      }).pipe(Effect.tap(({ after }) => expectReached(this.#kernel.host.log, after))),
    )
  }

  #events(session: string, after: number, follow: boolean): Stream.Stream<SessionEvent, EvaError> {
    return Stream.map(this.#kernel.host.log.followers.stream(after, { session }, follow), toSessionEvent)
  }

  #fold(
    id: string,
    visit?: (state: SessionState, event: SessionEvent) => void,
  ): Result<{ state: SessionState; seq: number }> {
    return Stream.runFold(
      this.#events(id, 0, false),
      () => ({ state: emptySession, seq: 0 }),
      (so, event) => {
        const state = foldSession(so.state, event)
        visit?.(state, event)
        return { state, seq: event.seq }
      },
    )
  }

  /** The first event past `after` that is wanted, or else the one that ends the session. */
  #awaitEvent(id: string, after: number, isWanted: (event: SessionEvent) => boolean): Result<SessionEvent> {
    const wanted = Stream.filter(
      this.#events(id, after, true),
      (event) => isWanted(event) || event.type === "session.completed",
    )
    return Effect.map(Stream.runHead(wanted), Option.getOrThrow)
  }

  /** A session that `principal` may continue, given a request with no fields but the token and `fields`. */
  #open(principal: Principal, id: string, request: Continuing, fields: ReadonlyArray<string>): Result<SessionRow> {
    return Effect.flatMap(this.#directory.find(id), (row) =>
      attempt(() => {
        expectKeys("The request", request, ["continuationToken", ...fields])
        expectAccess(principal, row, request)
        return row
      }),
    )
  }

  #create(origin: SessionData["session.created"], message?: SessionData["user.message"]): Result<SessionGrant> {
    return Effect.suspend(() => {
      const { host } = this.#kernel
      if (host.log.writer.refusal) return Effect.fail(host.log.writer.refusal)
      const id = `s_${randomId(host)}`
      const { secret, hash } = makeSecret("eva_session")
      const unit = creation(id, origin, { now: host.now(), lineage: ROOT, tokenHash: hash })
      if (message)
        unit.events.push({
          ...factDraft({ agent: origin.agent, id }, { type: "user.message", data: message }, ROOT),
          source: sourceOf(origin.owner),
        })
      return Effect.as(host.log.commit(unit), { sessionId: id, continuationToken: secret })
    })
  }

  #present(agent: string): AgentSpec {
    const spec = this.#agents.get(agent)
    if (spec) return spec
    throw conflict(`The agent ${agent} is no longer in the project. Put it back to go on with this session.`)
  }

  #control(principal: Principal, row: SessionRow, control: Control): Result<void> {
    const draft = attempt(() => (this.#present(row.summary.agent), controlDraft(addressOf(row), control, ROOT)))
    return Effect.flatMap(draft, (event) =>
      Effect.asVoid(this.#kernel.host.log.append([{ ...event, source: sourceOf(principal) }])),
    )
  }
}

export class Sessions extends Context.Service<Sessions, SessionService>()("evabus/Sessions") {
  static layer(agents: ReadonlyArray<AgentSpec>): Layer.Layer<Sessions, never, Kernel> {
    const byName = new Map(agents.map((spec) => [spec.name, spec]))
    return Layer.effect(
      Sessions,
      Effect.map(Effect.service(Kernel), (kernel) => new SessionService(kernel, byName)),
    )
  }
}
