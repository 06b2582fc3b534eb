import {
  type AgentId,
  conflict,
  decodeJson,
  generatedRequestId,
  type InvokeInput,
  type Lineage,
  makeIds,
  notFound,
  parseCount,
  parseKey,
  parseTopic,
  quote,
  RequestId,
  targetField,
  TOPICS,
} from "@evabus/core"
import { type Draft, senderScope } from "@evabus/eventbus"
import type { Executor, Subscriptions } from "@evabus/scheduler"
import { inheritedTenant, type Intake } from "../bus/Intake.ts"
import { DEFAULT_TIMEOUT_MILLIS, type Notice, type Request, requestEventId, type RequestNote } from "./Request.ts"

/** Code may also ask for no tenant, with null. */
export type Invocation = Omit<InvokeInput, "tenant"> & { readonly tenant?: string | null | undefined }

export interface Caller {
  readonly source: string
  readonly lineage: Lineage
  /** The key for a response to `replyTo`. Defaults to the request's. */
  readonly replyKey?: string | undefined
  /** Kept with the request if it is an awaited one to a workflow. */
  readonly notice?: Notice | undefined
}

/** Checks invocations, finds who must answer each, and makes their requests. It stores nothing. */
export class Preparing {
  readonly #executor: Executor["Service"]
  readonly #subscriptions: Subscriptions["Service"]
  readonly #intake: () => Intake
  readonly #nextId: () => string

  constructor(executor: Executor["Service"], subscriptions: Subscriptions["Service"], intake: () => Intake) {
    this.#executor = executor
    this.#subscriptions = subscriptions
    this.#intake = intake
    this.#nextId = makeIds(executor.now, executor.chance)
  }

  prepare(input: Invocation, caller: Caller): Request {
    const intake = this.#intake()
    const requestId = RequestId.parse(input.requestId ?? generatedRequestId(this.#nextId()))
    const replyTo = input.replyTo === undefined ? undefined : intake.topic(input.replyTo)
    const { draft, responder } = this.#address(input, caller, requestId)
    const isToWorkflow = intake.actors.get(responder)?.kind === "workflow"
    const mayTakeLong = replyTo || caller.source.startsWith("workflow:") || isToWorkflow
    const { timeoutMs = mayTakeLong ? undefined : DEFAULT_TIMEOUT_MILLIS } = input
    const replyKey = caller.replyKey ?? draft.key
    const note: RequestNote = {
      responder,
      ...(timeoutMs !== undefined && { deadline: this.#executor.now() + parseCount("timeoutMs", timeoutMs) }),
      ...(replyTo && { replyTo }),
      ...(replyKey && { replyKey }),
      ...(draft.tenant !== caller.lineage.tenant && { replyTenant: caller.lineage.tenant ?? null }),
      ...(caller.notice && isToWorkflow && !replyTo && { notice: caller.notice }),
    }
    return { ...draft, id: requestEventId(senderScope(draft), requestId), requestId, note }
  }

  #address(
    { target, input, key, tenant }: Invocation,
    { source, lineage }: Caller,
    requestId: RequestId,
  ): { draft: Draft; responder: AgentId } {
    const intake = this.#intake()
    const [kind, name] = targetField(target, ["agent", "topic", "capability"])
    if (kind !== "topic") {
      const definition = kind === "agent" ? intake.addressee(name) : intake.capability(name)
      const json = intake.json("The input", input)
      definition.checkInput?.(decodeJson(json))
      const topic = parseTopic(TOPICS.invoke + definition.name)
      const draft = {
        ...lineage,
        topic,
        json,
        source,
        key: parseKey(key ?? "") || undefined,
        tenant: inheritedTenant(tenant, lineage),
        target: { agent: definition.name },
      }
      return { draft, responder: definition.name }
    }

    const draft = intake.draft({ topic: name, payload: input, key, tenant }, source, lineage)
    const [first, ...others] = this.#subscriptions.closest({ ...draft, requestId })
    if (!first) throw notFound(`Nobody hears ${quote(draft.topic)}, so nobody could answer.`)
    if (others.length === 0) return { draft, responder: first }
    throw conflict(
      `${[first, ...others].join(" and ")} all hear ${quote(draft.topic)}. Say which should answer, with { agent }.`,
    )
  }
}
