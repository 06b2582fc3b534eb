import { actOnce, derivedId, type Generation, toShape } from "@evabus/agent-runtime"
import { hashSecret, makeSecret } from "@evabus/auth"
import {
  attempt,
  conflict,
  type CreateSessionRequest,
  EvaError,
  EventId,
  invalid,
  isOperator,
  type MessageReceipt,
  type Principal,
  type Receipt,
  type SendRequest,
  type SessionData,
  type SessionGrant,
} from "@evabus/core"
import { type Change, type Draft, type Log, senderScope, submitted } from "@evabus/eventbus"
import { type Executor, randomId, type Subscriptions } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { attachBlobs, type Blob, keepBlobs } from "../Blobs.ts"
import { type AgentSpec, parseTurnPolicy } from "../define/Spec.ts"
import { type ParsedMessage, parseMessage } from "../Files.ts"
import type { Control } from "../machine/Inputs.ts"
import type { Queues } from "../Queues.ts"
import { type Address, controlDraft, creation, factDraft, ROOT } from "../Records.ts"
import type { Directory, SessionRow } from "./Directory.ts"
import { senderOf, sourceOf } from "./Requests.ts"

type Result<A> = Effect.Effect<A, EvaError>

interface Services {
  readonly log: Log
  readonly executor: Executor["Service"]
  readonly generation: Generation["Service"]
  readonly held: Subscriptions["Service"]["held"]
  readonly queues: Queues
  readonly agents: ReadonlyMap<string, AgentSpec>
  readonly directory: Directory
}

const addressOf = ({ summary }: SessionRow): Address => ({
  agent: summary.agent,
  id: summary.sessionId,
  tenant: summary.tenant,
})

interface Posting extends SendRequest, Pick<SessionData["user.message"], "compact" | "rewind"> {
  /** Stands in for `message`, where that is checked already. */
  readonly parsed?: ParsedMessage
  /** It may have the `id` of an earlier message, and is no repeat of that. */
  readonly reusesId?: boolean
}

const messageDraft = (
  { intake }: Generation["Service"],
  executor: Executor["Service"],
  spec: AgentSpec,
  principal: Principal,
  row: SessionRow,
  request: Posting,
): { data: SessionData["user.message"]; draft: Draft; blobs: ReadonlyArray<Blob> } => {
  const { owner, sessionId } = row.summary
  const { outputSchema, turnPolicy, compact, rewind } = request
  if (outputSchema !== undefined) {
    intake.json("outputSchema", outputSchema)
    // Anyone with a session can send one, and a pattern can be written to keep the validator busy for hours.
    if (!isOperator(principal) && /"pattern(?:Properties)?":/u.test(JSON.stringify(outputSchema)))
      throw invalid("Only the operator's outputSchema may hold a pattern.")
    toShape(outputSchema)
  }
  const { said, blobs } = request.parsed ?? parseMessage(request.message, spec.limits)
  const data = {
    id: request.id === undefined ? randomId(executor) : EventId.parse(request.id),
    ...said,
    // The owner's roles may have changed since the session began.
    ...((principal.id !== owner || !isOperator(principal)) && { principal }),
    ...(compact && { compact }),
    ...(rewind && { rewind }),
    ...(outputSchema && { outputSchema }),
    ...(turnPolicy !== undefined && { turnPolicy: parseTurnPolicy(turnPolicy) }),
  }
  const id =
    request.id === undefined || request.reusesId
      ? undefined
      : EventId.parse(derivedId(sessionId, request.id).slice(0, 20))
  return {
    data,
    blobs,
    draft: { ...factDraft(addressOf(row), { type: "user.message", data }, ROOT), id, source: sourceOf(principal) },
  }
}

/** Appends what a principal sends: a new session, a message or a control. The caller has checked that they may. */
export class SessionWriter {
  readonly #services: Services

  constructor(services: Services) {
    this.#services = services
  }

  create(
    origin: SessionData["session.created"],
    message?: SessionData["user.message"],
    blobs: ReadonlyArray<Blob> = [],
    { idempotencyKey, ...request }: CreateSessionRequest = {},
  ): Result<SessionGrant> {
    const { log, executor } = this.#services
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
    const made = actOnce<{ sessionId: string; seed: string }>(log, executor, action, (record) => {
      if (log.writer.refusal) return Effect.fail(log.writer.refusal)
      const { secret: seed } = makeSecret(idempotencyKey === undefined ? "eva_session" : "seed")
      const { id, events, writes } = creation(executor, origin, ROOT, hashSecret(tokenOf(seed)))
      const first =
        message &&
        factDraft({ agent: origin.agent, id, tenant: origin.tenant }, { type: "user.message", data: message }, ROOT)
      const change: Change = (commit) => {
        commit.publish(first ? [...events, { ...first, source: sourceOf(origin.owner) }] : events)
        commit.publish(record({ sessionId: id, seed }))
        commit.write([...writes, ...keepBlobs(log.database, id, blobs)])
      }
      return Effect.as(log.commit(change), { sessionId: id, seed })
    })
    return Effect.map(Effect.andThen(this.#expectOpen(origin.tenant), made), ({ sessionId, seed }) => ({
      sessionId,
      continuationToken: tokenOf(seed),
    }))
  }

  readonly post: (principal: Principal, row: SessionRow, request: Posting) => Result<MessageReceipt> =
    Effect.fnUntraced({ self: this }, function* (principal, row, request) {
      const { generation, executor, directory } = this.#services
      const { status, agent, sessionId } = row.summary
      if (status === "completed") return yield* conflict("This session has ended. Start a new one, or fork it.")
      yield* this.#expectOpen(row.summary.tenant)
      const spec = yield* attempt(() => this.specOf(agent))
      const { data, draft, blobs } = yield* attempt(() =>
        messageDraft(generation, executor, spec, principal, row, request),
      )
      const [receipt] = yield* this.#enqueue(sessionId, draft, blobs, spec.limits.queuedMessages)
      directory.noteSent(row)
      return { id: data.id, seq: receipt!.seq, duplicate: receipt!.duplicate }
    })

  /** Appends an answer, a cancellation or an ending, with `along` in the same commit. */
  control(principal: Principal, row: SessionRow, control: Control, along: ReadonlyArray<Draft> = []): Result<void> {
    const { log } = this.#services
    const draft = attempt(() => (this.specOf(row.summary.agent), controlDraft(addressOf(row), control, ROOT)))
    return Effect.flatMap(Effect.andThen(this.#expectOpen(row.summary.tenant), draft), (event) => {
      const events = [{ ...event, source: sourceOf(principal) }, ...along]
      // The record of an action has an ID of the runtime's, which an append would put in the sender's scope.
      return Effect.asVoid(along.length === 0 ? log.append(events) : log.commit((commit) => commit.publish(events)))
    })
  }

  specOf(agent: string): AgentSpec {
    const spec = this.#services.agents.get(agent)
    if (spec) return spec
    throw conflict(`The agent ${agent} is no longer in the project. Put it back to go on with this session.`)
  }

  /** A held store may have sessions that were ended since its backup, and it applies no answer and no ending. */
  expectReleased(): void {
    const held = this.#services.held()
    if (held) throw held
  }

  /** Appends a message, unless `limit` wait in its session already. The repeat of a stored message is never refused. */
  #enqueue(id: string, draft: Draft, blobs: ReadonlyArray<Blob>, limit: number): Result<ReadonlyArray<Receipt>> {
    const { log, queues } = this.#services
    const append = submitted((done) => {
      const ended = queues.submit(id)
      const settle: typeof done = (outcome) => {
        ended()
        done(outcome)
      }
      log.writer.append([draft], settle, attachBlobs(log.database, id, blobs))
    })
    return Effect.suspend(() => {
      const load = queues.peek(id)
      if (!load) return Effect.andThen(queues.read(id), () => this.#enqueue(id, draft, blobs, limit))
      if (load.queued < limit) return append
      const message = `${limit} messages are waiting in this session (limits.queuedMessages). Send more once it has answered some.`
      const full = new EvaError({ kind: "resource_exhausted", message, context: { limit: "queuedMessages" } })
      return draft.id
        ? Effect.flatMap(log.reader.find(draft.id, senderScope(draft)), (first) => (first ? append : full))
        : full
    })
  }

  #expectOpen(tenant: string | undefined): Result<void> {
    return attempt(() => this.#services.generation.intake.closedTenants.expectOpen(tenant))
  }
}
